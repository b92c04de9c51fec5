"""The elastic net's path where the Gram matrix fits in memory."""

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.solvers.active_set import Progress, Task, descend
from jaxavg.solvers.elastic_net import count_certified
from jaxavg.solvers.gram import Gram
from jaxavg.solvers.sweeps import unswept

# Columns past which sweeps are quicker than factoring each support: for many paths, and for one,
# which has to save the second that they take to compile.
_SWEPT_IF_MANY, _SWEPT = 64, 128


def solve_tall(task: Task, solver: str, many: bool = True) -> Progress:
    """Set `many` if the compiled program is to solve many such tasks."""
    loss, penalty, lams, _ = task
    assert isinstance(loss.gram, Gram)
    G, empty = loss.gram.G, Progress.none(task)
    if len(G) <= (_SWEPT_IF_MANY if many else _SWEPT):
        return descend(task, empty, solver)

    # Rounding builds up over sweeps, so their path is checked against G itself. From the first
    # row that fails, each support is factored. So is each under a ridge, which changes with lam.
    def attempt(state: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
        progress, sweeps, _ = state
        path, done = descend(task, progress, solver, unswept(G, loss.c, sweeps))
        checked = count_certified(loss, penalty, lams, path, loss.correlations(path))
        done = jnp.where(sweeps, jnp.minimum(done, checked), done)
        return Progress(path, done), jnp.bool(False), sweeps & (done < len(lams))

    first = empty, ~penalty.has_ridge, jnp.bool(True)
    return lax.while_loop(lambda state: state[2], attempt, first)[0]
