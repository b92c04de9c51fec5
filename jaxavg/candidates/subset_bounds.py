"""Lower bounds on how well the models under each child of a node can fit.

The node's factor has its columns in factor order, and `column_place` (p,) gives their terms' places
in its list. Bounds come by column: they hold for the child that drops that column's term.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import divide, eps
from jaxavg.leastsq.factor import Factor, rank_tolerance
from jaxavg.leastsq.leverage import leverage
from jaxavg.leastsq.problem import Problem

# In error variances. Any cap gives a bound, and the best is near the price of a parameter.
_CAPS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)


def _safely(bound: Array) -> Array:
    """Less what rounding may have added to it."""
    return bound * (1 - eps() ** 0.4)


def losses(factor: Factor) -> Array:
    """(p,) what dropping each column adds to RSS, if no aliased column takes its place."""
    return divide(factor.coef**2, jnp.sum(factor.inverse**2, axis=1), factor.active)


def irreplaceable(factor: Factor) -> Array:
    """(p,) the active columns whose place no aliased column can take."""
    spare = factor.r * ~factor.active
    scales = jnp.sum(factor.inverse**2, axis=1)[:, None] * jnp.sum(spare**2, axis=0)
    needed = (factor.inverse @ spare) ** 2 > rank_tolerance() ** 2 * scales
    return factor.active & ~jnp.any(needed, axis=1)


def rise_in_rss(part: Factor, column_place: Array, sure: Array, sigma2: Array) -> Array:
    """(p, 1 + p) the least rise in RSS, if a child takes just 0, 1, ..., p more columns.

    Only the `sure` columns that the child leaves open are counted. Dropping a set D of them adds
    t' C^-1 t, with their t-ratios (at variance 1) and the correlations C of their coefficients.
    Turn the signs so that t > 0. Then C is at most the diagonal matrix of its rows' positive sums
    u, on positive vectors, and so the rise is at least the sum of t^2 / u over D.
    """
    unit = divide(1, jnp.linalg.norm(part.inverse, axis=1), sure)
    directions = part.inverse * unit[:, None]
    correlation, ratio = directions @ directions.T, directions @ part.z
    is_open = (column_place > column_place[:, None]) & sure
    later = (ratio - ratio[:, None] * correlation) * is_open  # once the row's column is dropped
    signs = jnp.sign(later)
    sums = (abs(signs) @ abs(correlation) + signs * (signs @ correlation)) / 2
    rises = later**2 / jnp.maximum(sums, 1)
    # Whichever s columns are taken, the rest add up to sum(min(rises, cap)) - s cap or more.
    taken, dropped = np.arange(len(rises) + 1.0), jnp.zeros(())
    caps = jnp.array(_CAPS) * sigma2
    capped = _safely(jnp.sum(jnp.minimum(rises, caps[:, None, None]), axis=-1, keepdims=True))
    for total, cap in zip(capped, caps, strict=True):
        dropped = jnp.maximum(dropped, total - taken * cap)
    return _safely(ratio[:, None] ** 2) + dropped


def least_press(problem: Problem, part: Factor, column_place: Array, sure: Array) -> Array:
    """(p,) the least sum of squared leave-one-out residuals.

    Let r be orthogonal to a child's columns, and h the leverage in its fixed part. A model under
    it has residuals e with e'r = r'r and leverage above h, so by Cauchy-Schwarz its error is at
    least (r'r)^2 / |r (1 - h)|^2.
    """
    step = divide(part.coef, jnp.sum(part.inverse**2, axis=1), sure)
    coefs = part.coef[:, None] - part.inverse @ part.inverse.T * step  # without each column
    r = problem.yc - coefs.T @ problem.Xc.T
    before = column_place < column_place[:, None]
    squares = jnp.sum(r**2, axis=1)
    shrunk = jnp.sum((r * (1 - leverage(problem, part.inverse, before))) ** 2, axis=1)
    return _safely(squares * divide(squares, shrunk, (squares > problem.rss_floor) & (shrunk > 0)))
