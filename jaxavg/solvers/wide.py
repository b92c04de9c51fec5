"""The elastic net's path on more columns than a Gram matrix can hold: a working set at a time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import largest, tiny
from jaxavg.solvers.active_set import Progress, Task, descend
from jaxavg.solvers.elastic_net import Loss, Penalty, count_certified
from jaxavg.solvers.gram import Gram, ImplicitGram, working_width
from jaxavg.solvers.tall import solve_tall

_STRIDE = 12  # values of the grid that one working set is tried on
_ROOMY = 0.2  # a working set is kept while the support fills no more than this share of it
FULL = 0.9  # and past this share, it has no room for the columns that were missed
PATIENCE = 100  # working sets to try at one lam


class _WorkingSet(NamedTuple):
    at: Array  # (width,) its columns, in order
    columns: Array  # (width, rows)
    gram: Gram


class _State(NamedTuple):
    progress: Progress
    b: Array  # the latest solution on a working set
    correlations: Array
    working: _WorkingSet
    stale: Array  # whether to choose it anew
    stalls: Array  # working sets tried at the next lam


def nearest_to_entering(
    penalty: Penalty, lam: Array, b: Array, correlations: Array, tolerance: Array, width: int
) -> Array:
    """(width,) the support of b, and the columns whose correlations are nearest their bounds."""
    pull = jnp.where(penalty.positive, correlations, jnp.abs(correlations))
    nearness = pull / (lam * penalty.l1 + tolerance + tiny())
    return jnp.sort(largest(jnp.where(b != 0, np.inf, nearness), width))


def solve_wide(task: Task, solver: str) -> Progress:
    """Solve on the columns that are nearest to entering, and certify the result on them all."""
    loss, penalty, lams, start = task
    assert isinstance(loss.gram, ImplicitGram)
    whole, stride = loss.gram, min(_STRIDE, len(lams))
    width = working_width(len(whole.X))

    def choose(lam: Array, b: Array, correlations: Array) -> _WorkingSet:
        at = nearest_to_entering(penalty, lam, b, correlations, loss.tolerance(b), width)
        return _WorkingSet(at, whole.columns(at), Gram(whole.block(at)))

    def advance(old: _State) -> _State:
        rows = old.progress.done + np.arange(stride)
        ahead = lams[jnp.minimum(rows, len(lams) - 1)]
        at, columns, gram = working = lax.cond(
            old.stale, lambda: choose(ahead[0], old.b, old.correlations), lambda: old.working
        )
        local = Loss(gram, loss.c[at], loss.rms), Penalty(*(part[at] for part in penalty))
        found, solved = solve_tall(Task(*local, ahead, old.b[at]), solver)

        path = jnp.zeros((stride, len(start))).at[:, at].set(found)
        correlations = loss.c - found @ columns @ whole.X * whole.unit
        gained = jnp.minimum(solved, count_certified(loss, penalty, ahead, path, correlations))
        last = jnp.clip(gained, 0, solved - 1)  # the first failure shows which columns were missed
        filled = jnp.sum(found[last] != 0) / width
        stalls = jnp.where((filled > FULL) | (solved == 0), PATIENCE, old.stalls + 1)
        return _State(
            Progress(old.progress.path.at[rows].set(path, mode="drop"), old.progress.done + gained),
            path[last],
            correlations[last],
            working,
            (gained < stride) | (filled > _ROOMY),
            jnp.where(gained > 0, 0, stalls),
        )

    def unfinished(state: _State) -> Array:
        return (state.progress.done < len(lams)) & (state.stalls < PATIENCE)

    unset = jax.tree.map(jnp.zeros_like, jax.eval_shape(choose, lams[0], start, loss.c))
    first = _State(Progress.none(task), start, loss.c, unset, jnp.bool(True), jnp.int32(0))
    progress = lax.while_loop(unfinished, advance, first).progress
    # Under a ridge the support can outgrow every working set. The rest is solved on all columns.
    outgrown = penalty.has_ridge & (progress.done < len(lams))
    return when(outgrown, lambda: descend(task, progress, solver), progress)
