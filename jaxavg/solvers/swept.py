"""Linear systems on a support that changes by a few columns at a time.

Sweeping a Gram matrix on some columns leaves minus their inverse in their block. A sweep on w more
columns, in or out, is a change of rank w. So each solve needs one system of order w, and the
whole matrix is rewritten only when w changes have built up.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxavg.core.batching import when
from jaxavg.core.linalg import diagonal, eps, poison, restrict
from jaxavg.solvers.supports import leading, solve_on, times


class Swept(NamedTuple):
    M: Array  # (p, p) G, swept on `base`
    base: Array  # (p,)
    sound: Array  # whether M is accurate and the ridge negligible. If not, each solve factors G.

    def checked(self, x: Array, residual: Array) -> "Swept":
        """Given up for good if `residual`, left by the solution x, is more than rounding."""
        accurate = jnp.max(jnp.abs(residual)) <= eps() ** 0.85 * jnp.linalg.norm(x)
        return self._replace(sound=self.sound & accurate)


def unswept(G: Array, sound: Array) -> Swept:
    return Swept(G, jnp.zeros(len(G), bool), sound)


def solve_near(
    swept: Swept | None, G: Array, ridge: Array, support: Array, sides: Array
) -> tuple[Swept | None, Array, Array]:
    """`swept` for the next solve, and what `solve_on` returns. Without it, G is factored."""
    if swept is None:
        return None, *solve_on(G, ridge, support, sides)
    width = min(max(len(G) // 16, 12), 40)

    def behind(old: Swept, columns: Any = width) -> Array:
        return old.sound & (jnp.sum(old.base != support) > columns)

    def catch_up(old: Swept) -> Swept:
        at, sign, rows, divide = _change(old, support, width)
        divided = divide(jnp.eye(width)) @ rows  # LAPACK is slow on so many sides
        M = (old.M - rows.T @ divided).at[at, at].add(-2 * sign)
        return Swept(M, old.base.at[at].set(support[at]), jnp.isfinite(divided[0, 0]))

    def solve(near: Swept) -> Array:
        at, sign, rows, divide = _change(near, support, width)
        u = sides * support
        v, signed = jnp.asarray(times(near.M, *u)), sign * u[:, at]
        return (divide((v[:, at] - signed).T).T @ rows - v).at[:, at].add(2 * signed) * support

    # After a guess that failed, G may be nearer, and has none of the rounding that built up. This
    # loop runs at most once: a branch would copy M when it is not taken.
    anew = unswept(G, swept.sound)
    swept = lax.while_loop(lambda old: behind(old, jnp.sum(support)), lambda _: anew, swept)
    swept = lax.while_loop(behind, catch_up, swept)
    x = when(swept.sound, partial(solve, swept), sides * np.nan)
    failed = ~jnp.isfinite(jnp.sum(x))
    return swept, *when(failed, lambda: solve_on(G, ridge, support, sides), (x, jnp.ones(())))


def _change(swept: Swept, support: Array, width: int) -> tuple[Array, Array, Array, Callable]:
    """The sweep on `width` columns toward `support`, which takes R'A^-1 R + 2 diag(sign) from M.

    Returns their places, their signs (1 to enter, -1 to leave and 0 to stay), R, and the product
    with A^-1, which is NaN if the columns are nearly dependent.
    """
    at = leading(swept.base != support, width)
    sign, rows = support[at] * 1.0 - swept.base[at], swept.M[at]
    factors = lu_factor(restrict(rows[:, at], sign != 0))
    moves = (sign != 0) * poison(jnp.min(jnp.abs(diagonal(factors[0]))) > eps() ** 0.25)
    rows = rows.at[np.arange(width), at].add(-sign)
    return at, sign, rows, lambda sides: lu_solve(factors, sides * moves[:, None])
