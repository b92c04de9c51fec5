"""Column generation: minimise |E w|^2 + cost'w on the simplex, when E has very many columns.

Each round solves the problem on a working set of columns, as `simplex` does, drops those without
weight, and admits a few whose gradient is least. It ends when no column at all would lower the
criterion. Where the gradient is dear, rounds use a sketch of it, which is corrected whenever it
finds nothing more.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import search, when
from jaxavg.backend.linalg import barrier
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.status import Status, failure, first_failure
from jaxavg.solvers.simplex import approach, finish, quadratic, rounding
from jaxavg.solvers.supports import step_limit

_ENTERING = 8  # columns admitted in a round: more save few rounds, and make each solve dearer
_BUCKETS = 64  # runs of neighbouring columns, which are alike: a round admits one from each at most


class Columns(NamedTuple):
    """Access to E (rows, m)."""

    project: Callable[[Array], Array]  # u -> u @ E
    take: Callable[[Array], Array]  # index -> E[:, index]
    sketch: Callable[[Array], Array] | None = None  # u -> roughly u @ E, at far less cost

    @classmethod
    def of(cls, table: Array) -> Columns:
        return cls(lambda u: u @ table, lambda index: table[:, index])


class WorkingSet(NamedTuple):
    """Some columns of E, and the optimal weights on them. A spare place has weight 0."""

    chosen: Array  # (places,) which columns
    residuals: Array  # (rows, places) E[:, chosen]
    weights: Array  # (places,)
    status: Array


class _Round(NamedTuple):
    working: WorkingSet
    correction: Array  # (m,) what the sketch missed when it was last corrected
    stalls: Array  # rounds in a row in which no column entered
    number: Array


def generate(
    columns: Columns,
    costs: Array,
    allowed: Array,
    room: int,
    twins: Array | bool,
    solver: str = "auto",
) -> WorkingSet:
    """The working set that holds the optimum. Pass its weights to `at_optimum` for derivatives.

    Args:
        costs, allowed: (m,) finite costs, and the columns that may have weight.
        room: the most columns that the optimum can need.
        twins: whether columns may be equal. The first of them then takes the weight.
    """
    offsets = jnp.where(allowed, costs / 2, np.inf)

    def advance(old: _Round) -> _Round:
        index, residuals, w, _ = old.working
        mean, cost = residuals @ w, costs[index] @ w / 2
        gradient, correction = _projection(columns, mean, old)
        entrants, new = _entrants(barrier(gradient + offsets), twins, mean @ mean + jnp.abs(cost))
        new &= ~jnp.any((entrants[:, None] == index) & (w > 0), axis=1)

        # Judge them by their own residuals, which are more exact than the projection.
        fresh = columns.take(entrants)
        gaps = jnp.sum(mean * (mean - fresh.T), axis=1) + cost - offsets[entrants]
        terms = jnp.abs(fresh.T) + jnp.sum(jnp.abs(residuals) * w, axis=1)
        size = jnp.sum(jnp.abs(mean) * terms, axis=1)
        new &= (old.number == 0) | (gaps > rounding(size + abs(cost) + abs(costs[entrants])))

        stay = jnp.argsort(w == 0)[:room]
        index = jnp.append(index[stay], entrants)
        residuals = jnp.hstack([residuals[:, stay], fresh])
        inside, w = jnp.append(w[stay] > 0, new), jnp.pad(w[stay], (0, len(new)))
        Q, c = quadratic(residuals, costs[index], inside)
        w, certified = finish(Q, c, inside, approach(Q, c, inside, solver, w))
        status = first_failure(
            failure(~certified, Status.NOT_CONVERGED),
            failure(jnp.sum(w > 0) > room, Status.OVERFLOW),
        )
        stalls = jnp.where(jnp.any(w[room:] > 0), 0, old.stalls + 1)
        return _Round(WorkingSet(index, residuals, w, status), correction, stalls, old.number + 1)

    def optimal(state: _Round) -> Array:
        return state.stalls > (columns.sketch is not None)

    def unfinished(state: _Round) -> Array:
        return ~optimal(state) & (state.working.status == 0) & (state.number < 2 * step_limit(room))

    index, zero = jnp.zeros(room + min(_ENTERING, len(costs)), int), jnp.int32(0)
    residuals = jnp.zeros(jax.eval_shape(columns.take, index).shape)
    empty = WorkingSet(index, residuals, jnp.zeros(len(index)), zero)
    start = _Round(empty, jnp.zeros_like(costs), zero, zero)
    end = search(lambda: lax.while_loop(unfinished, advance, start))
    status = first_failure(end.working.status, failure(~optimal(end), Status.NOT_CONVERGED))
    return end.working._replace(status=status)


def _projection(columns: Columns, mean: Array, old: _Round) -> tuple[Array, Array]:
    """(m,) mean @ E, and the sketch's correction. After a stall it is exact."""
    if columns.sketch is None:
        return columns.project(mean), old.correction
    rough = columns.sketch(mean)
    correction = when(old.stalls > 0, lambda: columns.project(mean) - rough, old.correction)
    return rough + correction, correction


def _entrants(gradient: Array, twins: Array | bool, scale: Array) -> tuple[Array, Array]:
    """The column of least gradient in each of the best buckets, and which are fit to enter."""
    buckets = min(_BUCKETS, len(gradient))
    width = -(-len(gradient) // buckets)
    table = jnp.pad(gradient, (0, buckets * width - len(gradient)), constant_values=np.inf)
    table = table.reshape(buckets, width)
    lows = jnp.min(table, axis=1)
    lows, best = (a[:_ENTERING] for a in lax.sort_key_val(lows, jnp.arange(buckets)))

    def first(hits: Array) -> Array:
        places = jnp.arange(hits.shape[1], dtype=np.int32)
        return jnp.min(jnp.where(hits, places, places[-1]), axis=1).astype(int)

    def first_twin() -> Array:
        noise = tie_tolerance() * (scale + jnp.abs(lows[:, None]))
        return first(jnp.abs(gradient - lows[:, None]) <= noise)

    index = when(twins, first_twin, best * width + first(table[best] == lows[:, None]))
    repeated = jnp.any((index[:, None] == index) & np.tri(len(index), k=-1, dtype=bool), axis=1)
    return jnp.minimum(index, len(gradient) - 1), (lows < np.inf) & ~repeated
