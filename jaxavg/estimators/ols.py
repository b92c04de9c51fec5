"""Least squares on every column."""

import numpy as np

from jaxavg.core.fit import Fit
from jaxavg.core.problem import Problem
from jaxavg.core.pytree import parameters
from jaxavg.core.status import Status, failure
from jaxavg.estimators.base import Estimator


@parameters
class OLS(Estimator):
    """Minimise RSS. An aliased column gets coefficient 0, and `criterion` is RSS / n."""

    @property
    def smoothness(self) -> int:
        return 2

    def estimate(self, problem: Problem) -> Fit:
        return Fit(
            problem.factor.coef,
            criterion=problem.factor.rss / problem.n,
            models=np.ones((1, problem.spec.p), bool),
            status=failure(problem.rank >= problem.n, Status.NO_CANDIDATE),
        )
