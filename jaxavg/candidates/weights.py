"""The weight problem that MMA, JMA and `Averaged` share."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxavg.backend.linalg import gradient_only, minima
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
from jaxavg.solvers.column_generation import Columns, generate
from jaxavg.solvers.simplex import at_optimum, quadratic, solve_simplex

MALLOWS_TERMS = 22  # in "all": each doubles the memory, and these take a gigabyte
JACKKNIFE_TERMS = 16  # the same for leave-one-out residuals, which take n times the time
_DENSE = 128  # listed models for which one QP beats column generation
_TABLE = 2**24  # leave-one-out residuals worth holding in memory

type Cost = Callable[[Candidates], ArrayLike]


class _Optimum(NamedTuple):
    candidates: Candidates  # all of them, or a few that hold all the weight
    weights: Array
    value: Array  # the criterion, less `base_rss` if the residuals are ordinary
    status: Array


def optimal_average(
    candidates: Candidates,
    cost: Cost,
    *,
    loo: bool = False,
    held_out: Array | None = None,
    separable: bool = True,
    solver: str = "auto",
) -> Fit:
    """The average whose weights minimise (|sum_m w_m e_m|^2 + sum_m w_m cost_m) / n.

    Args:
        cost: a cost per model, or one for all. A model that costs infinity gets weight 0.
        loo: whether the residuals e are leave-one-out.
        held_out: (rows, m) residuals from leaving out blocks, in place of those.
        separable: whether a model's cost does not depend on which other models there are.
        solver: "jaxopt" runs the solver's first stage to convergence.
    """
    costs = jnp.broadcast_to(cost(candidates), candidates.k.shape) * 1.0
    allowed = candidates.valid & (costs != np.inf)
    finite, none_allowed = minima(~allowed | (costs > -np.inf), ~allowed)
    costs = jnp.where(allowed & finite, costs, 0)

    few = len(costs) <= max(_DENSE, _most_with_weight(candidates.problem, loo))
    if isinstance(candidates, Nested) or (isinstance(candidates, Listed) and few):
        best = _all_at_once(candidates, costs, allowed, loo, held_out, solver)
    else:
        best = _by_working_sets(
            candidates, costs, allowed, loo, held_out, solver, cost if separable else None
        )

    criterion = (best.value + (0 if loo else candidates.base_rss)) / candidates.n
    return best.candidates.average(best.weights, criterion).or_failure(
        failure(none_allowed, Status.NO_CANDIDATE),
        failure(~finite, Status.BAD_RESULT),
        best.status,
    )


def _all_at_once(
    candidates: Nested | Listed,
    costs: Array,
    allowed: Array,
    loo: bool,
    held_out: Array | None,
    solver: str,
) -> _Optimum:
    """One quadratic program over all the models."""
    problem, nested = candidates.problem, isinstance(candidates, Nested)
    allowed &= ~_repeats(candidates, costs, allowed)

    def sums(rows: Problem) -> tuple[Array, Array]:
        return quadratic(Nested(rows, candidates.matrix).loo, 0, allowed, origin=rows.residuals)

    if nested and loo and held_out is None:
        # Measured from the full model's residuals, Q and c add up over rows.
        Q, c = problem.sum_over_rows(sums, quick_rows(problem.spec.p + 2, least=512))
        w, certified = solve_simplex(Q, c + costs / 2, allowed, nested, solver)
        squares = problem.factor.rss + w @ (Q @ w + 2 * c)
    else:
        residuals = _residuals(candidates, loo) if held_out is None else held_out
        w, certified = solve_simplex(*quadratic(residuals, costs, allowed), allowed, nested, solver)
        squares = jnp.sum((residuals @ w) ** 2)
    return _Optimum(candidates, w, squares + costs @ w, failure(~certified, Status.NOT_CONVERGED))


def _by_working_sets(
    candidates: Candidates,
    costs: Array,
    allowed: Array,
    loo: bool,
    held_out: Array | None,
    solver: str,
    cost: Cost | None,
) -> _Optimum:
    """Column generation. The derivative is that of the problem on the last working set.

    A `cost` is computed anew for that set, so that its derivative need not pass every model.
    """
    problem = candidates.problem
    columns = _columns(candidates, loo) if held_out is None else Columns.of(held_out)
    room = _most_with_weight(problem, loo)
    twins = problem.is_wide or problem.rarely(~jnp.all(problem.factor.active), lambda: True, False)
    index, found, w, status = generate(columns, costs, allowed, room, twins, solver)

    def finished(residuals: Array, costs: Array) -> tuple[Array, Array]:
        weights = at_optimum(*quadratic(residuals, costs, w > 0), w)
        mean = found @ w + gradient_only(residuals @ weights)
        return weights, mean @ mean + costs @ weights

    if isinstance(candidates, Subsets) and too_many_to_list("all", problem.spec):
        chosen = candidates.take(index)
        costs = costs[index] if cost is None else jnp.where(w > 0, cost(chosen), 0)
        return _Optimum(chosen, *finished(_residuals(chosen, loo), costs), status)
    weights, value = finished(columns.take(index), costs[index])
    return _Optimum(candidates, jnp.zeros(len(costs)).at[index].add(weights), value, status)


def _most_with_weight(problem: Problem, loo: bool) -> int:
    """The optimum needs one model more than the residuals have dimensions (Caratheodory).

    Leave-one-out residuals have n dimensions, but lie close to the p of the ordinary ones.
    """
    return 1 + min(len(problem.y), 4 * problem.spec.p + 8 if loo else problem.spec.p)


def _residuals(candidates: Candidates, loo: bool) -> Array:
    """A column per model. All ordinary residuals share the full model's, which is left out."""
    return candidates.loo if loo else candidates.residual_gap.T


def _columns(candidates: Candidates, loo: bool) -> Columns:
    """The models' residuals: from a table, or computed on demand where a table is too large."""
    problem = candidates.problem
    too_large = loo and len(problem.y) * len(candidates.k) > _TABLE
    if not (
        isinstance(candidates, Subsets) and (too_large or too_many_to_list("all", problem.spec))
    ):
        return Columns.of(_residuals(candidates, loo))

    def take(index: Array) -> Array:
        return _residuals(candidates.take(index), loo)

    if loo:
        return Columns(candidates.project_loo, take, candidates.sketch_loo)
    return Columns(candidates.project_gap, take)


def _repeats(candidates: Nested | Listed, costs: Array, allowed: Array) -> Array:
    """(m,) the models for which an earlier one spans the same space and costs no more."""
    earlier = jnp.tri(len(costs), k=-1, dtype=bool) & allowed
    as_cheap = costs <= (costs + tie_tolerance() * jnp.abs(costs))[:, None]
    return jnp.any(earlier & as_cheap & candidates.same_span, axis=1)
