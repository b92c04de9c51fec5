"""The model with every column."""

import jax.numpy as jnp
import numpy as np

from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.likelihood import Likelihood
from jaxavg.estimators.base import Estimator
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure


@parameters
class OLS(Estimator):
    """Least squares, or maximum likelihood for a binomial or Poisson family.

    An aliased column gets coefficient 0. `criterion` is RSS / n, or -2 log-likelihood / n.
    """

    families = tuple(FAMILIES)

    @property
    def smoothness(self) -> int:
        return 2

    def estimate(self, problem: Problem) -> Fit:
        models = np.ones((1, problem.spec.p), bool)
        if problem.spec.family != "gaussian":
            full = Likelihood(problem, models)
            return full.average(jnp.ones(1), full.deviance[0] / problem.n, full.valid)
        status = failure(problem.rank >= problem.n, Status.NO_CANDIDATE)
        criterion = problem.factor.rss / problem.n
        coef = problem.factor.coef
        return Fit(coef, criterion=criterion, models=models, status=status)
