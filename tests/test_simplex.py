"""`simplex_qp` against quadprog, its own optimality conditions and the built-in averages."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja

seeds = st.integers(0, 10**6)
M = 12  # nearly every problem here has this many models, and so they share a program


def assert_optimal(w, Q, c, allowed=True, scale=1.0):
    w, gradient = np.asarray(w), Q @ np.asarray(w) + c
    assert w.min() >= 0 and not np.any(w * ~np.asarray(allowed))
    assert_allclose(w.sum(), 1)
    assert gradient @ w - gradient.min(where=allowed, initial=np.inf) < 1e-11 * scale


def nested_fits(seed, aliased=False):
    """Ranks, residuals and the price of a parameter, for M nested models."""
    X, y = ref.random_data(seed, p=M - 1)
    if aliased:
        X[:, 1], X[:, 4], X[:, -1] = 2 * X[:, 0], X[:, 2] - X[:, 3], 0
    _, k, e = ref.candidates(X, y, ref.nested(M - 1))
    return X, y, k, e, 2 * np.sum(e[:, -1] ** 2) / (len(y) - k[-1])


@given(seed=seeds, rank=st.integers(0, 14), power=st.integers(-8, 8), shifted=st.booleans())
def test_the_gap_closes_at_any_rank_and_scale(seed, rank, power, shifted):
    rng, scale = np.random.default_rng(seed), 10.0**power
    A, a = rng.normal(size=(rank, M)), shifted * 10 * rng.normal(size=M)
    Q, c = (A.T @ A + a + a[:, None]) * scale, (rng.normal(size=M) - a) * scale
    assert_optimal(ja.simplex_qp(Q, c), Q, c, scale=scale)


@pytest.mark.optimised
@given(seed=seeds, nested=st.booleans(), holes=st.booleans())
def test_models_that_are_not_allowed_may_hold_anything(seed, nested, holes):
    rng = np.random.default_rng(seed)
    _, _, k, e, price = nested_fits(seed)
    e = e if nested else e + 0.3 * rng.normal(size=e.shape)
    allowed = rng.permutation(M) < 7 if holes else np.arange(M) < 7
    expected = np.zeros(M)
    expected[allowed] = ref.quadprog_weights(e[:, allowed], price * k[allowed])[0]
    Q = np.where(allowed & allowed[:, None], 2 * e.T @ e, np.nan)
    assert_allclose(
        ja.simplex_qp(Q, np.where(allowed, price * k, -np.inf), allowed), expected, atol=1e-9
    )


@given(seed=seeds, aliased=st.booleans())
def test_a_users_mallows_weights_are_the_built_in_ones(seed, aliased):
    X, y, k, e, price = nested_fits(seed, aliased)
    rss, expected = np.sum(e**2, axis=0), np.asarray(ja.fit(ja.MMA("nested"), X, y).weights)
    for Q in np.minimum.outer(rss, rss), e.T @ e:
        w = ja.simplex_qp(2 * Q, price * k)
        assert_allclose(w, expected, atol=1e-10)
        assert_array_equal(w == 0, expected == 0)


@given(seed=seeds)
def test_the_first_of_identical_models_takes_the_weight(seed):
    rng = np.random.default_rng(seed)
    e, cost, order = rng.normal(size=(30, 4)), rng.uniform(0, 5, 4), rng.permutation(M) % 4
    first, expected = np.unique(order, return_index=True)[1], np.zeros(M)
    expected[first] = ref.quadprog_weights(e, cost)[0]
    e = e[:, order] * (1 + 2e-16 * rng.normal(size=(30, M)))
    assert_allclose(ja.simplex_qp(2 * e.T @ e, cost[order]), expected, atol=1e-10)


def test_a_repeat_that_is_cheaper_takes_the_weight():
    c = np.r_[3, 2, 2.5, 1, 1, np.full(M - 5, 4)]
    assert_array_equal(ja.simplex_qp(np.full((M, M), 7.0), c), np.arange(M) == 3)


@pytest.mark.slow
def test_hundreds_of_models_with_a_small_or_a_full_support():
    _, k, e = ref.candidates(*ref.random_data(0, p=8), ref.all_subsets(8))
    assert_optimal(ja.simplex_qp(2 * e.T @ e, 2 * k), 2 * e.T @ e, 2 * k, scale=60)
    inverse = np.linspace(1, 2, 256)
    assert_allclose(ja.simplex_qp(np.diag(1 / inverse), np.zeros(256)), inverse / inverse.sum())


def test_derivatives_under_vmap_and_one_bad_member():
    """The first member is solved in closed form, but is moved off it. The last is not convex."""
    _, _, k, e, price = nested_fits(0)
    A, allowed = np.random.default_rng(0).normal(size=(M, M)), np.arange(M) < M - 2

    def weights(t):
        Q = jnp.where(allowed, 2 * e.T @ e + t * A.T @ A, np.nan)
        w = ja.simplex_qp(Q, (price + t) * k, allowed=allowed)
        return w, w

    steps = np.array([0, 1e-7, -1e-7, 0.5, 0.5 + 1e-7, 0.5 - 1e-7, -100])
    slopes, w = jax.jit(jax.vmap(jax.jacrev(weights, has_aux=True)))(steps)
    for i in 0, 3:
        assert np.sum(w[i] > 0) > 2
        assert_allclose(slopes[i], (w[i + 1] - w[i + 2]) / 2e-7, atol=1e-5)
    assert np.isnan(w[-1]).all()


def test_one_model():
    assert ja.simplex_qp([[-3.0]], [1.0]).tolist() == [1]


@pytest.mark.parametrize(
    ("Q", "c", "allowed", "message"),
    [
        (-np.eye(M), np.zeros(M), None, "convex on the simplex"),
        (np.minimum.outer(*[-np.arange(M)] * 2) * -1, np.zeros(M), None, "convex on the simplex"),
        (np.eye(M), np.where(np.arange(M) == 3, np.nan, 0), None, "c holds nan"),
        (np.where(np.eye(M, k=2), np.inf, 1), np.zeros(M), None, "Q holds inf"),
        (np.eye(2), [0, 0, 0], None, r"\(m, m\)"),
        (np.eye(M), np.zeros(M), np.zeros(M, bool), "every model"),
        (np.eye(M), np.zeros(M), np.arange(M), "True or False"),
        (np.eye(M), np.zeros(M), [True], "each of the 12"),
    ],
)
def test_bad_input_is_named(Q, c, allowed, message):
    with pytest.raises(ValueError, match=message):
        ja.simplex_qp(Q, c, allowed)


@pytest.mark.slow
def test_an_orthogonal_design_has_many_optima_and_gets_one_on_few_models():
    """Only the inclusion of each column counts, so jaxopt spreads the weight over many subsets."""
    X = 2.0 * ref.all_subsets(5) - 1
    y = X @ [0.5, 0.4, 0.35, 0.3, 0.25] + np.prod(X[:, :2], axis=1)
    _, k, e = ref.candidates(X, y, ref.all_subsets(5))
    weights = ja.fit(ja.MMA("all", sigma2=1.0), X, y).weights
    assert ref.gap(e, 2 * k, weights) < 1e-12
    assert 2 < np.count_nonzero(weights) <= 6
