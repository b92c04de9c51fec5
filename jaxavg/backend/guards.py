"""Identities that refuse to be differentiated where the derivative would be wrong."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
from jax import Array

from jaxavg.backend.jaxprs import flow


class DerivativeError(ValueError):
    """The derivative that was asked for cannot be estimated correctly."""


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def forbid(tree: Any, reason: str) -> Any:
    """`tree`, unless it depends on what is being differentiated."""
    return tree


@forbid.defjvp
def _forbid_jvp(reason: str, primals: tuple, tangents: tuple) -> tuple:
    raise DerivativeError(reason)


def sealed(f: Callable[[], Any], reason: str, only: Literal["jumps", "edges"] | None = None) -> Any:
    """`f()`, with `forbid` on all that it closes over, or `only` on that part of its `Flow`.

    A guard on the result would not do: a threshold passes on no derivative, and so trips none.
    """
    closed, shapes = jax.make_jaxpr(f, return_shape=True)()
    evaluate = partial(jax.core.eval_jaxpr, closed.jaxpr)
    risky = getattr(flow(evaluate, closed.consts), only) if only else range(len(closed.consts))
    inputs = [forbid(x, reason) if i in risky else x for i, x in enumerate(closed.consts)]
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(inputs))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def once(x: Array, reason: str) -> Array:
    """`x`, with a first derivative and no second."""
    return x


@once.defjvp
def _once_jvp(reason: str, primals: tuple, tangents: tuple) -> tuple:
    return forbid(primals[0], reason), tangents[0]
