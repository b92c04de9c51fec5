"""The rotations in A = U S V', for a square A of full rank, safe under vmap and differentiable."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.batching import looped
from jaxavg.backend.linalg import divide


@looped
def _svd(A: Array) -> tuple[Array, Array, Array]:
    """U, the diagonal of S, and V'. LAPACK may never return from a matrix that is not finite."""
    U, values, Vt = jnp.linalg.svd(jnp.where(jnp.isfinite(A), A, 0))
    return U, values, Vt


@jax.custom_jvp
def polar(A: Array) -> Array:
    """U V', the rotation nearest to A. It is smooth where singular values tie."""
    U, _, Vt = _svd(A)
    return U @ Vt


@polar.defjvp
def _polar_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (A,), (dA,) = primals, tangents
    Q, (_, values, Vt) = polar(A), _svd(lax.stop_gradient(A))
    H = Q.T @ A
    # Q'dQ solves a Lyapunov equation. As a linear solve, it can be differentiated again.
    turn = lax.custom_linear_solve(
        lambda W: H @ W + W @ H,
        Q.T @ dA - dA.T @ Q,
        lambda _, B: Vt.T @ (Vt @ B @ Vt.T / (values[:, None] + values)) @ Vt,
        symmetric=True,
    )
    return Q, Q @ turn


@jax.custom_jvp
def left_singular_vectors(A: Array) -> Array:
    """U. It has no derivative in A where singular values tie."""
    return _svd(A)[0]


@left_singular_vectors.defjvp
def _left_singular_vectors_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    (A,), (dA,) = primals, tangents
    U = left_singular_vectors(A)
    rotated = U.T @ A
    squares, change = jnp.sum(rotated**2, axis=1), U.T @ dA @ rotated.T
    apart = ~np.eye(len(A), dtype=bool)
    return U, U @ divide(change + change.T, squares - squares[:, None], apart)
