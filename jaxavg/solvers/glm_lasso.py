"""Certified, differentiable paths of the binomial and Poisson Lasso and elastic net.

Throughout, `rows` has a constant and standardised columns as its basis, and weights that add to 1.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp

from jaxavg.backend.batching import looped
from jaxavg.backend.linalg import largest, restrict, solve_with_pivots
from jaxavg.leastsq.criteria import tie_tolerance
from jaxavg.leastsq.families import Family
from jaxavg.solvers.curvature import Curvature
from jaxavg.solvers.elastic_net import Penalty
from jaxavg.solvers.glm import Model, Observations, maximum_likelihood
from jaxavg.solvers.gram import is_held_in_full
from jaxavg.solvers.grid import largest_lam
from jaxavg.solvers.lasso import FEW, change_on_support, with_lead_in
from jaxavg.solvers.proximal_newton import Point, follow_path
from jaxavg.solvers.supports import effective_df, least_pivot, safe_damping
from jaxavg.solvers.wide_glm import follow_wide_path


def glm_path(
    family: Family,
    rows: Observations,
    penalty: Penalty,
    lams: Array,
    start: Array,
    solver: str,
    lead_in: Array | None = None,
) -> tuple[Array, Array]:
    """The minimisers b (g, d) of -log-likelihood + penalty at falling `lams`, and which are so.

    Args:
        lams: (g,) the path ends at the first that is NaN.
        start: (d,) the fit of the unpenalised columns.
        lead_in: for a user's grid, whether to come down to it from the largest lam.
    """
    fixed_rows, fixed_penalty, grid, start = lax.stop_gradient((rows, penalty, lams, start))
    if lead_in is not None:
        null = Point.at(family, fixed_rows, start)
        correlations = null.residuals @ fixed_rows.basis
        top = largest_lam(fixed_penalty.l1, correlations, tie_tolerance() * null.size)[0]
        grid = with_lead_in(grid, top * lead_in)
    is_tall = is_held_in_full(*rows.basis.shape)
    follow: Callable = partial(follow_path if is_tall else follow_wide_path, family, solver)
    follow = follow if len(start) <= 1 + FEW else looped(follow)
    path, certified = (
        part[-len(lams) :] for part in follow(fixed_rows, fixed_penalty, grid, start)
    )
    return _at_optimum(family, path, rows, penalty, jnp.where(certified, lams, 1)), certified


def unpenalised_fit(
    family: Family, rows: Observations, free: Array, most: int
) -> tuple[Array, Array]:
    """Maximum likelihood on the `free` (d,) columns, which are `most` at most: b, and a status.

    The status is SEPARATION if there is no maximum. Then no penalty on the others gives one either.
    """
    at = jnp.sort(largest(free.at[0].set(True), most))
    rows = rows._replace(basis=rows.basis[:, at], weight=rows.weight * len(rows.y))
    gram = lax.stop_gradient((rows.basis.T * rows.weight) @ rows.basis / len(rows.y))
    pivots = solve_with_pivots(restrict(gram, free[at], safe_damping(most)), gram[:, :1])[1]
    active = free[at] & (pivots > least_pivot())  # as by the rank rule
    model = Model(rows, jnp.diag(1.0 * active), active)

    def refine(x: Array, _: None) -> tuple[Array, Array]:  # one pass stops short of rounding
        return maximum_likelihood(family, model, x, 0 * x)

    start = jnp.where(free[0], lax.stop_gradient(_level(family, rows)), 0) * np.eye(most)[0]
    x, statuses = lax.scan(refine, start, length=2)
    return jnp.zeros(len(free)).at[at].set(x), statuses[0]


def _level(family: Family, rows: Observations) -> Array:
    """A guess at the intercept. For the Poisson family it is exact if there is no other column."""
    shares = rows.weight / jnp.sum(rows.weight)
    offset, mean = rows.offset + 0 * shares, shares @ rows.y
    typical = shares @ offset if family.bounded else logsumexp(offset, b=shares)
    return jnp.nan_to_num(family.link(mean), posinf=0, neginf=0) - typical


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _at_optimum(
    family: Family, path: Array, rows: Observations, penalty: Penalty, lams: Array
) -> Array:
    """`path`, with the derivative that keeps the optimality conditions on each support."""
    return path


type _Arguments = tuple[Array, Observations, Penalty, Array]


@_at_optimum.defjvp
def _at_optimum_jvp(
    family: Family, primals: _Arguments, tangents: _Arguments
) -> tuple[Array, Array]:
    path, (rows, penalty, lams) = _at_optimum(family, *primals), primals[1:]

    def conditions(rows: Observations, penalty: Penalty, lams: Array) -> Array:
        residuals = rows.weight * (rows.y - family.mean(rows.predictor(path)))
        return residuals @ rows.basis - lams[:, None] * penalty.gradient(path)

    @jax.checkpoint
    def change(row: tuple[Array, Array, Array]) -> Array:
        b, lam, push = row
        curvature = _curvature_at(family, rows, b)
        ridge, unit = lam * curvature.rescaled(penalty).l2, curvature.unit
        return unit * change_on_support(curvature.gram, ridge, _support(b), unit * push)

    push = jax.jvp(conditions, primals[1:], tangents[1:])[1]
    return path, lax.map(change, (path, lams, push))


def hat_traces(
    family: Family, rows: Observations, penalty: Penalty, lams: Array, path: Array
) -> Array:
    """(g,) df under a ridge: that of the weighted regression which Newton's last step solves."""

    @jax.checkpoint
    def trace(row: tuple[Array, Array]) -> Array:
        b, lam = row
        curvature = _curvature_at(family, rows, b)
        support = _support(b) & (curvature.root > 0)
        return effective_df(curvature.gram, lam * curvature.rescaled(penalty).l2, support)

    return lax.map(trace, (path, lams))


def _curvature_at(family: Family, rows: Observations, b: Array) -> Curvature:
    return Curvature.exact(rows.basis, Point.at(family, rows, b).variance)


def _support(b: Array) -> Array:
    """The intercept is in it even if it happens to be 0."""
    return (b != 0).at[0].set(True)
