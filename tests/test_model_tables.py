"""The table of models against a loop over statsmodels, and the tables that papers print."""

import itertools
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxavg as ja
from jaxavg.reports import intervals, ranking

SLOW, N = pytest.mark.slow, 120
TERMS = ["a", "g", "b", "c", "a:g"]
rng = np.random.default_rng(5)
DATA = pd.DataFrame(rng.normal(size=(N, 4)), columns=list("abce"))
DATA = DATA.assign(g=rng.choice(list("pqr"), N), n=rng.integers(1, 9, N), e=DATA.e / 3)
INDEX = 0.3 * DATA.a * (DATA.g != "p") + 0.15 * DATA.b + DATA.e
DATA = DATA.assign(
    y=INDEX + rng.normal(size=N),
    arrests=rng.negative_binomial(2, 2 / (2 + np.exp(1 + INDEX))),
    won=rng.binomial(DATA.n, 1 / (1 + np.exp(-INDEX))),
)
FITS = {
    "gaussian": ("y", "aic", {}),
    "poisson": ("arrests", "qaic", {"offset": "e"}),
    "binomial": ("won", "bic", {"offset": "e", "trials": "n"}),
}


@cache
def average(family="gaussian", kind=ja.Smoothed):
    response, criterion, options = FITS[family]
    formula, estimator = f"{response} ~ {' + '.join(TERMS)}", kind("all", criterion=criterion)
    return ja.regress(estimator, formula, DATA, family=family, max_terms=3, **options)


def reference(family, terms):
    right = " + ".join(["1", *terms])
    if family == "gaussian":
        return smf.ols(f"y ~ {right}", DATA).fit()
    left, law = {
        "poisson": ("arrests", sm.families.Poisson()),
        "binomial": ("won + I(n - won)", sm.families.Binomial()),
    }[family]
    return smf.glm(f"{left} ~ {right}", DATA, family=law, offset=DATA.e).fit(tol=1e-13)


def brute_force(family):
    """The terms, fit and criterion of each model that has its margins, the best first."""
    subsets = (list(s) for size in range(4) for s in itertools.combinations(TERMS, size))
    full, found = reference(family, TERMS), []
    for terms in (s for s in subsets if "a:g" not in s or {"a", "g"} <= set(s)):
        fit = reference(family, terms)
        k = len(fit.params)
        if family == "gaussian":
            value = N * np.log(fit.ssr / N) + 2 * k
        elif family == "poisson":
            value = -2 * fit.llf * full.df_resid / full.pearson_chi2 + 2 * (k + 1)
        else:
            value = -2 * fit.llf + k * np.log(N)
        found.append((terms, fit, value))
    return map(list, zip(*sorted(found, key=lambda each: each[2]), strict=True))


@pytest.mark.optimised
@pytest.mark.parametrize(
    "family",
    ["gaussian", pytest.param("poisson", marks=SLOW), pytest.param("binomial", marks=SLOW)],
)
def test_deltas_weights_and_unconditional_errors(family):
    result, (terms, fits, values) = average(family), brute_force(family)
    models, delta = result.models(None), np.array(values) - min(values)
    w = np.exp(-delta / 2) / np.exp(-delta / 2).sum()
    assert models.terms.tolist() == terms and models.k.tolist() == [len(f.params) for f in fits]
    assert_allclose(models[["criterion", "delta", "weight"]], np.c_[values, delta, w], atol=1e-8)
    b, se = (
        pd.DataFrame([getattr(f, name) for f in fits], columns=result.coef.index).fillna(0)
        for name in ("params", "bse")
    )
    expected = np.c_[w @ b, w @ (se > 0), np.sqrt(w @ (se**2 + (b - w @ b) ** 2))]
    assert_allclose(result.tidy(kind="unconditional").iloc[:, :3], expected, rtol=1e-6)
    summary = result.summary(kind="unconditional")
    assert f"{w[1]:.3f}   {delta[1]:.2f}" in summary and "at most 3" in summary


@SLOW
def test_many_models_are_assessed_in_blocks(monkeypatch):
    expected = average().tidy(kind="unconditional")
    monkeypatch.setattr(intervals, "_NUMBERS", 4 * 8**2)
    assert_allclose(replace(average()).tidy(kind="unconditional"), expected)


@SLOW
def test_select_lists_the_candidates_that_lost():
    result, columns = average(kind=ja.Select), ["k", "criterion", "delta"]
    assert_allclose(result.models(None)[columns], average().models(None)[columns])
    assert result.models(3).weight.tolist() == [1, 0, 0] and "delta" in result.summary()
    assert len(result.plot("weights").axes[0].patches) == 1


@SLOW
def test_ranks_are_worked_out_where_the_fit_has_none(monkeypatch):
    monkeypatch.setattr(ranking, "_BLOCK", 100)
    data = DATA.assign(b=1e6 + 2 * DATA.a, c=0.1)
    result = ja.regress(ja.Smoothed("all"), f"y ~ {' + '.join(TERMS)}", data, max_terms=3)
    without = replace(result, fit=replace(result.fit, k=None, scores=None)).models(None)
    assert without.k.to_dict() == result.models(None).k.to_dict()
    assert (without.k < 1 + without["size"]).any() and without.delta.isna().all()


@SLOW
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_past_twelve_terms_the_leading_models_are_listed():
    X = np.random.default_rng(0).normal(size=(N, 13))
    data = pd.DataFrame(X).add_prefix("x").assign(x12=X[:, 0], y=DATA.y + X[:, 0])
    models = ja.regress(ja.Smoothed("all"), "y ~ .", data).models(None)
    assert len(models) == 100 and (models.k == models["size"]).any()
    fits = [sm.OLS(data.y, sm.add_constant(data[terms])).fit() for terms in models.terms]
    assert_allclose(
        models[["k", "delta"]], [[f.df_model + 1, f.aic - fits[0].aic] for f in fits], atol=1e-9
    )


def ols(formula, data=DATA):
    return ja.regress(ja.OLS(), formula, data)


def test_side_by_side():
    small, both = ols("y ~ 0 + e + b"), smf.ols("y ~ 0 + e + b", DATA).fit()
    table = ja.side_by_side({"Two": small, "AIC": average()}, digits=2, kind="unconditional")
    tidy = average().tidy(kind="unconditional")
    assert list(table.table.index[:4]) == ["Intercept", "e", "b", "a"]
    assert_allclose(table.table["AIC"].loc[tidy.index], tidy[["estimate", "se", "inclusion"]])
    assert table.table["Two"].estimate.dropna().equals(small.coef)
    lines, b = table.to_latex().splitlines(), tidy.loc["b"]
    assert lines[2] == r" & Two & AIC & inclusion \\"
    assert lines[6:10] == [
        rf"e & {both.params.e:.2f} &  &  \\",
        rf" & ({both.bse.e:.2f}) &  &  \\",
        rf"b & {both.params.b:.2f} & {b.estimate:.2f} & {b.inclusion:.2f} \\",
        rf" & ({both.bse.b:.2f}) & ({b.se:.2f}) &  \\",
    ]
    assert lines[lines.index(r"\bottomrule") - 4 :][:4] == [
        r"\midrule",
        r"Rows & 120 & 120 &  \\",
        rf"Criterion & {both.ssr / N:.2f} &  &  \\",
        rf"Criterion (AIC) &  & {float(average().fit.criterion):.2f} &  \\",
    ]
    assert f"({b.se:.4f})" in table.to_latex(4)
    assert all(
        f"({b.se:.2f})" in text and "Burnham" in text for text in (str(table), table._repr_html_())
    )


@SLOW
def test_small_numbers_keep_digits_and_notes_say_whose_they_are():
    small, twins = ols("y ~ 0 + I(1e5 * a) + b"), ols("arrests ~ 0 + b + I(2 * b)")
    text = str(ja.side_by_side({"small": small, "twins": twins}, cluster="n"))
    estimate, se = small.tidy(cluster="n").iloc[0][["estimate", "se"]]
    assert f"{estimate:.2g}" in text and f"({se:.2g})" in text and "nan" not in text
    assert "small: In parentheses, standard errors (CR3, 8 clusters of n)" in text
    assert "twins: No interval for b" in text and "Response" in text


def awkward_table():
    names = {"a": "a_1 50%", "b": "<b>R&D $", "y": "y_#"}
    result = ols("`y_#` ~ 0 + `a_1 50%` + `<b>R&D $`", DATA.rename(columns=names))
    return result, ja.side_by_side({"<i>&_": result, "100%": average()}, kind="unconditional")


def test_names_are_plain_text():
    result, table = awkward_table()
    for latex in (result.to_latex(kind="unconditional"), table.to_latex()):
        assert r"a\_1 50\% &" in latex and r"\textless{}b\textgreater{}R\&D \$ &" in latex
        assert r"y\_\#" in latex
    page = table._repr_html_()
    assert "&lt;b&gt;R&amp;D $" in page and "<b>" not in page and "<i>" not in page
    assert "mathjax_ignore" in page and "<b>R&D $" in str(table)


@SLOW
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX with booktabs")
def test_the_latex_compiles(tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "table.tex").write_text(start + awkward_table()[1].to_latex() + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, check=True, input=b"")


def test_bad_arguments():
    for results in ([average()], {}, {"fit": average().fit}):
        with pytest.raises(ValueError, match="dict from labels"):
            ja.side_by_side(results)
    with pytest.raises(ValueError, match="digits must be"):
        average().to_latex(-1, kind="unconditional")
