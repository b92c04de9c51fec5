"""Selection of one candidate model."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.arguments import require_choice, require_count, require_scalar
from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.base import Candidates, Listed
from jaxavg.candidates.branch_and_bound import best_subset, without_gradient
from jaxavg.candidates.likelihood import candidates_of
from jaxavg.candidates.models import check_limit, is_vast, preference, sizes
from jaxavg.candidates.streamed import sweep
from jaxavg.estimators.base import OverModels
from jaxavg.estimators.variance import error_variance
from jaxavg.leastsq.criteria import INFORMATION, deviance, information, tie_tolerance
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import first_failure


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

    families = tuple(FAMILIES)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("criterion", self.criterion, (*INFORMATION, "cp", "cv"))
        require_scalar("sigma2", self.sigma2, lambda x: x >= 0, "0 or more")
        if self.size is not None:
            require_count("size", self.size, 0)

    @property
    def needs_rows(self) -> bool:
        return self.criterion == "cv" and self.size is None

    @property
    def _logarithmic(self) -> bool:
        return self.size is None and self.criterion in INFORMATION

    def estimate(self, problem: Problem) -> Fit:
        self._check(problem.spec)
        if is_vast(self.models, problem.spec):
            check_limit(self.models, problem.spec, 30, "best subset", "Stepwise or Lasso")
            candidates: Candidates = Listed(problem, self._shortlist(problem))
        else:
            candidates = candidates_of(problem, self.models)
        scores = jnp.where(self._eligible(candidates), self._scores(candidates), np.inf)
        best = jnp.min(scores)
        tied = scores <= best + self._tie(problem, best)
        place = preference(candidates.models) * 1.0
        weights = (place == jnp.min(jnp.where(tied, place, np.inf))) * 1.0
        fit = candidates.average(weights, best, best < np.inf)
        return replace(fit, status=first_failure(self._variance(problem)[1], fit.status))

    def _shortlist(self, problem: Problem) -> Array:
        """A few of the models in "all", the best among them."""
        fixed, frozen = lax.stop_gradient(self), without_gradient(problem)
        # Without spare rows the large models all fit exactly, and so bound nothing.
        if self._logarithmic and problem.known is None and len(problem.y) <= problem.spec.p + 2:
            return sweep(frozen, partial(information, self.criterion, n=frozen.n)).models
        if self.needs_rows and len(problem.y) < 0.8 * problem.spec.p:
            return sweep(frozen, lambda deviance, k: deviance, loo=True).models
        score = None if self.needs_rows else partial(fixed._score, frozen)
        return best_subset(frozen, score, partial(self._tie, frozen), self.size)[None]

    def _tie(self, problem: Problem, best: Array) -> Array:
        # An information criterion moves by n times the relative change in RSS.
        return tie_tolerance(problem.n) * (problem.n if self._logarithmic else jnp.abs(best))

    def _variance(self, problem: Problem) -> tuple[Any, Any]:
        needed = self.criterion == "cp" and self.size is None
        return error_variance(problem, self.sigma2) if needed else (None, 0)

    def _check(self, spec: Spec) -> None:
        if spec.family != "gaussian" and self.size is None and not self._logarithmic:
            raise ValueError(
                f"criterion={self.criterion!r} does not apply to family={spec.family!r}: "
                "use 'aic', 'aicc' or 'bic'."
            )
        if self.size is not None and self.size not in (choices := sizes(self.models, spec)):
            raise ValueError(f"No candidate has size={self.size}. Choose from {choices}.")

    def _eligible(self, candidates: Candidates) -> Array:
        if self.size is None:
            return candidates.valid
        return candidates.fittable & (candidates.models.sum(axis=1) == self.size)

    def _scores(self, candidates: Candidates) -> Array:
        if self._logarithmic:
            return information(self.criterion, candidates.deviance, candidates.k, candidates.n)
        if self.needs_rows:
            return jnp.maximum(candidates.press, candidates.problem.rss_floor)
        if candidates.problem.spec.family != "gaussian":
            return candidates.deviance
        return self._score(candidates.problem, candidates.rss, candidates.k)

    def _score(self, problem: Problem, rss: Array, k: Array) -> Array:
        """Any criterion but "cv", for least squares."""
        if self._logarithmic:
            return information(self.criterion, deviance(rss, problem.n), k, problem.n)
        return rss if self.size is not None else rss + 2 * self._variance(problem)[0] * k
