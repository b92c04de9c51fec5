"""The default grid of lam: from nearly no degrees of freedom to nearly least squares."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import divide, eps, restrict, solve_with_pivots
from jaxavg.solvers.elastic_net import Loss
from jaxavg.solvers.gram import Gram
from jaxavg.solvers.standardised import Standardised
from jaxavg.solvers.supports import least_pivot, safe_damping, solve_on_support

_VALUES = 100
_DEPTH, _DEPTH_IF_WIDE = 1e-4, 1e-2  # the last lam over the first, as in glmnet
_RIDGE_REACH = 1e-3  # the df that a ridge leaves at the top, and the share it takes at the end
# With p >= n that share is l1_ratio, within these bounds. A Lasso stops short of fitting every row.
_RIDGE_REACH_IF_WIDE = 0.01, 0.1


def default_grid(
    standardised: Standardised, l1_ratio: Array | float = 1.0, variance: Array | float = 1.0
) -> Array:
    """Falling values of lam, evenly spaced in logarithms. The loss's Hessian is `variance` G."""
    problem, loss, used = standardised.problem, standardised.loss, standardised.unit > 0
    if len(used) == 0:
        return jnp.geomspace(1, _DEPTH, _VALUES)
    l1, penalty, correlations = standardised.penalty().l1, standardised.penalty(l1_ratio), loss.c
    if standardised.some_free:
        correlations = loss.correlations(_least_squares(loss, used & (l1 == 0)))
    top, strongest = largest_lam(l1, correlations, loss.tolerance(loss.c))
    top /= jnp.where(l1_ratio > 0, l1_ratio, 1)

    # All else is rounded to a power of ten, and so has no derivative.
    l2 = penalty.l2 / variance
    loss, l2, l1_ratio, strongest = lax.stop_gradient((loss, l2, l1_ratio, strongest))
    spare = problem.n - used @ jnp.ones(len(used))
    depth = _depth(loss, strongest, used, spare)

    def with_ridge() -> tuple[Array, Array]:
        if_wide = jnp.clip(l1_ratio, *_RIDGE_REACH_IF_WIDE)
        reach = jnp.where(spare > 0, depth / _DEPTH * _RIDGE_REACH, if_wide)
        high, low = _ridge_range(loss, l2, reach)
        zeroing = jnp.where(l1_ratio > 0, top, np.inf)
        return jnp.minimum(zeroing, high), jnp.minimum(zeroing * depth, low)

    top, bottom = problem.rarely(penalty.has_ridge, with_ridge, (top, top * depth))
    return top * (bottom / top) ** np.linspace(0, 1, _VALUES)


def largest_lam(l1: Array, correlations: Array, tolerance: Array) -> tuple[Array, Array]:
    """The smallest lam that keeps every penalised column out, and the correlation that sets it.

    If no column would ever enter, both are 1.
    """
    size = jnp.abs(correlations)
    lams = divide(size, l1, (l1 > 0) & (size > tolerance))
    first = jnp.argmax(lams)
    enters = lams[first] > 0
    return jnp.where(enters, lams[first], 1), jnp.where(enters, size[first], 1)


def _depth(loss: Loss, strongest: Array, used: Array, spare: Array) -> Array:
    """The last lam over the first, where there are `spare` more rows than columns.

    Where the signal is strong, it goes on by powers of ten until the Lasso shrinks by less than a
    standard error. Otherwise one large effect would keep all the small ones out of every fit.
    """
    if not isinstance(loss.gram, Gram):
        return jnp.array(_DEPTH_IF_WIDE)
    G = loss.gram.G

    def by_noise() -> Array:
        b = solve_with_pivots(restrict(G, used, safe_damping(len(G))), loss.c[:, None])[0][:, 0]
        error = jnp.sqrt(jnp.abs(loss.rms**2 - loss.c @ b) / spare)
        share = jnp.fmax(error / strongest, eps() ** 0.5)  # G has no more digits than that
        return jnp.minimum(10 ** jnp.floor(jnp.log10(share)), _DEPTH)

    return when(spare > 0, by_noise, jnp.array(_DEPTH_IF_WIDE))


def _ridge_range(loss: Loss, l2: Array, reach: Array) -> tuple[Array, Array]:
    """The lam at which a ridge leaves nearly no df, and that at which it takes the share `reach`.

    A direction with eigenvalue d keeps d / (d + lam l2) of its degree of freedom.
    """
    d = loss.gram.eigenvalues()
    counts, penalised = d > least_pivot(), l2 > 0
    harmonic_mean = counts @ jnp.ones(len(d)) / (counts @ divide(1, d, counts))
    high = penalised @ divide(1, l2, penalised) / _RIDGE_REACH
    low = reach * harmonic_mean / l2[jnp.argmax(l2)]
    high, low = 10 ** jnp.round(jnp.log10(jnp.stack([high, low])))
    return high, low


def _least_squares(loss: Loss, support: Array) -> Array:
    """A least-squares b on `support`, whose columns may be dependent. Gb is differentiable."""
    ridge = jnp.full(len(support), safe_damping(len(support)))

    def times(b: Array) -> Array:
        return jnp.where(support, loss.gram.times(b * support), b)

    def solve(times: Callable[[Array], Array], side: Array) -> Array:
        def refine(_: int, b: Array) -> Array:  # the second pass undoes the damping
            residual = (side - times(b))[:, None]
            return b + solve_on_support(loss.gram, ridge, support, residual)[0][:, 0]

        return lax.fori_loop(0, 2, refine, side * ~support)

    return lax.custom_linear_solve(times, loss.c * support, solve, symmetric=True)
