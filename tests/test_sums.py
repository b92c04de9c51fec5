"""The pass over the rows loses no digits, whichever form it takes."""

from functools import partial

import jax
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxavg as ja

unchecked_fit = jax.jit(ja.fit)


def least_squares(X, y):
    """Coefficients and RSS, by SVD on columns that are centred twice and scaled."""
    for _ in range(2):
        X, y = X - X.mean(axis=0), y - y.mean()
    coef, rss = np.linalg.lstsq(X / X.std(axis=0), y)[:2]
    return coef / X.std(axis=0), rss[0]


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p"), [(60, 3), (1100, 31), (3500, 210)])
def test_every_form_of_the_gram_product_gives_least_squares(n, p):
    rng = np.random.default_rng(n)
    X, y, dX = rng.normal(size=(n, p)), rng.normal(size=n), rng.normal(size=(n, p))

    def exact(X):
        return np.linalg.lstsq(np.column_stack([np.ones(n), X]), y)[0][1:]

    def coef(X):
        return ja.fit(ja.OLS(), X, y).coef

    assert_allclose(coef(X), exact(X), atol=1e-12)
    both, slopes = jax.jit(jax.vmap(lambda X: jax.jvp(coef, (X,), (dX,))))(np.stack([X, dX]))
    assert_allclose(both, [exact(X), exact(dX)], atol=1e-12)
    assert_allclose(slopes[0], (exact(X + 1e-6 * dX) - exact(X - 1e-6 * dX)) / 2e-6, atol=1e-7)


@given(seed=st.integers(0, 10**6))
def test_no_order_of_the_rows_spoils_the_guess_at_the_means(seed):
    rng, rows = np.random.default_rng(seed), np.arange(20_000)
    outlier = rng.normal(size=len(rows)) + 1e8 * (rows == 0)
    offset = 1e7 + rng.normal(size=len(rows))
    X = np.column_stack([outlier, offset, np.exp(-rows / 50), rows % rng.integers(2, 200) == 0])
    y = (X - X.mean(axis=0)) / X.std(axis=0) @ [1, 2, 3, 4] + rng.normal(size=len(rows))
    assert_allclose(ja.fit(ja.OLS(), X, y).coef, least_squares(X, y)[0], rtol=1e-12)


@pytest.mark.parametrize("noise", 10.0 ** np.arange(0, -7, -1))
def test_the_rss_keeps_its_digits_as_the_fit_nears_an_exact_one(noise):
    """From the sums alone, its error would grow with the inverse square of the noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5))
    y = X.sum(axis=1) + noise * rng.normal(size=500)
    criterion = ja.fit(ja.MMA("nested", penalty=0.0), X, y).criterion
    assert_allclose(500 * criterion, least_squares(X, y)[1], rtol=1e-12 + 1e-15 / noise)


@pytest.mark.slow
@pytest.mark.parametrize("n", [1024, 1025])
def test_jma_in_blocks_with_or_without_rows_left_over(n):
    X, y = ref.random_data(0, n, 24)
    _, _, e = ref.candidates(X, y, ref.nested(24))
    w, _ = ref.quadprog_weights(e / (1 - ref.leverage(X, ref.nested(24))))
    assert_allclose(unchecked_fit(ja.JMA("nested"), X, y).weights, w, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [partial(ja.MMA, robust=True), partial(ja.Select, criterion="cv")], ids=["mma", "cv"]
)
def test_leverage_in_blocks_matches_that_of_all_rows_at_once(kind):
    rng, n, p = np.random.default_rng(0), 90_001, 12
    X, weight = rng.normal(size=(n, p)), rng.uniform(size=n)
    X[:, 2] = np.arange(n) == 50_000  # a row of leverage 1
    y = X @ 0.4 ** np.arange(p) + rng.normal(size=n) * X[:, 0]
    blocks, whole = (ja.fit(kind(m), X, y, sample_weight=weight) for m in ("nested", ref.nested(p)))
    assert 3 < whole.inclusion.sum() < p
    assert_allclose(blocks.criterion, whole.criterion, rtol=1e-12)
    assert_allclose(blocks.coef, whole.coef, atol=1e-10)


@pytest.mark.parametrize("scale", [1e150, 1e151, 5e151, 1e152])
def test_a_response_near_overflow_is_fitted_or_refused(scale):
    X = np.random.default_rng(0).normal(size=(9000, 3))
    y, mma = X[:, 0] + X[:, 1] ** 2 / 2, ja.MMA("nested")
    fit = unchecked_fit(mma, X, y * scale)
    assert fit.ok or scale > 1e150
    assert_allclose(
        fit.coef / scale, unchecked_fit(mma, X, y).coef if fit.ok else np.nan, atol=1e-12
    )


def test_constants_stay_exact_on_many_rows():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    X[:, 1] = 0.1
    assert ja.fit(ja.OLS(), X, X[:, 0] + X[:, 2] ** 2).coef[1] == 0
    flat = ja.fit(ja.OLS(), X, np.full(1000, 0.7))
    assert not flat.coef.any() and flat.intercept == 0.7 and flat.r2 == 1


def test_responses_with_the_same_rows_share_one_gram_matrix():
    X, Y = np.ones((200, 7)), np.ones((13, 200))
    program = jax.make_jaxpr(jax.vmap(lambda y: ja.fit(ja.OLS(), X, y).coef))(Y)
    assert "[7,7]" in str(program) and "13,7,7]" not in str(program)
