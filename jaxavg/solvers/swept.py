"""The Lasso's solution on a support that changes by a few columns at a time.

Sweeping a Gram matrix on some columns leaves minus their inverse in their block. It turns a right
side into the solution on those columns, and into the slope on the others. A sweep on w more
columns, in or out, is a change of rank w. So each solve reads w rows, and the whole matrix is
rewritten only when w changes have built up.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import lu_factor, lu_solve

from jaxavg.backend.batching import when
from jaxavg.backend.linalg import barrier, diagonal, eps, poison, restrict, tiny
from jaxavg.solvers.supports import leading

_PANEL = 2**19  # numbers in one part of a product: they stay in cache


class Swept(NamedTuple):
    M: Array  # (p, p) G, swept on `base`
    sides: Array  # (2, p) c and -price, swept with it
    base: Array  # (p,)
    price: Array  # (p,) the penalty's derivative over lam, and 0 off `base`
    probe: Array
    sound: Array  # whether it can be used


def probe_of(G: Array) -> Array:
    """(2, p) an irregular z and Gz, which show an error without a pass over G."""
    z = np.sin(np.arange(len(G)) ** 2 + 1)
    return jnp.stack([z, G @ z])


def unswept(G: Array, c: Array, probe: Array, sound: Array) -> Swept:
    zero = jnp.zeros_like(c)
    return Swept(G, jnp.stack([c, zero]), zero != 0, zero, probe, sound)


def sweep_to(swept: Swept, G: Array, c: Array, lam: Array, support: Array, price: Array) -> tuple:
    """`swept` for the next solve, and c - lam price and -price swept on `support`, or NaN."""
    width = round(1.5 * len(G) ** 0.5)  # balances the rows that a solve reads with the rewrites

    def changed(old: Swept) -> Array:
        return (old.base != support) | (old.price != price)

    def behind(old: Swept, columns: Any = width) -> Array:
        return old.sound & (jnp.sum(changed(old)) > columns)

    def toward(old: Swept) -> tuple[Swept, Callable]:
        return _sweep(old, leading(changed(old), width), support, price)

    # After a guess that failed, G may be nearer, and has none of the rounding that built up. This
    # loop runs at most once: a branch would copy M when it is not taken.
    anew = unswept(G, c, swept.probe, swept.sound)
    swept = lax.while_loop(lambda old: behind(old, jnp.sum(support)), lambda _: anew, swept)
    swept = lax.while_loop(behind, lambda old: toward(old)[0], swept)
    there, sweep = toward(swept)  # its M is not used, and so not computed
    level, rate = there.sides * poison(swept.sound)
    sides, given = jnp.stack([level + lam * rate, rate]), jnp.stack([c - lam * price, -price])

    # Correlated columns cost digits, which one refinement gives back.
    x, product = sides * support, given - sides * ~support
    miss = jnp.abs(product @ swept.probe[0] - x @ swept.probe[1])
    error = jnp.max(miss / (jnp.linalg.norm(jnp.hstack([x, given]), axis=1) + tiny()))
    sides = when(error > eps() ** 0.9, lambda: sides + sweep(product - x @ G), sides)
    return swept._replace(sound=swept.sound & ~(error > eps() ** 0.33)), sides


def _sweep(old: Swept, at: Array, support: Array, price: Array) -> tuple[Swept, Callable]:
    """Give the columns `at` their place in `support` and their `price`.

    Also returns a function that sweeps other sides from scratch.
    """
    sign, rows = support[at] * 1.0 - old.base[at], old.M[at]  # 1 to enter, and -1 to leave
    block, moves, change = rows[:, at], sign != 0, price[at] - old.price[at]
    # Any asymmetry from rounding would grow with each sweep.
    factors = lu_factor(restrict(block + block.T, moves) / 2)
    independent = jnp.min(jnp.abs(diagonal(factors[0]))) > eps() ** 0.25
    rows = rows.at[np.arange(len(at)), at].add(-sign)

    def divide(a: Array) -> Array:
        return lu_solve(factors, a.T * moves[:, None] * poison(independent)).T

    def sweep(sides: Array) -> Array:
        sides = sides * ~old.base - (sides * old.base) @ old.M
        return sides - divide(sides[:, at]) @ rows

    flips, second = change * ~moves, jnp.arange(2)[:, None]  # prices touch the second side alone
    shares = second * flips + divide(second * (price[at] - flips @ block) - old.sides[:, at])
    divided = barrier(divide(jnp.eye(len(at)))) @ rows  # LAPACK is slow on so many sides
    return old._replace(
        M=_subtract(old.M, barrier(rows.T), divided).at[at, at].add(-2 * sign),
        sides=(old.sides + shares @ rows).at[1, at].add(-change * moves),
        base=old.base.at[at].set(support[at]),
        price=old.price.at[at].set(price[at]),
        sound=independent,
    ), sweep


def _subtract(M: Array, left: Array, right: Array) -> Array:
    """M - left @ right, in place."""
    count = -(-M.size // _PANEL)
    height = len(M) // count

    def panel(start: Any, size: int, M: Array) -> Array:
        old, part = (lax.dynamic_slice_in_dim(a, start, size) for a in (M, left))
        return lax.dynamic_update_slice_in_dim(M, old - part @ right, start, 0)

    first = len(M) - (count - 1) * height
    M = panel(0, first, M)
    return lax.fori_loop(0, count - 1, lambda i, M: panel(first + i * height, height, M), M)
