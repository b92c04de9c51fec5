"""Decreasing isotonic regression, in fixed shapes and without iteration."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.core.linalg import divide


@jax.custom_jvp
def isotonic(totals: Array, weights: Array) -> Array:
    """The decreasing f (m,) nearest to totals / weights, in the norm that `weights` gives.

    f holds the slopes of the least concave majorant of the running totals: the running minimum of
    the steepest chord that leaves each point. An entry of weight 0 takes the next one's value,
    or -inf if there is none.
    """
    # Sums from the end, where the entries are small, lose the least to cancellation.
    tails = np.tri(len(totals), len(totals) + 1)
    rise, run = totals @ tails, weights @ tails
    width = run[:-1] - run[1:, None]
    forward = np.tri(len(totals), dtype=bool) & (width > 0)
    chords = (rise[:-1] - rise[1:, None]) * divide(1, width, forward)
    return lax.cummin(jnp.max(jnp.where(forward, chords, -np.inf), axis=0))


@isotonic.defjvp
def _isotonic_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    f = isotonic(*primals)
    block = (f[:, None] == f) * 1.0
    weight = block @ primals[1]
    change = tangents[0] - jnp.where(weight > 0, f, 0) * tangents[1]
    return f, divide(block @ change, weight, weight > 0)
