"""Least squares on every subset of terms, at a constant cost per subset.

A node holds the triangle of the undecided columns and y, after the columns taken so far. Taking
the next column strips the first row. Leaving it out rotates that row into the ones below, which
is as accurate as QR. The rotations need no square roots (Gentleman 1973): a row is stored divided
by its diagonal entry, with that entry's square on the diagonal. The axis of nodes is last.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import barrier, divide
from jaxavg.leastsq.factor import Factor, rank_tolerance
from jaxavg.leastsq.leverage import base_leverage, least_slack
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec

_ROOM = 2**28  # numbers in the triangles of all the nodes
_FEW = 2**10  # models that are not worth a longer compile


class _Stage(NamedTuple):
    """The rows that some columns strip from each node."""

    rows: Array  # (columns, undecided columns + 1, nodes)
    inverse: Array  # (columns, nodes) of the pivot. Both are 0 for a column left out or aliased
    forks: bool  # whether each node also has a child without these columns


class GivensTree:
    """The models that take the first a terms as in `roots` (r, a), and any of the other terms.

    Model i has root i % r, and the other terms in the bits of i // r.

    Attributes:
        rank: (m,) without the intercept.
        excess: (m,) each model's RSS less the full model's.
    """

    def __init__(self, factor: Factor, spec: Spec, roots: Any) -> None:
        _check_memory(spec, *roots.shape)
        least = rank_tolerance() ** 2 * jnp.sum(lax.stop_gradient(factor.r) ** 2, axis=0)
        pivots = jnp.diagonal(factor.r)[:, None]
        node = jnp.column_stack([factor.r, factor.z]) * divide(1, pivots, pivots != 0)
        node = jnp.where(np.eye(spec.p, spec.p + 1), pivots**2, node)[..., None]
        self.p, self.excess = spec.p, jnp.zeros(1)
        self._stages: list[_Stage] = []

        node = self._strip(node, len(spec.kept), True, forks=False)
        if roots.shape[1]:
            flags = roots.T[spec.term_of[(spec.term_of >= 0) & (spec.term_of < roots.shape[1])]]
            node, self.excess = _leave_out(node, self.excess, ~flags, least[-len(node) :])
            node = self._strip(node, len(flags), flags, forks=False)
        for width in map(len, spec.terms[roots.shape[1] :]):
            without, excess = _without(node, self.excess, width, least[-len(node) :])
            node = _fork(without, self._strip(node, width, True, forks=True))
            self.excess = _fork(excess, self.excess)

        self.rank = jnp.zeros(1, jnp.int32)
        for stage in self._stages:
            rank = self.rank + jnp.sum(stage.inverse > 0, axis=0, dtype=jnp.int32)
            self.rank = _fork(self.rank, rank) if stage.forks else rank

    def _strip(self, node: Array, width: int, flags: Any, forks: bool) -> Array:
        if width:
            pivots = node[0, :1] if width == 1 else jnp.diagonal(node[:width]).T
            taken = flags & (pivots > 0)
            stage = _Stage(node[:width] * taken[:, None], divide(1, pivots, taken), forks)
            self._stages.append(stage)
        return node[width:, width:]

    def _descend(self, x: Array, slack: Array, leave_out: bool) -> list[tuple]:
        """Forward substitution of rows x (p + 1, ...) of [X, y], along every path.

        Returns the residuals and slacks (models, ...) in a few runs. Left apart, the last levels,
        which are the largest, are never copied.
        """

        def step(state: tuple, j: Any, row: Array, inverse: Array) -> tuple[tuple, None]:
            x, slack = state
            entry = x[j]
            left = slack - entry**2 * inverse
            if leave_out:
                # The column that gives the row leverage 1 is aliased without that row. Its
                # coefficient, which this restart follows, is then the residual up to a factor.
                # The slack keeps the factor from here on, marked by a minus sign.
                regular = left > least_slack()
                x = jnp.where(regular | (slack < 0), x, 0)
                left = jnp.where(regular, left, -jnp.abs(slack))
            return (x - row * entry, left), None

        def strip(run: tuple, rows: Array, inverse: Array) -> tuple:
            shape = rows.shape[1:3] + x.shape[1:]
            start = jnp.broadcast_to(run[0], shape), jnp.broadcast_to(run[1], shape[1:])
            stage = (a.reshape(a.shape + (1,) * (x.ndim - 1)) for a in (rows, inverse))
            (after, left), _ = _scan(step, start, *stage)
            return after[len(rows) :], left

        runs, apart = [(x[:, None], slack[None])], 3 if len(self.rank) > _FEW else 0
        for level, (rows, inverse, forks) in enumerate(self._stages):
            parts = (jnp.split(a, len(runs), axis=-1) for a in (rows, inverse))
            without = [(run[0][len(rows) :], run[1]) for run in runs]
            runs = without * forks + list(map(strip, runs, *parts, strict=False))
            if forks and level < len(self._stages) - apart:
                xs, slacks = zip(*runs, strict=True)
                runs = [(jnp.concatenate(xs, axis=1), jnp.concatenate(slacks))]
        return [(x[0], slack) for x, slack in runs]

    def residual(self, row: Array) -> Array:
        """(m,) y - x'coef, for one row (p + 1,) of [X, y]."""
        return jnp.concatenate([x for x, _ in self._descend(row, jnp.zeros(()), leave_out=False)])

    def leverage(self, row: Array) -> Array:
        """(m,) x'(X'X)^-1 x."""
        return -jnp.concatenate([h for _, h in self._descend(row, jnp.zeros(()), leave_out=False)])

    def loo(self, rows: Array, slack: Array, summary: Callable[[Array], Array]) -> Array:
        """(m, ...) a `summary` of each model's leave-one-out residuals in `rows` (r, p + 1).

        It maps (models, r) to (models, ...). `slack` (r,) is 1 less the leverage in no columns.
        """
        runs = self._descend(rows.T, jnp.maximum(slack, least_slack()), leave_out=True)
        return jnp.concatenate([summary(x / slack) for x, slack in runs])

    def press(self, rows: Array, slack: Array) -> Array:
        """(m,) the sum of their squares."""
        return self.loo(rows, slack, lambda residuals: jnp.sum(residuals**2, axis=1))

    def coef(self, weights: Array) -> Array:
        """(p,) the weighted sum of the coefficients: `residual`, transposed."""
        slope = jax.vjp(self.residual, jnp.zeros(self.p + 1))[1](weights)[0][:-1]
        return 0 - slope

    def spread(self, weights: Array, scales: Array, centre: Array) -> Array:
        """(p, p) sum_m weights_m d_m d_m' + scales_m bread_m, with d_m = coef_m - `centre`.

        By back substitution, a column's coefficient is a combination of the later ones, plus an
        error whose variance is 1 over its pivot. So a node's second moments of (d, 1) follow from
        its children's, and the sum runs from the leaves to the root.
        """
        moments = weights[None, None]
        for rows, inverse, forks in reversed(self._stages):
            if forks:
                rows, inverse = (_fork(jnp.zeros_like(a), a) for a in (rows, inverse))
            moments, scales = (_merged(a, rows.shape[-1]) for a in (moments, scales))
            moments = _substitute(moments, rows, inverse * scales, centre[1 - rows.shape[1] :])
            if forks:
                moments, scales = (_merged(a, len(scales) // 2) for a in (moments, scales))
        return jnp.sum(moments[:-1, :-1], axis=-1)


def rows_of(problem: Problem) -> tuple[Array, Array]:
    """The `rows` and `slack` that `GivensTree.loo` takes."""
    return jnp.column_stack([problem.Xc, problem.yc]), 1 - base_leverage(problem)


def _check_memory(spec: Spec, roots: int, decided: int) -> None:
    undecided = [np.sum(spec.term_of >= t) for t in range(decided, len(spec.terms))]
    size = sum(roots * 2**t * int(p) * (int(p) + 1) for t, p in enumerate(undecided))
    if size + roots * np.sum(spec.term_of >= 0) ** 2 > _ROOM:
        raise ValueError(
            f"models='all' needs more than its limit of {_ROOM:,} working numbers for groups this "
            "wide. Put the widest groups first, move them to `keep`, or use Stepwise."
        )


def _fork(without: Array, within: Array) -> Array:
    return jnp.concatenate([without, within], axis=-1)


def _merged(a: Array, nodes: int) -> Array:
    """The sums over the descendants of each of so many nodes."""
    if a.shape[-1] == 2 * nodes:
        return a[..., :nodes] + a[..., nodes:]
    return jnp.sum(a.reshape(*a.shape[:-1], -1, nodes), axis=-2)


def _substitute(moments: Array, rows: Array, noise: Array, centre: Array) -> Array:
    """`moments`, with a row and a column in front for each of a stage's `rows`."""
    width, size = rows.shape[:2]
    slopes = -rows[:, :-1] * ~np.tri(width, size - 1, dtype=bool)[..., None]
    level = rows[:, -1] + jnp.sum(slopes * centre[:, None], axis=1) - centre[:width, None]
    combinations = jnp.concatenate([slopes, level[:, None]], axis=1)

    def step(moments: Array, i: Any, combination: Array, noise: Array) -> tuple[Array, None]:
        here = (np.arange(size) == width - 1 - i)[:, None]
        mixed = barrier(jnp.sum(combination[:, None] * moments, axis=0))
        mixed = barrier(jnp.where(here, jnp.sum(combination * mixed, axis=0) + noise, mixed))
        return jnp.where(here[:, None], mixed, jnp.where(here, mixed[:, None], moments)), None

    padded = jnp.pad(moments, ((width, 0), (width, 0), (0, 0)))
    return _scan(step, padded, combinations[::-1], noise[::-1])[0]


def _scan(step: Callable, state: Any, *arrays: Array) -> tuple[Any, Any]:
    """`lax.scan` of step(state, index, *entries), without a loop if there is one entry."""
    if len(arrays[0]) == 1:
        state, output = step(state, 0, *(a[0] for a in arrays))
        return state, jax.tree.map(lambda a: a[None], output)
    return lax.scan(lambda s, x: step(s, *x), state, (jnp.arange(len(arrays[0])), *arrays))


def _absorb(node: Array, weight: Array, x: Array, least: Array) -> tuple[Array, Array]:
    """Rotate the row x, of this squared scale, into the triangle. Also returns the rise in RSS."""

    def rotate(state: tuple, i: Any, row: Array, least: Array) -> tuple[tuple, Array]:
        weight, x = state
        pivot = row[i] + weight * x[i] ** 2
        counts = pivot > least  # the rank rule: an aliased column's row stays empty
        inverse = divide(1, pivot, counts)
        keeps, entry = jnp.where(counts, row[i] * inverse, 1), x[i] * counts
        rotated = keeps * row + weight * entry * inverse * x
        rotated = jnp.where(np.arange(len(x))[:, None] == i, pivot * counts, rotated)
        return (weight * keeps, x - entry * row), rotated

    if len(node):
        (weight, x), node = _scan(rotate, (weight, x), node, least)
    return node, weight * x[-1] ** 2


def _leave_out(node: Array, excess: Array, out: Any, least: Array) -> tuple[Array, Array]:
    """Each node without those of its first columns that `out` (columns, nodes) flags."""
    columns = np.arange(node.shape[1])[:, None]

    def step(state: tuple, j: Any, out: Array) -> tuple[tuple, None]:
        node, excess = state
        node, rise = _absorb(node, node[j, j] * out, node[j] * (columns > j), least)
        return (node, excess + rise), None

    nodes = max(len(excess), out.shape[1])
    start = jnp.broadcast_to(node, (*node.shape[:2], nodes)), jnp.broadcast_to(excess, nodes)
    return _scan(step, start, out)[0]


def _without(node: Array, excess: Array, width: int, least: Array) -> tuple[Array, Array]:
    """Each node without its first `width` columns."""
    if width == 1:
        node, rise = _absorb(node[1:, 1:], node[0, 0], node[0, 1:], least[1:])
        return node, excess + rise
    node, excess = _leave_out(node, excess, np.ones((width, 1), bool), least)
    return node[width:, width:], excess
