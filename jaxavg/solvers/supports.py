"""Linear algebra on a support: the rows and columns of a Gram matrix G that are in a model."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import looped
from jaxavg.backend.linalg import eps, inverse_diagonal, largest, restrict, solve_with_pivots
from jaxavg.solvers.gram import Gram, ImplicitGram, Places, working_width

type Solve = Callable[[Array, Array], tuple[Array, Array]]


def damping(p: int) -> float:
    """A ridge at the level of rounding, for a unit diagonal.

    In a Newton step it leaves the solution as it is. Along a direction in which dependent columns
    make the loss flat, it gives a long step, which ends where a coefficient reaches 0.
    """
    return 4 * p**0.5 * eps()


def safe_damping(p: int) -> float:
    """The same where there is no second try: rounding can leave G slightly indefinite."""
    return 16 * damping(p)


def least_pivot() -> float:
    """A column counts as dependent if it keeps under this share of its sum of squares.

    That only takes it out of a guess at the support. It enters again if the optimum needs it.
    """
    return eps() ** 0.5


def step_limit(unknowns: int) -> int:
    """Active-set steps after which a solver gives up. A sound problem takes a few per unknown."""
    return 10 * unknowns + 50


def solve_on_support(
    gram: Gram | ImplicitGram,
    ridge: Array,
    support: Array,
    sides: Array,
    solve: Solve | None = None,
) -> tuple[Array, Array]:
    """Solve (G + diag(ridge)) x = side on the (p,) `support`, for each column of `sides` (p, k).

    Returns x, which is 0 off the support, and the (p,) pivots, which are 1 there. To differentiate
    it, pass a differentiable `solve` in place of `solve_with_pivots`.
    """
    if solve is None:
        run = partial(solve_on_support, solve=solve_with_pivots)
        return (looped(run) if gram.widths else run)(gram, ridge, support, sides)

    def on(at: Places) -> tuple[Array, Array]:
        inside, side = support[at], (sides * support[:, None])[at]
        if dual := _dual(gram, at, ridge[at], inside):
            x, pivots = dual.solve(ridge[at], side, solve), jnp.ones(len(side))
        else:
            x, pivots = solve(restrict(gram.block(at), inside, ridge[at]), side)
        return jnp.zeros_like(sides).at[at].set(x), jnp.ones(len(sides)).at[at].set(pivots)

    return _narrowest(on, support, gram.widths)


def effective_df(gram: Gram | ImplicitGram, ridge: Array, support: Array) -> Array:
    """The trace of a ridge regression's hat matrix: tr((G + diag(ridge))^-1 G) on `support`."""

    def on(at: Places) -> Array:
        inside, shift = support[at], ridge[at] + damping(len(ridge))
        if dual := _dual(gram, at, shift, inside):
            return jnp.sum(1 - inverse_diagonal(dual.H))
        H = restrict(gram.block(at), inside, shift)
        return jnp.sum(inside * (1 - shift * inverse_diagonal(H)))

    return _narrowest(on, support, gram.widths)


def _narrowest[T](f: Callable[[Places], T], support: Array, widths: list[int]) -> T:
    """f(at), where `at` holds the support and other columns, in the least width that will do."""
    if not widths:
        return f(slice(None))
    branches = [partial(lambda width: f(largest(support, width)), width) for width in widths]
    too_narrow = jnp.sum(jnp.sum(support) > np.array(widths))
    return lax.switch(too_narrow, [*branches, lambda: f(slice(None))])


class _Dual(NamedTuple):
    """Woodbury's form: (ZZ' + D)^-1 = D^-1 - D^-1 Z H^-1 Z' D^-1, with H = I + Z' D^-1 Z."""

    Z: Array
    inverse_ridge: Array  # (width, 1) the diagonal of D^-1
    H: Array  # (rows, rows)

    def solve(self, ridge: Array, side: Array, solve: Solve) -> Array:
        """The later passes make up for the slight ridge of a column that should have none."""
        Z, inverse_ridge, H = self

        def refine(_: int, x: Array) -> Array:
            residual = side - Z @ (Z.T @ x) - ridge[:, None] * x
            u = solve(H, Z.T @ (inverse_ridge * residual))[0]
            return x + inverse_ridge * (residual - Z @ u)

        return lax.fori_loop(0, 3, refine, 0 * side)


def _dual(gram: Gram | ImplicitGram, at: Places, ridge: Array, inside: Array) -> _Dual | None:
    """The system with an unknown per row, for a support so large that only a ridge can hold it."""
    if isinstance(gram, Gram) or len(inside) <= working_width(len(gram.X)):
        return None
    Z, inverse_ridge = gram.columns(at), (inside / jnp.maximum(ridge, least_pivot()))[:, None]
    return _Dual(Z, inverse_ridge, jnp.eye(Z.shape[1]) + Z.T @ (inverse_ridge * Z))
