"""Decreasing isotonic regression, in fixed shapes and without iteration."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import batch_last
from jaxavg.backend.linalg import divide, tiny

type _Pair = tuple[Array, Array]


@jax.custom_jvp
def isotonic(totals: Array, weights: Array) -> Array:
    """The decreasing f (m,) nearest to totals / weights, in the norm that `weights` gives.

    f holds the slopes of the least concave majorant of the running totals: the running minimum of
    the steepest chord that leaves each point. An entry of weight 0 takes the next one's value,
    or -inf if there is none.
    """
    return batch_last(_by_steps, _by_pairs)(totals, weights)


def _tails(a: Array) -> Array:
    """Sums from the end, where the entries are small, lose the least to cancellation."""
    return jnp.tensordot(np.tri(len(a), len(a) + 1).T, a, 1)


def _chord(rise: Array, run: Array) -> Array:
    return jnp.where(run > 0, rise * (1 / run), -np.inf)


def _spans(tails: Array) -> Array:
    """(m, m) the sum from entry i to entry j."""
    return tails[:-1, None] - tails[1:]


def _by_pairs(totals: Array, weights: Array) -> Array:
    """Compare all chords at once, by cross-multiplying. A plain maximum can stall the compiler."""

    def steeper(a: _Pair, b: _Pair) -> _Pair:
        return jax.tree.map(partial(lax.select, a[0] * b[1] > b[0] * a[1]), a, b)

    whole = jnp.sum(weights) + tiny()  # so that the products stay in range
    rise, run = _spans(_tails(totals) / whole), _spans(_tails(weights) / whole)
    chords = jnp.where(run > 0, rise, -1), jnp.maximum(run, 0)
    return lax.cummin(_chord(*lax.reduce(chords, (-1.0, 0.0), steeper, [1])))


def _by_steps(totals: Array, weights: Array) -> Array:
    """The same for a batch on the last axis, without an m x m array for each member."""
    rise, run = _tails(totals), _tails(weights)

    def reach(steepest: Array, end: _Pair) -> tuple[Array, None]:
        return jnp.maximum(steepest, _chord(rise[:-1] - end[0], run[:-1] - end[1])), None

    steepest = lax.scan(reach, jnp.full_like(totals + weights, -np.inf), (rise[1:], run[1:]))[0]
    return lax.scan(lambda low, x: (jnp.minimum(low, x),) * 2, steepest[0], steepest)[1]


@isotonic.defjvp
def _isotonic_jvp(primals: _Pair, tangents: _Pair) -> tuple[Array, Array]:
    f = isotonic(*primals)
    block = (f[:, None] == f) * 1.0
    weight = block @ primals[1]
    change = tangents[0] - jnp.where(weight > 0, f, 0) * tangents[1]
    return f, divide(block @ change, weight, weight > 0)
