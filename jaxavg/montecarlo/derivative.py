"""One replication's share of the risk, built so that its derivative is unbiased.

Where the loss L is continuous in the draws, the derivative goes through them (pathwise).
Elsewhere the sample is held fixed, and with s the score of its density the derivative is

    dL + (L - b - c C) s + c (pathwise dC - dC).

C is the loss of OLS, a control variate: its terms have mean zero, as b s has. Even replications
take b and c from the odd ones, and odd from even, which keeps the estimate unbiased.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.guards import forbid, sealed
from jaxavg.backend.jaxprs import flow
from jaxavg.backend.linalg import divide, gradient_only
from jaxavg.dgps.sample import Sample
from jaxavg.estimators.base import Continuous, Estimator, smoothness
from jaxavg.estimators.ols import OLS
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import as_list
from jaxavg.montecarlo.bytecode import fingerprint
from jaxavg.montecarlo.held import hold
from jaxavg.montecarlo.metrics import Metric, as_metric
from jaxavg.montecarlo.replication import (
    draws_compactly,
    has_method,
    loss,
    observe,
    pose,
)

_IN_ESTIMATOR = (
    "This risk is discontinuous in the estimator's parameters: selection, tuning over a grid and "
    "counts all jump, and no score corrects that. Compare values on a grid with `simulate`, or "
    "wrap your estimator and metric in `continuous` if they do not jump."
)
_NO_DENSITY = (
    "This risk is discontinuous in the data, so its derivative needs the density of the sample. "
    "Give the DGP a method log_prob(sample), or wrap your own estimator, metric or draw in "
    "`continuous` if it does not jump."
)
_IN_METRIC = (
    "The metric compares the truth or a parameter with a threshold, so it jumps even with the data "
    "held fixed, and no score corrects that. Smooth it, or wrap it in `continuous` if it does not "
    "really jump."
)
_MOVING_SUPPORT = (
    "log_prob turns infinite at an edge that moves with the parameters, as with exponential or "
    "uniform errors, and the score misses what crosses it. Use errors of full support, or put "
    "@continuous on log_prob if the edge does not really move."
)
SECOND_DERIVATIVE = (
    "The second derivative of this risk cannot be estimated: the first derivative of the loss "
    "jumps. Only OLS and Smoothed have one, under a built-in squared-error metric on HansenDGP or "
    "LinearDGP. Take finite differences of the gradient with one key instead."
)


class Terms(NamedTuple):
    """Apart from `loss` and `moments`, each is zero and carries only a derivative."""

    loss: Array
    moments: Any = None  # (5,) 1, L, C, LC and CC
    score: Any = None  # (4,) with the derivatives L s, s, C s and pathwise dC - dC


@dataclass(frozen=True)
class Plan:
    """What is static in a risk, and which way each derivative goes."""

    metric: Metric
    keep: tuple
    code: str  # the fingerprint of the user's functions

    @classmethod
    def of(cls, dgp: Any, estimators: list[Estimator], metric: Any, keep: Any) -> Plan:
        metric = as_metric(metric)
        return cls(metric, tuple(as_list(keep)), fingerprint(dgp, metric, *estimators))

    def is_continuous(self, estimator: Estimator) -> bool:
        return min(smoothness(estimator), self.metric.smoothness) > 0

    def is_smooth(self, dgp: Any, estimator: Estimator) -> bool:
        return _draws_smoothly(dgp) and min(smoothness(estimator), self.metric.smoothness) > 1

    def terms(self, dgp: Any, estimators: list[Estimator], key: Array) -> list[Terms]:
        """Each estimator's terms on the sample that `key` draws."""
        has_density, jumping = has_method(dgp, "log_prob"), _draws_jump(dgp, key)
        draw = partial(observe, dgp, key)
        observed = (
            sealed(draw, _NO_DENSITY, only="jumps") if jumping and not has_density else draw()
        )
        sample = observed.seen_by(self.metric)
        moving = pose(dgp, observed, self.keep)
        fixed = pose(dgp, lax.stop_gradient(observed), self.keep)

        def one(estimator: Estimator) -> Terms:
            continuous = self.is_continuous(estimator)
            if continuous and not (jumping and has_density):
                return Terms(loss(self.metric, moving.fit(estimator), sample))
            estimate = partial(fixed.fit, estimator)
            fit = estimate() if continuous else sealed(estimate, _IN_ESTIMATOR)
            if not has_density:
                return Terms(self._loss(fit, forbid(sample, _NO_DENSITY)))
            held = hold(dgp, key, sample, fit, self.metric)
            value, control, gap = self._loss(fit, held), jnp.zeros(()), jnp.zeros(())
            if self.metric.smoothness and not jumping and _suits_control(fixed.problem):
                control = loss(self.metric, fixed.fit(OLS()), held)
                gap = loss(self.metric, moving.fit(OLS()), sample) - control
            L, C = lax.stop_gradient((value, control))
            density = jnp.sum(_log_prob(dgp, held))
            score = gradient_only(jnp.stack([L * density, density, C * density, gap]))
            return Terms(value, jnp.stack([1, L, C, L * C, C * C]), score)

        return list(map(one, estimators))

    def _loss(self, fit: Fit, held: Sample) -> Array:
        compute = partial(loss, self.metric, fit, held)
        trusted = self.metric.built_in or self.metric.smoothness
        return compute() if trusted else sealed(compute, _IN_METRIC, only="jumps")


def _log_prob(dgp: Any, held: Sample) -> Array:
    compute = partial(dgp.log_prob, held)
    trusted = draws_compactly(dgp) or isinstance(type(dgp).log_prob, Continuous)
    return compute() if trusted else sealed(compute, _MOVING_SUPPORT, only="edges")


def _draws_smoothly(dgp: Any) -> bool:
    return draws_compactly(dgp) and dgp.family == "gaussian"


def _draws_jump(dgp: Any, key: Array) -> bool:
    """Whether the draws jump as a parameter moves, as a binary response does."""
    if _draws_smoothly(dgp) or isinstance(type(dgp).draw, Continuous):
        return False
    return any(i >= 0 for i in flow(lambda dgp: observe(dgp, key).sample, dgp).jumps)


def _suits_control(problem: Problem) -> bool:
    """With few rows to spare, the loss of OLS has heavy tails and would add noise."""
    return problem.spec.family == "gaussian" and problem.n > 2 * problem.spec.p + 10


def score_weights(moments: Array) -> Array:
    """(2, 4) the multipliers of `Terms.score`, from the (2, 5) sums over even and odd indices."""
    count, *sums = lax.stop_gradient(moments[::-1]).T
    L, C, LC, CC = (divide(total, count, count > 0) for total in sums)
    c = jnp.clip(divide(LC - L * C, CC - C * C, CC > C * C), 0, 1)
    return jnp.stack([jnp.ones(2), c * C - L, -c, c], axis=1)
