"""The binomial or Poisson elastic net down a grid of lam, by Newton steps round the Lasso's solver.

Each step replaces the loss by a quadratic, and minimises that plus the penalty exactly (Lee, Sun
and Saunders 2014). A step that raises the objective is halved. The certificate decides when to
stop: every column's optimality condition must hold to rounding, on the likelihood itself.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import barrier
from jaxavg.backend.products import rows_to_reread
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.families import Family
from jaxavg.solvers.active_set import Progress, Task, descend
from jaxavg.solvers.curvature import Curvature
from jaxavg.solvers.elastic_net import Penalty
from jaxavg.solvers.glm import Observations
from jaxavg.solvers.gram import Gram

_STEPS = 200  # at one lam. On a path most take five, and a far start a few dozen
_SLOW = 0.1  # if a step leaves more than this share of the violation, the Hessian is formed anew


class Point(NamedTuple):
    """The loss, which is -log-likelihood, and what each row adds to its derivatives at b."""

    b: Array
    loss: Array
    residuals: Array  # (n,) weighted
    variance: Array  # (n,) weighted
    size: Array  # the root mean square of y and its fitted mean

    @classmethod
    def at(cls, family: Family, rows: Observations, b: Array) -> Point:
        return cls.with_index(family, rows, b, rows.basis @ b + rows.offset)

    @classmethod
    def with_index(cls, family: Family, rows: Observations, b: Array, index: Array) -> Point:
        mean = family.mean(index)
        return cls(
            b,
            rows.weight @ (family.cumulant(index) - rows.y * index),
            rows.weight * (rows.y - mean),
            rows.weight * family.variance(mean),
            jnp.sqrt(rows.weight @ (rows.y**2 + mean**2)),
        )


class _State(NamedTuple):
    point: Point
    correlations: Array  # (d,) minus the loss's gradient
    curvature: Curvature
    stale: Array  # whether to form the Hessian anew
    length: Array  # of the next step, as a share of the full one
    steps: Array  # spent on this lam

    @property
    def tolerance(self) -> Array:
        """How far rounding can move a correlation, with room for that of the Lasso's solver."""
        root = self.curvature.root
        reach = jnp.max(root) * jnp.linalg.norm(root * self.point.b)
        return 4 * tie_tolerance() * (self.point.size + reach)

    def violation(self, penalty: Penalty, lam: Array) -> Array:
        return jnp.max(penalty.violation(lam, self.point.b, self.correlations))


def follow_path(
    family: Family, solver: str, rows: Observations, penalty: Penalty, lams: Array, start: Array
) -> tuple[Array, Array]:
    """The minimisers (g, d) at falling `lams`, and which are certified.

    The weights of `rows` add up to 1. From the first lam that fails or is NaN, no more are tried,
    and the last certified minimiser stands in.
    """
    rows = _in_whole_blocks(rows)

    def solve(before: tuple[_State, Array], lam: Array) -> tuple[tuple[_State, Array], tuple]:
        old, going = before

        def unfinished(state: _State) -> Array:
            violated = state.violation(penalty, lam) > state.tolerance
            return going & violated & (state.steps < _STEPS)

        step = partial(_step, family, solver, rows, penalty, lam)
        new = lax.while_loop(unfinished, step, old._replace(steps=jnp.int32(0)))
        certified = going & (new.violation(penalty, lam) <= new.tolerance)
        b = jnp.where(certified, new.point.b, old.point.b)
        return (new._replace(point=new.point._replace(b=b)), certified), (b, certified)

    point = Point.at(family, rows, start)
    unset = jax.tree.map(jnp.zeros_like, jax.eval_shape(Curvature.exact, rows.basis, rows.weight))
    correlations = barrier(point.residuals) @ rows.basis
    first = _State(point, correlations, unset, jnp.bool(True), jnp.ones(()), jnp.int32(0))
    return lax.scan(solve, (first, jnp.bool(True)), lams)[1]


def _step(
    family: Family, solver: str, rows: Observations, penalty: Penalty, lam: Array, state: _State
) -> _State:
    """One Newton step, or a share of it, which is undone if the objective rises."""
    old, correlations, curvature = state[:3]

    def afresh() -> tuple[Array, Curvature]:
        return old.residuals @ rows.basis, Curvature.exact(rows.basis, old.variance)

    if isinstance(curvature.gram, Gram):
        correlations, curvature = when(state.stale, afresh, (correlations, curvature))
    else:  # an implicit Hessian is as cheap to form as to use
        correlations, curvature = afresh()

    quadratic = curvature.quadratic(old.b, correlations, old.size)
    task = Task(quadratic, curvature.rescaled(penalty), lam[None], curvature.root * old.b)
    solved = descend(task, Progress.none(task), solver)
    target = solved.last(task) * curvature.unit
    trial, fall = _move(family, rows, old, target + (1 - state.length) * (old.b - target))
    rise = trial.loss - old.loss + lam * (penalty.value(trial.b) - penalty.value(old.b))
    better = rise <= state.tolerance * (1 + jnp.linalg.norm(old.b))
    new, fall = jax.tree.map(partial(jnp.where, better), (trial, fall), (old, 0.0))

    growth = jnp.sum(new.variance) / jnp.sum(old.variance)
    moved = state._replace(
        point=new,
        correlations=correlations - fall,
        curvature=curvature.corrected(new.b - old.b, fall, growth, state.tolerance),
        length=jnp.where(better, 1, state.length / 2),
        steps=jnp.where(state.stale & (solved.done == 0), np.int32(_STEPS), state.steps + 1),
    )
    quick = moved.violation(penalty, lam) < _SLOW * state.violation(penalty, lam)
    return moved._replace(stale=~quick)


def _move(family: Family, rows: Observations, old: Point, b: Array) -> tuple[Point, Array]:
    """The point b, and (d,) how far the correlations fall on the way from `old`.

    As a difference of correlations, the fall would be mostly rounding and blur the Hessian's rank.
    Its two products go by blocks of rows, which on large data halves their time.
    """

    def add(fall: Array, block: tuple[Array, ...]) -> tuple[Array, Array]:
        basis, y, weight, offset, before = block
        index = basis @ b + offset
        return fall + barrier(before - weight * (y - family.mean(index))) @ basis, index

    size = rows_to_reread(*rows.basis.shape)
    blocks = tuple(a.reshape(-1, size, *a.shape[1:]) for a in (*rows[:4], old.residuals))
    fall, index = lax.scan(add, jnp.zeros_like(b), blocks)
    return Point.with_index(family, rows, b, index.ravel()), fall


def _in_whole_blocks(rows: Observations) -> Observations:
    """With an offset for each row, and rows of weight 0 to fill the last block."""
    spare = -len(rows.y) % rows_to_reread(*rows.basis.shape)
    y, weight, offset = (jnp.pad(a + 0 * rows.y, (0, spare)) for a in rows[1:4])
    return Observations(jnp.pad(rows.basis, ((0, spare), (0, 0))), y, weight, offset)
