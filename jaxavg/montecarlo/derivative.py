"""One replication's share of the risk, built so that its derivative is unbiased.

Where the loss L is continuous in the draws, the derivative goes through them (pathwise).
Elsewhere the sample is held fixed, and with s the score of its density the derivative is

    dL + (L - b - c C) s + c (pathwise dC - dC).

C is the loss of a smooth estimator, a control variate: its terms have mean zero, as b s has. The
replications are dealt to streams, and each takes b and c from the others, which keeps the estimate
unbiased.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.guards import guarded
from jaxavg.backend.jaxprs import flow
from jaxavg.backend.linalg import divide, gradient_only
from jaxavg.dgps.base import (
    DGP,
    built,
    draw_compactly,
    family_of,
    has_gaussian_draw,
    optional_method,
)
from jaxavg.dgps.keys import replication_key
from jaxavg.dgps.sample import Sample
from jaxavg.estimators.base import Continuous, Estimator, smoothness
from jaxavg.estimators.data import Data
from jaxavg.estimators.ols import OLS
from jaxavg.estimators.smoothed import Smoothed
from jaxavg.leastsq.fit import Fit
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.fixed_sample import fixed_sample, refused
from jaxavg.montecarlo.metrics import Metric
from jaxavg.montecarlo.replication import Fitter, replicate

_SPARE_ROWS = 10  # beyond 2 p. With fewer, the loss of OLS has heavy tails and would add noise

_IN_ESTIMATOR = (
    "This risk jumps in the estimator's parameters, or in a truth that the estimator reads: "
    "selection, tuning over a grid and counts all do, and no score corrects that. Use "
    "sensitivity(steps=), or wrap your estimator and metric in `continuous` if they do not jump."
)
_NO_DENSITY = (
    "This risk is discontinuous in the data, so its derivative needs the density of the sample. "
    "Give the DGP a method log_prob(sample), use sensitivity(steps=), or wrap your own estimator, "
    "metric or draw in `continuous` if it does not jump."
)
_IN_METRIC = (
    "The metric compares the truth or a parameter with a threshold, so it jumps even with the data "
    "held fixed, and no score corrects that. Smooth it, use sensitivity(steps=), or wrap it in "
    "`continuous` if it does not really jump."
)
_MOVING_SUPPORT = (
    "log_prob turns infinite at an edge that moves with the parameters, as with exponential or "
    "uniform errors, and the score misses what crosses it. Use errors of full support or "
    "sensitivity(steps=), or put @continuous on log_prob if the edge does not really move."
)


class Terms(NamedTuple):
    """One estimator's. On the pathwise route the last two are None."""

    loss: Array
    status: Array
    moments: Array | None = None  # (5,) 1, L, C, LC and CC, from which b and c follow
    score: Array | None = None  # (4,) zeros with derivatives L s, s, C s and pathwise dC - dC

    def corrected(self, weights: Array | None) -> Array:
        """The loss, with the unbiased derivative. The terms may be sums by stream."""
        if weights is None or self.score is None:
            return self.loss
        return self.loss + gradient_only(jnp.sum(weights * self.score, axis=-1))


def score_weights(totals: Terms) -> Array | None:
    """(streams, 4) the multipliers of `Terms.score`, from the sums of the terms by stream."""
    if totals.moments is None:
        return None
    others = lax.stop_gradient(totals.moments.sum(axis=0) - totals.moments)
    L, C, LC, CC = (divide(total, others[:, 0], others[:, 0] > 0) for total in others.T[1:])
    c = jnp.clip(divide(LC - L * C, CC - C * C, CC > C * C), 0, 1)
    return jnp.stack([jnp.ones_like(c), c * C - L, -c, c], axis=1)


def loss_smoothness(experiment: Experiment, estimator: Estimator) -> int:
    """In the sample: 0 if the loss can jump, 1 if it is continuous with kinks, 2 if smooth."""
    return min(smoothness(estimator), *(metric.smoothness for metric in experiment.metrics))


def draws_smoothly(dgp: DGP) -> bool:
    return has_gaussian_draw(built(dgp)) and family_of(dgp) == "gaussian"


def terms(experiment: Experiment, key: Array, index: Array) -> list[Terms]:
    """Each estimator's terms in replication `index`, for the experiment's one metric."""
    draw = partial(experiment.draw, key, index)
    key, dgp = replication_key(key, index), built(experiment.dgp)
    has_density, draws_jump = bool(optional_method(dgp, "log_prob")), _draws_jump(dgp, key)
    sample = guarded(draw, _NO_DENSITY, only="jumps") if draws_jump and not has_density else draw()

    def is_pathwise(estimator: Estimator) -> bool:
        return loss_smoothness(experiment, estimator) > 0 and not (draws_jump and has_density)

    pathwise = [each for each in experiment.estimators if is_pathwise(each)]
    by_score = [each for each in experiment.estimators if not is_pathwise(each)]
    if not by_score:
        return _plain_terms(experiment, sample, key)

    has_control = has_density and is_pathwise(OLS()) and _suits_control(experiment, sample, key)
    control_for = partial(_control_for, experiment)
    controls = list(dict.fromkeys(map(control_for, by_score))) if has_control else []
    fixed = fixed_sample(dgp, sample, key) if has_density else lax.stop_gradient(sample)
    density = _log_prob(dgp, fixed) if has_density else refused(sample, _NO_DENSITY)
    on_moving = _plain_terms(replace(experiment, estimators=pathwise + controls), sample, key)
    on_fixed = _guarded_terms(replace(experiment, estimators=by_score + controls), fixed, key)

    def with_score(estimator: Estimator, plain: Terms) -> Terms:
        if not has_control:
            return _with_score(plain, density, *jnp.zeros(2))
        from_end = controls.index(control_for(estimator)) - len(controls)
        return _with_score(plain, density, on_fixed[from_end].loss, on_moving[from_end].loss)

    plain, scored = iter(on_moving), map(with_score, by_score, on_fixed, strict=False)
    return [next(plain if is_pathwise(each) else scored) for each in experiment.estimators]


def plain_terms(experiment: Experiment, key: Array, index: Array) -> list[Terms]:
    """The losses of `terms`, which are quicker to trace if they will not be differentiated."""
    return _plain_terms(experiment, experiment.draw(key, index), replication_key(key, index))


def _with_score(plain: Terms, log_density: Array, control: Array, moving_control: Array) -> Terms:
    L, C = lax.stop_gradient((plain.loss, control))
    score = jnp.stack([L * log_density, log_density, C * log_density, moving_control - control])
    return plain._replace(moments=jnp.stack([1, L, C, L * C, C * C]), score=gradient_only(score))


def _plain_terms(
    experiment: Experiment, sample: Sample, key: Array, fit: Fitter = Data.fit
) -> list[Terms]:
    if not experiment.estimators:
        return []
    losses, status, _ = replicate(experiment, sample, key, fit)
    if len(losses) > 1:
        raise ValueError(
            f"A risk is the mean of one number, but the metric gives {len(losses)}. Name one "
            "entry, as in 'bias[0]', or return one from your function. `simulate` takes them all."
        )
    return list(map(Terms, losses[0], status, strict=True))


def _guarded_terms(experiment: Experiment, fixed: Sample, key: Array) -> list[Terms]:
    """On a fixed sample. A derivative in whatever makes the loss jump even so is refused."""

    def fit(data: Data, estimator: Estimator) -> Fit:
        if loss_smoothness(experiment, estimator):
            return data.fit(estimator)
        truth = jax.tree.leaves(replace(data.sample, X=None, y=None))
        return guarded(partial(data.fit, estimator), _IN_ESTIMATOR, unless_continuous=truth)

    metrics = tuple(map(_guarded_metric, experiment.metrics))
    return _plain_terms(replace(experiment, metrics=metrics), fixed, key, fit)


def _guarded_metric(metric: Metric) -> Metric:
    def function(fit: Fit, sample: Sample) -> Array:
        return guarded(partial(metric, fit, sample), _IN_METRIC, only="jumps")

    return metric if metric.built_in or metric.smoothness else replace(metric, function=function)


def _log_prob(dgp: DGP, fixed: Sample) -> Array:
    compute = partial(dgp.log_prob, fixed)
    trusted = has_gaussian_draw(dgp) or isinstance(type(dgp).log_prob, Continuous)
    return jnp.sum(compute() if trusted else guarded(compute, _MOVING_SUPPORT, only="edges"))


def _draws_jump(dgp: DGP, key: Array) -> bool:
    """Whether the draws jump as a parameter moves, as a binary response does."""
    if draws_smoothly(dgp) or isinstance(type(dgp).draw, Continuous):
        return False
    return any(source >= 0 for source in flow(lambda dgp: draw_compactly(dgp, key), dgp).jumps)


def _control_for(experiment: Experiment, estimator: Any) -> Estimator:
    """Among nested models, smoothed weights follow a choice better, and halve the variance.

    Independent draws keep to OLS, since `sampling="random"` promises the same numbers for a seed.
    """
    models, criterion = (getattr(estimator, name, None) for name in ("models", "criterion"))
    if not (experiment.has_streams and isinstance(models, str) and models == "nested"):
        return OLS()
    return Smoothed(models, criterion="bic" if str(criterion) == "bic" else "aic")


def _suits_control(experiment: Experiment, sample: Sample, key: Array) -> bool:
    if family_of(experiment.dgp) != "gaussian" or sample.n <= 2 * sample.X.shape[1] + _SPARE_ROWS:
        return False
    if experiment.metrics[0].is_built_in_number:
        return True
    try:  # the metric may read what OLS lacks, such as intervals or `Fit.extra`
        jax.eval_shape(lambda: _plain_terms(replace(experiment, estimators=[OLS()]), sample, key))
    except AttributeError, LookupError, TypeError, ValueError:
        return False
    return True
