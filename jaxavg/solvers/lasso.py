"""The Lasso and elastic net along a falling grid, from a Gram matrix."""

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.batching import looped
from jaxavg.solvers.active_set import Task, walk
from jaxavg.solvers.optimality import certified, tolerance
from jaxavg.solvers.supports import LARGE
from jaxavg.solvers.swept import probe_of, unswept


def follow(task: Task, start: Array, ridged: bool = False) -> tuple[Array, Array]:
    """The coefficients (g, p) from the solution `start` on, and how many rows are certified.

    Set `ridged` if there is sure to be a ridge: sweeps cannot then help, and are not compiled.
    """
    path = jnp.zeros((len(task.lams), len(start)))
    if len(start) <= LARGE:
        return _by_factors(task, start, path)
    # A large G stays in cache if a batch takes its paths one after another.
    return looped(_by_factors if ridged else _by_sweeps)(task, start, path)


def _by_factors(task: Task, start: Array, path: Array) -> tuple[Array, Array]:
    return walk(task, start, path, jnp.int32(0), None)


def _by_sweeps(task: Task, start: Array, path: Array) -> tuple[Array, Array]:
    """Sweep, check the whole path in one product, and factor from the first row that fails."""
    G, c, size, penalty, lams = task

    def attempt(old: tuple) -> tuple:
        path, done, sweeps, _ = old
        b = jnp.where(done > 0, path[done - 1], start)
        path, done = walk(task, b, path, done, unswept(G, c, probe_of(G), sweeps))
        slopes, slack = c - path @ G, tolerance(size, path)
        held = jnp.minimum(done, certified(penalty, lams, path, slopes, slack))
        return path, jnp.where(sweeps, held, done), False, sweeps & (held < len(lams))

    first = path, jnp.int32(0), jnp.all(penalty.l2 == 0), True
    return lax.while_loop(lambda state: state[-1], attempt, first)[:2]
