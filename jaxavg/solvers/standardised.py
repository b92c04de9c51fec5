"""Least squares on columns of unit mean square, which is what the penalised solvers take."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import divide, eps, tiny
from jaxavg.leastsq.factor import factorise
from jaxavg.leastsq.problem import Problem
from jaxavg.solvers.elastic_net import Loss, Penalty
from jaxavg.solvers.gram import Gram, ImplicitGram, is_held_in_full


class Standardised(NamedTuple):
    """A problem whose coefficients are b = coef / unit, with its columns in factor order."""

    problem: Problem
    loss: Loss
    unit: Array  # (p,) and 0 for a column that is zero or left out
    scale: Array  # (p,) the penalty is on scale * b
    weights: Array  # (p,) of the penalty, and 0 for a column that is kept, zero or left out
    some_free: bool  # whether any column may be without a penalty

    @classmethod
    def of(cls, problem: Problem, standardize: bool, weights: Array | None = None) -> Standardised:
        """`weights` are in the user's order, and an infinite one leaves its column out."""
        n, spec = problem.n, problem.spec
        # Without an intercept, a constant column has no standard deviation, and so no penalty.
        some_free = bool(spec.kept) or weights is not None or (standardize and not spec.intercept)
        weights = jnp.ones(spec.p) if weights is None else spec.arrange(weights)
        weights = jnp.where(np.arange(spec.p) < len(spec.kept), 0, weights)
        used = (weights < np.inf) & (problem.squares > 0)
        # The units of b are a free choice, and so need no derivative.
        unit = lax.stop_gradient(divide(1, root(problem.squares / n), used))
        gram: Gram | ImplicitGram
        if is_held_in_full(len(problem.y), spec.p):
            gram = Gram(problem.gram * (unit[:, None] * unit / n))
        else:
            gram = ImplicitGram(problem.centred, unit / n**0.5)
        loss = Loss(gram, problem.cross * unit / n, root(problem.tss / n))
        scale = unit * (root(problem.with_intercept().squares / n) if standardize else 1)
        return cls(problem, loss, unit, scale, jnp.where(used, weights, 0), some_free)

    @property
    def is_wide(self) -> Array:
        """Whether more columns count than rows."""
        return jnp.sum(self.unit > 0) > self.problem.n

    def penalty(self, l1_ratio: Array | float = 1.0, nonnegative: bool = False) -> Penalty:
        """The elastic net's."""
        size = self.weights * self.scale
        return Penalty(
            l1_ratio * size, (1 - l1_ratio) * size * self.scale, (size > 0) & nonnegative
        )

    def least_squares(self) -> Array:
        """b under the rank rule, as a constant."""
        problem = self.problem
        X, y = lax.stop_gradient(problem.reduced[:2] if problem.drawn else (problem.Xc, problem.yc))
        return factorise(X * self.unit, y).coef

    def coef(self, b: Array) -> Array:
        """In the data's units and order."""
        return self.problem.spec.restore(b * self.unit)

    def intercept(self, b: Array) -> Array:
        return self.problem.y_mean - (b * self.unit) @ self.problem.x_mean

    def rss(self, path: Array, correlations: Array) -> Array:
        """(g,) no smaller than its rounding error. `correlations` count only on the supports."""
        loss = self.loss
        mean = loss.rms**2 - jnp.sum(path * (loss.c + correlations), axis=1)
        floor = 16 * eps() * (loss.rms**2 + jnp.sum(path**2, axis=1)) + tiny()
        return self.problem.n * jnp.maximum(mean, floor)


def root(square: Array) -> Array:
    """The square root, with a finite derivative at 0."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), square * 0)
