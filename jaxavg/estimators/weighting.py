"""The weight problem that MMA, JMA and `Averaged` share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.core.candidates import Candidates, Nested, fit_candidates
from jaxavg.core.criteria import tie_tolerance
from jaxavg.core.fit import Fit
from jaxavg.core.models import Models
from jaxavg.core.problem import Problem
from jaxavg.core.status import Status, failure
from jaxavg.solvers.simplex import solve_simplex


def minimise(problem: Problem, models: Models, cost: Callable[[Candidates], Any], loo: bool) -> Fit:
    """Minimise the squared norm of the weighted residuals plus the weighted cost, over n.

    The residuals are leave-one-out if `loo`. A model that costs infinity gets weight 0.
    """
    candidates = fit_candidates(problem, models)
    costs = jnp.broadcast_to(cost(candidates), candidates.k.shape) * 1.0
    broken = jnp.any(candidates.valid & ~(costs > -np.inf))
    allowed = candidates.valid & (costs != np.inf)
    costs = jnp.where(allowed & ~broken, costs, 0)
    allowed &= ~_repeats(candidates, costs, allowed)

    residuals = candidates.loo if loo else candidates.lost.T
    # Measured from one good model's residuals, the criterion keeps its digits at any n.
    squares = jnp.sum(lax.stop_gradient(residuals) ** 2, axis=0)
    origin = residuals[:, jnp.argmin(jnp.where(allowed, squares, np.inf))]
    spread = residuals - origin[:, None]
    Q, c = spread.T @ spread, origin @ spread + costs / 2
    weights, certified = solve_simplex(Q, c, allowed, isinstance(candidates, Nested))

    value = jnp.sum((residuals @ weights) ** 2) + costs @ weights
    value += 0 if loo else problem.factor.rss
    statuses = failure(broken, Status.BAD_RESULT), failure(~certified, Status.NOT_CONVERGED)
    return candidates.average(weights, value / problem.n, allowed, *statuses)


def _repeats(candidates: Candidates, costs: Array, allowed: Array) -> Array:
    """(m,) the models for which an earlier one spans the same space and costs no more."""
    earlier = np.tri(len(costs), k=-1, dtype=bool) & allowed
    as_cheap = costs <= (costs + tie_tolerance() * jnp.abs(costs))[:, None]
    return jnp.any(earlier & as_cheap & candidates.same_span, axis=1)
