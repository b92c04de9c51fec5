"""What can be read off a traced program: its size, and where its inputs go."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

# Operations whose result jumps as a real input moves. Tests for equality hold almost nowhere.
_STEPS = {
    "lt",
    "le",
    "gt",
    "ge",
    "floor",
    "ceil",
    "round",
    "sign",
    "rem",
    "argmax",
    "argmin",
    "top_k",
}


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def largest_array(closed: Any) -> int:
    """The bytes in the largest array that a traced program makes."""
    equations = _equations(closed.jaxpr)
    arrays = [var.aval for equation in equations for var in equation.outvars]
    return max((array.size * array.dtype.itemsize for array in arrays), default=1)


class Flow(NamedTuple):
    """Sources are the positions of the input's leaves, and a negative number per random draw."""

    sources: Any  # the output's pytree, with a frozenset of sources for each leaf
    jumps: set[int]  # the sources that reach an operation that can jump

    @property
    def reads(self) -> set[int]:
        return set().union(*jax.tree.leaves(self.sources))


def flow(f: Callable, tree: Any) -> Flow:
    """Follow the leaves of `tree` through `f`. Inside loops it may see links that are not there."""
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(tree)
    jumps: set[int] = set()
    draws = itertools.count(-1, -1)

    def follow(jaxpr: Any, inputs: list[frozenset]) -> list[frozenset]:
        known = dict(zip(jaxpr.invars, inputs, strict=True))

        def read(var: Any) -> frozenset:
            return frozenset() if isinstance(var, core.Literal) else known.get(var, frozenset())

        for equation in jaxpr.eqns:
            name, sources = equation.primitive.name, list(map(read, equation.invars))
            inner, joined = (
                list(core.jaxprs_in_params(equation.params)),
                frozenset().union(*sources),
            )
            if name == "jit":
                known.update(zip(equation.outvars, follow(inner[0], sources), strict=True))
                continue
            if not name.startswith("custom_"):  # its author vouches for its derivative
                for body in inner:
                    given = [joined if _is_real(var) else frozenset() for var in body.invars]
                    joined = joined.union(*follow(body, given))
            if _can_jump(equation):
                jumps.update(joined)
            if name in ("random_bits", "random_gamma"):
                joined |= {next(draws)}
            known.update(dict.fromkeys(equation.outvars, joined))
        return list(map(read, jaxpr.outvars))

    outputs = follow(closed.jaxpr, [frozenset([i]) for i in range(len(closed.jaxpr.invars))])
    return Flow(jax.tree.unflatten(jax.tree.structure(shapes), outputs), jumps)


def _is_real(var: Any) -> bool:
    return jnp.issubdtype(var.aval.dtype, jnp.floating)


def _can_jump(equation: Any) -> bool:
    name = equation.primitive.name
    if not any(map(_is_real, equation.invars)):
        return False
    if name == "convert_element_type":
        return jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.integer)
    return name in _STEPS or (name == "sort" and len(equation.invars) > 1)
