"""Model averaging under a researcher's own criterion."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace

import jax.numpy as jnp
from jax import Array

from jaxavg.backend.arguments import require_choice
from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.weights import minimise
from jaxavg.estimators.base import Continuous, OverModels
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status


@parameters
class Averaged(OverModels):
    """Weights on the simplex that minimise |sum(w e)|^2 + sum(w cost).

    MMA is `Averaged(models, penalty=lambda c: 2 * c.sigma2 * c.k)`.

    Args:
        models: "nested", "all", or a matrix of zeros and ones with a row per model.
        penalty: a JAX function from the candidates' `k`, `rss`, `n` and `sigma2` to a cost per
            model. An infinite cost rules a model out. By default the cost is 0.
        residuals: e is each model's "ols" or "loo" (leave-one-out) residuals.
    """

    _: KW_ONLY
    penalty: Callable | None = None
    residuals: str = "ols"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("residuals", self.residuals, ("ols", "loo"))
        if self.penalty is not None and not callable(self.penalty):
            raise ValueError("penalty must be a function of the candidates. For a number, use MMA.")

    @property
    def needs_rows(self) -> bool:
        return self.residuals == "loo"

    @property
    def smoothness(self) -> int:
        return int(self.penalty is None or isinstance(self.penalty, Continuous))

    def estimate(self, problem: Problem) -> Fit:
        fit = minimise(problem, self.models, self._cost, loo=self.needs_rows, separable=False)
        no_variance = (fit.status == Status.BAD_RESULT) & (problem.rank >= problem.n)
        return replace(fit, status=jnp.where(no_variance, Status.NO_VARIANCE, fit.status))

    def _cost(self, candidates: Candidates) -> Array:
        cost = jnp.asarray(0.0 if self.penalty is None else self.penalty(candidates))
        if cost.shape not in ((), candidates.k.shape):
            raise ValueError(
                f"penalty returned shape {cost.shape}: it must return one cost per model, "
                f"computed from `k` and `rss`, which have shape {candidates.k.shape}."
            )
        return cost
