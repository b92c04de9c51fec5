"""The model with every column."""

import jax.numpy as jnp
import numpy as np

from jaxavg.core.family import FAMILIES
from jaxavg.core.fit import Fit
from jaxavg.core.problem import Problem
from jaxavg.core.pytree import parameters
from jaxavg.core.status import Status, failure
from jaxavg.estimators.base import Estimator
from jaxavg.estimators.likelihood import Likelihood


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
        coef = problem.solve(problem.factor.z)
        return Fit(coef, criterion=criterion, models=models, status=status)
