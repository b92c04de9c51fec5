"""Intervals from the full model: against statsmodels and refits, and their coverage."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import jaxavg as ja
from jaxavg.reports import intervals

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


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + a + b + c + d", "y ~ 1"])
@pytest.mark.optimised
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
    monkeypatch.setattr(intervals, "_BLOCK", block)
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


def test_separated_full_model(data):
    data["y"] = data.d > 0
    result = ja.regress(ja.KLMA([["a"], ["a", "b"]]), FORMULA, data, family="binomial")
    with pytest.warns(UserWarning, match="No intervals.*separation"):
        assert result.confint().isna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be between 0 and 1"),
        ({"cluster": "firm"}, "no column 'firm'"),
        ({"cluster": np.zeros(N)}, "two or more"),
        ({"cluster": [None, *range(1, N)]}, "missing in 1 of"),
        ({"cluster": [0, 1]}, "one value per row"),
    ],
)
def test_bad_arguments(data, options, message):
    with pytest.raises(ValueError, match=message):
        mma(FORMULA, data).confint(**options)


@pytest.mark.slow
def test_coverage():
    """The slopes are 0, 1, 2 and 4 standard errors (about 0.17) from zero in turn.

    Each share below has a standard error of about 0.5%.
    """
    rng, reps = np.random.default_rng(0), 500
    covered = np.zeros((4, reps, 5), bool)
    for i, size in enumerate([0, 1, 2, 4]):
        beta = 0.17 * size * np.array([1, -1, 1, 1])
        for rep in range(reps):
            lower, upper = mma(FORMULA, draw(rng, beta)).confint().to_numpy().T
            covered[i, rep] = (lower <= [1, *beta]) & ([1, *beta] <= upper)
    by_size, by_coefficient = covered.mean(axis=(1, 2)), covered.mean(axis=(0, 1))
    assert min(*by_size, *by_coefficient) >= 0.93
    assert max(*by_size, *by_coefficient) <= 0.97
