"""A problem's means, and its weighted sums of squares and products about them."""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.in_trace import InTrace, cached_in_trace
from jaxavg.backend.linalg import diagonal
from jaxavg.backend.products import inner_products, quick_rows

if TYPE_CHECKING:
    from jaxavg.leastsq.problem import Problem

_FEW = 16  # rows in a guess at the means, at least


class Sums(InTrace):
    """Each in a pass of its own, so that only those that are used are computed."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @cached_in_trace
    def means(self) -> tuple[Array, Array]:
        """Of X and of y, or 0 without an intercept."""
        return _means(self.problem)

    @cached_in_trace
    def tss(self) -> Array:
        return self.problem.yc @ self.problem.yc

    @cached_in_trace
    def cross(self) -> Array:
        return self.problem.sum_over_rows(lambda rows: rows.yc @ rows.centred)

    @cached_in_trace
    def gram(self) -> Array:
        size = quick_rows(self.problem.spec.p + 1)
        return self.problem.sum_over_rows(lambda rows: inner_products(rows.centred)[0], size)

    @cached_in_trace
    def squares(self) -> Array:
        return self.problem.sum_over_rows(lambda rows: jnp.sum(rows.centred**2, axis=0))


class OnePass:
    """The same, all at once: beside the Gram matrix, the others cost next to nothing.

    The sums are taken about a guess at the means, and then corrected. They lose no digits as long
    as the guess is within about a standard deviation.
    """

    def __init__(self, problem: Problem) -> None:
        n = problem.total
        guessed = problem.spec.intercept and problem.weight is None and len(problem.y) > 4 * _FEW
        self.means = x0, y0 = _means(_some_rows(problem) if guessed else problem)

        def products(rows: Problem) -> tuple[Array, ...]:
            shifted = rows.y - rows.ones * y0, rows.X - rows.ones[:, None] * x0
            return inner_products(rows.ones, *map(rows.weigh, shifted))

        size = quick_rows(problem.spec.p + 2)
        _, dy, dx, self.tss, self.cross, self.gram = problem.sum_over_rows(products, size)
        if guessed:
            x_miss, y_miss = dx / n, dy / n
            self.means = x0 + x_miss, y0 + y_miss
            self.tss -= dy * y_miss
            self.cross -= dy * x_miss
            self.gram -= n * jnp.outer(x_miss, x_miss)
        self.squares = diagonal(self.gram)


def _means(problem: Problem) -> tuple[Array, Array]:
    if problem.spec.intercept:
        return problem.mean("X"), problem.mean("y")
    return jnp.zeros(problem.spec.p), jnp.zeros(())


def _some_rows(problem: Problem) -> Problem:
    """The first, and others at no fixed period.

    With root n of them, no outlier moves their mean by more than a standard deviation.
    """
    rows = len(problem.y)
    at = (np.arange(max(_FEW, rows**0.5)) * 5**0.5 % 1 * rows).astype(int)
    X, y, ones = lax.stop_gradient((problem.X[at], problem.y[at], problem.ones[at]))
    return replace(problem, X=X, y=y, n=ones @ ones, ones=ones)
