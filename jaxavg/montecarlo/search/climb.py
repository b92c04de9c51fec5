"""The compiled program of a search: a block of Adam's steps, for several climbers at once.

A climber seeks the point of a box with the highest score. It has a score in each of some cases,
and the lowest of those counts. `worst_case` and `tune` have one case, and a minimax has one for
each DGP in its set. All climbers and cases share a step's draws, and each step has new ones.

The lowest of several noisy scores would be biased. So a step goes up a weighted mean of them, and
weight moves to the cases that score low until they are level: a least favourable prior.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.tree import static

from jaxavg.backend.linalg import divide, tiny
from jaxavg.backend.options import full_precision
from jaxavg.backend.programs import Program
from jaxavg.montecarlo.search.gradient import (
    Coordinates,
    Estimate,
    derivatives,
    differences,
    risks_alone,
)

type Route = Literal["derivatives", "differences", "risks alone"]

BLOCK = 16  # steps in one call, at most. Between calls the bar moves, and Ctrl-C is heard
_FIRST_STEP = 1 / 5  # of a climber's reach. The steps then shorten to nothing
_DIFFERENCE = 1 / 6  # of its reach, to each side: shorter ones cross too few jumps
_MOMENTUM, _MEMORY = 0.7, 0.98  # Adam's b1 and b2, lowered to suit a climb of few steps
_PRIOR_STEP = 0.2  # in a case's log weight, for a shortfall of one standard deviation
_PRIOR_LEAD = 3  # such steps that the weights run ahead, or they and the point would circle
_PRIOR_FLOOR = -5  # of a log weight, from which it can come back within a climb
_LARGEST_SHORTFALL = 3  # standard deviations, so that no one step upsets the weights


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """The score at any point of a box, in each case: `sign` times a risk, or a ratio of two."""

    terms: Program  # of one replication
    sign: float
    moving: Coordinates
    lower: np.ndarray  # (d,)
    upper: np.ndarray
    varied: Coordinates  # the entries in which the cases differ
    cases: np.ndarray  # (cases, those entries)
    route: Route = static()
    chunks: int = static()  # in a step
    size: int = static()  # replications in a chunk
    cases_at_once: int = static()

    def score[T: (np.ndarray, Array)](self, risks: T) -> T:
        """From risks with the estimators on their last axis."""
        return self.sign * risks[..., 0] / (risks[..., 1] if risks.shape[-1] > 1 else 1)


class Climber(NamedTuple):
    point: Array  # (d,)
    last_sound: Array  # (d,) the latest point at which no replication failed
    reach: Array  # (d,) as in `Box.reach`. With none, the climber only measures the risk
    adam: optax.ScaleByAdamState
    log_prior: Array  # (cases,)

    @classmethod
    def at(cls, points: np.ndarray, reach: np.ndarray, cases: int) -> Climber:
        """One for each row of `points`."""
        adam = optax.ScaleByAdamState(np.zeros(len(points), np.int32), 0 * points, 0 * points)
        return cls._make([points, points, reach, adam, np.zeros((len(points), cases))])


class Block(NamedTuple):
    climbers: Climber
    risks: Array  # (climbers, BLOCK, cases, estimators) at each step that was taken
    failed: Array  # (climbers,) replications, in all steps and cases
    status: Array  # (climbers,) the largest seen


def block(
    objective: Objective, climbers: Climber, key: Array, start: int, stop: int, steps: int
) -> Block:
    """Take the steps from `start` to `stop`, of a climb that has `steps` in all."""

    def step(number: Array, so_far: Block) -> Block:
        estimate = _estimate(objective, so_far.climbers, jax.random.fold_in(key, number))
        length = _FIRST_STEP * optax.cosine_decay_schedule(1, 1)(number / steps)
        return Block(
            _moved(objective, so_far.climbers, estimate, length),
            so_far.risks.at[number - start].set(estimate.risks),
            so_far.failed + estimate.failed,
            jnp.maximum(so_far.status, estimate.status),
        )

    def climb(climber: Climber) -> Block:
        risks = jnp.zeros((BLOCK, len(objective.cases), len(objective.terms.shapes)))
        nothing = Block(climber, risks, jnp.zeros((), int), jnp.int32(0))
        return lax.fori_loop(start, stop, step, nothing)

    with full_precision():
        return jax.vmap(climb)(climbers)


def _estimate(objective: Objective, climber: Climber, key: Array) -> Estimate:
    """With the cases on the first axis of the risks and the gradients."""
    point, moving = climber.point, objective.moving

    def in_case(numbers: Array, case: Array) -> Estimate:
        terms = objective.varied.at(objective.terms, case)
        match objective.route:
            case "derivatives":
                return derivatives(terms, moving, point, key, numbers)
            case "differences":
                below = jnp.maximum(point - _DIFFERENCE * climber.reach, objective.lower)
                above = jnp.minimum(point + _DIFFERENCE * climber.reach, objective.upper)
                return differences(terms, moving, below, above, key, numbers)
            case "risks alone":
                return risks_alone(terms, moving, point, key, numbers)

    def in_chunk(numbers: Array) -> Estimate:
        if len(objective.cases) == 1:
            return jax.tree.map(lambda x: x[None], in_case(numbers, objective.cases[0]))
        each = partial(in_case, numbers)
        return lax.map(each, objective.cases, batch_size=objective.cases_at_once)

    numbers = jnp.arange(objective.chunks * objective.size, dtype=np.uint32)
    risks, gradients, failed, status = lax.map(in_chunk, numbers.reshape(objective.chunks, -1))
    return Estimate(jnp.nanmean(risks, axis=0), gradients.mean(axis=0), failed.sum(), status.max())


def _moved(objective: Objective, climber: Climber, estimate: Estimate, length: Array) -> Climber:
    """One step up. A climber that met a failed replication steps back instead."""
    scores, pull_back = jax.vjp(objective.score, estimate.risks)
    log_prior, weights = _reweighted(climber.log_prior, scores)
    gradient = jnp.einsum("ce,ced->d", *pull_back(weights), estimate.gradients)
    # A derivative may be infinite on a bound, as that of a root is at 0.
    gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
    adam = optax.scale_by_adam(_MOMENTUM, _MEMORY, eps=tiny())  # so the risk's units do not matter
    direction, state = adam.update(gradient, climber.adam)
    point = climber.point + length * climber.reach * direction
    point = jnp.clip(point, objective.lower, objective.upper)
    forward = Climber(point, climber.point, climber.reach, state, log_prior)
    back = climber._replace(point=climber.last_sound)
    return optax.tree.where((estimate.failed == 0) & jnp.isfinite(scores).all(), forward, back)


def _reweighted(log_prior: Array, scores: Array) -> tuple[Array, Array]:
    """The cases' log weights after these scores, and the weights for this step."""
    if len(scores) == 1:
        return log_prior, jnp.ones(1)
    prior = jax.nn.softmax(log_prior)
    shortfall = prior @ scores - scores
    spread = jnp.sqrt(prior @ shortfall**2)
    shortfall = divide(shortfall, spread, spread > 0).clip(-_LARGEST_SHORTFALL, _LARGEST_SHORTFALL)
    log_prior += _PRIOR_STEP * shortfall
    log_prior = jnp.maximum(log_prior - log_prior.max(), _PRIOR_FLOOR)
    return log_prior, jax.nn.softmax(log_prior + _PRIOR_LEAD * _PRIOR_STEP * shortfall)
