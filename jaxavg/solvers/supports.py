"""Linear systems on a support: the rows and columns of a Gram matrix that are in a model."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxavg.backend.batching import looped
from jaxavg.backend.linalg import eps, largest, lower_factor, restrict, solve_psd, solve_with_pivots

_SMALL = 8  # up to this width, unrolled elimination beats LAPACK and compiles soon enough
LARGE = 64  # past this width, it pays to gather the support, and to sweep


def damping(p: int) -> float:
    """A ridge at the level of rounding. It turns a flat direction into a long step."""
    return 4 * p**0.5 * eps()


def leading(flags: Array, count: int) -> Array:
    """The places of the first `count` flags that are set, filled up with others."""
    if len(flags) <= count:
        return jnp.arange(len(flags), dtype=np.int32)
    return lax.top_k(flags.astype(np.float32), count)[1]  # float32 has the fast top_k


def solve_on(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
    """Solve (G + diag(ridge)) x = side on `support`, for each row of `sides` (m, p).

    Also returns the smallest pivot, which is near 0 if the columns are dependent. Not
    differentiable.
    """
    if len(G) <= _SMALL:
        x, pivot = _eliminate(restrict(G, support, ridge), (sides * support).T)
        return x.T, pivot
    return looped(_by_cholesky if len(G) <= LARGE else _gathered)(G, ridge, support, sides)


def project(G: Array, support: Array, c: Array) -> Array:
    """A least-squares b on `support`, whose columns may be dependent. Gb is differentiable."""
    ridge = jnp.full(len(G), 16 * damping(len(G)))

    def solve(times: Callable, side: Array) -> Array:
        def refine(_: int, b: Array) -> Array:  # the second pass undoes the damping
            return b + solve_on(G, ridge, support, (side - times(b))[None])[0][0]

        return lax.fori_loop(0, 2, refine, jnp.zeros_like(side))

    H = restrict(G, support)
    return lax.custom_linear_solve(lambda b: H @ b, c * support, solve, symmetric=True)


def _by_cholesky(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
    lower = lower_factor(restrict(G, support, ridge))
    return cho_solve((lower, True), (sides * support).T).T, jnp.min(jnp.diagonal(lower)) ** 2


def _gathered(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
    """Factor a block of G: the narrowest of a few that holds the support."""

    def solve(width: int) -> tuple[Array, Array]:
        if width == len(support):
            return _by_cholesky(G, ridge, support, sides)
        at = leading(support, width)
        x, pivot = _by_cholesky(G[at[:, None], at], ridge[at], support[at], sides[:, at])
        return jnp.zeros_like(sides).at[:, at].set(x), pivot

    widths = np.ceil(len(support) * np.array([0.15, 0.35, 0.5, 0.65, 1])).astype(int)
    return lax.switch(jnp.sum(jnp.sum(support) > widths), [partial(solve, w) for w in widths])


def _eliminate(H: Array, sides: Array) -> tuple[Array, Array]:
    """Solve with H (p, p, ...) and sides (p, m, ...), with any batch in the last axes.

    A pivot that is not positive changes sign, so that the result still points downhill.
    """
    p, x = len(H), list(sides)
    rows = [list(row) for row in H]
    inverse = []
    for j in range(p):
        inverse.append(1 / jnp.maximum(jnp.abs(rows[j][j]), eps()))
        for i in range(j + 1, p):
            factor = rows[j][i] * inverse[j]
            rows[i][i:] = [a - factor * b for a, b in zip(rows[i][i:], rows[j][i:], strict=True)]
            x[i] -= factor * x[j]
    for j in reversed(range(p)):
        x[j] = (x[j] - sum(rows[j][i] * x[i] for i in range(j + 1, p))) * inverse[j]
    return jnp.stack(x), jnp.min(jnp.stack([rows[j][j] for j in range(p)]), axis=0)


def solve_each(G: Array, ridge: Array, support: Array, sides: Array) -> Array:
    """`solve_on` for a grid in the last axis: ridge and support (p, g), and sides (p, m, g).

    Differentiable. Where a negative ridge makes the matrix indefinite, a definite one stands in.
    """
    if len(G) <= _SMALL:
        eye = np.eye(len(G))[..., None]
        H = jnp.where(support[:, None] & support, G[..., None] + eye * ridge, eye)
        return _eliminate(H, sides * support[:, None])[0]

    def solve(ridge: Array, support: Array, sides: Array) -> Array:
        def attempt(ridge: Array) -> Array:
            return solve_psd(restrict(G, support, ridge), sides * support[:, None])

        x, definite = attempt(ridge), jnp.maximum(ridge, 16 * damping(len(G)))
        return lax.cond(jnp.isfinite(jnp.sum(x)), lambda _: x, attempt, definite)

    grid_first = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), (ridge, support, sides))
    return jnp.moveaxis(lax.map(lambda each: solve(*each), grid_first), 0, -1)


type Places = Array | slice


def on_support[T](f: Callable[[Places], T], support: Array) -> T:
    """f(places), where `places` indexes a short run of columns that holds the (p,) `support`.

    Shapes are fixed, so the run has the least of a few widths, and other columns fill it up. The
    shape of f's result must not depend on the width.
    """
    if len(support) <= GATHERED:
        return f(slice(None))
    widths = np.ceil(len(support) * np.array(_WIDTHS)).astype(int)
    branches = [partial(lambda width: f(largest(support, width)), width) for width in widths]
    return lax.switch(jnp.sum(jnp.sum(support) > widths), [*branches, lambda: f(slice(None))])


def solve_on_support(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
    """Solve (G + diag(ridge)) x = side on `support`, for each column of `sides` (p, k).

    Returns x, which is 0 off the support, and the (p,) pivots, which are 1 there.
    """

    def run(G: Array, ridge: Array, support: Array, sides: Array) -> tuple[Array, Array]:
        def solve(at: Places) -> tuple[Array, Array]:
            H = restrict(G[at][:, at], support[at], ridge[at])
            x, pivots = solve_with_pivots(H, (sides * support[:, None])[at])
            return jnp.zeros_like(sides).at[at].set(x), jnp.ones(len(G)).at[at].set(pivots)

        return on_support(solve, support)

    return (looped(run) if len(G) > GATHERED else run)(G, ridge, support, sides)


GATHERED = 128
_WIDTHS = (0.15, 0.35, 0.6)


def step_limit(unknowns: int) -> int:
    """Active-set steps after which a solver gives up. A sound problem takes a few per unknown."""
    return 10 * unknowns + 50


def least_pivot() -> float:
    """A column counts as dependent if it keeps under this share of its sum of squares.

    That only takes it out of a guess at the support. It enters again if the optimum needs it.
    """
    return eps() ** 0.5
