"""The Lasso against scikit-learn, plain loops and its own optimality conditions.

Compiling takes nearly all the time, so the tests share a few shapes. Those of up to 16 columns
are padded to one. MANY is swept in a batch or in cross-validation, LARGE is always swept, and WIDE
is solved on working sets.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet, enet_path, lars_path

import jaxavg as ja
from jaxavg.leastsq.fit import Path
from jaxavg.leastsq.folds import deal_folds
from jaxavg.solvers import sweeps
from jaxavg.solvers.active_set import Task
from jaxavg.solvers.elastic_net import Loss, Penalty
from jaxavg.solvers.gram import Gram
from jaxavg.solvers.tall import solve_tall

pytestmark = pytest.mark.filterwarnings("ignore:Tuning chose")
BIC = ja.Lasso(tune="bic")
SMALL, MANY, LARGE, SQUAT, WIDE = (60, 6), (150, 70), (300, 140), (60, 400), (30, 1100)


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
    return Path(*(np.array(part)[::step] for part in path))


@pytest.mark.optimised
@pytest.mark.parametrize("shape", ["wage1", SMALL, LARGE, WIDE], ids=str)
def test_path_matches_sklearn(shape):
    X, y = ref.wage1() if shape == "wage1" else ref.random_data(0, *shape)
    path, Z = ja.fit(BIC, X, y).path, standardised(X)
    top = abs(y @ Z).max() / len(y)
    assert_allclose(path.lam, top * np.geomspace(1, 1e-2 if shape == WIDE else 1e-4, 100))
    knots, _, coef = lars_path(Z, y - y.mean(), method="lasso", alpha_min=0.9 * float(path.lam[-1]))
    expected = np.array([np.interp(path.lam, knots[::-1], row[::-1]) for row in coef]).T
    assert_same(path.coef * X.std(axis=0), expected)
    assert path.df[0] == 1 and path.df[-1] > 6
    assert_array_equal(path.df, np.sum(path.coef != 0, axis=1) + 1)


@pytest.mark.parametrize("shape", [SMALL, LARGE, WIDE], ids=str)
def test_elastic_net_matches_sklearn(shape):
    X, y = ref.random_data(0, *shape)
    path = every(11, ja.fit(ja.Lasso(tune="bic", l1_ratio=0.5), X, y).path)
    options = {"l1_ratio": 0.5, "alphas": path.lam, "tol": 1e-14, "max_iter": 10**5}
    assert_same(path.coef * X.std(axis=0), enet_path(standardised(X), y - y.mean(), **options)[1].T)
    assert path.df[0] == 1


@pytest.mark.parametrize("shape", [SMALL, LARGE, WIDE], ids=str)
@pytest.mark.parametrize(("l1_ratio", "y_unit"), [(0, 1), (0, 1e-6), (0.003, 1), (0.6, 1e5)])
def test_a_ridge_has_its_own_df_and_a_grid_that_spans_them(shape, l1_ratio, y_unit):
    """On WIDE, most of these supports outgrow the working sets."""
    X, y = ref.random_data(3, *shape)
    X[:, 1], y = X[:, 0] + 0.01 * X[:, 1], y * y_unit
    path = every(33, ja.fit(ja.Lasso(tune="bic", l1_ratio=l1_ratio), X, y).path)
    assert_optimal(path, X, y, l1_ratio=l1_ratio)
    assert_allclose(path.df, hat_traces(path, X, l1_ratio), rtol=1e-8)
    rank = min(shape[0] - 1, shape[1])
    share = 0.99 if shape != WIDE else 0.96 if l1_ratio < 0.01 else 0.75
    assert path.df[0] - 1 < 0.01 and path.df[-1] - 1 > share * rank


def test_a_ridge_does_not_depend_on_the_units_of_y_and_reaches_least_squares():
    X, y = ref.random_data(1)
    y += X @ [500, -300, 200, 100, -100, 400]
    fits = [ja.fit(ja.Lasso(tune="bic", l1_ratio=0), X, y * unit) for unit in (1, 1e-6)]
    assert_allclose(fits[0].coef, fits[1].coef * 1e6)
    assert_allclose(fits[0].coef, ref.lm(X, y)[0][1:], atol=1.0)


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
    path = ja.fit(BIC, X, y).path
    assert path.df[-1] > 130
    assert_optimal(path, X, y)


@pytest.mark.parametrize(("n", "p"), [LARGE, SQUAT, WIDE])
@given(seed=st.integers(0, 10**6), kind=st.sampled_from(["factor", "walk", "twins", "dummies"]))
def test_many_correlated_columns_keep_the_path_optimal_and_independent(n, p, seed, kind):
    rng = np.random.default_rng(seed)
    Z, spread = rng.normal(size=(n, p)), 10 ** rng.uniform(-2, 0)
    X = {
        "factor": spread * Z + rng.normal(size=(n, 1)),
        "walk": Z.cumsum(axis=1),
        "twins": np.hstack([Z[:, ::2], -2 * Z[:, ::2]]),
        "dummies": np.hstack([np.eye(5)[rng.permutation(n) % 5] for _ in range(p // 5)]),
    }[kind]
    y = X @ (rng.normal(size=p) * (rng.random(p) < 0.5)) + spread * rng.normal(size=n)
    path = ja.fit(BIC, X, y).path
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
    assert_optimal(Path(lams, b, None, None), Z, y)


def test_paths_to_a_large_support_under_vmap_and_with_a_ridge():
    X, y = ref.random_data(0, *MANY)
    ratios, Z = np.array([1.0, 0.5]), standardised(X)
    paths = jax.vmap(lambda r: ja.fit(ja.Lasso(tune="bic", l1_ratio=r), X, y).path)(ratios)
    for r, lams, coef, df in zip(ratios, np.array(paths.lam), paths.coef, paths.df, strict=True):
        expected = enet_path(Z, y - y.mean(), l1_ratio=r, alphas=lams, tol=1e-14, max_iter=10**5)[1]
        assert_same(coef * X.std(axis=0), expected.T)
        assert_allclose(df, hat_traces(Path(lams, coef, None, None), X, r))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_scores_on_more_columns_than_rows(l1_ratio):
    rng, (n, p) = np.random.default_rng(0), SQUAT
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=n)
    path = ja.fit(ja.Lasso(tune="bic", l1_ratio=l1_ratio), X, y).path
    assert 20 < path.df[-1] <= n
    rss = np.sum((y - y.mean() - path.coef @ (X - X.mean(axis=0)).T) ** 2, axis=1)
    expected = np.where(path.df < n, n * np.log(rss / n) + np.log(n) * path.df, np.inf)
    assert_allclose(path.score, expected, rtol=0, atol=1e-8 * n)


def test_ridge():
    X, y = ref.random_data(0)
    Z = standardised(X)
    expected = np.linalg.solve(Z.T @ Z / 60 + 3 * np.eye(6), y @ Z / 60) / X.std(axis=0)
    assert_allclose(ja.fit(ja.Lasso(3, l1_ratio=0), X, y).coef, expected)


def test_one_lam_on_wide_data_and_its_derivative_with_and_without_a_ridge():
    X, y = ref.random_data(1, 30, 600)

    @jax.jit
    def moved(l1_ratio):
        estimator = ja.Lasso(0.01, l1_ratio=l1_ratio)
        return jax.jvp(lambda y: ja.fit(estimator, X, y, keep=[7]).coef, (y,), (X[:, 0],))

    weights = np.arange(600) != 7
    for l1_ratio in 1.0, 0.0:
        coef, change = moved(l1_ratio)
        assert_optimal(Path([0.01], [coef], None, None), X, y, weights, l1_ratio)
        used = np.asarray(coef != 0)
        Z, ridge = standardised(X)[:, used], 30 * 0.01 * (1 - l1_ratio) * weights[used]
        expected = np.linalg.solve(Z.T @ Z + np.diag(ridge), X[:, 0] @ Z) / X.std(axis=0)[used]
        assert_allclose(change[used], expected, atol=1e-10 if l1_ratio else 1e-7)
        assert not change[~used].any()


def test_unstandardised_without_intercept_on_a_grid_in_any_order():
    X, y = ref.random_data(0)
    lams = [0.1, 0.4, 0.02]
    path = ja.fit(ja.Lasso(lams, tune="gcv", standardize=False), X, y, intercept=False).path
    assert_array_equal(path.lam, lams)
    for lam, coef, df, score in zip(*path, strict=True):
        model = ElasticNet(float(lam), l1_ratio=1, fit_intercept=False, tol=1e-14).fit(X, y)
        assert_same(coef, model.coef_)
        assert df == np.count_nonzero(coef)
        assert_allclose(score, np.sum((y - X @ coef) ** 2) / (1 - df / 60) ** 2)


@pytest.mark.parametrize(("tune", "price"), [("aic", 2), ("bic", np.log(60))])
def test_information_criteria(tune, price):
    X, y = ref.random_data(0)
    fit = ja.fit(ja.Lasso(tune=tune), X, y)
    expected = 60 * np.log(np.var(y - fit.path.coef @ X.T, axis=1)) + price * fit.path.df
    assert_allclose(fit.path.score, expected)
    best = np.argmin(expected)
    assert 0 < best < 99 and fit.lam == fit.path.lam[best]
    assert_array_equal(fit.coef, fit.path.coef[best])
    assert fit.criterion == fit.path.score[best]


def test_one_lam_has_the_score_that_was_asked_for_or_none():
    X, y = ref.random_data(0)
    plain, scored = ja.fit(ja.Lasso(0.1), X, y), ja.fit(ja.Lasso(0.1, tune="bic"), X, y)
    assert plain.criterion is None and np.isnan(plain.path.score).all()
    expected = 60 * np.log(np.var(plain.residuals)) + np.log(60) * plain.path.df[0]
    assert_allclose(scored.criterion, expected)


@pytest.mark.optimised
@pytest.mark.parametrize("custom", [False, True])
def test_cross_validation_matches_a_loop(custom):
    X, y = ref.random_data(2)
    rng = np.random.default_rng(0)
    weight = rng.uniform(0, 3, 60) * (np.arange(60) % 13 > 0)
    folds = rng.choice([3, 7, 20], 60) if custom else np.asarray(deal_folds(10, 60, weight))
    X[7, 2] = 50  # it would move its own fold's training fit if the scaling leaked
    fit = ja.fit(ja.Lasso(folds=folds if custom else 10), X, y, sample_weight=weight)
    for i in (0, 15, 40, 99):
        lam, errors = float(fit.path.lam[i]), np.zeros(60)
        for out in folds == np.unique(folds)[:, None]:
            intercept, coef = sklearn_fit(X[~out], y[~out], lam, weight=weight[~out])
            errors[out] = y[out] - intercept - X[out] @ coef
        assert_allclose(fit.path.score[i], np.average(errors**2, weights=weight), rtol=1e-9)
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
def test_kept_columns_and_penalty_weights(l1_ratio):
    X, _ = ref.random_data(0)
    y = np.random.default_rng(1).normal(size=60)
    estimator = ja.Lasso(
        tune="bic", l1_ratio=l1_ratio, penalty_weights=[2, 0, np.inf, 0.5, np.inf, 1]
    )
    path, weights = ja.fit(estimator, X, y, keep=[4]).path, np.array([2, 0, 1e9, 0.5, 0, 1])
    assert_allclose(path.coef[0], ref.lm(X, y, [0, 1, 0, 0, 1, 0])[0][1:], rtol=1e-10)
    assert np.count_nonzero(path.coef[1]) > 2 and not path.coef[:, 2].any()
    assert_optimal(path, X, y, weights, l1_ratio)
    assert_allclose(path.df, hat_traces(path, X, l1_ratio, weights))


def test_aliased_unpenalised_columns_follow_the_rank_rule():
    X, y = ref.random_data(0)
    X[:, :3] = (np.arange(60) % 3)[:, None] == np.arange(3)
    weights = np.array([0, 0, 0, 1, 0, 1])
    path = ja.fit(ja.Lasso(tune="bic", penalty_weights=weights), X, y, keep=[4]).path
    assert_allclose(path.coef[0], ref.lm(X, y, weights == 0)[0][1:], rtol=1e-10)
    assert_optimal(path, X, y, weights)
    assert not path.coef[:, 2].any()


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


@pytest.mark.parametrize("kind", ["plain", "twins"])
def test_derivatives_match_finite_differences(kind):
    X, y = awkward(kind, 0)
    rng = np.random.default_rng(0)
    moves = rng.normal(size=X.shape) * (np.arange(6) < (2 if kind == "twins" else 6))
    moves[:, 2:4] = moves[:, :2] * [1, -3]
    point, directions = (X, y, 0.05), (moves, rng.normal(size=60), 1.0)

    def loss(*steps):
        X, y, lam = (x + t * d for x, t, d in zip(point, steps, directions, strict=True))
        return jnp.sum(ja.fit(ja.Lasso(lam), X, y).fitted ** 2)

    expected = [(loss(*h) - loss(*-h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    for transform in jax.grad, jax.jacfwd:
        assert_allclose(transform(loss, (0, 1, 2))(0.0, 0.0, 0.0), expected, rtol=1e-6)


def test_gradient_through_the_default_grid_with_a_kept_column():
    X, y = ref.random_data(0)

    def loss(t):
        return jnp.sum(ja.fit(BIC, X + t * X[::-1], y + t * y[::-1], keep=[0]).path.coef[:20] ** 2)

    value = jax.jit(jax.value_and_grad(loss))
    assert_allclose(value(0.0)[1], (value(1e-6)[0] - value(-1e-6)[0]) / 2e-6, rtol=1e-6)


def test_one_bad_member_of_a_batch_leaves_the_others():
    X, y = ref.random_data(0)
    ys = np.array([y, y, y, y, y, np.where(np.arange(60) == 3, np.nan, y)])
    lams, ratios = np.array([0.1, -1, np.nan, np.inf, 0.1, 0.1]), np.array([1, 1, 1, 1, 2.0, 1])
    fits = jax.jit(jax.vmap(lambda y, lam, r: ja.fit(ja.Lasso(lam, l1_ratio=r), X, y)))(
        ys, lams, ratios
    )
    assert fits.status.tolist() == [0, *[ja.Status.BAD_PARAMETER] * 4, ja.Status.NOT_FINITE]
    assert_same(fits.coef[0], sklearn_fit(X, y, 0.1)[1])
    assert np.isnan(fits.coef[1:]).all()


def test_the_edge_of_the_grid_is_reported():
    X, _ = ref.random_data(0)
    noise = np.random.default_rng(0).normal(size=60)

    def remarks(lams, y):
        estimator = ja.Lasso(lams, tune="gcv", standardize=False)
        return estimator.remarks(ja.fit(estimator, X, y, intercept=False))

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
    X, y = ref.wage1()
    with jax.enable_x64(False):
        path = ja.fit(BIC, X, y).path
    assert path.coef.dtype == np.float32
    error = (np.array(path.coef) - ja.fit(BIC, X, y).path.coef) @ (X - X.mean(axis=0)).T
    assert abs(error).max() < 1e-3 * y.std()
