"""Control over what vmap does, where its default is slow or unsafe. Not differentiable."""

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap, sequential_vmap


@custom_vmap
def anywhere(flag: Array) -> Array:
    """`flag`, or under vmap whether any member of the batch has it set."""
    return flag


@anywhere.def_vmap
def _anywhere_vmap(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return anywhere(jnp.any(flags)), False


def when[T](needed: Any, compute: Callable[[], T], default: T) -> T:
    """`compute()` if `needed`, else `default`. A batch in which none needs it skips it."""

    def some() -> T:
        return jax.tree.map(partial(jnp.where, needed), compute(), default)

    return lax.cond(anywhere(jnp.asarray(needed)), some, lambda: default)


def looped(f: Callable, in_batch: Callable | None = None) -> Callable:
    """Have vmap loop over `f` on CPU, or over `in_batch`, which must compute the same.

    Every LAPACK call needs this: batched ones wait on the thread pool that runs them, where two at
    once can deadlock.
    """
    loop = sequential_vmap(in_batch or f)
    if in_batch:
        each, loop = loop, custom_vmap(f)

        @loop.def_vmap
        def rule(size: int, batched: list, *args: Any) -> tuple[Any, Any]:
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            result = jax.vmap(each, axes)(*args)
            return result, jax.tree.map(lambda _: True, result)

    return wraps(f)(lambda *args: (loop if jax.default_backend() == "cpu" else f)(*args))


def search[T](f: Callable[[], T]) -> T:
    """`f()`, for a loop whose length depends on the data. It passes on no derivative.

    On CPU vmap runs the members one by one, so that none waits for the slowest.
    """
    constants, run = jax.jit(f).trace().closure_convert()
    return looped(run)(lax.stop_gradient(constants))


def batch_last(f: Callable, single: Callable) -> Callable:
    """`single`, but on CPU vmap calls `f` once, with all batches on a last axis that vectorises.

    An argument that is not batched has length 1 there.
    """

    def on_flat_batch(depth: int, *args: Array) -> Any:
        if depth == 0:
            return single(*args)
        batch = jnp.broadcast_shapes(*(a.shape[-depth:] for a in args))

        def flat(a: Array) -> Array:
            core = a.shape[:-depth]
            a = a if math.prod(a.shape[-depth:]) == 1 else jnp.broadcast_to(a, core + batch)
            return a.reshape(*core, math.prod(a.shape[-depth:]))

        def shaped(a: Array) -> Array:
            core = a.shape[:-1]
            return jnp.broadcast_to(a, (*core, math.prod(batch))).reshape(core + batch)

        return jax.tree.map(shaped, f(*map(flat, args)))

    def call(depth: int, *args: Array) -> Any:
        wrapped = custom_vmap(partial(on_flat_batch, depth))

        @wrapped.def_vmap
        def rule(size: int, batched: list[bool], *args: Array) -> tuple[Any, Any]:
            pairs = zip(args, batched, strict=True)
            moved = (jnp.moveaxis(a, 0, -1) if b else a[..., None] for a, b in pairs)
            result = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), call(depth + 1, *moved))
            return result, jax.tree.map(lambda _: True, result)

        return wrapped(*args)

    return lambda *args: call(0, *args) if jax.default_backend() == "cpu" else single(*args)
