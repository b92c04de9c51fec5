"""The binomial or Poisson path on more columns than a Hessian can hold: a working set at a time."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import barrier
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.families import Family
from jaxavg.solvers.elastic_net import Penalty
from jaxavg.solvers.glm import Observations
from jaxavg.solvers.gram import working_width
from jaxavg.solvers.proximal_newton import Point, follow_path
from jaxavg.solvers.wide import FULL, PATIENCE, nearest_to_entering


class _State(NamedTuple):
    path: Array  # (g, d) whose rows from `done` on hold the last certified fit
    done: Array
    b: Array  # the latest solution on a working set
    correlations: Array
    stalls: Array  # working sets tried at the next lam


def follow_wide_path(
    family: Family, solver: str, rows: Observations, penalty: Penalty, lams: Array, start: Array
) -> tuple[Array, Array]:
    """`follow_path`, on the columns that are nearest to entering, and certified on them all."""
    columns, width = barrier(rows.basis.T), working_width(len(rows.y))
    places, null = jnp.arange(len(lams)), Point.at(family, rows, start)
    tolerance = tie_tolerance() * null.size

    def advance(old: _State) -> _State:
        lam = lams[old.done]
        at = nearest_to_entering(penalty, lam, old.b, old.correlations, tolerance, width)
        local = rows._replace(basis=columns[at].T), Penalty(*(part[at] for part in penalty))
        (found,), (solved,) = follow_path(family, solver, *local, lam[None], old.b[at])

        b = jnp.zeros_like(start).at[at].set(found)
        correlations = columns @ barrier(Point.at(family, local[0], found).residuals)
        missed = penalty.violation(lam, b, correlations).at[at].set(0) > tolerance
        certified = solved & ~jnp.any(missed)
        hopeless = ~solved | (jnp.sum(found != 0) > FULL * width)
        return _State(
            jnp.where((certified & (places >= old.done))[:, None], b, old.path),
            old.done + certified,
            b,
            correlations,
            jnp.where(certified, 0, jnp.where(hopeless, PATIENCE, old.stalls + 1)),
        )

    def unfinished(state: _State) -> Array:
        return (state.done < len(lams)) & (state.stalls < PATIENCE)

    zero, correlations = jnp.int32(0), columns @ barrier(null.residuals)
    first = _State(jnp.tile(start, (len(lams), 1)), zero, start, correlations, zero)
    path, done, *_ = lax.while_loop(unfinished, advance, first)

    # Under a ridge the support can outgrow every working set. The rest is solved on all columns.
    def on_all_columns() -> tuple[Array, Array]:
        ahead = lams[jnp.maximum(places, done)]
        rest, certified = follow_path(family, solver, rows, penalty, ahead, path[-1])
        return jnp.where((places < done)[:, None], path, rest), (places < done) | certified

    return when(penalty.has_ridge & (done < len(lams)), on_all_columns, (path, done > places))
