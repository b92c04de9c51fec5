"""From a dataframe and a formula to named coefficients, beside statsmodels."""

from benchmarks.harness import Race, row


@row("regress: OLS, 1,000,000 x 100", n=1_000_000, p=100)
@row("regress: OLS with HC3 intervals, 1,000,000 x 100", n=1_000_000, p=100, intervals=True)
@row("regress: OLS with a factor and transforms, 500 x 30", n=500, p=30, mixed=True)
def formula_fit(n: int, p: int, intervals: bool = False, mixed: bool = False) -> Race:
    import numpy as np
    import pandas as pd

    import jaxavg as ja

    rng = np.random.default_rng(0)
    names = [f"x{j}" for j in range(p - 6 * mixed)]
    data = pd.DataFrame(rng.standard_normal((len(names), n)).T, columns=names, copy=False)
    data["y"] = data["x0"] + 0.5 * data["x1"] + rng.standard_normal(n)
    if mixed:
        data["g"] = rng.choice(list("abcd"), n)
        names += ["g", "I(x0 ** 2)", "abs(x1)", "x2:x3"]
    formula = "y ~ " + " + ".join(names)

    def ours():
        result = ja.regress(ja.OLS(), formula, data)
        return result.confint() if intervals else result.coef

    def statsmodels():
        from statsmodels.formula.api import ols

        model = ols(formula, data)
        return model.fit(cov_type="HC3", use_t=True).conf_int() if intervals else model.fit().params

    def agree(answer, theirs):
        np.testing.assert_allclose(answer, theirs.loc[answer.index], rtol=1e-7, atol=1e-10)

    return Race(ours, {"statsmodels": statsmodels}, agree)
