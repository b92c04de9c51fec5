"""The elastic net's loss and penalty, and the conditions that certify a minimum of their sum."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import minima
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.solvers.gram import Gram, ImplicitGram


class Loss(NamedTuple):
    """RSS / (2n) = b'Gb / 2 - c'b + rms^2 / 2. G has a diagonal of ones, or 0 for a zero column."""

    gram: Gram | ImplicitGram
    c: Array  # (p,)
    rms: Array  # y's root mean square

    def correlations(self, b: Array) -> Array:
        """c - Gb: each column's mean product with the residuals, for each b in the last axis."""
        return self.c - self.gram.times(b)

    def tolerance(self, b: Array) -> Array:
        """How far rounding can move a correlation."""
        return tie_tolerance() * (self.rms + jnp.linalg.norm(b, axis=-1))


class Penalty(NamedTuple):
    """lam * sum(l1 |b| + l2 b^2 / 2). Each part has shape (p,)."""

    l1: Array
    l2: Array
    positive: Array  # the coefficients that may not be negative

    @property
    def has_ridge(self) -> Array:
        return ~minima(self.l2 == 0)[0]

    def value(self, b: Array) -> Array:
        """Over lam."""
        return jnp.sum(self.l1 * jnp.abs(b) + self.l2 * b**2 / 2)

    def gradient(self, b: Array) -> Array:
        """The derivative in b over lam, where b is not 0."""
        return self.l1 * jnp.sign(b) + self.l2 * b

    def violation(self, lam: Array, b: Array, correlations: Array) -> Array:
        """By how much each column's optimality condition fails.

        The correlation of a column in the model must equal the penalty's derivative, and that of
        any other may not exceed lam * l1 in size.
        """
        outside = jnp.where(self.positive, correlations, jnp.abs(correlations)) - lam * self.l1
        inside = jnp.abs(correlations - lam * self.gradient(b))
        return jnp.where(b == 0, outside, jnp.where(self.positive & (b < 0), np.inf, inside))


class Line(NamedTuple):
    """The minimum at some lam with given signs, and its change for each unit that lam falls."""

    b: Array
    correlations: Array
    b_rate: Array
    correlation_rate: Array

    def lowered(self, fall: Array) -> Line:
        return self._replace(
            b=self.b + fall * self.b_rate,
            correlations=self.correlations + fall * self.correlation_rate,
        )


def count_certified(
    loss: Loss, penalty: Penalty, lams: Array, path: Array, correlations: Array
) -> Array:
    """How many leading rows of `path` (g, p) are optimal.

    The solver has used up one tolerance, and computing the `correlations` anew adds to that.
    """
    violation = penalty.violation(lams[:, None], path, correlations)
    return count_leading(jnp.all(violation <= 4 * loss.tolerance(path)[:, None], axis=1))


def count_leading(flags: Array) -> Array:
    """How many flags are set before the first that is not."""
    return jnp.argmin(jnp.append(flags, False)).astype(np.int32)
