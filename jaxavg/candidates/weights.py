"""The weight problem that MMA, JMA and `Averaged` share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import gradient_only
from jaxavg.backend.products import quick_rows
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.listed import Listed
from jaxavg.candidates.models import too_many_to_list
from jaxavg.candidates.nested import Nested
from jaxavg.candidates.subsets import Subsets
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.status import Status, failure
from jaxavg.solvers.column_generation import ENTERING, Columns, generate, quadratic
from jaxavg.solvers.simplex import at_optimum, solve_simplex

SOLVERS = ("auto", "jaxopt")
MALLOWS_TERMS = 22  # in "all": each doubles the memory, and these take a gigabyte
JACKKNIFE_TERMS = 16  # the same for leave-one-out residuals, which take n times the time
_DENSE = 128  # listed models for which one QP beats column generation
_TABLE = 2**24  # leave-one-out residuals worth holding in memory


def optimal_average(
    candidates: Any,
    cost: Callable[[Candidates], Any],
    *,
    loo: bool = False,
    separable: bool = True,
    solver: str = "auto",
) -> Fit:
    """Minimise the squared norm of the weighted residuals plus the weighted cost, over n.

    The residuals are leave-one-out if `loo`. A model that costs infinity gets weight 0. The cost
    is `separable` if a model's does not depend on which other models there are.
    """
    problem, spec = candidates.problem, candidates.problem.spec
    costs = jnp.broadcast_to(cost(candidates), candidates.k.shape) * 1.0
    broken = jnp.any(candidates.valid & ~(costs > -np.inf))
    allowed = candidates.valid & (costs != np.inf)
    costs = jnp.where(allowed & ~broken, costs, 0)

    # The optimum needs one model more than the residuals have dimensions, and for leave-one-out
    # residuals, which have n, it uses far fewer.
    room = (
        1 + ENTERING + (min(len(problem.y), 4 * spec.p + 8) if loo else min(spec.p, len(problem.y)))
    )
    few = isinstance(candidates, Listed) and len(costs) <= max(_DENSE, room)
    if isinstance(candidates, Nested) or few:
        allowed &= ~_repeats(candidates, costs, allowed)
        weights, value, status = _solve_dense(candidates, costs, allowed, loo)
    else:
        vast = isinstance(candidates, Subsets) and too_many_to_list("all", spec)
        columns = _columns(candidates, loo, vast)
        promise = candidates.excess + costs + loo * 2 * candidates.rss * candidates.k / problem.n
        twins = problem.is_wide or ~jnp.all(problem.factor.active)
        index, start, mean, status = generate(columns, costs, allowed, promise, twins, room)
        # The derivative is that of the problem on the chosen models alone.
        costs = costs[index]
        if vast:
            candidates = candidates.take(index)
            costs = jnp.where(start > 0, cost(candidates), 0) if separable else costs
        residuals = _residuals(candidates, loo) if vast else columns.take(index)
        weights = at_optimum(*quadratic(residuals, costs, start > 0), start)
        value = jnp.sum((mean + gradient_only(residuals @ weights)) ** 2) + costs @ weights
        if not vast:
            weights = jnp.zeros(len(allowed)).at[index].add(weights)

    value += 0 if loo else candidates.base_rss
    none = failure(~jnp.any(allowed), Status.NO_CANDIDATE)
    fit = candidates.average(weights, value / problem.n)
    return fit.or_failure(none, failure(broken, Status.BAD_RESULT), status)


def _solve_dense(
    candidates: Candidates, costs: Array, allowed: Array, loo: bool
) -> tuple[Array, Array, Array]:
    """The weights, the criterion and a status, from one QP over all the models."""
    problem, nested = candidates.problem, isinstance(candidates, Nested)

    def part(rows: Problem) -> tuple[Array, Array]:
        return quadratic(Nested(rows, candidates.matrix).loo, 0 * costs, allowed, rows.residuals)

    if nested and loo:  # measured from the full model's residuals, Q and c add up over rows
        Q, c = problem.sum_over_rows(part, quick_rows(problem.spec.p + 2, least=512))
        w, certified = solve_simplex(Q, c + costs / 2, allowed, nested)
        squares = problem.factor.rss + w @ (Q @ w + 2 * c)
    else:
        residuals = _residuals(candidates, loo)
        w, certified = solve_simplex(*quadratic(residuals, costs, allowed), allowed, nested)
        squares = jnp.sum((residuals @ w) ** 2)
    return w, squares + costs @ w, failure(~certified, Status.NOT_CONVERGED)


def _residuals(candidates: Candidates, loo: bool) -> Array:
    return candidates.loo if loo else candidates.residual_gap.T


def _columns(candidates: Candidates, loo: bool, vast: bool) -> Columns:
    """The models' residuals: from a table, or computed on demand where a table is too large."""
    large = vast or (loo and len(candidates.problem.y) * len(candidates.k) > _TABLE)
    if not (large and isinstance(candidates, Subsets)):
        table = _residuals(candidates, loo)
        return Columns(lambda u: u @ table, lambda index: table[:, index])

    def take(index: Array) -> Array:
        return _residuals(candidates.take(index), loo)

    if loo:
        return Columns(candidates.project_loo, take, candidates.sketch_loo)
    return Columns(candidates.project_gap, take)


def _repeats(candidates: Any, costs: Array, allowed: Array) -> Array:
    """(m,) the models for which an earlier one spans the same space and costs no more."""
    earlier = np.tri(len(costs), k=-1, dtype=bool) & allowed
    as_cheap = costs <= (costs + tie_tolerance() * jnp.abs(costs))[:, None]
    return jnp.any(earlier & as_cheap & candidates.same_span, axis=1)
