"""Jackknife model averaging."""

from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.weights import minimise
from jaxavg.estimators.base import OverModels
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem


@parameters
class JMA(OverModels):
    """Weights on the simplex that minimise the squared leave-one-out residuals of the average.

    It needs no error variance and allows for heteroskedasticity.
    Hansen and Racine (2012), "Jackknife model averaging".

    Args:
        models: "nested", "all", or a matrix of zeros and ones with a row per model.
    """

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def smoothness(self) -> int:
        return 1

    def estimate(self, problem: Problem) -> Fit:
        return minimise(problem, self.models, lambda models: 0.0, loo=True)
