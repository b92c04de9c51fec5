"""Intervals of every kind: against statsmodels and refits, and their coverage."""

import jax
import numpy as np
import pandas as pd
import pytest
import reference as ref
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import jaxavg as ja
from jaxavg.leastsq.uncertainty import critical_value
from jaxavg.reports import clusters

N = 100
FORMULA = "y ~ a + b + c + d"


def draw(rng, beta=(0.3, 0.2, 0, 0)):
    """Correlated regressors, and errors whose spread grows with the first of them."""
    X = rng.multivariate_normal(np.zeros(4), 0.7 ** abs(np.subtract.outer(*[range(4)] * 2)), N)
    y = 1 + X @ beta + np.sqrt(0.5 + 0.5 * X[:, 0] ** 2) * rng.normal(size=N)
    return pd.DataFrame(X, columns=list("abcd")).assign(y=y)


@pytest.fixture
def data():
    return draw(np.random.default_rng(0))


def mma(formula, data, **options):
    return ja.regress(ja.MMA("nested"), formula, data, **options)


def hc3(model, alpha=0.05):
    return model.fit(cov_type="HC3", use_t=True).conf_int(alpha)


def jackknife(formula, data, cluster, weights):
    """Intervals from really leaving out each cluster."""

    def coef(rows):
        return smf.wls(formula, data[rows], weights=weights[rows]).fit().params

    full, labels = coef(np.ones(len(data), bool)), np.unique(cluster)
    variance = sum((coef(cluster != label) - full) ** 2 for label in labels)
    half = stats.t.ppf(0.975, len(labels) - 1) * np.sqrt(variance)
    return pd.DataFrame({"lower": full - half, "upper": full + half})


@pytest.mark.optimised
@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + a + b + c + d", "y ~ 1"])
def test_hc3(data, formula):
    assert_allclose(mma(formula, data).confint(0.9), hc3(smf.ols(formula, data), 0.1), rtol=1e-9)


def test_weights_and_rows_of_weight_zero(data):
    weights = np.arange(N) % 5
    result = mma(FORMULA, data, sample_weight=weights)
    reference = smf.wls(FORMULA, data[weights > 0], weights=weights[weights > 0])
    assert_allclose(result.confint(), hc3(reference), rtol=1e-9)
    assert result.nobs == 80 and "20 rows of weight 0" in result.summary()


def test_units_do_not_matter(data):
    rescaled = mma(FORMULA, data.assign(a=data.a * 1e8, b=data.b + 1e6, c=data.c * 1e-8)).confint()
    expected = mma(FORMULA, data).confint().to_numpy()[1:] * [[1e-8], [1], [1e8], [1]]
    assert_allclose(rescaled[1:], expected, rtol=1e-8)
    assert rescaled.notna().all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_families(data, family):
    data["y"] = (data.y > 1) * 1.0 if family == "binomial" else np.floor(np.exp(data.y / 2))
    kind = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
    weights = np.linspace(0.5, 2, N)
    model = smf.glm(FORMULA, data, family=kind, var_weights=weights)
    fit = model.fit(tol=1e-13)
    # statsmodels gives HC0 when asked for a GLM's HC3, so divide its scores by 1 - leverage.
    scores = model.score_obs(fit.params) / (1 - fit.get_hat_matrix_diag())[:, None]
    half = stats.t.ppf(0.975, N - 5) * np.linalg.norm(scores @ fit.cov_params(), axis=0)
    result = ja.regress(ja.OLS(), FORMULA, data, family=family, sample_weight=weights)
    assert_allclose(result.confint(), np.c_[fit.params - half, fit.params + half], rtol=1e-6)


@pytest.mark.parametrize("block", [2**19, 40])
def test_clusters_of_every_size(data, block, monkeypatch):
    monkeypatch.setattr(clusters, "_BLOCK", block)
    rng = np.random.default_rng(1)
    data["firm"] = rng.permutation(np.repeat(list("pqrstuvwxy"), [1, 1, 3, 3, 5, 6, 6, 20, 25, 30]))
    weights = rng.uniform(0.5, 2, N)
    holed = pd.concat([data[:1].assign(a=np.nan, firm=None), data])
    result = mma(FORMULA, holed, sample_weight=[1, *weights])
    expected = jackknife(FORMULA, data, data.firm.to_numpy(), weights)
    assert_allclose(result.confint(cluster="firm"), expected, rtol=1e-9)
    assert_allclose(result.confint(cluster=holed.firm.tolist()), expected, rtol=1e-9)
    assert "CR3, 10 clusters of firm" in result.summary(cluster="firm")


def test_cluster_dummies_get_no_interval(data):
    data["firm"] = np.repeat(list("pqrs"), 25)
    with pytest.warns(UserWarning, match=r"Intercept, firm\[T.q\].*single cluster"):
        bounds = ja.regress(ja.OLS(), "y ~ a + firm", data).confint(cluster="firm")
    expected = jackknife("y ~ a + firm", data, data.firm.to_numpy(), np.ones(N))
    assert_allclose(bounds.dropna(), expected.loc[["a"]], rtol=1e-9)


def test_leverage_one(data):
    result = mma(FORMULA, data.assign(d=np.arange(N) == 7))
    with pytest.warns(UserWarning, match="No interval for d: a single row"):
        bounds = result.confint()
    assert_allclose(bounds.dropna(), hc3(smf.ols("y ~ a + b + c", data.drop(7))), rtol=1e-9)
    assert "leverage 1" in result.summary()


@pytest.mark.parametrize(
    ("column", "unknown"),
    [
        (lambda d: d.a - 2 * d.c, ["a", "c", "d"]),
        (lambda d: 1 - d.c, ["Intercept", "c", "d"]),
        (lambda d: 3.0, ["Intercept", "d"]),
        (lambda d: 0.0, ["d"]),
    ],
)
def test_aliased_columns(data, column, unknown):
    with pytest.warns(UserWarning, match=f"No interval for {', '.join(unknown)}: .*collinear"):
        bounds = mma(FORMULA, data.assign(d=column)).confint()
    expected = hc3(smf.ols("y ~ a + b + c", data)).drop(unknown[:-1])
    assert_allclose(bounds.drop(unknown), expected, rtol=1e-9)
    assert bounds.loc[unknown].isna().all(axis=None)


def test_too_few_rows_for_the_full_model(data):
    result = ja.regress(ja.Select("nested"), FORMULA, data[:5])
    with pytest.warns(UserWarning, match="5 coefficients and only 5 rows"):
        tidy = result.tidy()
    assert tidy["lower"].isna().all() and tidy["estimate"].notna().all()
    assert "No intervals" in result.summary() and "lower" not in result.summary()


@pytest.mark.slow
def test_separated_full_model(data):
    data["y"] = data.d > 0
    result = ja.regress(ja.KLMA([["a"], ["a", "b"]]), FORMULA, data, family="binomial")
    with pytest.warns(UserWarning, match="No intervals.*separation"):
        assert result.confint().isna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be between 0 and 1"),
        ({"kind": "bootstrap"}, "kind must be one of"),
        ({"kind": "own"}, "fills Fit.se"),
        ({"kind": "naive", "cluster": np.arange(N)}, "cluster needs 'full'"),
        ({"cluster": "firm"}, "no column 'firm'"),
        ({"cluster": np.zeros(N)}, "two or more"),
        ({"cluster": [None, *range(1, N)]}, "missing in 1 of"),
        ({"cluster": [0, 1]}, "one value per row"),
    ],
)
def test_bad_arguments(data, options, message):
    with pytest.raises(ValueError, match=message):
        mma(FORMULA, data).confint(**options)


def classical(data, terms, family=None):
    formula = "y ~ " + " + ".join(["1", *terms])
    return (
        smf.glm(formula, data, family=family).fit(tol=1e-13)
        if family
        else smf.ols(formula, data).fit()
    )


@pytest.mark.parametrize("family", ["gaussian", pytest.param("poisson", marks=pytest.mark.slow)])
def test_naive_and_unconditional_match_a_loop_over_statsmodels(data, family):
    law = None if family == "gaussian" else sm.families.Poisson()
    data["y"] = data.y if law is None else np.floor(np.exp(data.y / 2))
    result = ja.regress(ja.Smoothed("nested"), FORMULA, data, keep=["b"], family=family)
    models, names = result.models(None), result.coef.index
    fits, w = [classical(data, terms, law) for terms in models.terms], models.weight.to_numpy()
    assert_allclose(
        result.confint(0.9, kind="naive"), fits[0].conf_int(0.1).reindex(names).fillna(0)
    )
    b, se = (
        pd.DataFrame([getattr(f, a) for f in fits], columns=names).fillna(0)
        for a in ("params", "bse")
    )
    tidy = result.tidy(kind="unconditional")
    assert_allclose(tidy.se, np.sqrt(w @ (se**2 + (b - w @ b) ** 2)))
    assert_allclose(tidy.upper, tidy.estimate + stats.norm.ppf(0.975) * tidy.se)
    assert "Burnham" in result.summary(kind="unconditional")
    new = data[:4].assign(a=[0, 1, 9, np.nan])
    expected = fits[0].get_prediction(new[:3]).conf_int()
    limits = result.predict(new, interval=True, kind="naive")
    assert_allclose(limits[["lower", "upper"]][:3], expected)
    assert_allclose(limits.estimate, result.predict(new))
    assert limits.iloc[3].isna().all()


def test_the_mean_at_new_rows_has_the_full_models_interval(data):
    full = smf.ols(FORMULA, data).fit(cov_type="HC3", use_t=True)
    limits = mma(FORMULA, data).predict(data[:5], interval=True, level=0.8)
    assert_allclose(limits[["lower", "upper"]], full.get_prediction(data[:5]).conf_int(alpha=0.2))
    twins = mma(FORMULA, data.assign(d=data.c))
    with pytest.warns(UserWarning, match="some rows: the columns are collinear"):
        limits = twins.predict(data[:2].assign(d=[data.c[0], 5.0]), interval=True)
    assert list(limits.lower.isna()) == [False, True]


@pytest.mark.optimised
def test_halds_cement_data_give_burnham_and_andersons_errors():
    """Woods, Steinour and Starke (1932), as R's MASS has them."""
    cement = pd.DataFrame(
        {
            "a": [7, 1, 11, 11, 7, 11, 3, 1, 2, 21, 1, 11, 10],
            "b": [26, 29, 56, 31, 52, 55, 71, 31, 54, 47, 40, 66, 68],
            "c": [6, 15, 8, 8, 6, 9, 17, 22, 18, 4, 23, 9, 8],
            "d": [60, 52, 20, 47, 33, 22, 6, 44, 22, 26, 34, 12, 12],
            "y": [
                78.5,
                74.3,
                104.3,
                87.6,
                95.9,
                109.2,
                102.7,
                72.5,
                93.1,
                115.9,
                83.8,
                113.3,
                109.4,
            ],
        }
    )
    estimator = ja.Intervals(ja.Smoothed("all", criterion="aicc"), kind="unconditional")
    result = ja.regress(estimator, FORMULA, cement)
    tidy = result.tidy()
    assert_allclose(result.models(5).weight, [0.5657, 0.1186, 0.1164, 0.1075, 0.0813], atol=5e-5)
    assert_allclose(tidy.estimate, [65.714877, 1.444985, 0.495267, -0.014887, -0.158247], atol=5e-7)
    assert_allclose(tidy.se, [25.427237, 0.242339, 0.296650, 0.213305, 0.281640], atol=5e-7)
    assert_allclose(np.c_[result.fit.se, result.fit.lower], tidy[["se", "lower"]][1:])


@ja.estimator
class Thresholded:
    def estimate(self, data):
        coef = data.fit(ja.OLS()).coef
        return ja.Fit(coef * (abs(coef) > 0.15), se=np.arange(1.0, 5))


@pytest.mark.parametrize(
    "kind",
    ["naive", "own", *(pytest.param(k, marks=pytest.mark.slow) for k in ("full", "unconditional"))],
)
def test_intervals_on_a_users_estimator_are_those_of_confint(data, kind):
    X, weight = data[list("abcd")].to_numpy(), np.linspace(0, 2, N)
    fit = ja.fit(ja.Intervals(Thresholded(), kind=kind, level=0.8), X, data.y, sample_weight=weight)
    result = ja.regress(Thresholded(), FORMULA, data, sample_weight=weight)
    assert_allclose(np.c_[fit.se, fit.lower, fit.upper], result.tidy(0.8, kind=kind).iloc[1:, 2:])
    chosen = [name for name, coef in zip("abcd", fit.coef, strict=True) if coef]
    assert 0 < len(chosen) < 4 and ("sd:" in result.summary(kind=kind)) == (kind != "own")
    assert ("{[}1.000{]}" in result.to_latex(kind=kind)) == (kind != "own")
    if kind == "naive":
        refit = smf.wls("y ~ " + " + ".join(chosen), data[1:], weights=weight[1:]).fit()
        assert_allclose(fit.se, refit.bse.reindex(list("abcd")).fillna(0))


@pytest.mark.slow
def test_limits_under_vmap_have_the_derivative_of_finite_differences():
    (X, y), (dX, dy) = ref.random_data(0, 30, 3), ref.random_data(1, 30, 3)

    def total(t):
        kinds = [ja.Intervals(ja.Select("nested"), kind=kind) for kind in ("full", "naive")]
        return sum(ja.fit(each, X + t * dX, y + t * dy).upper.sum() for each in kinds)

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(total)))(np.array([0, 1e-6, -1e-6]))
    assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, rtol=1e-6)


def test_critical_values_match_scipy():
    df = np.array([1, 2, 30, 1024, 1025, 10**7, np.inf])
    for level in (0.5, 0.95, 0.9999):
        assert_allclose(critical_value(level, df), stats.t.ppf((1 + level) / 2, df), rtol=1e-10)


@pytest.mark.slow
def test_coverage():
    """The slopes are 0, 1, 2 and 4 standard errors (about 0.17) from zero in turn.

    Each share below has a standard error of about 0.5%.
    """
    rng, full = np.random.default_rng(0), ja.Intervals(ja.OLS())
    betas = 0.17 * np.outer([0, 1, 2, 4], [1, -1, 1, 1])
    samples = np.array([draw(rng, beta) for beta in betas for _ in range(500)])
    fits = jax.jit(jax.vmap(lambda rows: ja.fit(full, rows[:, :4], rows[:, 4])))(samples)
    lower, upper = np.reshape([fits.lower, fits.upper], (2, 4, 500, 4))
    covered = (lower <= betas[:, None]) & (betas[:, None] <= upper)
    by_size, by_coefficient = covered.mean(axis=(1, 2)), covered.mean(axis=(0, 1))
    assert min(*by_size, *by_coefficient) >= 0.93
    assert max(*by_size, *by_coefficient) <= 0.97
