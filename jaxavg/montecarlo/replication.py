"""One replication: draw a sample, fit each estimator to it, and score each fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.backend.programs import Program, trace
from jaxavg.candidates.models import Models
from jaxavg.dgps import keys
from jaxavg.dgps.gaussian import with_rows
from jaxavg.dgps.sample import Sample
from jaxavg.estimators.base import Estimator, estimator
from jaxavg.estimators.data import Data
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import Status, failure
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.scoring import Entries, score

type Fitter = Callable[[Data, Estimator], Fit]


class Outcome(NamedTuple):
    """Here and in the results, a *row* is one entry of a metric, and not an observation."""

    losses: Array  # (rows, estimators + candidates), and NaN where the fit failed
    status: Array  # (estimators,)
    entries: tuple[Entries, ...] = ()  # of each metric, which make up the rows


def replicate(experiment: Experiment, drawn: Sample, key: Array, fit: Fitter = Data.fit) -> Outcome:
    """The outcome on the sample that `Experiment.draw` gave, with this replication's key.

    The n observations are always traced, but computed only if an estimator or a metric reads them.
    """
    data, rotated = as_data(experiment.spec(drawn), drawn, key)
    fits = [fit(data, each) for each in experiment.estimators]
    losses, entries = score(experiment.metrics, fits, data.sample, rotated)
    if experiment.candidates is not None:
        losses = jnp.hstack([losses, _each_candidate(experiment, entries, data, rotated)])
    return Outcome(losses, jnp.stack([fit.status for fit in fits]), entries)


def _each_candidate(
    experiment: Experiment, entries: tuple[Entries, ...], data: Data, rotated: Sample
) -> Array:
    """(rows, candidates) their losses, and 0 for a metric that `relative_to` does not divide."""

    def alone(place: Any) -> Array:
        fit = data.fit(_Candidate(place, experiment.candidates))
        losses = [
            score([metric], [fit], data.sample, rotated)[0][:, 0]
            if metric.divided
            else jnp.zeros(len(own))
            for metric, own in zip(experiment.metrics, entries, strict=True)
        ]
        return jnp.concatenate(losses)

    return jax.vmap(alone, 0, 1)(np.arange(len(data.candidates(experiment.candidates).models)))


@estimator
class _Candidate:
    """One candidate model on its own."""

    place: Array
    models: Models = static()

    def estimate(self, data: Data) -> Fit:
        candidates = data.candidates(self.models)
        chosen = np.arange(len(candidates.k)) == self.place
        unfit = failure(~jnp.any(chosen & candidates.fittable), Status.NO_CANDIDATE)
        return candidates.average(chosen).or_failure(unfit)


def as_data(spec: Spec, drawn: Sample, key: Array) -> tuple[Data, Sample]:
    """What the estimators share, and the sample in as few rows as a built-in metric needs."""
    sample = with_rows(drawn, key)
    # A rotation holds the constant column only if the DGP generates an intercept.
    if drawn.rotated_from and spec.intercept == (drawn.intercept is not None):
        problem = Problem.from_rotation(spec, sample.X, sample.y, drawn.X, drawn.y, drawn.sizes)
    else:
        problem, drawn = Problem.from_rows(spec, sample.X, sample.y), sample
    return Data(problem, key=jax.random.fold_in(key, keys.ESTIMATORS), sample=sample), drawn


def outcome(experiment: Experiment, key: Array, index: Array) -> Outcome:
    """Draw, fit and score replication `index` of the study with this key."""
    return replicate(experiment, experiment.draw(key, index), keys.replication_key(key, index))


def trace_replication[T](
    function: Callable[[T, Array, Array], object], of: T, key: Array
) -> Program:
    """A function of the study's key and an index, whose last constants are the leaves of `of`."""
    return trace(function, of, key, np.uint32(0)).given(of)


def raise_refusal(status: Array | np.ndarray, labels: list | None = None) -> None:
    """Raise if an estimator cannot serve the call. `status` is the largest of each one's codes.

    Such a refusal is a mistake in the call. A failure is a sample's bad luck, and is only counted.
    """
    for place, code in enumerate(map(Status, status.tolist())):
        if code.is_refusal:
            raise ValueError(f"{labels[place]!r}: {code.message}" if labels else code.message)
