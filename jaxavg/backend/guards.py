"""Identities that refuse to be differentiated where the derivative would be wrong."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import jax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxavg.backend.jaxprs import flow


class DerivativeError(ValueError):
    """The derivative of risk that was asked for cannot be estimated correctly.

    The message says why. `sensitivity(steps=)` takes finite differences instead.

    >>> import jax, jaxavg as ja
    >>> def size(lam):
    ...     dgp, key = ja.LinearDGP(n=20, beta=[0.5]), jax.random.key(0)
    ...     return ja.risk(dgp, ja.Lasso(lam), key, reps=10, metric="size")
    >>> jax.grad(size)(0.1)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    jaxavg.backend.guards.DerivativeError: This risk jumps in the estimator's parameters...
    """


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def forbid(tree: Any, reason: str) -> Any:
    """`tree`, unless it depends on what is being differentiated."""
    return tree


@forbid.defjvp
def _forbid_jvp(reason: str, primals: tuple, tangents: tuple) -> tuple:
    raise DerivativeError(reason)


def guarded[T](
    f: Callable[[], T],
    reason: str,
    only: Literal["jumps", "edges"] | None = None,
    unless_continuous: Sequence[Array] = (),
) -> T:
    """`f()`, with `forbid` on all that it closes over, or `only` on that part of its `Flow`.

    A guard on the result would not do: a threshold passes on no derivative, and so trips none.

    Args:
        unless_continuous: values that are forbidden only if they reach a jump.
    """
    jaxpr, shapes = jax.make_jaxpr(lambda: f(), return_shape=True)()
    evaluate, inputs = partial(jax.core.eval_jaxpr, jaxpr), jaxpr.consts
    spared = {i for i, x in enumerate(inputs) if only or id(x) in map(id, unless_continuous)}
    if spared:
        spared -= getattr(flow(evaluate, inputs, past_equalities=False), only or "jumps")
    inputs = [x if i in spared else forbid(x, reason) for i, x in enumerate(inputs)]
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(inputs))


def on_differentiation[T](tree: T, factors: Callable[[T, list[int]], dict[int, Array]]) -> T:
    """`tree`. Only if it is differentiated, `factors` runs, and multiplies some derivatives.

    `factors` gets the tree's value and the positions of the leaves that are being differentiated,
    and returns a factor for any of those positions.
    """
    leaves, structure = jax.tree.flatten(tree)

    @jax.custom_jvp
    def identity(leaves: list) -> list:
        return leaves

    def rule(primals: tuple[list], tangents: tuple[list]) -> tuple[list, list]:
        moving = [i for i, t in enumerate(*tangents) if not isinstance(t, SymbolicZero)]
        found = factors(jax.tree.unflatten(structure, lax.stop_gradient(*primals)), moving)
        return primals[0], [t * found[i] if i in found else t for i, t in enumerate(*tangents)]

    identity.defjvp(rule, symbolic_zeros=True)
    return jax.tree.unflatten(structure, identity(leaves))


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def once(x: Array, reason: str) -> Array:
    """`x`, with a first derivative and no second."""
    return x


@once.defjvp
def _once_jvp(reason: str, primals: tuple, tangents: tuple) -> tuple:
    return forbid(primals[0], reason), tangents[0]
