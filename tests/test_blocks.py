"""JMA with folds, clusters and gaps, against a loop that refits."""

import jax
import numpy as np
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose

import jaxavg as ja
from jaxavg.leastsq.folds import deal_folds

N, P = 30, 6
CLUSTERS = np.random.default_rng(0).permutation(np.repeat([7, -1, 3, 4.5, 9], [1, 2, 5, 6, 16]))
LISTED = ref.all_subsets(P)[[0, 5, 12, 22, 35, 56, 63]]
fit = jax.jit(ja.fit, static_argnames=("intercept", "keep"))


def data_sets():
    X, y = ref.random_data(0, N, P)
    yield X, y
    X = X.copy()  # three columns that some block alone determines, and an aliased one
    X[:, 1], X[:, 2] = CLUSTERS == 3, np.isin(np.arange(N), [11, 12])
    X[:, 4], X[:, 5] = X[:, 0] + (np.arange(N) == 4), X[:, 0] - X[:, 3]
    yield X, y + 3 * X[:, 1] + 4 * X[:, 2]


def check(found, X, y, same_block, weight, intercept=True, keep=()):
    """`same_block` (n, n) marks the rows that are left out with each."""
    models, residuals = np.asarray(found.models), []
    for i, block in enumerate(same_block):
        coefs, *_ = ref.fits(X[~block], y[~block], models, weight[~block], intercept, keep)
        residuals.append((y[i] - coefs @ np.r_[1, X[i]]) * np.sqrt(weight[i] / weight.mean()))
    assert ref.gap(np.array(residuals), 0, found.weights) < 1e-8
    assert_allclose(found.criterion, np.mean((np.array(residuals) @ found.weights) ** 2))


@pytest.mark.parametrize(
    ("models", "blocks", "options"),
    [
        pytest.param("nested", {"gap": 2}, {"keep": (3,)}, marks=pytest.mark.optimised),
        (LISTED, {"folds": CLUSTERS}, {"intercept": False}),
        pytest.param("nested", {"folds": 4}, {}, marks=pytest.mark.slow),
    ],
)
def test_equals_a_loop_that_refits(models, blocks, options):
    weight = np.random.default_rng(1).exponential(size=N) * (np.arange(N) != 20)
    used, place = weight > 0, np.arange(N - 1)
    labels = CLUSTERS[used] if np.ndim(blocks.get("folds")) else np.asarray(deal_folds(4, N - 1))
    same = abs(place[:, None] - place) <= 2 if "gap" in blocks else labels[:, None] == labels
    for X, y in data_sets():
        found = fit(ja.JMA(models, **blocks), X, y, sample_weight=weight, **options)
        check(found, X[used], y[used], same, weight[used], **options)


@pytest.mark.slow
def test_clusters_may_be_text_and_go_by_the_rows_of_the_data():
    X, y = ref.random_data(2, N, 3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, firm=list(map(str, CLUSTERS)))
    frame.loc[0, "a"] = np.nan
    found = ja.regress(ja.JMA("nested", folds=frame["firm"]), "y ~ a + b + c", frame).fit
    check(found, X[1:], y[1:], CLUSTERS[1:, None] == CLUSTERS[1:], np.ones(N - 1))


@pytest.mark.slow
def test_derivatives_match_finite_differences_where_a_block_costs_rank():
    *_, (X, y) = data_sets()
    direction = np.random.default_rng(3).normal(size=N)

    def value(t):
        moved = X[:, :4] + t * np.outer(direction, [1, 0, 0, -1])
        found = ja.fit(ja.JMA("nested", gap=1), moved, y + t * direction**2)
        return (found.coef.sum() + found.criterion,) * 2

    slopes, values = jax.jit(jax.vmap(jax.grad(value, has_aux=True)))(np.array([0, 1e-6, -1e-6]))
    assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, rtol=1e-6)


def test_refusals():
    X, y = ref.random_data(0, 21, 3)
    with pytest.raises(ValueError, match="21 rows at a time, and X has 21: lower gap"):
        ja.fit(ja.JMA("nested", gap=10), X, y)
    with pytest.raises(ValueError, match="folds has 30 numbers, but X has 21 rows"):
        ja.fit(ja.JMA("nested", folds=CLUSTERS), X, y)
    with pytest.raises(ValueError, match="pass only one"):
        ja.JMA("nested", folds=5, gap=1)
    with pytest.raises(ValueError, match="a label in every row"):
        ja.JMA("nested", folds=pd.Series(["a", None, "b"]))
    X, y = ref.random_data(0, N, P)
    estimator = ja.JMA(LISTED, folds=CLUSTERS)
    found = fit(estimator, X, y, sample_weight=1.0 * (CLUSTERS == 9), intercept=False)
    assert found.status == ja.Status.NOTHING_LEFT
