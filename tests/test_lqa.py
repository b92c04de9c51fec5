"""LQA against a plain loop, closed forms and the optimality conditions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso
from test_lasso import KINDS, awkward, wages

import jaxavg as ja

pytestmark = pytest.mark.filterwarnings("ignore:Tuning chose")
SLOW = pytest.mark.slow
GRID = np.linspace(0.2, 0.5, 61)
SCAD = ja.LQA(kind="scad")


def price(kind, t, lam, a=3.7):
    """The penalty's derivative."""
    if kind == "scad":
        return np.where(t <= lam, lam, np.maximum(a * lam - t, 0) / (a - 1))
    return np.maximum(lam - t / a, 0) if kind == "mcp" else lam + 0 * t


def loop(X, y, lam, kind, threshold, nonnegative):
    """Coefficients, degrees of freedom and GCV, by Fan and Li's iteration."""
    n, b = len(y), np.linalg.lstsq(X, y)[0]
    b[(b < 0) & nonnegative] = 0

    def smoother(b):
        A, t = X[:, b != 0], abs(b[b != 0])
        return A, np.linalg.solve(A.T @ A + n * np.diag(price(kind, t, lam) / t), A.T)

    step = np.inf
    while step >= 1e-6:
        new = np.zeros_like(b)
        new[b != 0] = smoother(b)[1] @ y
        new[(new if nonnegative else abs(new)) < threshold] = 0
        step, b = np.sum((new - b) ** 2), new
    df = np.trace(np.matmul(*smoother(b)))
    return b, df, np.sum((y - X @ b) ** 2) / (1 - df / n) ** 2


def assert_stationary(kind, path, X, y):
    used = ref.lm(X, y)[0][1:] != 0
    X, sd = X[:, used], X[:, used].std(axis=0)
    Z, b = (X - X.mean(axis=0)) / sd, np.array(path.coef)[:, used] * sd
    slope, cost = (y - b @ Z.T) @ Z / len(y), price(kind, abs(b), np.array(path.lam)[:, None])
    excess = np.where(b == 0, abs(slope) - cost, abs(slope - cost * np.sign(b)))
    assert np.all(excess.max(axis=1) <= 1e-10 * (y.std() + np.linalg.norm(b, axis=1)))
    assert not path.coef[:, ~used].any()


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("estimator", "zeros"),
    [
        (ja.LQA(GRID, threshold=0.1, standardize=False), [2.157, 0.209]),
        pytest.param(
            ja.LQA(GRID, threshold=0.1, standardize=False, nonnegative=True),
            [2.578, 0.208],
            marks=SLOW,
        ),
        pytest.param(ja.Lasso(GRID, tune="gcv", standardize=False), [2.156, 0.263], marks=SLOW),
    ],
    ids=["LQA", "LQA-nonnegative", "Lasso"],
)
def test_the_selection_study(estimator, zeros):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 200, 6))
    y = X[..., :3] @ [1, 0.8, 0.6] + 4 * rng.normal(size=(1000, 200))
    fits = jax.jit(jax.vmap(lambda X, y: ja.fit(estimator, X, y, intercept=False)))(X, y)
    assert fits.ok.all()
    counts = np.sum(np.array(fits.coef).reshape(-1, 2, 3) == 0, axis=2)[:, ::-1]
    assert np.all(abs(counts.mean(axis=0) - zeros) < 3 * counts.std(axis=0) / 1000**0.5)
    if isinstance(estimator, ja.LQA):
        for i in range(3):
            rows = [loop(X[i], y[i], lam, "l1", 0.1, estimator.nonnegative) for lam in GRID]
            for actual, expected in zip(fits.path[1:4], zip(*rows, strict=True), strict=True):
                assert_allclose(actual[i], expected, rtol=1e-9)


def test_thresholded_scad_matches_the_loop_on_real_data():
    X, y = wages()
    y = 3 * y
    coef = ja.fit(ja.LQA(0.05, kind="scad", threshold=0.01), X, y).coef
    expected = loop((X - X.mean(0)) / X.std(0), y - y.mean(), 0.05, "scad", 0.01, False)[0]
    assert 5 < np.count_nonzero(expected) < 16
    assert_allclose(coef * X.std(axis=0), expected, rtol=1e-8)


@pytest.mark.parametrize("gap", [1e-6, 2e-7])
def test_near_twin_columns_neither_stall_the_loop_nor_end_it_early(gap):
    """Huge coefficients escape the penalty, so the others depend only on the twins' span."""
    lams = [0, 0.005, 0.05, 0.1, 0.2]
    estimator = ja.LQA(lams, kind="scad", threshold=0.05, standardize=False)
    for seed in range(10):
        X, y = ref.random_data(seed)
        apart = np.random.default_rng(seed + 100).normal(size=len(y))
        y = y + apart
        apart *= np.linalg.norm(X[:, 0]) / np.linalg.norm(apart)  # the rank rule is relative
        near, far = (np.c_[X, X[:, 0] + each * apart] for each in (gap, 1e-2))
        expected = np.array([loop(far, y, lam, "scad", 0.05, False)[0] for lam in lams])
        actual = ja.fit(estimator, near, y, intercept=False).path.coef
        assert_allclose(actual[:, 1:-1], expected[:, 1:-1], atol=0.01)


@SLOW
@pytest.mark.parametrize("nonnegative", [False, True])
def test_l1_without_a_threshold_is_the_lasso(nonnegative):
    X, y = ref.random_data(0)
    X[:, 1] *= -1
    path = jax.device_get(ja.fit(ja.LQA(nonnegative=nonnegative), X, y).path)
    for lam, coef in zip(path.lam[9::10], path.coef[9::10], strict=True):
        expected = Lasso(lam, positive=nonnegative, tol=1e-14).fit(X / X.std(axis=0), y).coef_
        assert_allclose(coef * X.std(axis=0), expected)
    assert (coef[1] == 0) == nonnegative


@pytest.mark.parametrize("kind", ["scad", "mcp"])
@pytest.mark.parametrize("a", [2.1, 3.7])
def test_closed_forms_on_an_orthonormal_design(kind, a):
    X, _ = ref.random_data(0)
    X = np.linalg.qr(X - X.mean(axis=0))[0] * 60**0.5
    z = np.array([3, -1.7, 0.9, -0.4, 0.1, 0.01])
    path = ja.fit(ja.LQA(kind=kind, a=a), X, X @ z).path
    lam, t = np.array(path.lam)[:, None], abs(z)
    soft = np.where(t > lam * (1 + 1e-12), t - lam, 0)
    scad = np.where(t <= 2 * lam, soft, ((a - 1) * t - a * lam) / (a - 2))
    expected = np.where(t > a * lam, t, scad if kind == "scad" else soft / (1 - 1 / a))
    assert_allclose(path.coef, np.sign(z) * expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ["scad", "mcp"])
@pytest.mark.parametrize("design", KINDS[:-1])
@settings(max_examples=2)
@given(seed=st.integers(0, 10**6))
def test_concave_paths_are_stationary(kind, design, seed):
    X, y = awkward(design, seed)
    assert_stationary(kind, ja.fit(ja.LQA(kind=kind), X, y).path, X, y)


def test_scad_is_stationary_on_real_data():
    X, y = wages()
    assert_stationary("scad", ja.fit(SCAD, X, y).path, X, y)


@pytest.mark.parametrize(
    ("sample", "row", "coef"),
    [
        (12, 27, [3.29189413, 0.86320959, -1.15071031, 0.9002635, 1.4043242, 0, 0, -0.6385306]),
        (154, 14, [2.84498903, 1.01195343, 0.19792902, 0, 1.76583397, 0, 0, 0]),
    ],
)
def test_of_two_stationary_points_scad_reaches_that_of_the_first_release(sample, row, coef):
    """The way there passes an indefinite Hessian."""
    rng, lags = np.random.default_rng(0), abs(np.arange(8) - np.arange(8)[:, None])
    X = rng.normal(size=(4000, 40, 8))[sample] @ np.linalg.cholesky(0.5**lags).T
    y = X @ [3, 1.5, 0, 0, 2, 0, 0, 0] + 3 * rng.normal(size=(4000, 40))[sample]
    assert_allclose(ja.fit(SCAD, X, y, intercept=False).path.coef[row], coef, atol=1e-8)


def test_units_and_degenerate_responses():
    X, y = ref.random_data(0)
    coef, units = ja.fit(SCAD, X, y).coef, np.array([1e8, 1, 1e-8, 1, 1, 1])
    assert 0 < np.count_nonzero(coef) < 6
    for factor in 1e-6, 1e6:
        assert_allclose(ja.fit(SCAD, X * units, y * factor).coef * units / factor, coef)
        plain, other = (ja.LQA(0.1 * f, kind="scad", threshold=0.01 * f) for f in (1, factor))
        scaled = ja.fit(other, X, y * factor).coef / factor
        assert_allclose(scaled, ja.fit(plain, X, y).coef, atol=0.01)
    assert not ja.fit(SCAD, X, np.full(60, 0.1)).coef.any()
    assert_allclose(ja.fit(SCAD, X, X[:, 0] - X[:, 3]).coef, [1, 0, 0, -1, 0, 0])


@pytest.mark.parametrize("options", [{"kind": "mcp"}, {"threshold": 0.5}], ids=str)
def test_kept_columns_are_unpenalised_and_weights_repeat_rows(options):
    X, _ = ref.random_data(0)
    y, weight = np.random.default_rng(1).normal(size=60), np.arange(60) % 3
    estimator = ja.LQA(5, nonnegative=True, **options)
    fit = ja.fit(estimator, X, y, keep=[2, 4], sample_weight=weight, max_terms=0)
    expected = ref.lm(np.repeat(X, weight, 0), np.repeat(y, weight), [0, 0, 1, 0, 1, 0])[0]
    assert expected[1:].min() < 0
    assert_allclose(np.r_[fit.intercept, fit.coef], expected)
    with pytest.raises(ja.FitError, match="larger values of lam"):
        ja.fit(estimator, X, y + 99 * X[:, 0], keep=[2, 4], sample_weight=weight, max_terms=0)


@SLOW
@pytest.mark.parametrize("options", [{"kind": "scad"}, {"threshold": 0.01}], ids=str)
def test_gradients_match_finite_differences(options):
    X, y = ref.random_data(0)
    X[:, 5] = 0
    rng = np.random.default_rng(0)
    dX, dy = rng.normal(size=X.shape) * (X != 0), rng.normal(size=60)

    @jax.jit
    @jax.value_and_grad
    def loss(t):
        fit = ja.fit(ja.LQA(0.1 + t[2], **options), X + t[0] * dX, y + t[1] * dy)
        return jnp.sum(fit.coef**2)

    expected = [(loss(h)[0] - loss(-h)[0]) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_allclose(loss(np.zeros(3))[1], expected, rtol=1e-6)


@SLOW
def test_one_bad_member_of_a_batch_leaves_the_others():
    X, y = ref.random_data(0)
    batch = jax.jit(jax.vmap(lambda y, a: ja.fit(ja.LQA(kind="scad", a=a), X, y)))
    fits = batch(np.array([y, y, y * np.nan]), np.array([3.7, 1, 3.7]))
    assert_array_equal(fits.status, [0, ja.Status.BAD_PARAMETER, ja.Status.NOT_FINITE])
    assert_allclose(fits.coef[0], ja.fit(SCAD, X, y).coef)


@SLOW
def test_rotated_rows_give_the_fit_of_real_rows():
    dgp = ja.LinearDGP(n=40, beta=[3, 1.5, 0, 0, 2, 0], rho=0.5)
    study = ja.simulate(dgp, {"SCAD": SCAD}, reps=4, metrics=["coef"], progress=False)
    fits = [ja.fit(SCAD, s.X, s.y, intercept=False) for s in map(study.replay, range(4))]
    assert_allclose(study.table.value, np.mean([np.sum((f.coef - dgp.beta) ** 2) for f in fits]))


def test_refusals_and_declarations():
    for arguments in {"kind": "l2"}, {"a": 2, "kind": "scad"}, {"threshold": -1}:
        with pytest.raises(ValueError, match=f"{next(iter(arguments))} must be"):
            ja.LQA(**arguments)
    with pytest.raises(ValueError, match="Use Lasso"):
        ja.fit(SCAD, *ref.random_data(0, 30, 300))
    with pytest.raises(ValueError, match=r"does not fit family='poisson'.*Lasso"):
        ja.fit(SCAD, *ref.random_data(0), family="poisson")
    with pytest.raises(ValueError, match="singly"):
        ja.fit(SCAD, *ref.random_data(0), groups=[0, 0, 1, 2, 3, 4])
    estimators = ja.LQA(0.1), ja.LQA(), ja.LQA(0.1, kind="mcp"), ja.LQA(0.1, threshold=0.1)
    assert [e.smoothness for e in estimators] == [1, 0, 0, 0]
