"""Triangular solves that need no inverse, unless many of them share one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap


@jax.jit
def solve_upper(R: Array, inverse: Array, b: Array) -> Array:
    """`inverse` @ b. The inverse of R costs many solves, and is not computed unless it is used."""
    return lax.custom_linear_solve(
        partial(jnp.matmul, R),
        b,
        lambda _, b: _solver(upper=True)(R, inverse, b),
        lambda _, b: _solver(upper=False)(R.T, inverse.T, b),
    )


def _solver(upper: bool) -> Callable:
    """A function of a triangle, its inverse and a right side, with the same leading axes."""

    @custom_vmap
    def solve(T: Array, inverse: Array, b: Array) -> Array:
        places = np.arange(b.shape[-1])

        def substitute(x: Array, j: Any) -> tuple[Array, None]:
            entry = (b[..., j] - jnp.sum(T[..., j, :] * x, axis=-1)) / T[..., j, j]
            return jnp.where(places == j, entry[..., None], x), None

        return lax.scan(substitute, jnp.zeros_like(b), places, reverse=upper)[0]

    @solve.def_vmap
    def rule(size: int, batched: list[bool], T: Array, inverse: Array, b: Array) -> tuple:
        if not batched[0]:
            return jax.vmap(jnp.matvec, (None, 0))(inverse, b), True
        return solve(T, inverse, jnp.broadcast_to(b, T.shape[:-1])), True

    return solve
