"""Linear systems on a support: the rows and columns of a Gram matrix that are in a model."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxavg.core.linalg import eps, invert_psd, lapack

_SMALL = 12  # up to this width, elementwise elimination beats a call to LAPACK
_LARGE = 128  # past this width, it pays to gather the support


def damping(p: int) -> float:
    """A ridge at the level of rounding. It turns a flat direction into a long step."""
    return 4 * p**0.5 * eps()


def system_on(G: Array, ridge: Array, support: Array) -> Array:
    """G + diag(ridge) on `support`, and the identity elsewhere, with no large constant in it."""
    return jnp.where(support[:, None] & support, G, 0) + jnp.diag(jnp.where(support, ridge, 1))


def solve_on(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
    """Solve (G + diag(ridge)) x = side on `support`, for each row of `sides` (m, p).

    Also returns the smallest pivot, which is near 0 if the columns are dependent.
    Not differentiable.
    """
    if len(G) <= _SMALL:
        x, pivot = _eliminate(system_on(G, ridge, support), (sides * support).T)
        return x.T, pivot
    return lapack(_by_cholesky if len(G) <= _LARGE else _gathered)(G, ridge, support, sides)


def _by_cholesky(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
    # The transpose of a symmetric matrix is already in LAPACK's order.
    H = system_on(G, ridge, support).T
    lower = lax.linalg.cholesky(H, symmetrize_input=False)
    return cho_solve((lower, True), (sides * support).T).T, jnp.min(jnp.diagonal(lower)) ** 2


def _gathered(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
    """Factor a block of the smallest of a few fixed widths that holds the support."""
    order = jnp.argsort(~support, stable=True)

    def solve(width: int) -> tuple[Array, Array]:
        at = order[:width]
        x, pivot = _by_cholesky(G[at[:, None], at], ridge[at], support[at], sides[:, at])
        return jnp.zeros_like(sides).at[:, at].set(x), pivot

    widths = np.ceil(len(G) * np.array([0.3, 0.6, 1])).astype(int)
    return lax.switch(jnp.sum(jnp.sum(support) > widths), [partial(solve, w) for w in widths])


def _eliminate(H: Array, sides: Array) -> tuple[Array, Array]:
    """Gauss-Jordan on H (p, p, ...) and sides (p, m, ...), with any batch in the last axes.

    A pivot that is not positive changes sign, so that the result still points downhill.
    """
    p = len(H)
    rest, least = jnp.concatenate([H, sides], axis=1), jnp.array(np.inf)
    for j in range(p):
        column, rest = rest[:, :1], rest[:, 1:]
        least = jnp.minimum(least, column[j, 0])
        row = rest[j] / jnp.maximum(jnp.abs(column[j]), eps())
        rest = jnp.where((np.arange(p) == j).reshape(p, *[1] * row.ndim), row, rest - column * row)
    return rest, least


def solve_each(G: Array, ridge: Array, support: Array, sides: Array) -> Array:
    """`solve_on` for a grid in the last axis: ridge and support (p, g), and sides (p, m, g).

    Differentiable. Where a negative ridge makes the matrix indefinite, a definite one stands in.
    """
    if len(G) <= _SMALL:
        eye = np.eye(len(G))[..., None]
        H = jnp.where(support[:, None] & support, G[..., None] + eye * ridge, eye)
        return _eliminate(H, sides * support[:, None])[0]

    def solve(ridge: Array, support: Array, sides: Array) -> Array:
        probe = lax.stop_gradient((G, ridge, support, sides[:, :1].T))
        ridge = jnp.where(solve_on(*probe)[1] > 0, ridge, jnp.maximum(ridge, damping(len(G))))
        return invert_psd(system_on(G, ridge, support)) @ (sides * support[:, None])

    grid_first = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), (ridge, support, sides))
    return jnp.moveaxis(lax.map(lambda each: solve(*each), grid_first), 0, -1)
