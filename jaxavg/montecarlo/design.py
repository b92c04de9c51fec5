"""What a study computes in each replication."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree import static

from jaxavg.candidates.likelihood import candidates_of
from jaxavg.candidates.models import Models, model_matrix
from jaxavg.estimators.base import Estimator, run
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.montecarlo.metrics import Metric
from jaxavg.montecarlo.replication import loss, needs_rows, observe, pose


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
        observed = observe(dgp, key, needs_rows(dgp, self.estimators, self.metrics))
        problem = pose(dgp, observed, self.keep)

        def score(estimator: Estimator) -> tuple[Array, Array]:
            fit = run(estimator, problem)
            return jnp.stack([loss(m, fit, observed.sample) for m in self.metrics]), fit.status

        losses, statuses = zip(*map(score, self.estimators), strict=True)
        table = jnp.stack(losses, axis=1)
        if self.rivals is not None:
            places = np.arange(len(model_matrix(self.rivals, problem.spec)))
            singles = jax.vmap(lambda i: score(_Rival(self.rivals, i))[0], out_axes=1)(places)
            table = jnp.concatenate([table, singles], axis=1)
        return table, jnp.stack(statuses)


@dataclass(frozen=True)
class _Rival(Estimator):
    """One candidate on its own."""

    models: Models
    place: Array

    families = tuple(FAMILIES)

    def estimate(self, problem: Problem) -> Fit:
        candidates = candidates_of(problem, self.models)
        chosen = np.arange(len(candidates.models)) == self.place
        return candidates.average(chosen * 1.0, jnp.zeros(()), chosen & candidates.fittable)
