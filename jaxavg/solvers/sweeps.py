"""The sweep operator, for a large support that changes by a few columns at a time.

Sweeping a Gram matrix on a column takes that column into the regression, or out of it, by a change
of rank one (Goodnight 1979). A right side that is swept along holds the solution in the places of
the support, and the correlations of the other columns in theirs.

Rewriting the matrix for each column would be slow. So the changes are kept as pending rows, each
sweep forms only the row that it needs, and one matrix product applies them all when there are many.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import eps
from jaxavg.solvers.elastic_net import Line


class Swept(NamedTuple):
    """G swept on `support`: M, less the pending changes sum(row row' / pivot)."""

    M: Array  # (p, p)
    current: Array  # (p,) the rows and columns of M that count: a pending sweep replaces its own
    rows: Array  # (room, p) pending
    inverses: Array  # (room,) of their pivots, and 0 for a spare row
    pending: Array  # how many of the rows are in use
    support: Array  # (p,)
    gradient: Array  # (p,) the penalty's derivative over lam, and 0 off the support
    sides: Array  # (2, p) c and -gradient, swept along
    stuck: Array  # whether the last column was too nearly dependent to enter
    enabled: Array  # whether to sweep at all


def unswept(G: Array, c: Array, enabled: Array) -> Swept:
    p = len(c)
    room = round(2 * p**0.5)  # balances the cost of reading pending rows with that of applying them
    rows, none, zero = jnp.zeros((room, p)), jnp.zeros(p, bool), jnp.zeros(p)
    sides = jnp.stack([c, zero])
    return Swept(
        G, ~none, rows, rows[:, 0], jnp.int32(0), none, zero, sides, jnp.bool(False), enabled
    )


def sweep_to(swept: Swept, support: Array, gradient: Array) -> Swept:
    """Sweep until the (p,) `support` and `gradient` are these, or until it is stuck."""

    def urgency(old: Swept) -> Array:
        """Columns leave first. One whose sign changes leaves, and then enters again."""
        leaves = old.support & (~support | (jnp.abs(old.gradient - gradient) > 0))
        return 2 * leaves + (support & ~old.support)

    def step(old: Swept) -> Swept:
        # As a loop this runs at most once. A branch would copy M whenever it is not taken.
        old = lax.while_loop(lambda s: s.pending == len(s.rows), _apply_pending, old)
        j = jnp.argmax(urgency(old))
        return _sweep(old, j, gradient[j])

    swept = swept._replace(stuck=jnp.bool(False))
    return lax.while_loop(lambda s: jnp.any(urgency(s) > 0) & s.enabled & ~s.stuck, step, swept)


def line_of(swept: Swept, lam: Array) -> Line:
    """The minimum at `lam` on the swept support."""
    inside, rate = swept.support, -swept.sides[1]
    value = swept.sides[0] - lam * rate
    correlations = jnp.where(inside, lam * swept.gradient, value)
    correlation_rate = jnp.where(inside, -swept.gradient, rate)
    return Line(value * inside, correlations, rate * inside, correlation_rate)


def _sweep(old: Swept, j: Array, gradient: Array) -> Swept:
    """Take column j out, or take it in with this derivative of the penalty."""
    is_j, enters = np.arange(len(old.M)) == j, ~old.support[j]
    row = old.M[j] * (old.current & old.current[j]) - (old.rows[:, j] * old.inverses) @ old.rows
    # A smaller pivot would cost every later solution over a quarter of its digits.
    stuck = enters & ~(row[j] > eps() ** 0.25)
    inverse, is_j = jnp.where(stuck, 0, 1 / row[j]), is_j & ~stuck
    row = jnp.where(is_j, jnp.where(enters, -1, 1), row)

    # The gradient is part of the second side only while its column is in the support.
    second = np.array([[0], [1]])
    entry = old.sides[:, j, None] - second * enters * gradient
    sides = jnp.where(is_j, second * old.gradient, old.sides) - entry * inverse * row
    return Swept(
        old.M,
        old.current & ~is_j,
        old.rows.at[:, j].multiply(stuck * 1.0).at[old.pending].set(row),
        old.inverses.at[old.pending].set(inverse),
        old.pending + 1,
        old.support ^ is_j,
        jnp.where(is_j, enters * gradient, old.gradient),
        sides,
        stuck,
        old.enabled,
    )


def _apply_pending(old: Swept) -> Swept:
    M = old.M * (old.current[:, None] & old.current) - (old.rows.T * old.inverses) @ old.rows
    return old._replace(
        M=M, current=old.current | True, inverses=0 * old.inverses, pending=0 * old.pending
    )
