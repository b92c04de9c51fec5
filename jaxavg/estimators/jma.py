"""Jackknife model averaging."""

from dataclasses import KW_ONLY

from jax.tree import static

from jaxavg.backend.arguments import require_choice
from jaxavg.candidates.models import Models, freeze
from jaxavg.candidates.weights import JACKKNIFE_TERMS, optimal_average
from jaxavg.estimators.base import continuous, estimator
from jaxavg.estimators.data import Data
from jaxavg.leastsq.fit import Fit
from jaxavg.solvers.iteration import SOLVERS


@estimator
class JMA:
    """Jackknife model averaging: the weights w on the simplex that minimise

        CV(w) = |sum_m w_m e_m|^2 / n,

    where e_m holds model m's leave-one-out residuals. It needs no error variance, and allows for
    heteroskedasticity. `Fit.criterion` is CV(w).

    Hansen and Racine (2012), "Jackknife model averaging", Journal of Econometrics 167.

    Args:
        models: "nested", "all" (up to 16 terms), or a matrix of zeros and ones, a row a model.
        solver: "jaxopt" runs the iterative solver to convergence. The result is the same.

    >>> import jaxavg as ja
    >>> ja.fit(ja.JMA("nested"), [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(3).tolist()
    [0.331, 0.669]
    """

    models: Models = static()
    _: KW_ONLY
    solver: str = "auto"

    families = ("gaussian",)

    def __post_init__(self) -> None:
        vars(self).update(models=freeze(self.models))
        require_choice("solver", self.solver, SOLVERS)

    @continuous
    def estimate(self, data: Data) -> Fit:
        candidates = data.candidates(self.models, limit=JACKKNIFE_TERMS)
        return optimal_average(candidates, lambda models: 0.0, loo=True, solver=self.solver)
