"""Selection of one candidate model."""

from dataclasses import KW_ONLY, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.core.candidates import Candidates, fit_candidates
from jaxavg.core.criteria import INFORMATION, information, tie_tolerance
from jaxavg.core.fit import Fit
from jaxavg.core.models import preference
from jaxavg.core.problem import Problem
from jaxavg.core.pytree import parameters, require_choice, require_count, require_scalar
from jaxavg.core.status import first_failure
from jaxavg.estimators.base import OverModels
from jaxavg.estimators.variance import error_variance


@parameters
class Select(OverModels):
    """The candidate with the smallest criterion. Ties go to fewer, then to earlier, columns.

    Args:
        models: "nested", "all" (best subset), or a matrix of zeros and ones with a row per model.
        criterion: "aic", "aicc", "bic", "cp" (RSS + 2 sigma2 k) or "cv" (leave-one-out).
        sigma2: the error variance for "cp". By default it comes from the model with every column.
        size: choose by RSS among the models of this many columns, kept ones included.
    """

    _: KW_ONLY
    criterion: str = "aic"
    sigma2: float | None = None
    size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("criterion", self.criterion, (*INFORMATION, "cp", "cv"))
        require_scalar("sigma2", self.sigma2, lambda x: x >= 0, "0 or more")
        if self.size is not None:
            require_count("size", self.size, 0)

    @property
    def needs_rows(self) -> bool:
        return self.criterion == "cv" and self.size is None

    def estimate(self, problem: Problem) -> Fit:
        candidates = fit_candidates(problem, self.models)
        scores = jnp.where(self._eligible(candidates), self._scores(candidates), np.inf)
        best = jnp.min(scores)
        # An information criterion moves by n times the relative change in RSS.
        logarithmic = self.size is None and self.criterion in INFORMATION
        tied = scores <= best + tie_tolerance() * (problem.n if logarithmic else jnp.abs(best))
        place = preference(candidates.models) * 1.0
        weights = (place == jnp.min(jnp.where(tied, place, np.inf))) * 1.0
        fit = candidates.average(weights, best, best < np.inf)
        return replace(fit, status=first_failure(self._variance(problem)[1], fit.status))

    def _variance(self, problem: Problem) -> tuple[Any, Any]:
        needed = self.criterion == "cp" and self.size is None
        return error_variance(problem, self.sigma2) if needed else (None, 0)

    def _eligible(self, candidates: Candidates) -> Array:
        if self.size is None:
            return candidates.valid
        sizes = candidates.models.sum(axis=1)
        if self.size not in sizes:
            raise ValueError(
                f"No candidate has size={self.size}. Choose from {np.unique(sizes).tolist()}."
            )
        return candidates.fittable & (sizes == self.size)

    def _scores(self, candidates: Candidates) -> Array:
        if self.size is not None:
            return candidates.rss
        if self.criterion == "cp":
            return candidates.rss + 2 * self._variance(candidates.problem)[0] * candidates.k
        if self.criterion == "cv":
            return jnp.maximum(jnp.sum(candidates.loo**2, axis=0), candidates.problem.floor)
        return information(self.criterion, candidates.deviance, candidates.k, candidates.n)
