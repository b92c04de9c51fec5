"""The elastic net down a grid of lam, from one support to the next.

At each lam that needs a new support:

1. jaxopt's coordinate descent iterates towards the minimum.
2. An exact solve on the support and signs of its coefficients follows.
3. Active-set steps repair them, if they were wrong.
4. The certificate decides: every column's optimality condition must hold to rounding.

The first repairs are block steps: every column whose sign changes leaves, and every one that
violates its condition enters. If those cycle, or pick dependent columns, single steps start again
from the last solution. They stop at the first change of sign and add one column at a time, so the
objective always falls (Osborne, Presnell and Turlach 2000).

On one support the Lasso is linear in lam, so a solve also serves the later values of the grid, as
far as the next knot of the path.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import minima
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.solvers.coordinate_descent import coordinate_descent
from jaxavg.solvers.elastic_net import Line, Loss, Penalty, count_leading
from jaxavg.solvers.gram import Gram
from jaxavg.solvers.supports import damping, least_pivot, solve_on_support, step_limit
from jaxavg.solvers.sweeps import Swept, line_of, sweep_to

_BLOCK_STEPS = 8  # at one lam. Unless they cycle, they nearly always end in two or three


class Task(NamedTuple):
    """Minimise loss + penalty at each of the falling `lams` (g,)."""

    loss: Loss
    penalty: Penalty
    lams: Array
    start: Array  # (p,) the minimum at some larger lam


class Progress(NamedTuple):
    path: Array  # (g, p)
    done: Array  # how many of its rows are certified

    @classmethod
    def none(cls, task: Task) -> Progress:
        return cls(jnp.zeros((len(task.lams), len(task.start))), jnp.int32(0))

    def last(self, task: Task) -> Array:
        """The latest certified coefficients."""
        return jnp.where(self.done > 0, self.path[self.done - 1], task.start)


class _State(NamedTuple):
    progress: Progress
    steps: Array  # spent on the next lam
    b: Array
    signs: Array  # that the coefficients are to have, and 0 off the support
    correlations: Array  # at b, before the first step at a lam
    damping: Array
    swept: Swept | None


def descend(task: Task, progress: Progress, solver: str, swept: Swept | None = None) -> Progress:
    """Fill the rest of the path. With `swept`, solves are updates of it where they can be."""
    loss, penalty, lams, _ = task
    b = progress.last(task)
    ridge = jnp.array(damping(len(b)))
    state = _State(progress, jnp.int32(0), b, jnp.sign(b), loss.correlations(b), ridge, swept)

    def unfinished(state: _State) -> Array:
        # Damping that has grown to 1 means that the data are not finite.
        stuck = (state.steps >= step_limit(len(b))) | (state.damping > 1)
        return (state.progress.done < len(lams)) & ~stuck

    step = partial(_step, task, _twins(loss, penalty), solver)
    return lax.while_loop(unfinished, step, state).progress


def _step(task: Task, twins: Array, solver: str, old: _State) -> _State:
    """One exact solve, and what follows from it: new rows of the path, or a new support."""
    loss, penalty, lams, _ = task
    lam, in_blocks = lams[old.progress.done], old.steps < _BLOCK_STEPS
    signed = (lam * penalty.l1 > 0) | penalty.positive  # the others may pass through 0

    def descended() -> Array:
        return coordinate_descent(loss, penalty, lam, old.b, old.correlations, twins, solver)

    b = when(old.steps == 0, descended, old.b)
    signs = jnp.where((old.steps > 0) & (b == 0), old.signs, jnp.sign(b))
    line, pivots, swept = _solve(task, lam, b, signs, old)

    # Move to the solution. A single step stops at the first change of sign.
    move, tolerance = line.b - b, loss.tolerance(line.b)
    reach = jnp.where(signed & (move * signs < 0), -b / move, np.inf)
    shortest, independent, sound = minima(reach, pivots > least_pivot(), jnp.isfinite(move))
    length = jnp.where(in_blocks, 1, jnp.minimum(shortest, 1))
    margin = line.b * signs - tolerance / 4 / (1 + lam * penalty.l2)  # less is rounding error
    leaves = signed & (signs != 0) & jnp.where(length == 1, margin <= 0, reach <= length)

    # The certificate. Columns that should enter form a queue: unpenalised ones, then the worst.
    violation = penalty.violation(lam, line.b, line.correlations)
    wanted = (signs == 0) & (violation > tolerance)
    queue = jnp.where(wanted, jnp.where(signed, -violation, -np.inf), np.inf)
    solved, front, fall = minima(
        ~leaves & (wanted | (violation <= tolerance)),
        queue,
        _falls_to_knots(penalty, lam, line, signs, margin, tolerance),
    )
    dependent = in_blocks & ~independent
    certified = solved & sound & ~dependent & (front == np.inf)

    # A certified line fills the path as far as its next knot, and gives the next lam its start.
    rows = jnp.arange(len(lams))
    served = (rows <= old.progress.done) | (lam - lams <= fall)
    done = jnp.where(certified, count_leading(served), old.progress.done)
    ahead = (rows >= old.progress.done)[:, None]
    path = jnp.where(ahead, line.lowered((lam - lams)[:, None]).b, old.progress.path)
    onward = line.lowered(lam - lams[jnp.minimum(done, len(lams) - 1)])
    progress = Progress(path, done)

    # Otherwise the support changes. In a tie the first column enters, as the rank rule asks.
    first = np.arange(len(b)) == jnp.argmax(queue <= front + tolerance)
    enters = wanted & jnp.where(in_blocks, ~twins, solved & sound & first)
    b = jnp.where(certified, onward.b, jnp.where(sound, (b + length * move) * ~leaves, b))
    signs = jnp.where(enters, jnp.sign(line.correlations), signs * ~(leaves & sound))

    restart = ~certified & (dependent | (old.steps == _BLOCK_STEPS - 1))
    return _State(
        progress,
        jnp.where(certified, 0, jnp.where(restart, _BLOCK_STEPS, old.steps + 1)),
        jnp.where(restart, progress.last(task), b),
        signs * ~restart,
        onward.correlations,
        # Rounding can leave the Gram matrix of dependent columns slightly indefinite.
        jnp.where(sound | in_blocks, 1, 16) * old.damping,
        swept,
    )


def _solve(
    task: Task, lam: Array, b: Array, signs: Array, state: _State
) -> tuple[Line, Array, Swept | None]:
    """The minimum with these `signs`, and (p,) pivots, which are near 0 for dependent columns."""
    loss, penalty, support = task.loss, task.penalty, signs != 0
    gradient = penalty.l1 * signs + penalty.l2 * b

    def by_factoring() -> tuple[Line, Array]:
        # As a Newton step from b, so that a second one corrects the rounding of the first.
        sides = jnp.column_stack([loss.correlations(b) - lam * gradient, gradient])
        x, pivots = solve_on_support(loss.gram, lam * penalty.l2 + state.damping, support, sides)
        solution, rate = b + x[:, 0], x[:, 1]
        return Line(solution, loss.correlations(solution), rate, -loss.gram.times(rate)), pivots

    if state.swept is None:
        return *by_factoring(), None
    swept = sweep_to(state.swept, support, gradient)
    found = line_of(swept, lam), jnp.ones(len(b))
    return *when(swept.stuck | ~swept.enabled, by_factoring, found), swept


def _falls_to_knots(
    penalty: Penalty, lam: Array, line: Line, signs: Array, margin: Array, tolerance: Array
) -> Array:
    """(p,) how far lam can fall before each coefficient reaches 0, or each other column enters."""

    def until_spent(slack: Array, rate: Array, applies: Array | bool) -> Array:
        return jnp.where(applies & (rate > 0), jnp.maximum(slack, 0) / rate, np.inf)

    def to_enter(sign: int, applies: Array | bool) -> Array:
        slack = lam * penalty.l1 + tolerance - sign * line.correlations
        return until_spent(slack, penalty.l1 + sign * line.correlation_rate, applies)

    to_leave = until_spent(margin, -signs * line.b_rate, (penalty.l1 > 0) | penalty.positive)
    falls = jnp.where(
        signs != 0, to_leave, jnp.minimum(to_enter(1, True), to_enter(-1, ~penalty.positive))
    )
    return jnp.where(penalty.l2 > 0, 0, falls)  # under a ridge the path is curved


def _twins(loss: Loss, penalty: Penalty) -> Array:
    """(p,) the columns that repeat an earlier one at no lower price. Only single steps add them."""
    if not isinstance(loss.gram, Gram):
        return jnp.zeros(len(loss.c), bool)
    near = 1 - tie_tolerance()
    same = (jnp.abs(loss.gram.G) >= near) & (penalty.l1[:, None] >= near * penalty.l1)
    return jnp.any(jnp.tril(same, -1), axis=1) & (penalty.l2 == 0)
