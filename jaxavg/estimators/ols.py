"""The model with every column."""

import jax.numpy as jnp
import numpy as np

from jaxavg.candidates.likelihood import Likelihood
from jaxavg.estimators.base import estimator
from jaxavg.estimators.data import Data
from jaxavg.leastsq.completion import dropped_as_aliased
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import Status, failure


@estimator
class OLS:
    """Least squares on every column, coef = (X'X)^-1 X'y, or maximum likelihood.

    As in R's `lm`, a column that earlier ones span gets coefficient 0. `Fit.criterion` is RSS / n,
    or -2 log-likelihood / n for a binomial or Poisson family, where separation is an error.

    >>> import jaxavg as ja
    >>> ja.fit(ja.OLS(), [0, 1, 2, 3], [1, 3, 5, 7]).coef.round(6).tolist()
    [2.0]
    """

    smoothness = 2

    def estimate(self, data: Data) -> Fit:
        problem, every_column = data.problem, np.ones((1, data.p), bool)
        if data.family != "gaussian":
            full = Likelihood(problem, every_column, firth=False)
            return full.average(jnp.ones(1), full.deviance[0] / data.n)
        coef = problem.spec.restore(problem.factor.coef)
        return Fit(
            coef,
            criterion=problem.factor.rss / data.n,
            models=every_column,
            k=problem.rank[None] * 1.0,
            aliased=dropped_as_aliased(problem, coef, jnp.ones(data.p)),
            status=failure(problem.rank >= data.n, Status.NO_CANDIDATE),
        )
