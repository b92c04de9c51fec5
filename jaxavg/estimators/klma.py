"""Kullback-Leibler model averaging."""

from dataclasses import KW_ONLY, replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.arguments import require_scalar
from jaxavg.backend.linalg import cholesky
from jaxavg.backend.pytrees import parameters
from jaxavg.candidates.likelihood import Likelihood, candidates_of
from jaxavg.estimators.base import OverModels
from jaxavg.estimators.mma import MMA
from jaxavg.leastsq.families import FAMILIES, Family
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import first_failure, unless_nonnegative
from jaxavg.solvers.column_generation import ENTERING, Columns, at_optimum, generate, quadratic
from jaxavg.solvers.newton import Proposal, newton


@parameters
class KLMA(OverModels):
    """Weights on the simplex that minimise -2 loglik(weighted predictor) + penalty * sum(w k).

    With the Gaussian family it is `MMA`, criterion included. Zhang, Yu, Zou and Liang (2016),
    "Optimal model averaging estimation for generalized linear models and generalized linear
    mixed-effects models".

    Args:
        models: "nested", "all", or a matrix of zeros and ones with a row per model.
    """

    _: KW_ONLY
    penalty: float = 2.0

    families = tuple(FAMILIES)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_scalar("penalty", self.penalty, lambda x: x >= 0, "0 or more")

    @property
    def smoothness(self) -> int:
        return 1

    def estimate(self, problem: Problem) -> Fit:
        if problem.spec.family == "gaussian":
            return MMA(self.models, penalty=self.penalty).estimate(problem)
        candidates = candidates_of(problem, self.models)
        assert isinstance(candidates, Likelihood)
        allowed, costs = candidates.valid, self.penalty * candidates.k
        singles = lax.stop_gradient(jnp.where(allowed, candidates.deviance + costs, np.inf))
        start = (np.arange(len(costs)) == jnp.argmin(singles)) * 1.0
        data = candidates.rows, candidates.thetas, costs, singles
        weights, status = newton(partial(_propose, candidates.family), start, 0 * start, data)
        value = candidates.rows.value(candidates.family, weights @ candidates.thetas)
        criterion = (value + costs @ weights) / problem.n
        fit = candidates.average(weights, criterion, allowed, status)
        return replace(fit, status=first_failure(unless_nonnegative(self.penalty), fit.status))


def _propose(family: Family, w: Array, data: tuple) -> Proposal:
    """The step to the weights that minimise the criterion's quadratic model, a Mallows problem."""
    rows, thetas, costs, singles = data
    theta, allowed = w @ thetas, singles < np.inf
    gradient, hessian = rows.expand(family, theta)
    residuals = cholesky(hessian) @ (thetas - theta).T
    slopes = costs + 2 * (thetas - theta) @ gradient

    table = lax.stop_gradient(residuals)
    columns = Columns(lambda u: u @ table, lambda index: table[:, index])
    twins, room = ~jnp.all(jnp.any(rows.basis[:, 1:] != 0, axis=0)), 1 + ENTERING + len(theta)
    index, best, _, status = generate(columns, slopes, allowed, singles, twins, room)
    best = at_optimum(*quadratic(residuals[:, index], slopes[index], best > 0), best)
    step = jnp.zeros(len(w)).at[index].add(best) - w
    reach, settled = rows.judge(theta, step @ thetas)
    return Proposal(slopes, step, reach, settled, status)
