"""What a study computes in each replication."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.candidates.models import Models, model_matrix
from jaxavg.estimators.base import Estimator, estimator
from jaxavg.estimators.data import Data
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure
from jaxavg.montecarlo.metrics import Metric
from jaxavg.montecarlo.replication import loss, observe, pose


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Design:
    """Estimators and metrics, and the `rivals`: candidate models to be scored one by one."""

    estimators: list[Estimator]
    labels: tuple = static()
    metrics: tuple[Metric, ...] = static()
    keep: tuple = static()
    rivals: Models = static(default=None)
    code: str = static(default="")  # the fingerprint of the user's functions

    def replicate(self, dgp: Any, key: Array) -> tuple[Array, Array]:
        """Losses (metrics, estimators + rivals), and each estimator's status."""
        observed = observe(dgp, key)
        data = pose(dgp, observed, self.keep)

        def score(estimator: Estimator) -> tuple[Array, Array]:
            fit = data.fit(estimator)
            return jnp.stack([loss(m, fit, observed.seen_by(m)) for m in self.metrics]), fit.status

        losses, statuses = zip(*map(score, self.estimators), strict=True)
        table = jnp.stack(losses, axis=1)
        if self.rivals is not None:
            places = np.arange(len(model_matrix(self.rivals, data.problem.spec)))
            singles = jax.vmap(lambda i: score(_Rival(self.rivals, i))[0], out_axes=1)(places)
            table = jnp.concatenate([table, singles], axis=1)
        return table, jnp.stack(statuses)


@estimator
class _Rival:
    """One candidate on its own."""

    models: Models = static()
    place: Array = field()

    def estimate(self, data: Data) -> Fit:
        candidates = data.candidates(self.models)
        chosen = np.arange(len(candidates.k)) == self.place
        unfit = failure(~jnp.any(chosen & candidates.fittable), Status.NO_CANDIDATE)
        return candidates.average(chosen).or_failure(unfit)
