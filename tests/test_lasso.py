"""The Lasso against scikit-learn, plain loops and its own optimality conditions.

Compiling takes nearly all the time, so the tests share a few shapes. Those of up to 16 columns
are padded to one. MANY is swept in a batch or in cross-validation, LARGE is always swept,
SQUAT runs in its program, and WIDE is solved on working sets.
"""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet, enet_path, lars_path

import jaxavg as ja
from jaxavg.leastsq.folds import deal_folds
from jaxavg.solvers import sweeps
from jaxavg.solvers.active_set import Task
from jaxavg.solvers.elastic_net import Loss, Penalty
from jaxavg.solvers.gram import Gram
from jaxavg.solvers.tall import solve_tall

pytestmark = pytest.mark.filterwarnings("ignore:Tuning chose")
BIC = ja.Lasso(tune="bic")
SMALL, MANY, LARGE, SQUAT, WIDE = (60, 6), (150, 70), (300, 140), (60, 140), (30, 600)
SLOW_WIDE = pytest.param(WIDE, marks=pytest.mark.slow)


@jax.jit
def small_path(X, y, l1_ratio, weights):
    return ja.fit(ja.Lasso(tune="bic", l1_ratio=l1_ratio, penalty_weights=weights), X, y).path


@jax.jit
def large_path(X, y, l1_ratio, weight):
    return ja.fit(ja.Lasso(tune="bic", l1_ratio=l1_ratio), X, y, sample_weight=weight).path


@jax.jit
def wide_path(X, y, l1_ratio):
    """And the rates at which its lam and coef change, as y moves along the first column."""
    estimator = ja.Lasso(tune="bic", l1_ratio=l1_ratio)
    path, rates = jax.jvp(lambda y: ja.fit(estimator, X, y).path, (y,), (X[:, 0],))
    return path, rates.lam, rates.coef


def bic_path(X, y, l1_ratio=1.0):
    """By one program for each number of columns."""
    if X.shape == WIDE:
        path = wide_path(X, y, float(l1_ratio))[0]
    elif X.shape[1] == LARGE[1]:
        rows = np.arange(LARGE[0])
        path = large_path(X[rows % len(y)], y[rows % len(y)], float(l1_ratio), rows < len(y))
    elif l1_ratio < 1:
        path = small_path(X, y, float(l1_ratio), np.ones(6))
    else:
        path = ja.fit(BIC, X, y).path
    return jax.device_get(path)


def wages():
    X, y = ref.wage1()
    return X[:, -16:], y


def standardised(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def sklearn_fit(X, y, lam, l1_ratio=1.0, weight=None):
    """Intercept and coefficients, with the penalty on standardised columns."""
    sd = np.sqrt(np.average((X - np.average(X, 0, weight)) ** 2, 0, weight))
    model = ElasticNet(lam, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**5).fit(X / sd, y, weight)
    return model.intercept_, model.coef_ / sd


def assert_optimal(path, X, y, weights=1.0, l1_ratio=1.0):
    Xc, lam, coef = X - X.mean(axis=0), np.array(path.lam)[:, None], np.array(path.coef)
    sd = np.where(Xc.any(0), X.std(0), 1)
    correlations = (y - y.mean() - coef @ Xc.T) @ Xc / sd / len(y)
    pull, bound = (
        correlations - lam * weights * (1 - l1_ratio) * coef * sd,
        lam * weights * l1_ratio,
    )
    violation = np.where(coef == 0, abs(pull) - bound, abs(pull - bound * np.sign(coef)))
    assert violation.max() <= 1e-10 * y.std()


def assert_same(actual, expected, atol=1e-9):
    assert_allclose(actual, expected, rtol=0, atol=atol)
    assert_array_equal(actual == 0, abs(expected) < 1e-13)


def hat_traces(path, X, l1_ratio, weights=1.0):
    """The trace of Z_A (Z_A'Z_A + n lam (1 - l1_ratio) D)^-1 Z_A', plus the intercept."""
    Z, traces = standardised(X), []
    for lam, used in zip(np.array(path.lam), np.array(path.coef) != 0, strict=True):
        A, D = Z[:, used], (weights * np.ones(len(used)))[used]
        H = A.T @ A + np.diag(len(X) * lam * (1 - l1_ratio) * D)
        traces.append(1 + np.trace(A @ np.linalg.solve(H, A.T)))
    return np.array(traces)


def every(step, path):
    return jax.tree.map(lambda part: part[::step], path)


@pytest.mark.optimised
@pytest.mark.parametrize("shape", ["wage1", SMALL, LARGE, SLOW_WIDE], ids=str)
def test_path_matches_sklearn(shape):
    X, y = wages() if shape == "wage1" else ref.random_data(0, *shape)
    path, Z = bic_path(X, y), standardised(X)
    top = abs(y @ Z).max() / len(y)
    assert_allclose(path.lam, top * np.geomspace(1, 1e-2 if shape == WIDE else 1e-4, 100))
    knots, _, coef = lars_path(Z, y - y.mean(), method="lasso", alpha_min=0.9 * float(path.lam[-1]))
    expected = np.array([np.interp(path.lam, knots[::-1], row[::-1]) for row in coef]).T
    assert_same(path.coef * X.std(axis=0), expected)
    assert path.df[0] == 1 and path.df[-1] > 6
    assert_array_equal(path.df, np.sum(path.coef != 0, axis=1) + 1)


@pytest.mark.parametrize("shape", [SMALL, LARGE, SLOW_WIDE], ids=str)
def test_elastic_net_matches_sklearn(shape):
    X, y = ref.random_data(0, *shape)
    path = every(11, bic_path(X, y, 0.5))
    options = {"l1_ratio": 0.5, "alphas": path.lam, "tol": 1e-14, "max_iter": 10**5}
    assert_same(path.coef * X.std(axis=0), enet_path(standardised(X), y - y.mean(), **options)[1].T)
    assert path.df[0] == 1


@pytest.mark.parametrize("shape", [SMALL, LARGE, SLOW_WIDE], ids=str)
@pytest.mark.parametrize(("l1_ratio", "y_unit"), [(0, 1), (0, 1e-6), (0.003, 1), (0.6, 1e5)])
def test_a_ridge_has_its_own_df_and_a_grid_that_spans_them(shape, l1_ratio, y_unit):
    """On WIDE, most of these supports outgrow the working sets."""
    X, y = ref.random_data(3, *shape)
    X[:, 1], y = X[:, 0] + 0.01 * X[:, 1], y * y_unit
    path = every(33, bic_path(X, y, l1_ratio))
    assert_optimal(path, X, y, l1_ratio=l1_ratio)
    assert_allclose(path.df, hat_traces(path, X, l1_ratio), rtol=1e-8)
    rank = min(shape[0] - 1, shape[1])
    share = 0.99 if shape != WIDE else 0.96 if l1_ratio < 0.01 else 0.75
    assert path.df[0] - 1 < 0.01 and path.df[-1] - 1 > share * rank


def test_a_ridge_does_not_depend_on_the_units_of_y_and_reaches_least_squares():
    X, y = ref.random_data(1)
    y += X @ [500, -300, 200, 100, -100, 400]
    paths = [bic_path(X, y * unit, 0) for unit in (1, 1e-6)]
    coef, rescaled = (path.coef[path.score.argmin()] for path in paths)
    assert_allclose(coef, rescaled * 1e6)
    assert_allclose(coef, ref.lm(X, y)[0][1:], atol=1.0)


@pytest.mark.slow
def test_one_huge_effect_does_not_keep_the_small_ones_out():
    X, y = ref.random_data(4)
    y += 1e6 * X[:, 5] + 2 * X[:, 2]
    for estimator in BIC, ja.Lasso():
        assert_allclose(ja.fit(estimator, X, y).coef, ref.lm(X, y)[0][1:], atol=0.5)


@pytest.mark.parametrize("noise", [1.0, 0.03, 1e-4, 0.0])
def test_paths_to_a_support_of_most_columns(noise):
    """Their solves are sweeps, until a column is too close to a sum of others."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=LARGE)
    X[:, 5], X[:, 9] = 3.0, X[:, :2].mean(axis=1) + noise * X[:, 9]
    y = X @ rng.normal(size=LARGE[1]) + rng.normal(size=LARGE[0])
    path = bic_path(X, y)
    assert path.df[-1] > 130
    assert_optimal(path, X, y)


@pytest.mark.parametrize("shape", [LARGE, SQUAT, SLOW_WIDE], ids=str)
@pytest.mark.parametrize("kind", ["factor", "walk", "twins", "dummies"])
@settings(max_examples=3)
@given(seed=st.integers(0, 10**6))
def test_many_correlated_columns_keep_the_path_optimal_and_independent(shape, kind, seed):
    (n, p), rng = shape, np.random.default_rng(seed)
    Z, spread = rng.normal(size=(n, p)), 10 ** rng.uniform(-2, 0)
    X = {
        "factor": spread * Z + rng.normal(size=(n, 1)),
        "walk": Z.cumsum(axis=1),
        "twins": np.hstack([Z[:, ::2], -2 * Z[:, ::2]]),
        "dummies": np.hstack([np.eye(5)[rng.permutation(n) % 5] for _ in range(p // 5)]),
    }[kind]
    y = X @ (rng.normal(size=p) * (rng.random(p) < 0.5)) + spread * rng.normal(size=n)
    path = bic_path(X, y)
    assert_optimal(path, X, y)
    chosen = X[:, np.asarray(path.coef[-1]) != 0]
    assert np.linalg.matrix_rank(chosen - chosen.mean(axis=0)) == chosen.shape[1]


def test_sweeps_stay_accurate_over_many_changes_of_correlated_columns():
    rng, p, lam = np.random.default_rng(0), 200, 0.01
    G = np.corrcoef(rng.normal(size=(2 * p, p)).cumsum(axis=1).T)
    c, signs = G @ rng.normal(size=p), np.zeros(p)
    swept, sweep_to = sweeps.unswept(jnp.asarray(G), c, jnp.array(True)), jax.jit(sweeps.sweep_to)
    for _ in range(150):
        signs[rng.choice(p, 8)] = rng.choice([-1, 0, 1], 8)
        swept = sweep_to(swept, signs != 0, signs)
        b, correlations, b_rate, correlation_rate = map(np.array, sweeps.line_of(swept, lam))
        assert_array_equal(b != 0, signs != 0)
        assert_array_equal(correlations[b != 0], lam * signs[b != 0])
        assert abs(c - G @ b - correlations).max() < 1e-12 * np.linalg.norm(b)
        assert abs(G @ b_rate + correlation_rate).max() < 1e-12 * np.linalg.norm(b_rate)


@pytest.mark.slow
def test_a_path_that_sweeps_get_wrong_is_found_by_factoring(monkeypatch):
    def drifting(swept, lam):
        line = sweeps.line_of(swept, lam)
        return line._replace(b=line.b * (1 + 1e-6 * (swept.support.sum() > 30)))

    monkeypatch.setattr("jaxavg.solvers.active_set.line_of", drifting)
    X, y = ref.random_data(0, *MANY)
    (n, p), Z, lams = MANY, standardised(X), np.geomspace(1, 1e-3, 30)
    loss = Loss(Gram(Z.T @ Z / n), y @ Z / n, y.std())
    task = Task(loss, Penalty(np.ones(p), np.zeros(p), np.zeros(p, bool)), lams, np.zeros(p))
    b, done = jax.jit(lambda task: solve_tall(task, "auto"))(task)
    assert done == 30 and np.count_nonzero(b[-1]) > 60
    assert_optimal(SimpleNamespace(lam=lams, coef=b), Z, y)


@pytest.mark.slow
def test_paths_to_a_large_support_under_vmap_and_with_a_ridge():
    X, y = ref.random_data(0, *MANY)
    ratios, Z = np.array([1.0, 0.5]), standardised(X)
    batch = jax.vmap(lambda r: ja.fit(ja.Lasso(tune="bic", l1_ratio=r), X, y).path)
    paths = jax.device_get(jax.jit(batch)(ratios))
    for r, lams, coef, df in zip(ratios, np.array(paths.lam), paths.coef, paths.df, strict=True):
        expected = enet_path(Z, y - y.mean(), l1_ratio=r, alphas=lams, tol=1e-14, max_iter=10**5)[1]
        assert_same(coef * X.std(axis=0), expected.T)
        assert_allclose(df, hat_traces(SimpleNamespace(lam=lams, coef=coef), X, r))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_scores_on_more_columns_than_rows(l1_ratio):
    rng, (n, p) = np.random.default_rng(0), SQUAT
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=n)
    path = bic_path(X, y, l1_ratio)
    assert 20 < path.df[-1] <= n
    rss = np.sum((y - y.mean() - path.coef @ (X - X.mean(axis=0)).T) ** 2, axis=1)
    expected = np.where(path.df < n, n * np.log(rss / n) + np.log(n) * path.df, np.inf)
    assert_allclose(path.score, expected, rtol=0, atol=1e-8 * n)


def test_ridge_at_one_lam_which_has_no_score():
    X, y = ref.random_data(0)
    Z = standardised(X)
    expected = np.linalg.solve(Z.T @ Z / 60 + 3 * np.eye(6), y @ Z / 60) / X.std(axis=0)
    fit = ja.fit(ja.Lasso(3, l1_ratio=0), X, y)
    assert_allclose(fit.coef, expected)
    assert fit.criterion is None and np.isnan(fit.path.score).all() and fit.path.se is None


@pytest.mark.slow
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_derivatives_on_wide_data_with_and_without_a_ridge(l1_ratio):
    X, y = ref.random_data(1, *WIDE)
    path, lam_rates, rates = jax.device_get(wide_path(X, y, l1_ratio))
    lam, used, sd = path.lam[80], path.coef[80] != 0, X.std(axis=0)
    Z = standardised(X)[:, used]
    push = X[:, 0] @ Z - 30 * lam_rates[80] * l1_ratio * np.sign(path.coef[80, used])
    expected = np.linalg.solve(Z.T @ Z + 30 * lam * (1 - l1_ratio) * np.eye(used.sum()), push)
    assert_allclose(rates[80, used], expected / sd[used], atol=1e-10 if l1_ratio else 1e-7)
    assert not rates[80, ~used].any()


def unstandardised(lams, X, y):
    estimator = ja.Lasso(lams, tune="gcv", standardize=False)
    return estimator, ja.fit(estimator, X, y, intercept=False, max_terms=5)


def test_unstandardised_without_intercept_on_a_grid_in_any_order():
    X, y = ref.random_data(0)
    lams = [0.1, 0.4, 0.06]
    path = unstandardised(lams, X, y)[1].path
    assert_array_equal(path.lam, lams)
    for lam, coef, df, score in zip(*path[:4], strict=True):
        model = ElasticNet(float(lam), l1_ratio=1, fit_intercept=False, tol=1e-14).fit(X, y)
        assert_same(coef, model.coef_)
        assert df == np.count_nonzero(coef)
        assert_allclose(score, np.sum((y - X @ coef) ** 2) / (1 - df / 60) ** 2)


def test_only_fits_within_max_terms_compete():
    X, y = ref.random_data(0)
    y += X.sum(axis=1)
    fit = unstandardised([1e-3, 30, 3.5], X, y)[1]
    assert fit.path.df[0] == 6 and fit.path.score[0] == np.inf
    assert fit.lam == 3.5 and 0 < np.count_nonzero(fit.coef) <= 5
    with pytest.raises(ja.FitError, match=r"max_terms.*larger values of lam"):
        unstandardised([1e-3, 1e-2, 0.1], X, y)


def test_the_best_bic_is_chosen():
    X, y = ref.random_data(0)
    fit = ja.fit(BIC, X, y)
    expected = 60 * np.log(np.var(y - fit.path.coef @ X.T, axis=1)) + np.log(60) * fit.path.df
    assert_allclose(fit.path.score, expected)
    best = np.argmin(expected)
    assert 0 < best < 99 and fit.lam == fit.path.lam[best]
    assert_array_equal(fit.coef, fit.path.coef[best])
    assert fit.criterion == fit.path.score[best]


@pytest.mark.optimised
def test_cross_validation_matches_a_loop():
    X, y = ref.random_data(2)
    rng = np.random.default_rng(0)
    weight = rng.uniform(0, 3, 60) * (np.arange(60) % 13 > 0)
    folds = np.asarray(deal_folds(10, 60, weight))
    X[7, 2] = 50  # it would move its own fold's training fit if the scaling leaked
    fit = ja.fit(ja.Lasso(), X, y, sample_weight=weight)
    for i in (0, 15, 40, 99):
        lam, errors = float(fit.path.lam[i]), np.zeros(60)
        for out in folds == np.unique(folds)[:, None]:
            intercept, coef = sklearn_fit(X[~out], y[~out], lam, weight=weight[~out])
            errors[out] = y[out] - intercept - X[out] @ coef
        assert_allclose(fit.path.score[i], np.average(errors**2, weights=weight), rtol=1e-9)
        sizes = [weight[folds == label].sum() for label in np.unique(folds)]
        means = [weight @ (errors**2 * (folds == label)) for label in np.unique(folds)]
        spread = np.cov(np.divide(means, sizes), aweights=sizes, bias=True)
        assert_allclose(fit.path.se[i], np.sqrt(spread / (len(sizes) - 1)), rtol=1e-8)
    assert fit.lam == fit.path.lam[np.argmin(fit.path.score)]
    intercept, coef = sklearn_fit(X, y, float(fit.lam), weight=weight)
    assert_same(np.r_[fit.intercept, fit.coef], np.r_[intercept, coef])


@pytest.mark.parametrize("count", [2, 7, 10])
def test_default_folds_are_balanced_follow_no_period_and_ignore_later_rows(count):
    folds = np.asarray(deal_folds(count, 600))
    sizes = np.cumsum(folds[:, None] == np.arange(count), axis=0)
    assert np.ptp(sizes, axis=1).max() == 1
    assert_array_equal(deal_folds(count, 123), folds[:123])
    for period in range(2, 13):
        assert all(len(set(folds[start::period])) > count / 2 for start in range(period))


def test_rows_of_weight_zero_and_columns_of_zeros_change_nothing():
    """Not the folds, nor the grid's depth, although the columns then outnumber the used rows."""
    X, y = ref.random_data(5, 12, 6)
    rows, padded = (
        np.sort(np.random.default_rng(0).choice(60, 12, replace=False)),
        np.ones((60, 15)),
    )
    padded[rows], response, weight = np.c_[X, np.zeros((12, 9))], np.ones(60), np.zeros(60)
    response[rows], weight[rows] = y, 1
    path, expected = (
        ja.fit(ja.Lasso(), *data, sample_weight=w).path
        for *data, w in [(padded, response, weight), (X, y, None)]
    )
    assert_allclose(expected.lam[-1], 1e-4 * expected.lam[0])
    for part, other in zip(path._replace(coef=path.coef[:, :6]), expected, strict=True):
        assert_allclose(part, other, atol=1e-10)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_penalty_weights(l1_ratio):
    X, _ = ref.random_data(0)
    y = np.random.default_rng(1).normal(size=60)
    weights = np.array([2, 0, np.inf, 0.5, 0, 1])
    path, weights = jax.device_get(small_path(X, y, l1_ratio, weights)), np.minimum(weights, 1e9)
    assert_allclose(path.coef[0], ref.lm(X, y, [0, 1, 0, 0, 1, 0])[0][1:], rtol=1e-10)
    assert np.count_nonzero(path.coef[1]) > 2 and not path.coef[:, 2].any()
    assert_optimal(path, X, y, weights, l1_ratio)
    assert_allclose(path.df, hat_traces(path, X, l1_ratio, weights))


def test_aliased_unpenalised_columns_follow_the_rank_rule():
    X, y = ref.random_data(0)
    X[:, :3] = (np.arange(60) % 3)[:, None] == np.arange(3)
    weights = np.array([0, 0, 0, 1, 0, 1])
    path = jax.device_get(small_path(X, y, 1.0, 1.0 * weights))
    assert_allclose(path.coef[0], ref.lm(X, y, weights == 0)[0][1:], rtol=1e-10)
    assert_optimal(path, X, y, weights)
    assert not path.coef[:, 2].any()


@pytest.mark.slow
def test_adaptive_lasso_in_a_users_function():
    def adaptive(X, y):
        weights = 1 / jnp.abs(ja.fit(ja.OLS(), X, y).coef)
        return ja.fit(ja.Lasso(0.03, standardize=False, penalty_weights=weights), X, y)

    X, y = ref.random_data(0)
    size = abs(ref.lm(X, y)[0][1:])
    expected = ElasticNet(0.03, l1_ratio=1, tol=1e-14).fit(X * size, y).coef_ * size
    assert 0 < np.count_nonzero(expected) < 6
    assert_same(ja.fit(adaptive, X, y).coef, expected)


def awkward(kind, seed):
    X, y = ref.random_data(seed)
    rng = np.random.default_rng(seed)
    if kind == "polynomial":
        X = rng.uniform(0, 50, (60, 1)) ** np.arange(1, 7)
        y += np.sin(X[:, 0] / 8)
    elif kind == "dummies":
        X[:, 2:] = rng.permutation(np.arange(60) % 4)[:, None] == np.arange(4)
    elif kind == "twins":
        X[:, 2], X[:, 3], X[:, 4], X[:, 5] = X[:, 0], -3 * X[:, 1], 0.25, 0
    elif kind == "neighbours":
        X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    elif kind == "repeated rows":
        X = X[np.arange(60) % 4]
    elif kind == "exact":
        y = X[:, 0] - X[:, 3]
    return X, y


KINDS = ["plain", "polynomial", "dummies", "twins", "neighbours", "repeated rows", "exact"]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6))
def test_paths_are_optimal_on_independent_columns(kind, seed):
    X, y = awkward(kind, seed)
    path = ja.fit(ja.Lasso(), X, y).path
    assert_optimal(path, X, y)
    assert path.df.max() <= ref.lm(X, y)[1] and not path.coef[0].any()
    assert kind != "twins" or not path.coef[:, 2:].any()


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_no_penalty_is_least_squares_under_the_rank_rule(kind):
    X, y = awkward(kind, 0)
    assert_allclose(ja.fit(ja.Lasso(0), X, y).coef, ref.lm(X, y)[0][1:], rtol=1e-7)


def test_exact_and_constant_responses():
    X, y = awkward("exact", 0)
    assert_array_equal(np.flatnonzero(ja.fit(BIC, X, y).coef), [0, 3])
    for estimator in BIC, ja.Lasso():
        fit = ja.fit(estimator, X, np.full(60, 0.1))
        assert not fit.coef.any() and fit.intercept == 0.1


@pytest.mark.parametrize("estimator", [BIC, ja.Lasso()], ids=["bic", "cv"])
def test_units_and_column_order_do_not_matter(estimator):
    X, y = ref.random_data(0)
    coef, units = ja.fit(estimator, X, y).coef, np.array([1e8, 1, 1e-8, 1, 1, 1])
    assert 0 < np.count_nonzero(coef) < 6
    for factor in 1e-6, 1e6:
        assert_allclose(ja.fit(estimator, X * units, y * factor).coef * units / factor, coef)
    assert_allclose(ja.fit(estimator, X, y + 1e6).coef, coef)
    assert_allclose(ja.fit(estimator, X[:, ::-1], y).coef[::-1], coef)


@jax.jit
@jax.value_and_grad
def moved_loss(steps, point, directions):
    X, y, lam = (x + t * d for x, t, d in zip(point, steps, directions, strict=True))
    return jnp.sum(ja.fit(ja.Lasso(lam), X, y).fitted ** 2)


@pytest.mark.parametrize("kind", ["plain", "twins"])
def test_gradients_match_finite_differences(kind):
    X, y = awkward(kind, 0)
    rng = np.random.default_rng(0)
    moves = rng.normal(size=X.shape) * (np.arange(6) < (2 if kind == "twins" else 6))
    moves[:, 2:4] = moves[:, :2] * [1, -3]
    line = (X, y, 0.05), (moves, rng.normal(size=60), 1.0)
    rises = [moved_loss(h, *line)[0] - moved_loss(-h, *line)[0] for h in 1e-6 * np.eye(3)]
    assert_allclose(moved_loss(np.zeros(3), *line)[1], np.array(rises) / 2e-6, rtol=1e-6)


@pytest.mark.slow
def test_forward_derivative_through_the_default_grid_with_a_kept_column():
    X, y = ref.random_data(0)
    estimator = ja.Lasso(tune="bic", penalty_weights=[np.inf, 1, 1, 1, 1, 1])  # `keep` overrides it

    def loss(t):
        coef = ja.fit(estimator, X + t * X[::-1], y + t * y[::-1], keep=[0]).path.coef
        return jnp.sum(coef[:20] ** 2), (jnp.sum(coef[:20] ** 2), coef[0])

    value = jax.jit(jax.jacfwd(loss, has_aux=True))
    rate, (_, first) = value(0.0)
    assert_allclose(first, ref.lm(X, y, np.arange(6) == 0)[0][1:], rtol=1e-10)
    assert_allclose(rate, (value(1e-6)[1][0] - value(-1e-6)[1][0]) / 2e-6, rtol=1e-6)


def test_one_bad_member_of_a_batch_leaves_the_others():
    """On more columns than rows, and at one lam, which has the score that was asked for."""
    X, y = ref.random_data(0, 20, 40)
    ys = np.array([y, y, y, y, y, np.where(np.arange(20) == 3, np.nan, y)])
    lams, ratios = np.array([0.1, -1, np.nan, np.inf, 0.1, 0.1]), np.array([1, 1, 1, 1, 2.0, 1])
    batch = jax.vmap(lambda y, lam, r: ja.fit(ja.Lasso(lam, l1_ratio=r, tune="aic"), X, y))
    fits = jax.device_get(jax.jit(batch)(ys, lams, ratios))
    assert fits.status.tolist() == [0, *[ja.Status.BAD_PARAMETER] * 4, ja.Status.NOT_FINITE]
    assert_same(fits.coef[0], sklearn_fit(X, y, 0.1)[1])
    assert np.isnan(fits.coef[1:]).all()
    aic = 20 * np.log(np.var(fits.residuals[0])) + 2 * (1 + np.count_nonzero(fits.coef[0]))
    assert_allclose(fits.criterion[0], aic)


def test_the_edge_of_the_grid_is_reported():
    X, _ = ref.random_data(0)
    noise = np.random.default_rng(0).normal(size=60)

    def remarks(lams, y):
        estimator, fit = unstandardised(lams, X, y)
        return estimator.remarks(fit)

    with pytest.warns(UserWarning, match="smallest value, on the edge"):
        remarks([0.3, 0.4, 0.5], 5 * X[:, 0] + noise)
    assert "largest" in remarks([1e-4, 2e-4, 0.1], 5 * X[:, 0] + noise)[0]
    assert remarks([50, 60, 70], noise) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lam": -1}, "lam must be"),
        ({"lam": []}, "lam has shape"),
        ({"tune": "cp"}, "tune must be"),
        ({"solver": "cd"}, "solver must be"),
        ({"folds": 1}, "folds must be"),
        ({"folds": [0] * 60}, "two folds"),
        ({"folds": [0, 1]}, "60 rows"),
        ({"l1_ratio": 1.5}, "l1_ratio must be"),
        ({"penalty_weights": [-1] * 6}, "penalty_weights must"),
        ({"penalty_weights": [1, 1]}, "6 columns"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        ja.fit(ja.Lasso(**arguments), *ref.random_data(0))


def test_groups_are_refused():
    with pytest.raises(ValueError, match="penalises columns singly"):
        ja.fit(BIC, *ref.random_data(0), groups=[0, 0, 1, 2, 3, 4])


def test_declarations():
    estimators = ja.Lasso(), BIC, ja.Lasso(0.1), ja.Lasso([0.1, 0.2])
    assert [e.smoothness for e in estimators] == [0, 0, 1, 0]


def test_float32():
    X, y = wages()
    with jax.enable_x64(False):
        path = ja.fit(BIC, X, y).path
    assert path.coef.dtype == np.float32
    error = (np.array(path.coef) - ja.fit(BIC, X, y).path.coef) @ (X - X.mean(axis=0)).T
    assert abs(error).max() < 1e-3 * y.std()
