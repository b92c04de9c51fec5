"""Model averaging under a researcher's own criterion."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array
from jax.tree import static

from jaxavg.backend.arguments import require_choice
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.models import Models, freeze
from jaxavg.candidates.weights import JACKKNIFE_TERMS, MALLOWS_TERMS, optimal_average
from jaxavg.estimators.base import Continuous, estimator
from jaxavg.estimators.data import Data
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure
from jaxavg.solvers.iteration import SOLVERS


@estimator
class Averaged:
    """Averaging at your own cost per model: the weights w on the simplex that minimise

        |sum_m w_m e_m|^2 + sum_m w_m cost_m,

    where e_m holds model m's residuals. `Fit.criterion` is that, over n. With the cost
    2 sigma2 k it is Hansen's (2007) `MMA`.

    Args:
        models: "nested", "all", or a matrix of zeros and ones, a row a model.
        penalty: a JAX function from the `Candidates` to a cost per model. Over all subsets of more
            than 12 terms, it may read only their `k`, `rss`, `n` and `sigma2`. An infinite cost
            rules a model out. By default the cost is 0.
        residuals: "ols", or "loo" for leave-one-out residuals.
        solver: "jaxopt" runs the iterative solver to convergence. The result is the same.

    >>> import jaxavg as ja
    >>> mallows = ja.Averaged("nested", penalty=lambda c: 2 * c.sigma2 * c.k)
    >>> ja.fit(mallows, [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(3).tolist()
    [0.214, 0.786]
    """

    models: Models = static()
    _: KW_ONLY
    penalty: Callable[[Candidates], Array] | None = None
    residuals: str = "ols"
    solver: str = "auto"

    families = ("gaussian",)

    def __post_init__(self) -> None:
        vars(self).update(models=freeze(self.models))
        require_choice("residuals", self.residuals, ("ols", "loo"))
        require_choice("solver", self.solver, SOLVERS)
        if self.penalty is not None and not callable(self.penalty):
            raise ValueError("penalty must be a function of the candidates. For a number, use MMA.")

    @property
    def smoothness(self) -> int:
        return int(self.penalty is None or isinstance(self.penalty, Continuous))

    def estimate(self, data: Data) -> Fit:
        loo = self.residuals == "loo"
        candidates = data.candidates(self.models, limit=JACKKNIFE_TERMS if loo else MALLOWS_TERMS)
        fit = optimal_average(candidates, self._cost, loo=loo, separable=False, solver=self.solver)
        if data.problem.is_wide:
            return fit
        no_variance = (fit.status == Status.BAD_RESULT) & jnp.isnan(data.sigma2)
        return fit.or_failure(failure(no_variance, Status.NO_VARIANCE))

    def _cost(self, candidates: Candidates) -> Array:
        cost = jnp.asarray(0.0 if self.penalty is None else self.penalty(candidates))
        if cost.shape not in ((), candidates.k.shape):
            raise ValueError(
                f"penalty returned shape {cost.shape}: it must return one cost per model, "
                f"computed from `k` and `rss`, which have shape {candidates.k.shape}."
            )
        return cost
