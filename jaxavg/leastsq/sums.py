"""A problem's means, and its weighted sums of squares and products about them."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import diagonal
from jaxavg.backend.products import inner_products, quick_rows
from jaxavg.leastsq.factor import Factor

if TYPE_CHECKING:
    from jaxavg.leastsq.problem import Problem

_FEW = 16  # rows in a guess at the means, at least


class Sums(NamedTuple):
    """Without an intercept the means are 0. Those sums that nothing reads are never computed."""

    x_mean: Array  # (p,)
    y_mean: Array
    tss: Array
    cross: Array  # (p,)
    gram: Array  # (p, p)
    squares: Array  # (p,) its diagonal


def of_factor(factor: Factor, x_mean: Array, y_mean: Array) -> Sums:
    r, z = factor.r, factor.z
    return Sums(x_mean, y_mean, z @ z + factor.rss, z @ r, r.T @ r, jnp.sum(r**2, axis=0))


def of_wide_rows(problem: Problem) -> Sums:
    """Each sum on its own, since the Gram matrix may be too large to be wanted."""
    x_mean, y_mean = _means(problem)
    X, y = problem.weigh(problem.X - x_mean), problem.weigh(problem.y - y_mean)
    return Sums(x_mean, y_mean, y @ y, y @ X, inner_products(X)[0], jnp.sum(X**2, axis=0))


def in_one_pass(problem: Problem) -> Sums:
    """All at once: beside the Gram matrix, the others cost next to nothing.

    The sums are taken about a guess at the means, and then corrected. They lose no digits as long
    as the guess is within about a standard deviation.
    """
    guessed = problem.spec.intercept and problem.weight is None and len(problem.y) > 4 * _FEW
    x_mean, y_mean = _means(_some_rows(problem) if guessed else problem)

    def products(rows: Problem) -> tuple[Array, ...]:
        shifted = rows.weigh(rows.y - y_mean), rows.weigh(rows.X - x_mean)
        return inner_products(jnp.ones(len(rows.y)), *shifted)

    size = quick_rows(problem.spec.p + 2)
    _, y_sum, x_sum, tss, cross, gram = problem.sum_over_rows(products, size)
    if guessed:
        x_miss, y_miss = x_sum / problem.n, y_sum / problem.n
        x_mean, y_mean = x_mean + x_miss, y_mean + y_miss
        tss -= y_sum * y_miss
        cross -= y_sum * x_miss
        gram -= problem.n * jnp.outer(x_miss, x_miss)
    return Sums(x_mean, y_mean, tss, cross, gram, diagonal(gram))


def _means(problem: Problem) -> tuple[Array, Array]:
    if not problem.spec.intercept:
        return jnp.zeros(problem.spec.p), jnp.zeros(())
    # Summing differences from one row keeps the mean of a constant exact.
    row = 0 if problem.weight is None else jnp.argmax(problem.weight)
    x_first, y_first = lax.stop_gradient((problem.X[row], problem.y[row]))

    def totals(rows: Problem) -> tuple[Array, Array]:
        weight = jnp.ones(len(rows.y)) if rows.weight is None else rows.weight
        return weight @ (rows.X - x_first), weight @ (rows.y - y_first)

    x_total, y_total = problem.sum_over_rows(totals)
    return x_first + x_total / problem.n, y_first + y_total / problem.n


def _some_rows(problem: Problem) -> Problem:
    """The first, and others at no fixed period.

    With root n of them, no outlier moves their mean by more than a standard deviation.
    """
    rows = len(problem.y)
    at = (np.arange(max(_FEW, rows**0.5)) * 5**0.5 % 1 * rows).astype(int)
    X, y = lax.stop_gradient((problem.X[at], problem.y[at]))
    return replace(problem, X=X, y=y, n=len(at))
