"""Smoothed information-criterion weights."""

from dataclasses import KW_ONLY
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxavg.backend.arguments import require_choice
from jaxavg.backend.linalg import barrier
from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.likelihood import candidates_of
from jaxavg.candidates.models import check_limit, is_vast
from jaxavg.candidates.streamed import sweep
from jaxavg.estimators.base import OverModels
from jaxavg.leastsq.criteria import INFORMATION, information
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem


@parameters
class Smoothed(OverModels):
    """Weights proportional to exp(-IC / 2). `criterion` in the fit is the smallest IC.

    Buckland, Burnham and Augustin (1997), "Model selection: an integral part of inference".

    Args:
        models: "nested", "all", or a matrix of zeros and ones with a row per model.
        criterion: "aic", "aicc" or "bic".
    """

    _: KW_ONLY
    criterion: str = "aic"

    families = tuple(FAMILIES)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("criterion", self.criterion, INFORMATION)

    @property
    def smoothness(self) -> int:
        return 2

    def estimate(self, problem: Problem) -> Fit:
        if is_vast(self.models, problem.spec):
            check_limit(self.models, problem.spec, 30, "smoothed weights", "'nested' or Lasso")
            return sweep(problem, partial(information, self.criterion, n=problem.n))
        candidates = candidates_of(problem, self.models)
        scores = information(self.criterion, candidates.deviance, candidates.k, problem.n)
        scores = jnp.where(candidates.valid, scores, np.inf)
        best = jnp.min(scores)
        odds = barrier(jnp.exp((best - scores) / 2))
        return candidates.average(odds / jnp.sum(odds), best, best < np.inf)
