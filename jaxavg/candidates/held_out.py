"""Each row's residual under every model, when a block of rows around it is left out of the fit.

No fit reads the rows again. With [1, X] = Q R, the rows outside a block B have the triangle S R,
where S'S = I - Q_B'Q_B, and every model follows from that triangle. At full rank this is the
identity (I - H_BB)^-1 e_B. A pivot of S that vanishes marks a column that the block alone
determines, which is then aliased as it would be in a refit.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag

from jaxavg.backend.linalg import diagonal, divide, invert_upper, restrict
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.listed import Listed
from jaxavg.candidates.subsets import Subsets
from jaxavg.leastsq.factor import Factor, rank_tolerance
from jaxavg.leastsq.leverage import least_slack
from jaxavg.leastsq.problem import Drawn, Problem

_BATCH = 2**18  # numbers in the working arrays of the blocks that are taken at once
_TABLE = 2**28  # residuals, which then take 2 GB


def residuals_by_fold(candidates: Candidates, labels: Array, folds: int) -> Array:
    """(rows, m), without the rows of the same label (rows,), of which there are at most `folds`.

    Folds may differ in size, so each is cut into tiles of one size.
    """
    basis, rows = _rows(candidates)
    counts, size = _counts(candidates.problem), -(-len(labels) // folds)
    order, places = jnp.argsort(labels), np.arange(len(labels))
    starts = jnp.append(True, jnp.diff(labels[order]) != 0)
    slot = (places - lax.cummax(starts * places)) % size
    tile = jnp.cumsum(slot == 0) - 1
    members = jnp.full((2 * folds, size), len(labels)).at[tile, slot].set(order)
    fold = jnp.zeros(2 * folds, int).at[tile].set(jnp.cumsum(starts) - 1)

    tiles = _take(basis, members)
    products = jax.ops.segment_sum(tiles.mT @ tiles, fold, folds)
    sizes = jax.ops.segment_sum(jnp.sum(_take(counts, members), axis=1), fold, folds)

    def of_tile(i: Array) -> Array:
        return _residuals(candidates, products[fold[i]], sizes[fold[i]], _take(rows, members[i]))

    by_tile = _in_batches(of_tile, 2 * folds, tile[-1] + 1, _work(candidates, size))
    return by_tile[tile, slot][jnp.argsort(order)]


def residuals_with_gap(candidates: Candidates, gap: int) -> Array:
    """(rows, m), without the row and `gap` on each side of it. Rows of weight 0 do not count."""
    counts = _counts(candidates.problem)
    order = jnp.argsort(1 - counts, stable=True)
    basis, rows = (a[order] for a in _rows(candidates))
    basis, counts = (jnp.insert(a, np.zeros(gap, int), 0, axis=0) for a in (basis, counts[order]))

    def of_row(i: Array) -> Array:
        block, counted = (_take(a, i + np.arange(2 * gap + 1)) for a in (basis, counts))
        return _residuals(candidates, block.T @ block, jnp.sum(counted), rows[i][None])[0]

    by_row = _in_batches(of_row, len(rows), candidates.n, _work(candidates, 2 * gap + 1))
    return by_row[jnp.argsort(order)]


def _rows(candidates: Candidates) -> tuple[Array, Array]:
    """[Q, e] and [1, X, y], both (rows, p + 2) and weighted. e is the full model's residual."""
    problem = candidates.problem
    if len(problem.y) * len(candidates.k) > _TABLE:
        raise ValueError(
            f"With folds or gap, the rows times the models are limited to {_TABLE:,}. "
            "Use 'nested', or fewer terms."
        )
    ones = problem.weigh(jnp.full(len(problem.y), problem.spec.intercept / problem.n**0.5))
    basis = jnp.column_stack([ones, problem.Xc @ problem.factor.inverse, problem.residuals])
    return basis, jnp.column_stack([ones, problem.Xc, problem.yc])


def _counts(problem: Problem) -> Array:
    return jnp.ones(len(problem.y)) if problem.weight is None else 1.0 * (problem.weight > 0)


def _take(a: Array, places: Array) -> Array:
    """Rows, and zeros past the end."""
    return jnp.take(a, places, axis=0, mode="fill", fill_value=0)


def _residuals(candidates: Candidates, products: Array, size: Array, rows: Array) -> Array:
    """(r, m) in these `rows`, without a block of `size` rows whose [Q, e] has these `products`."""
    problem, full = candidates.problem, candidates.problem.factor
    spanned = jnp.diag(jnp.append(problem.spec.intercept, full.active) * 1.0)
    root = _root(jnp.pad(spanned, ((0, 0), (0, 1))) - products[:-1], problem.n - size)
    triangle = root[:, :-1] @ block_diag(1.0, full.r)
    z = root[:, 1:-1] @ full.z + root[:, -1]
    # The first row holds the means of the rest of the data, and the others their centred factor.
    means = divide(jnp.append(triangle[0, 1:], z[0]), triangle[0, 0], triangle[0, 0] > 0)
    centred = rows[:, 1:] - rows[:, :1] * means
    r = triangle[1:, 1:]
    r *= jnp.sum(r**2, axis=0) > rank_tolerance() ** 2 * problem.squares
    active = diagonal(r) != 0
    factor = Factor(r, invert_upper(restrict(r, active)) * active, active, z[1:], jnp.zeros(()))
    rest = Problem(problem.spec, r, z[1:], problem.n, drawn=Drawn(factor, means[:-1], means[-1]))
    if isinstance(candidates, Subsets):
        return jax.vmap(Subsets(rest).tree.residual)(centred)
    coefs = problem.spec.arrange(type(candidates)(rest, candidates.matrix).coefs)
    return centred[:, -1:] - centred[:, :-1] @ coefs.T


def _root(A: Array, most: Array) -> Array:
    """Cholesky's rows for A (d, d + 1), of which at `most` so many count. The others are 0."""
    columns = np.arange(A.shape[1])

    def step(state: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        rest, room = state
        counts = (rest[j, j] > least_slack()) & (room > 0)
        row = rest[j] * (counts & (columns >= j)) / jnp.sqrt(jnp.where(counts, rest[j, j], 1))
        return (rest - jnp.outer(row[:-1], row), room - counts), row

    return lax.scan(step, (A, most), jnp.arange(len(A)))[1]


def _work(candidates: Candidates, rows: int) -> int:
    """Roughly, the numbers that one block holds."""
    m, d = len(candidates.k), candidates.problem.spec.p + 2
    return rows * (m + d) + d * (d + m * (d if isinstance(candidates, Listed) else 1))


def _in_batches(f: Callable[[Array], Array], count: int, needed: Array, work: int) -> Array:
    """f(i) for i up to `count`. From `needed` on it may be 0."""
    size = min(max(_BATCH // work, 1), count)
    places = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
    batched = jax.jit(jax.vmap(f))

    @jax.checkpoint
    def batch(places: Array) -> Array:
        nothing = jnp.zeros_like(batched.eval_shape(places))
        return lax.cond(places[0] < needed, batched, lambda _: nothing, places)

    results = lax.map(batch, places)
    return results.reshape(places.size, *results.shape[2:])[:count]
