"""Smoothed information-criterion weights."""

from dataclasses import KW_ONLY
from functools import partial

import jax.numpy as jnp
import numpy as np

from jaxavg.core.criteria import INFORMATION, information
from jaxavg.core.family import FAMILIES
from jaxavg.core.fit import Fit
from jaxavg.core.linalg import stored
from jaxavg.core.models import check_limit, is_vast
from jaxavg.core.problem import Problem
from jaxavg.core.pytree import parameters, require_choice
from jaxavg.core.sweep import sweep
from jaxavg.estimators.base import OverModels
from jaxavg.estimators.likelihood import candidates_of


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
        odds = stored(jnp.exp((best - scores) / 2))
        return candidates.average(odds / jnp.sum(odds), best, best < np.inf)
