"""OLS, MMA, JMA, Averaged, Smoothed and Select against independent references."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja

MATRIX = np.array(
    [[1, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0], [1, 1, 0, 0, 1, 0], [1, 0, 1, 1, 0, 1], [1] * 6], bool
)
seeds = st.integers(0, 10**6)


def with_intercept(fit):
    return np.r_[fit.intercept, fit.coef]


def test_ols_matches_statsmodels_with_weights():
    X, y = ref.wage1()
    weight = np.random.default_rng(0).uniform(0.2, 3, len(y))
    fit = ja.fit(ja.OLS(), X, y, sample_weight=weight)
    expected = sm.WLS(y, sm.add_constant(X), weight).fit()
    assert_allclose(with_intercept(fit), expected.params, rtol=1e-9)
    assert_allclose([fit.r2, fit.explained], expected.rsquared)
    assert_allclose(fit.residuals, expected.resid, atol=1e-10)
    assert_allclose(fit.predict(X[:3]), expected.fittedvalues[:3])


@pytest.mark.parametrize("kind", ["auto", "robust", "jma"])
@pytest.mark.optimised
def test_wage1_matches_quadprog(kind):
    X, y = ref.wage1()
    n, models = len(y), ref.nested(29)
    coefs, k, e = ref.candidates(X, y, models)
    h, full = ref.leverage(X, models), e[:, -1] ** 2 / (n - k[-1])
    if kind == "jma":
        estimator, (w, value) = ja.JMA("nested"), ref.quadprog_weights(e / (1 - h))
    elif kind == "robust":
        estimator, (w, value) = (
            ja.MMA("nested", robust=True),
            ref.quadprog_weights(e, 2 * n * full @ h),
        )
    else:
        estimator, (w, value) = (
            ja.MMA("nested", solver=kind),
            ref.quadprog_weights(e, 2 * full.sum() * k),
        )
    fit = ja.fit(estimator, X, y)
    assert np.sum(w > 1e-3) > 2
    assert_allclose(fit.weights, w, atol=1e-8)
    assert_allclose(fit.criterion, value / n, rtol=1e-10)
    assert_allclose(with_intercept(fit), w @ coefs, atol=1e-8)
    assert_allclose(fit.inclusion, w @ models, atol=1e-8)
    assert_array_equal(fit.models, models)


@pytest.mark.parametrize("models", ["nested", MATRIX], ids=["nested", "matrix"])
@given(seed=seeds)
def test_mma_and_jma_match_quadprog_on_random_data(models, seed):
    X, y = ref.random_data(seed)
    matrix = ref.nested(6) if isinstance(models, str) else models
    _, k, e = ref.candidates(X, y, matrix)
    mallows = ref.quadprog_weights(e, 3 * np.sum(e[:, -1] ** 2) / 53 * k)
    jackknife = ref.quadprog_weights(e / (1 - ref.leverage(X, matrix)))
    for estimator, (w, value) in [
        (ja.MMA(models, penalty=3), mallows),
        (ja.JMA(models), jackknife),
    ]:
        fit = ja.fit(estimator, X, y)
        assert_allclose(fit.weights, w, atol=1e-7)
        assert_allclose(fit.criterion, value / 60, rtol=1e-10)


@pytest.mark.parametrize(
    ("kind", "criterion"), [(ja.Select, "aic"), (ja.Smoothed, "aicc"), (ja.Smoothed, "bic")]
)
def test_smoothed_and_select_match_the_formulas(kind, criterion):
    X, y = ref.random_data(1)
    coefs, k, e = ref.candidates(X, y, ref.nested(6))
    scores = ref.information(criterion, np.sum(e**2, axis=0), k, 60)
    odds = np.exp(-scores / 2) if kind is ja.Smoothed else scores == scores.min()
    fit = ja.fit(kind("nested", criterion=criterion), X, y)
    assert_allclose(with_intercept(fit), odds @ coefs / odds.sum())
    assert_allclose(fit.criterion, scores.min())


@pytest.mark.slow
def test_select_by_cp_cv_and_size():
    X, y = ref.random_data(2)
    _, k, e = ref.candidates(X, y, MATRIX)
    rss = np.sum(e**2, axis=0)
    for options, scores in [
        ({"criterion": "cp"}, rss + 2 * rss[-1] / 53 * k),
        ({"criterion": "cv"}, np.sum(ref.loo_loop(X, y, MATRIX) ** 2, axis=0)),
        ({"size": 3}, np.where(MATRIX.sum(axis=1) == 3, rss, np.inf)),
    ]:
        fit = ja.fit(ja.Select(MATRIX, **options), X, y)
        assert_array_equal(fit.weights, np.eye(5)[scores.argmin()])
        assert_allclose(fit.criterion, scores.min())


def test_a_penalty_replaces_the_price_of_a_parameter():
    X, y = ref.random_data(2)
    _, k, e = ref.candidates(X, y, ref.nested(6))
    rss = np.sum(e**2, axis=0)
    for penalty in (0, 1, 9):
        for criterion, scores in [
            ("bic", 60 * np.log(rss / 60) + penalty * k),
            ("cp", rss + penalty * rss[-1] / 53 * k),
        ]:
            fit = ja.fit(ja.Select("nested", criterion=criterion, penalty=penalty), X, y)
            assert_allclose([fit.criterion, fit.weights @ k], [scores.min(), k[scores.argmin()]])
    with pytest.raises(ValueError, match="has a penalty"):
        ja.Select("nested", criterion="cv", penalty=3)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p", "m"), [(25, 3000, 6), (120, 110, 300)])
def test_listed_models_cost_their_own_columns(n, p, m):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y, models = X[:, :3].sum(axis=1) + rng.normal(size=n), rng.random((m, p)) < 3 / p
    models[0, :3], models[1, : min(n, p) - 20] = True, True
    coefs, k, e = ref.candidates(X, y, models)
    fit = ja.fit(ja.MMA(models, sigma2=1.0), X, y)
    assert ref.gap(e, 2 * k, fit.weights) < 1e-10
    assert_allclose(with_intercept(fit), fit.weights @ coefs, atol=1e-9)


@pytest.mark.parametrize("estimator", [ja.MMA("nested"), ja.Smoothed("nested"), ja.OLS()], ids=str)
def test_the_full_model_of_very_wide_data_is_refused(estimator):
    with pytest.raises(ValueError, match=r"limited to 1,000 columns.*Lasso"):
        ja.fit(estimator, np.ones((30, 50_000)), np.ones(30))


def test_averaged_takes_a_users_cost_and_infinity_rules_a_model_out():
    X, y = ref.random_data(3)
    _, k, e = ref.candidates(X, y, ref.nested(6)[:5], intercept=False)
    w, value = ref.quadprog_weights(e, np.log(60) * k * np.sum(e**2, axis=0) / 60)

    def cost(c):
        return jnp.where(c.k <= 4, jnp.log(c.n) * c.k * c.rss / c.n, jnp.inf)

    fit = ja.fit(ja.Averaged("nested", penalty=cost), X, y, intercept=False)
    assert_allclose(fit.weights, np.r_[w, 0, 0], atol=1e-9)
    assert_allclose(fit.criterion, value / 60)


def test_keep_and_groups_define_the_nested_sequence():
    X, y = ref.random_data(4)
    models = np.array([[0, 0, 0, 0, 1, 0], [1, 0, 1, 0, 1, 0], [1, 1, 1, 0, 1, 1], [1] * 6], bool)
    coefs, k, e = ref.candidates(X, y, models)
    w, _ = ref.quadprog_weights(e, 2 * 0.7 * k)
    fit = ja.fit(ja.MMA("nested", sigma2=0.7), X, y, keep=[4], groups=list("abacdb"))
    assert_array_equal(fit.models, models)
    assert_allclose(with_intercept(fit), w @ coefs, atol=1e-10)


def test_weighted_jma_is_jma_on_scaled_rows_and_ignores_weight_zero():
    X, y = ref.random_data(5)
    weight = np.r_[0, 0, np.linspace(0.3, 2, 58)]
    root = np.sqrt(weight[2:])
    design = root[:, None] * np.column_stack([np.ones(58), X[2:]])
    w, value = ref.quadprog_weights(ref.loo_loop(design, root * y[2:], ref.nested(7)[1:], False))
    fit = ja.fit(ja.JMA("nested"), X, y, sample_weight=weight)
    assert_allclose(fit.weights, w, atol=1e-9)
    assert_allclose(fit.criterion, value / weight.sum())


def test_a_users_function_gets_centred_data_in_the_users_order():
    X, y = ref.random_data(6)
    fit = ja.fit(lambda X, y: jnp.linalg.lstsq(X, y)[0], X, y, keep=[3])
    assert_allclose(with_intercept(fit), ref.lm(X, y)[0])
    inner = ja.fit(lambda X, y: ja.fit(ja.MMA("nested"), X, y), X, y)
    direct = ja.fit(ja.MMA("nested"), X, y)
    assert_allclose(with_intercept(inner), with_intercept(direct))
    assert_allclose(inner.inclusion, direct.inclusion)


@pytest.mark.slow
def test_many_rows_go_in_blocks_and_give_the_same_fit():
    X, y = ref.random_data(7, n=100_003)
    X[:, 2] = np.arange(len(y)) == 50_000
    y -= X @ ref.lm(X, y)[0][1:] * 0.99  # a weak signal, so that the weights spread
    order, models = [4, 0, 1, 2, 3, 5], ref.nested(6)[1:]
    coefs, _, e = ref.candidates(X[:, order], y, models)
    loo = e / np.maximum(1 - ref.leverage(X[:, order], models), 1e-6)
    loo[50_000, 3:] = coefs[3:, 4]  # without its row, the dummy's coefficient is left unexplained
    w, _ = ref.quadprog_weights(loo)
    fit = ja.fit(ja.JMA("nested"), X, y, keep=[4])
    assert np.sum(w > 0.01) > 1
    assert_allclose(fit.weights, w, atol=1e-6)
    assert_allclose(fit.criterion, np.mean((loo @ fit.weights) ** 2), rtol=1e-12)


second_coefficient = jax.jit(
    jax.value_and_grad(lambda X, y: ja.fit(ja.OLS(), X, y).coef[1], (0, 1))
)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [1, 1e-4])  # by Cholesky, and by QR
def test_blocks_of_rows_give_least_squares_and_its_derivative(spread):
    X, y = ref.random_data(8, n=100_003)
    X[:, 1] = X[:, 0] + spread * X[:, 1]
    design = sm.add_constant(X)
    pseudo = np.linalg.pinv(design)
    coef, row = pseudo @ y, pseudo[2]
    in_X = np.outer(y - design @ coef, pseudo @ row) - np.outer(row, coef)
    value, slopes = second_coefficient(X, y)
    assert_allclose(value, coef[2], rtol=1e-8)
    for ours, expected in zip(slopes, (in_X[:, 1:], row), strict=True):
        assert_allclose(ours, expected, atol=1e-7 * np.abs(expected).max())
