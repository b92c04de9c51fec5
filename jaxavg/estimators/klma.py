"""Kullback-Leibler model averaging."""

from dataclasses import KW_ONLY
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree import static

from jaxavg.backend.arguments import require_nonnegative
from jaxavg.backend.linalg import cholesky
from jaxavg.candidates.likelihood import Likelihood
from jaxavg.candidates.models import LIKELIHOOD_TERMS, Models, freeze
from jaxavg.estimators.base import continuous, estimator
from jaxavg.estimators.data import Data
from jaxavg.estimators.mma import MMA
from jaxavg.leastsq.families import Family
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.status import unless_nonnegative
from jaxavg.solvers.column_generation import Columns, generate
from jaxavg.solvers.glm import newton_settles
from jaxavg.solvers.newton import Proposal, newton
from jaxavg.solvers.simplex import at_optimum, quadratic


@estimator
class KLMA:
    """Kullback-Leibler model averaging: the weights w on the simplex that minimise

        -2 loglik(sum_m w_m eta_m) + penalty * sum_m w_m k_m,

    where model m has linear predictor eta_m and rank k_m. `Fit.criterion` is that, over n. With the
    Gaussian family it is `MMA`, criterion included.

    Zhang, Yu, Zou and Liang (2016), "Optimal model averaging estimation for generalized linear
    models and generalized linear mixed-effects models", JASA 111.

    Args:
        models: "nested", "all", or a matrix of zeros and ones, a row a model.
        penalty: the price of a parameter.

    >>> import jaxavg as ja
    >>> ja.fit(ja.KLMA("nested"), [0, 1, 2, 3], [1, 3, 2, 6]).weights.round(3).tolist()
    [0.214, 0.786]
    """

    models: Models = static()
    _: KW_ONLY
    penalty: float = 2.0

    def __post_init__(self) -> None:
        vars(self).update(models=freeze(self.models))
        require_nonnegative(penalty=self.penalty)

    @continuous
    def estimate(self, data: Data) -> Fit:
        if data.family == "gaussian":
            return MMA(self.models, penalty=self.penalty).estimate(data)
        candidates = data.candidates(self.models, limit=LIKELIHOOD_TERMS)
        assert isinstance(candidates, Likelihood)
        rows, family, thetas = candidates.rows, candidates.family, candidates.thetas
        costs = self.penalty * candidates.k
        singles = lax.stop_gradient(
            jnp.where(candidates.valid, candidates.deviance + costs, np.inf)
        )
        start = (np.arange(len(costs)) == jnp.argmin(singles)) * 1.0
        step = partial(_propose, family)
        weights, status = newton(step, start, 0 * start, (rows, thetas, costs, singles))
        criterion = rows.deviance(family, weights @ thetas) + costs @ weights
        fit = candidates.average(weights, criterion / data.n)
        return fit.or_failure(unless_nonnegative(self.penalty), fit.status, status)


def _propose(family: Family, w: Array, data: tuple) -> Proposal:
    """The step to the weights that minimise the criterion's quadratic model, a Mallows problem."""
    rows, thetas, costs, singles = data
    theta, allowed = w @ thetas, singles < np.inf
    gradient, hessian = rows.expand(family, theta)
    residuals = cholesky(hessian) @ (thetas - theta).T
    linear_costs = costs + 2 * (thetas - theta) @ gradient

    twins, room = ~jnp.all(jnp.any(rows.basis[:, 1:] != 0, axis=0)), 1 + len(theta)
    index, _, best, status = generate(Columns.of(residuals), linear_costs, allowed, room, twins)
    best = at_optimum(*quadratic(residuals[:, index], linear_costs[index], best > 0), best)
    step = jnp.zeros(len(w)).at[index].add(best) - w
    reach, share = rows.measure(theta, step @ thetas)
    return Proposal(linear_costs, step, reach, newton_settles(share), status)
