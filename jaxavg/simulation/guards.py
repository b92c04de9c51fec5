"""Identities that refuse to be differentiated where the derivative would be wrong."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


class DerivativeError(ValueError):
    """The derivative that was asked for cannot be estimated correctly."""


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def forbid(tree: Any, reason: str) -> Any:
    """`tree`, unless it depends on what is being differentiated."""
    return tree


@forbid.defjvp
def _forbid_jvp(reason: str, primals: tuple, tangents: tuple) -> tuple:
    raise DerivativeError(reason)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def once(x: Array, reason: str) -> Array:
    """`x`, with a first derivative and no second."""
    return x


@once.defjvp
def _once_jvp(reason: str, primals: tuple, tangents: tuple) -> tuple:
    return forbid(primals[0], reason), tangents[0]


@jax.custom_jvp
def tangent(x: Array) -> Array:
    """Zero, with the derivative of `x`. Unless that is taken, `x` is never computed."""
    return jnp.where(False, x, 0)  # unlike zeros_like, it is batched when x is


@tangent.defjvp
def _tangent_jvp(primals: tuple, tangents: tuple) -> tuple:
    return tangent(*primals), tangents[0]
