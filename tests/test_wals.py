"""WALS against the paper's steps in NumPy, with posterior moments by adaptive quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.linalg import hadamard
from selection_cases import awkward_cases

import jaxavg as ja

fit = jax.jit(ja.fit, static_argnames=("intercept", "keep"))


def moments(x, q):
    """The posterior mean and variance, over t = |u|^q, whose prior is exponential."""

    def integral(power):
        def density(t):
            gaps = np.array([1, -1]) * t ** (1 / q) - x
            return 2 ** (abs(x) ** q - t) * np.sum(gaps**power * np.exp(-(gaps**2) / 2))

        return quad(density, max(abs(x) - 12, 0) ** q, (abs(x) + 12) ** q, epsabs=1e-11)[0]

    mass, first, second = map(integral, range(3))
    return x + first / mass, second / mass - (first / mass) ** 2


def wals(X1, X2, y, prior="laplace", root="symmetric"):
    """Coefficients and standard deviations, the focus columns' first."""
    A = np.linalg.lstsq(X1, X2)[0]
    M2 = X2 - X1 @ A
    scale = 1 / np.linalg.norm(M2, axis=0)
    L, T = np.linalg.eigh((M2 * scale).T @ (M2 * scale))
    D = scale[:, None] * T / L**0.5 @ (T.T if root == "symmetric" else np.eye(len(L)))
    X = np.column_stack([X1, X2])
    s = np.sqrt(np.linalg.lstsq(X, y)[1][0] / (len(y) - X.shape[1]))
    q = 1 if prior == "laplace" else 0.887630085544086
    m, v = np.transpose([moments(x, q) for x in D.T @ M2.T @ y / s])
    b2, V2 = s * D @ m, s**2 * D * v @ D.T
    V1 = s**2 * np.linalg.inv(X1.T @ X1) + A @ V2 @ A.T
    return np.r_[np.linalg.lstsq(X1, y - X2 @ b2)[0], b2], np.r_[np.diag(V1), np.diag(V2)] ** 0.5


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("prior", "root", "intercept"), [("laplace", "eigen", True), ("weibull", "symmetric", False)]
)
def test_matches_the_papers_steps_with_focus_weights_and_an_aliased_column(prior, root, intercept):
    for seed, signal in enumerate([0, 1, 30]):
        X, y = ref.random_data(seed, 50, 7)
        X[:, 4], y = X[:, 0] - X[:, 5], y + signal * X[:, 1]
        weight = np.random.default_rng(seed).exponential(size=50)
        options = {"keep": (2, 5), "sample_weight": weight, "intercept": intercept}
        found = ja.fit(ja.WALS(prior, root=root), X, y, **options)
        rows = np.column_stack([np.ones(50), X, y]) * weight[:, None] ** 0.5
        focus, free = [0, 3, 6][1 - intercept :], [1, 2, 4, 7]
        coef, se = np.zeros((2, 8))
        places = focus + free
        coef[places], se[places] = wals(rows[:, focus], rows[:, free], rows[:, -1], prior, root)
        assert_allclose(np.r_[found.intercept, found.coef], coef, rtol=1e-8)
        assert_allclose(np.r_[found.intercept_se, found.se], se, rtol=1e-8)
        assert np.flatnonzero(found.aliased).tolist() == [4]


def test_awkward_data():
    cases = awkward_cases(6)
    plain, units, exact, constant, near = (
        fit(ja.WALS(), *cases[name])
        for name in ("plain", "units", "exact fit", "constant y", "near twin")
    )
    assert_allclose(units.coef * np.logspace(-2, 14, 6), plain.coef, rtol=1e-7)
    assert_allclose(np.r_[exact.coef, exact.se], np.r_[0, 0, 1, 0, 0, -1, [0] * 6], atol=1e-12)
    assert_allclose(np.r_[constant.intercept, constant.coef], np.r_[3, [0] * 6], atol=1e-12)
    X, y = cases["near twin"]
    assert_allclose(fit(ja.WALS(), X[:, ::-1], y).coef[::-1], near.coef, rtol=1e-6)
    assert fit(ja.WALS(), X * np.nan, y).status == ja.Status.NOT_FINITE


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "root"), [("laplace", "symmetric"), ("weibull", "eigen")])
def test_two_derivatives_match_finite_differences(prior, root):
    """For the symmetric root the columns are orthogonal, so that all eigenvalues tie."""
    direction, y = ref.random_data(0, 16, 4)
    X = hadamard(16)[:, 1:5] + (root == "eigen") * direction**2

    def value(t):
        moved = (X + t * direction)[:, [0, 1, 2, 3, 1]]
        found = ja.fit(ja.WALS(prior, root=root), moved, y + t * X[:, 0], keep=[2])
        return jnp.arange(1.0, 6) @ (found.coef + found.se) + found.intercept_se

    def derivatives(t):
        (level, slope), (_, curvature) = jax.jvp(jax.value_and_grad(value), (t,), (1.0,))
        return jnp.stack([level, slope, curvature])

    at, above, below = jax.jit(jax.vmap(derivatives))(np.array([0, 1e-6, -1e-6]))
    assert_allclose(at[1:], (above - below)[:2] / 2e-6, rtol=1e-6)


@pytest.mark.slow
def test_it_is_least_squares_if_every_column_is_kept_and_needs_a_variance():
    X, y = ref.random_data(0, 6, 5)
    assert_allclose(ja.fit(ja.WALS(), X[:, :2], y, keep=[0, 1]).coef, ref.lm(X[:, :2], y)[0][1:])
    with pytest.raises(ja.FitError, match="Pass sigma2"):
        ja.fit(ja.WALS(), X, y)
    assert_allclose(ja.fit(ja.WALS(sigma2=0), X, y).fitted, y)
