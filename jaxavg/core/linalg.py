"""Small dense linear algebra that is safe and quick under vmap.

Call these instead of `jnp.linalg`. On CPU, batched LAPACK calls wait on the thread pool that runs
them, and two at once can deadlock (jaxlib 0.10), so here a batch is a loop of single calls.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

T = TypeVar("T")


def eps() -> float:
    """The rounding unit of the precision in force."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def tiny() -> float:
    """A positive number that is negligible beside any data, and safe to divide by."""
    return float(jnp.finfo(jnp.result_type(float)).tiny) ** 0.75


def divide(a: Any, b: Any, where: Any) -> Array:
    """a / b where `where` holds and 0 elsewhere, with finite derivatives everywhere."""
    return jnp.where(where, a / jnp.where(where, b, 1), 0)


def poison(ok: Any) -> Array:
    """1, or NaN where not `ok`. Multiplying by it spoils derivatives too, unlike `where`."""
    return jnp.where(ok, 1.0, np.nan)


def when(needed: Any, compute: Callable[[], T], default: T) -> T:
    """`compute()` if `needed`, else `default`. Not differentiable.

    Under vmap `lax.cond` always runs both branches. A loop runs only if some member needs it.
    """
    return lax.while_loop(lambda s: s[0], lambda s: (False, compute()), (needed, default))[1]


def lapack(f: Callable) -> Callable:
    """Wrap a LAPACK call so that vmap loops over it on CPU. The result is not differentiable."""
    looped = jax.custom_batching.sequential_vmap(f)
    return wraps(f)(lambda *args: (looped if jax.default_backend() == "cpu" else f)(*args))


def batch_last(f: Callable) -> Callable:
    """Have vmap call `f` with the batch on a last axis, along which its loops then vectorise.

    `f` must broadcast over trailing axes. The result is not differentiable.
    """
    wrapped = jax.custom_batching.custom_vmap(f)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], *args: Array) -> tuple[Array, bool]:
        moved = (
            jnp.moveaxis(a, 0, -1) if b else a[..., None]
            for a, b in zip(args, batched, strict=True)
        )
        return jnp.moveaxis(wrapped(*moved), -1, 0), True

    return wrapped


def _lower(A: Array) -> Array:
    return lax.linalg.cholesky(A, symmetrize_input=False)


@jax.custom_jvp
@lapack
def invert_upper(R: Array) -> Array:
    """The inverse of an upper triangle."""
    return solve_triangular(R, jnp.eye(len(R), dtype=R.dtype), trans=1).T


@invert_upper.defjvp
def _invert_upper_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    inverse = invert_upper(*primals)
    return inverse, -inverse @ tangents[0] @ inverse


@jax.custom_jvp
@lapack
def cholesky(A: Array) -> Array:
    """The upper triangle R with R'R = A, or NaN if A is not positive definite."""
    return _lower(A).T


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


@jax.custom_jvp
@lapack
def solve_psd(A: Array, b: Array) -> Array:
    """The solution of A x = b, or NaN if A is not positive definite."""
    return cho_solve((_lower(A), True), b)


@solve_psd.defjvp
def _solve_psd_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    x = solve_psd(*primals)
    return x, invert_psd(primals[0]) @ (tangents[1] - tangents[0] @ x)


def restrict(A: Array, inside: Array) -> Array:
    """A on the rows and columns `inside`, and the identity elsewhere."""
    return jnp.where(inside[:, None] & inside, A, np.eye(len(A)))
