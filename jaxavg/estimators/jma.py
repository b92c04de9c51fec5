"""Jackknife model averaging."""

from jaxavg.core.fit import Fit
from jaxavg.core.problem import Problem
from jaxavg.core.pytree import parameters
from jaxavg.estimators.base import OverModels
from jaxavg.estimators.weighting import minimise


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
