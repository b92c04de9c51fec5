"""Active-set steps down a grid of lam.

jaxopt's coordinate descent proposes which columns enter. Each step solves exactly on the support,
and repairs it until the optimality conditions hold. The Lasso is linear in lam on one support, so
that solve also serves each later value of the grid at which the conditions still hold.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import eps
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.solvers.iteration import load_jaxopt
from jaxavg.solvers.optimality import Penalty, tolerance
from jaxavg.solvers.supports import damping, leading, solve_on
from jaxavg.solvers.swept import Swept, sweep_to

_BOLD = 8  # steps at one lam that may change many columns at once, before single ones take over
_WINDOW = 16  # values of the grid that one solve is tried on, where there are many columns
_RIVALS = 24  # columns in a sweep of coordinate descent


class Task(NamedTuple):
    """Minimise b'Gb / 2 - c'b + penalty at each of the falling `lams`."""

    G: Array  # (p, p) with a unit diagonal
    c: Array  # (p,)
    size: Array  # y's root mean square
    penalty: Penalty
    lams: Array  # (g,)


class _State(NamedTuple):
    done: Array  # values of the grid that are certified
    tries: Array  # steps spent on the next one
    b: Array
    signs: Array  # 0 off the support
    slope: Array  # c - Gb, before any column left
    safe: Array  # the last certified b, whose columns are independent
    damping: Array
    path: Array  # with the grid on `_grid_axis`
    swept: Swept | None


def walk(task: Task, start: Array, path: Array, done: Array, swept: Swept | None) -> tuple:
    """Fill `path` (g, p) from row `done` on, starting at b = `start`. Returns it and `done`."""
    G, c, size, penalty, lams = task
    finite = jnp.isfinite(size + jnp.sum(c + penalty.l1 + penalty.l2) + jnp.sum(lams))
    limit = jnp.where(finite, 10 * len(c) + 50, 0)
    twins, slope = _twins(G, penalty), c - G @ start
    wanted = penalty.excess(lams[done], start, slope) > tolerance(size, start)
    signs = jnp.sign(jnp.where((start == 0) & wanted & ~twins, slope, start))
    ridge, path = jnp.array(damping(len(c))), jnp.moveaxis(path, 0, _grid_axis(G))
    state = _State(done, jnp.int32(0), start, signs, slope, start, ridge, path, swept)
    step = partial(_step, task, twins)
    state = lax.while_loop(lambda s: (s.done < len(lams)) & (s.tries < limit), step, state)
    return jnp.moveaxis(state.path, _grid_axis(G), 0), state.done


def _grid_axis(G: Array) -> int:
    """Long rows are quicker, so with few columns the grid goes last."""
    return int(len(G) <= 2 * _WINDOW)


def _twins(G: Array, penalty: Penalty) -> Array:
    """(p,) columns that repeat an earlier one at no lower price. They wait for a careful step."""
    near = 1 - tie_tolerance()
    same = (jnp.abs(G) >= near) & (penalty.l1[:, None] >= near * penalty.l1)
    return jnp.any(same & jnp.tri(len(G), k=-1, dtype=bool), axis=1) & (penalty.l2 == 0)


def _propose(G: Array, gradient: Array, signs: Array) -> Array:
    """(p,) the columns about to enter with these `signs` that others among them make needless.

    With the signs given, the Lasso is a QP on a box. This is a sweep of coordinate descent on it.
    """
    at = leading(signs != 0, _RIVALS)
    box = jnp.where(signs[at] < 0, -np.inf, 0), jnp.where(signs[at] > 0, np.inf, 0)
    solver, start = load_jaxopt().BoxCDQP(implicit_diff=False, jit=False), jnp.zeros(len(at))
    objective = G[at[:, None], at], gradient[at]
    b = solver.update(start, solver.init_state(start), objective, box).params
    return jnp.zeros(len(G), bool).at[at].set(b == 0) & (signs != 0)


def _solve(task: Task, state: _State, signs: Array) -> tuple[Swept | None, tuple[Array, ...]]:
    """Solve with these `signs`, by sweeps if they can.

    `move` leads to the solution, and `drift` is its change as lam falls. `slope` is c - Gb there,
    and `turn` is G `drift`. `pivot` is near 0 if the columns are dependent.
    """
    (G, c, _, penalty, lams), b, support = task, state.b, signs != 0
    lam, price = lams[state.done], penalty.l1 * signs + penalty.l2 * b

    def factor() -> tuple[Array, ...]:
        sides = jnp.stack([c - G @ b - lam * price, price])
        (move, drift), pivot = solve_on(G, lam * penalty.l2 + state.damping, support, sides)
        return move, drift, c - G @ (b + move), G @ drift, pivot

    if state.swept is None:
        return None, factor()
    swept, (value, rate) = sweep_to(state.swept, G, c, lam, support, price)
    slope, turn = jnp.where(support, lam * price, value), jnp.where(support, price, rate)
    found = value * support - b, -rate * support, slope, turn, jnp.ones(())
    return swept, when(~jnp.isfinite(jnp.sum(value)), factor, found)


def _step(task: Task, twins: Array, state: _State) -> _State:
    """One exact solve.

    A bold step adds every column that should enter and drops every one that changes sign. That is
    quick, but can cycle or pick dependent columns. Careful steps then start again from the last
    solution: they stop at the first change of sign and add one column, so the objective falls.
    """
    G, _, size, penalty, lams = task
    lam, bold = lams[state.done], state.tries < _BOLD
    signed = (lam * penalty.l1 > 0) | penalty.positive
    b, signs = state.b, state.signs

    entering = signs * (b == 0)
    rivals = (state.tries == 0) & (jnp.sum(entering != 0) > 1)
    gradient = lam * penalty.l1 * signs - state.slope
    needless = when(rivals, lambda: _propose(G, gradient, entering), jnp.zeros(len(b), bool))
    signs = jnp.where(needless & signed, 0, signs)

    swept, (move, drift, slope, turn, pivot) = _solve(task, state, signs)
    broken, dependent = ~jnp.isfinite(jnp.sum(move)), bold & ~(pivot > eps() ** 0.5)
    move = jnp.where(broken, 0, move)

    reach = jnp.where(signed & (move * signs < 0), -b / move, np.inf)
    length = jnp.where(bold, 1, jnp.minimum(jnp.min(reach), 1))
    b += length * move
    slack = tolerance(size, b)
    negligible = signed & (length == 1) & (b * signs * (1 + lam * penalty.l2) <= slack / 4)
    leaves = (signs != 0) & ((reach <= length) | negligible)
    # The slope stays as it was before they left: after, most columns would seem about to enter.
    b, signs = jnp.where(leaves, 0, b), jnp.where(leaves, 0, signs)
    settled = ~(jnp.any(leaves) | broken | dependent)

    # Carry the solution down the grid, as far as it is certified.
    (first, width), axis = _window(len(G), len(lams), state.done), _grid_axis(G)
    by_lam, by_column = (partial(jnp.expand_dims, axis=a) for a in (1 - axis, axis))
    near = by_lam(lax.dynamic_slice_in_dim(lams, first, width))
    ahead, slopes = (
        by_column(x) + (lam - near) * by_column(dx) for x, dx in [(b, drift), (slope, -turn)]
    )
    excess = Penalty(*map(by_column, penalty)).excess(near, ahead, slopes)
    rows = first + np.arange(width, dtype=np.int32)
    pending = rows >= state.done
    fails = ~(jnp.all(excess <= slack, axis=1 - axis) & settled)
    done = jnp.min(jnp.where(pending & fails, rows, first + width))
    earlier = lax.dynamic_slice_in_dim(state.path, first, width, axis)
    ahead = jnp.where(by_lam(pending), ahead, earlier)
    advanced = done > state.done
    safe = jnp.where(advanced, b + (lam - lams[done - 1]) * drift, state.safe)

    # Choose the next support: at this lam, or else at the first one that failed.
    target = lams[jnp.minimum(done, len(lams) - 1)]
    b = jnp.where(advanced, b + (lam - target) * drift, b)
    slope = jnp.where(advanced, slope - (lam - target) * turn, slope)
    excess = penalty.excess(target, b, slope)
    wanted = (signs == 0) & (excess > slack)
    solved = settled & jnp.all((signs == 0) | (excess <= slack))
    enters = jnp.where(
        bold | advanced, wanted & ~twins, solved & _first(wanted, excess, signed, slack)
    )
    crossed = signed & (b * signs < 0)
    b = jnp.where(crossed, 0, b)
    signs = jnp.where(enters, jnp.sign(slope), jnp.where(b == 0, signs * ~crossed, jnp.sign(b)))

    restart = ~advanced & (dependent | (state.tries == _BOLD - 1))
    return _State(
        done,
        jnp.where(advanced, 0, jnp.where(restart, _BOLD, state.tries + 1)),
        jnp.where(restart, safe, b),
        jnp.where(restart, jnp.sign(safe), signs),
        slope,
        safe,
        # Rounding can leave the Gram matrix of dependent columns slightly indefinite.
        jnp.where(broken & ~bold, 16, 1) * state.damping,
        lax.dynamic_update_slice_in_dim(state.path, ahead, first, axis),
        swept,
    )


def _window(p: int, g: int, done: Array) -> tuple[Any, int]:
    """The start and width of the part of the grid to check. With few columns it is all of it."""
    if p <= 2 * _WINDOW or g <= _WINDOW:
        return 0, g
    return jnp.minimum(done, g - _WINDOW), _WINDOW


def _first(wanted: Array, excess: Array, signed: Array, slack: Array) -> Array:
    """The one column to add: unpenalised ones in order, as the rank rule asks, then the worst."""
    urgency = jnp.where(wanted, jnp.where(signed, excess, np.inf), -np.inf)
    columns = np.arange(len(wanted))
    best = jnp.min(jnp.where(urgency >= jnp.max(urgency) - slack, columns, len(wanted)))
    return wanted & (columns == best)
