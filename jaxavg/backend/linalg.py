"""Small dense linear algebra that is safe and quick under vmap. Use it instead of `jnp.linalg`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxavg.backend.batching import batch_last, looped

UNROLLED = 8  # up to this order, a batch is quicker by elimination than by a LAPACK call each


def eps() -> float:
    """The rounding unit of the precision in force."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def tiny() -> float:
    """A positive number that is negligible beside any data, and safe to divide by."""
    return float(jnp.finfo(jnp.result_type(float)).tiny) ** 0.75


def divide(a: Any, b: Any, where: Any) -> Array:
    """a / b where `where` holds and 0 elsewhere, with finite derivatives everywhere."""
    return jnp.where(where, a / jnp.where(where, b, 1), 0)


def barrier[T](x: T) -> T:
    """`x`, computed once. On CPU, XLA would repeat it inside each use, and may not vectorise it."""
    return lax.optimization_barrier(x) if jax.default_backend() == "cpu" else x


def poison(ok: Any) -> Array:
    """1, or NaN where not `ok`. Multiplying by it spoils derivatives too, unlike `where`."""
    return jnp.where(ok, 1.0, np.nan)


def spoilt(value: Array, ok: Any) -> Array:
    """`value * poison(ok)` for a value that may be a truth value: XLA makes False * NaN zero."""
    factor = poison(ok)
    return value * factor + (factor - 1)


@jax.custom_jvp
def gradient_only(x: Array) -> Array:
    """Zero, with the derivative of `x`. Unless that is taken, `x` is never computed."""
    return jnp.where(False, x, 0)  # unlike zeros_like, it is batched when x is


@gradient_only.defjvp
def _gradient_only_jvp(primals: tuple, tangents: tuple) -> tuple:
    return gradient_only(*primals), tangents[0]


def diagonal(A: Array) -> Array:
    """`jnp.diagonal`, without the gather, which XLA cannot fuse."""
    return A.ravel()[:: len(A) + 1]


def lower_factor(A: Array) -> Array:
    """Cholesky's L, from one LAPACK call. The transpose of A is already in its order."""
    return lax.linalg.cholesky(A.T, symmetrize_input=False)


@jax.custom_jvp
@looped
def invert_upper(R: Array) -> Array:
    """The inverse of an upper triangle."""
    return solve_triangular(R.T, jnp.eye(len(R), dtype=R.dtype), lower=True).T


@invert_upper.defjvp
def _invert_upper_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    inverse = invert_upper(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


@jax.custom_jvp
@looped
def cholesky(A: Array) -> Array:
    """The upper triangle R with R'R = A, or NaN if A is not positive definite."""
    return lower_factor(A).T


@cholesky.defjvp
def _cholesky_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    R = cholesky(*primals)
    inverse = invert_upper(R)
    change = inverse.T @ (tangents[0] + tangents[0].T) @ inverse / 2
    return R, change * (np.tri(len(R)).T - np.eye(len(R)) / 2) @ R


def solve_with_pivots(A: Array, b: Array) -> tuple[Array, Array]:
    """Solve A x = b for a symmetric A (m, m) and b (m, k). Not differentiable.

    Returns x and the (m,) pivots of the elimination. In a Gram matrix, a pivot is the sum of
    squares that its column keeps after the earlier ones. Unless all are positive, x is NaN.
    """
    if 0 < len(A) <= UNROLLED:
        return batch_last(_by_elimination, _by_cholesky)(A, b)
    return looped(_by_cholesky)(A, b)


def _by_cholesky(A: Array, b: Array) -> tuple[Array, Array]:
    lower = lower_factor(A)
    return cho_solve((lower, True), b), diagonal(lower) ** 2


def _by_elimination(A: Array, b: Array) -> tuple[Array, Array]:
    """The same for a batch on the last axis, with an array for each entry of A."""
    m, rows, x = len(A), [list(row) for row in A], list(b)
    inverse = []
    for j in range(m):
        inverse.append(1 / jnp.where(rows[j][j] > 0, rows[j][j], np.nan))
        for i in range(j + 1, m):
            factor = rows[j][i] * inverse[j]
            rows[i][i:] = [a - factor * b for a, b in zip(rows[i][i:], rows[j][i:], strict=True)]
            x[i] -= factor * x[j]
    for j in reversed(range(m)):
        x[j] = (x[j] - sum(rows[j][i] * x[i] for i in range(j + 1, m))) * inverse[j]
    # Of an inverse, a caller may read only the diagonal, and then the rest is never computed.
    solution = jnp.stack(x) if b.shape[1] == m else barrier(jnp.stack(x))
    return solution, 1 / jnp.stack(inverse)


@jax.custom_jvp
def solve_psd(A: Array, b: Array) -> Array:
    """The solution of A x = b, for b (m,) or (m, k), or NaN if A is not positive definite."""
    return solve_with_pivots(A, b[:, None] if b.ndim == 1 else b)[0].reshape(b.shape)


@solve_psd.defjvp
def _solve_psd_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    x = solve_psd(*primals)
    return x, invert_psd(primals[0]) @ (tangents[1] - tangents[0] @ x)


def invert_psd(A: Array) -> Array:
    """The inverse of a positive definite matrix."""
    return solve_psd(A, jnp.eye(len(A)))


def inverse_diagonal(A: Array) -> Array:
    """The diagonal of `invert_psd(A)`, which for a large A takes half the work."""
    if len(A) <= UNROLLED:
        return diagonal(invert_psd(A))
    return jnp.sum(invert_upper(cholesky(A)) ** 2, axis=1)


@looped
def eigenvalues(A: Array) -> Array:
    """Of a symmetric matrix. Not differentiable."""
    return jnp.linalg.eigvalsh(A, symmetrize_input=False)


def minima(*vectors: Array) -> tuple[Array, ...]:
    """The least entry of each vector, or whether all its entries are true. Not differentiable.

    This compiles to one kernel. XLA makes three of each long reduction that stands alone.
    """
    tops = tuple(np.array(True if v.dtype == bool else np.inf, v.dtype) for v in vectors)
    return lax.reduce(vectors, tops, lambda a, b: jax.tree.map(jnp.minimum, a, b), [0])


def largest(values: Array, count: int) -> Array:
    """The places of the `count` largest `values` to single precision, with ties in order."""
    return lax.top_k(values.astype(np.float32), count)[1]  # in float64, XLA would sort them all


def restrict(A: Array, inside: Array, ridge: Any = 0.0) -> Array:
    """A + diag(ridge) on the rows and columns `inside`, and the identity elsewhere."""
    return jnp.where(inside[:, None] & inside, A, 0) + jnp.diag(jnp.where(inside, ridge, 1))
