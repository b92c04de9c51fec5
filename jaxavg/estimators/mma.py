"""Mallows model averaging."""

from dataclasses import KW_ONLY, replace

import jax.numpy as jnp
from jax import Array

from jaxavg.backend.arguments import require_choice, require_scalar
from jaxavg.backend.linalg import barrier, divide
from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.base import Candidates, fit_candidates
from jaxavg.candidates.weights import minimise
from jaxavg.estimators.base import OverModels
from jaxavg.estimators.variance import error_variance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import first_failure, unless_nonnegative
from jaxavg.solvers.isotonic import isotonic


@parameters
class MMA(OverModels):
    """Weights on the simplex that minimise RSS(w) + penalty * sigma2 * sum(w k).

    Hansen (2007), "Least squares model averaging".

    Args:
        models: "nested", "all", or a matrix of zeros and ones with a row per model.
        sigma2: the error variance. By default it comes from the model with every column.
        robust: allow for heteroskedasticity (Liu and Okui 2013). sigma2 * k becomes
            n / (n - K) * sum(e^2 h), with the full model's residuals e and rank K.
        solver: "auto" solves nested models in closed form; "jaxopt" always iterates.
    """

    _: KW_ONLY
    penalty: float = 2.0
    sigma2: float | None = None
    robust: bool = False
    solver: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_scalar("penalty", self.penalty, lambda x: x >= 0, "0 or more")
        require_scalar("sigma2", self.sigma2, lambda x: x >= 0, "0 or more")
        require_choice("solver", self.solver, ("auto", "jaxopt"))
        if self.robust and self.sigma2 is not None:
            raise ValueError("robust=True estimates a variance for each row: leave sigma2 out.")

    @property
    def needs_rows(self) -> bool:
        return self.robust

    @property
    def smoothness(self) -> int:
        return 1

    def estimate(self, problem: Problem) -> Fit:
        sigma2, status = error_variance(problem, self.sigma2)
        price = self.penalty * sigma2
        if self.robust:
            fit = minimise(problem, self.models, self._robust_cost, loo=False)
        elif self.models == "nested" and self.solver == "auto" and problem.spec.terms:
            fit = _nested(fit_candidates(problem, "nested"), price)
        else:
            fit = minimise(problem, self.models, lambda models: price * models.k, loo=False)
        return replace(
            fit, status=first_failure(unless_nonnegative(self.penalty), status, fit.status)
        )

    def _robust_cost(self, candidates: Candidates) -> Array:
        problem = candidates.problem
        inflation = divide(problem.n, problem.n - problem.rank, problem.rank < problem.n)
        return self.penalty * inflation * candidates.weighted_leverage()


def _nested(candidates: Candidates, price: Array) -> Fit:
    """Shrink each step of the sequence by the isotonic regression of its gain per parameter."""
    problem, models = candidates.problem, candidates.models
    gains = problem.factor.z**2 @ ((models[1:] ^ models[:-1]).T * 1.0)
    f = isotonic(gains * candidates.valid[1:], jnp.diff(candidates.k))
    # g is the weight on each model and all larger ones.
    g = barrier(divide(f - price / 2, f, f > price / 2))
    weights = jnp.diff(-g, prepend=-1, append=0)
    value = problem.factor.rss + gains @ (1 - g) ** 2 + price * (weights @ candidates.k)
    return candidates.average(weights, value / problem.n, candidates.valid)
