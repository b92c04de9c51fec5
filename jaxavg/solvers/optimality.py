"""The elastic net's penalty, and the conditions that certify a solution."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.leastsq.criteria import tie_tolerance


class Penalty(NamedTuple):
    """lam * sum(l1 |b| + l2 b^2 / 2). Each part has shape (p,)."""

    l1: Array
    l2: Array
    positive: Array  # the coefficients that may not be negative

    def price(self, b: Array) -> Array:
        """The derivative over lam, where b is not 0."""
        return self.l1 * jnp.sign(b) + self.l2 * b

    def excess(self, lam: Any, b: Array, slope: Array) -> Array:
        """By how much each optimality condition fails, where `slope` is c - Gb."""
        slope = slope - lam * self.l2 * b
        pull = jnp.where(self.positive, slope, jnp.abs(slope)) - lam * self.l1
        miss = jnp.abs(slope - jnp.where(b < 0, -lam, lam) * self.l1)
        return jnp.where(b == 0, pull, jnp.where(self.positive & (b < 0), np.inf, miss))


def tolerance(size: Array, b: Array, axis: int = -1) -> Array:
    """How far rounding can move an entry of c - Gb, where `size` is y's root mean square."""
    return tie_tolerance() * (size + jnp.linalg.norm(b, axis=axis))


def certified(penalty: Penalty, lams: Array, path: Array, slopes: Array, slack: Array) -> Array:
    """How many leading rows of `path` (g, p) are optimal to within `slack`."""
    holds = jnp.max(penalty.excess(lams[:, None], path, slopes), axis=1) <= slack
    return jnp.min(jnp.where(holds, len(lams), np.arange(len(lams)))).astype(np.int32)
