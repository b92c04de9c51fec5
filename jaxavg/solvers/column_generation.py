"""Column generation: minimise |E w|^2 + cost'w on the simplex, when E has very many columns.

Each round solves exactly on a small active set, drops the columns at zero, and admits some with
the smallest gradient. It ends when no column at all would lower the criterion. Where the gradient
is dear, rounds use a sketch of it, which is corrected whenever it has no more to offer.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.products import inner_products
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.status import Status, failure, first_failure
from jaxavg.solvers.simplex import approach, finish, rounding

ENTERING = 8  # columns admitted in a round
_BUCKETS = 64  # runs of neighbouring columns, which are alike: a round admits one from each at most


class Columns(NamedTuple):
    """Access to E (rows, m)."""

    project: Callable[[Array], Array]  # u -> u @ E
    take: Callable[[Array], Array]  # index -> E[:, index]
    sketch: Callable[[Array], Array] | None = None  # u -> roughly u @ E, at far less cost


class _Round(NamedTuple):
    chosen: Array  # (room,) the column in each place
    residuals: Array  # (rows, room)
    weights: Array  # (room,) 0 in the free places
    status: Array
    bias: Array  # (m,) what the sketch missed when it was last corrected
    exact: Array  # whether the next round corrects it
    done: Array
    number: Array


def quadratic(
    residuals: Array, costs: Array, allowed: Array, origin: Array | None = None
) -> tuple[Array, Array]:
    """Q and c of the criterion. Measured from a good column, it keeps its digits at any n."""
    if origin is None:
        squares = jnp.sum(lax.stop_gradient(residuals) ** 2, axis=0)
        origin = residuals[:, jnp.argmin(jnp.where(allowed, squares, np.inf))]
    _, c, Q = inner_products(origin, residuals - origin[:, None])
    return Q, c + costs / 2


def generate(
    columns: Columns, costs: Array, allowed: Array, promise: Array, twins: Array, room: int
) -> tuple[Array, Array, Array, Array]:
    """The (room,) columns of the optimum, their weights, E w and a status. No derivatives.

    Args:
        promise: (m,) a guess at each column's criterion, which picks the first active set.
        twins: whether columns may be equal. The first of them then takes the weight.
    """
    barred = jnp.where(allowed, costs / 2, np.inf)

    def price(old: _Round, mean: Array) -> tuple[Array, Array]:
        if columns.sketch is None:
            return columns.project(mean) + barred, old.bias
        rough = columns.sketch(mean)
        bias = when(old.exact, lambda: columns.project(mean) - rough, old.bias)
        return rough + bias + barred, bias

    def advance(old: _Round) -> _Round:
        first, w, held = old.number == 0, old.weights, old.weights > 0
        mean, level = old.residuals @ w, costs[old.chosen] @ w / 2
        scores, bias = lax.cond(
            first,
            lambda: (jnp.where(allowed, promise, np.inf), old.bias),
            lambda: price(old, mean),
        )
        index, usable = _leaders(scores, twins, mean @ mean + jnp.abs(level))
        usable &= ~jnp.any((index[:, None] == old.chosen) & held, axis=1)

        # Judge the leaders by their own residuals, which are more exact than the projection.
        fresh = columns.take(index)
        gaps = mean @ (mean[:, None] - fresh) + level - costs[index] / 2
        size = jnp.abs(mean) @ (jnp.abs(fresh) + (jnp.abs(old.residuals) @ w)[:, None])
        usable &= first | (gaps > rounding(size + jnp.abs(level) + jnp.abs(costs[index])))

        seats = (_ordinal(~held)[:, None] == _ordinal(usable)) & ~held[:, None] & usable
        seated = jnp.any(seats, axis=1)
        index = jnp.where(seated, jnp.sum(seats * index, axis=1, dtype=index.dtype), old.chosen)
        residuals = jnp.where(seated, fresh @ (seats.T * 1.0), old.residuals)
        inside = held | seated
        Q, c = quadratic(residuals, costs[index], inside)
        w, certified = finish(Q, c, inside, approach(Q, c, inside, "auto", w))
        status = first_failure(
            failure(jnp.any(usable) & jnp.all(held), Status.OVERFLOW),
            failure(~certified, Status.NOT_CONVERGED),
        )
        stuck = ~jnp.any(seated & (w > 0))
        done = stuck & (old.exact | (columns.sketch is None))
        return _Round(index, residuals, w, status, bias, stuck & ~done, done, old.number + 1)

    index, zero, no = jnp.zeros(room, jnp.int32), jnp.int32(0), jnp.array(False)
    residuals = jnp.zeros(jax.eval_shape(columns.take, index).shape)
    empty = _Round(index, residuals, jnp.zeros(room), zero, jnp.zeros_like(costs), no, no, zero)
    # No derivative may enter the loop: jax 0.10 fails to take a second one through it.
    step, read = jax.closure_convert(advance, empty)
    read = lax.stop_gradient(read)
    last = lax.while_loop(
        lambda r: ~r.done & (r.number < 20 * room), lambda r: step(r, *read), empty
    )
    status = first_failure(last.status, failure(~last.done, Status.NOT_CONVERGED))
    return last.chosen, last.weights, last.residuals @ last.weights, status


def _ordinal(flags: Array) -> Array:
    """How many flags are set before each."""
    return flags @ np.tri(len(flags), k=-1).T


def _leaders(scores: Array, twins: Array, scale: Array) -> tuple[Array, Array]:
    """Some columns with low scores, the lowest first, and which are finite and distinct."""
    buckets = min(_BUCKETS, len(scores))
    width = -(-len(scores) // buckets)
    table = jnp.pad(scores, (0, buckets * width - len(scores)), constant_values=np.inf)
    table = table.reshape(buckets, width)
    lows = jnp.min(table, axis=1)
    ahead = jnp.where(np.tri(buckets, k=-1), lows <= lows[:, None], lows < lows[:, None])
    places = np.arange(min(ENTERING, buckets))[:, None] == jnp.sum(ahead, axis=1)
    chosen = jnp.sum(places * np.arange(buckets), axis=1)
    lows = lows[chosen]

    def first(hits: Array) -> Array:
        index = jnp.arange(hits.shape[1], dtype=jnp.int32)
        return jnp.min(jnp.where(hits, index, index[-1]), axis=1)

    index = (chosen * width).astype(jnp.int32) + first(table[chosen] == lows[:, None])
    noise = tie_tolerance() * (scale + jnp.abs(lows[:, None]))
    index = when(twins, lambda: first(jnp.abs(scores - lows[:, None]) <= noise), index)
    repeated = jnp.any((index[:, None] == index) & np.tri(len(index), k=-1, dtype=bool), axis=1)
    return jnp.minimum(index, len(scores) - 1), (lows < np.inf) & ~repeated
