"""Small dense linear algebra that is safe and quick under vmap. Use it instead of `jnp.linalg`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from jaxavg.backend.batching import batch_last, looped

_SMALL = 16  # up to this order, a batch is quicker by elimination than by a LAPACK call each


def eps() -> float:
    """The rounding unit of the precision in force."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def tiny() -> float:
    """A positive number that is negligible beside any data, and safe to divide by."""
    return float(jnp.finfo(jnp.result_type(float)).tiny) ** 0.75


def divide(a: Any, b: Any, where: Any) -> Array:
    """a / b where `where` holds and 0 elsewhere, with finite derivatives everywhere."""
    return jnp.where(where, a / jnp.where(where, b, 1), 0)


def barrier(x: Array) -> Array:
    """`x`, computed once. On CPU, XLA would repeat it inside each use, and may not vectorise it."""
    return lax.optimization_barrier(x) if jax.default_backend() == "cpu" else x


def poison(ok: Any) -> Array:
    """1, or NaN where not `ok`. Multiplying by it spoils derivatives too, unlike `where`."""
    return jnp.where(ok, 1.0, np.nan)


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


def invert_psd(A: Array) -> Array:
    """The inverse of a positive definite matrix."""
    inverse = invert_upper(cholesky(A))
    return inverse @ inverse.T


def _solve_one(A: Array, b: Array) -> Array:
    return cho_solve((lower_factor(A), True), b)


def _solve_batch(A: Array, b: Array) -> Array:
    """Gaussian elimination on A (m, m, batch) and b (m, batch)."""
    m, zeros = len(A), jnp.zeros(max(A.shape[-1], b.shape[-1]))

    def pivot(rest: Array, j: Any) -> tuple[Array, Array, Array]:
        return rest, rest[j, :m], rest[j] / rest[j, j] * poison(rest[j, j] > 0)

    # The divided row is carried, or XLA would divide again for every entry that it updates.
    def eliminate(state: tuple, j: Array) -> tuple[tuple, Array]:
        rest, column, row = state
        return pivot(rest - column[:, None] * row, jnp.minimum(j + 1, m - 1)), row

    def substitute(rest: Array, given: tuple) -> tuple[Array, Array]:
        return rest - given[1] * rest[given[0]], rest[given[0]]

    augmented = jnp.concatenate([A + zeros, (b + zeros)[:, None]], axis=1)
    rows = lax.scan(eliminate, pivot(augmented, 0), jnp.arange(m))[1]
    return lax.scan(
        substitute, rows[:, m], (jnp.arange(m), rows[:, :m].swapaxes(0, 1)), reverse=True
    )[1]


@jax.custom_jvp
def solve_psd(A: Array, b: Array) -> Array:
    """The solution of A x = b, or NaN if A is not positive definite."""
    small = b.ndim == 1 and 0 < len(b) <= _SMALL
    return (batch_last(_solve_batch, _solve_one) if small else looped(_solve_one))(A, b)


@solve_psd.defjvp
def _solve_psd_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    x = solve_psd(*primals)
    return x, invert_psd(primals[0]) @ (tangents[1] - tangents[0] @ x)


def restrict(A: Array, inside: Array, ridge: Any = 0.0) -> Array:
    """A + diag(ridge) on the rows and columns `inside`, and the identity elsewhere."""
    return jnp.where(inside[:, None] & inside, A, 0) + jnp.diag(jnp.where(inside, ridge, 1))
