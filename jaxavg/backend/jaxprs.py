"""What can be read off a traced program: its size, and where its inputs go."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

_STEPS = {"floor", "ceil", "round", "sign", "rem", "top_k"}
_EQUALITIES = {"eq", "ne", "eq_to", "is_finite"}  # they change on no interval
_INFINITY = -1


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Those inside loops, branches and calls too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def largest_array(jaxpr: core.Jaxpr) -> int:
    """The bytes in the largest array that a traced program makes, apart from raw random bits.

    Those either become numbers of the same shape, or are the scrambles that all replications share.
    """
    arrays: list = [var.aval for equation in equations(jaxpr) for var in equation.outvars]
    return max((a.size * a.dtype.itemsize for a in arrays if a.dtype != np.uint32), default=1)


def has_axis_of_length(jaxpr: core.Jaxpr, length: int) -> bool:
    """Whether any array that a traced program makes has one."""
    arrays: list = [var.aval for equation in equations(jaxpr) for var in equation.outvars]
    return any(length in array.shape for array in arrays)


class Flow(NamedTuple):
    """A source is the position of one of the input's leaves, or a negative number for the rest."""

    sources: Any  # the output's pytree, with a frozenset of sources for each leaf
    jumps: set[int]  # the sources that reach an operation that can jump
    edges: set[int]  # those among them that switch an infinity on, as at the edge of a support

    @property
    def reads(self) -> set[int]:
        return set().union(*jax.tree.leaves(self.sources))


def has_random_draw(sources: frozenset[int]) -> bool:
    return any(source < _INFINITY for source in sources)


def flow(f: Callable, tree: Any, past_equalities: bool = True) -> Flow:
    """Follow the leaves of `tree` through `f`. Inside loops it may see links that are not there.

    Args:
        past_equalities: whether a test such as `x == 0` passes on the sources of x.
    """
    # A new function, for JAX would reuse the trace of one that it knows.
    closed, shapes = jax.make_jaxpr(lambda tree: f(tree), return_shape=True)(tree)
    jumps: set[int] = set()
    edges: set[int] = set()
    draws = itertools.count(_INFINITY - 1, -1)

    def follow(jaxpr: Any, inputs: list[frozenset]) -> list[frozenset]:
        reached = dict(zip(jaxpr.invars, inputs, strict=True))

        def read(var: Any) -> frozenset:
            if isinstance(var, core.Literal):
                return frozenset([_INFINITY] if _is_real(var) and np.isinf(var.val).any() else [])
            return reached.get(var, frozenset())

        for equation in jaxpr.eqns:
            name, sources = equation.primitive.name, list(map(read, equation.invars))
            inner = list(core.jaxprs_in_params(equation.params))
            joined = frozenset().union(*sources)
            if name == "jit":
                reached.update(zip(equation.outvars, follow(inner[0], sources), strict=True))
                continue
            if not name.startswith("custom_"):  # its author vouches for its derivative
                for body in inner:
                    given = [joined if _is_real(var) else frozenset() for var in body.invars]
                    joined = joined.union(*follow(body, given))
            if not inner and _can_jump(equation):
                jumps.update(joined)
            if name == "select_n" and any(_INFINITY in branch for branch in sources[1:]):
                edges.update(sources[0] & jumps)
            if name in ("random_bits", "random_gamma"):
                joined |= {next(draws)}
            if name in _EQUALITIES and not past_equalities:
                joined = frozenset()
            reached.update(dict.fromkeys(equation.outvars, joined))
        return list(map(read, jaxpr.outvars))

    outputs = follow(closed, [frozenset([i]) for i in range(len(closed.invars))])
    return Flow(jax.tree.unflatten(jax.tree.structure(shapes), outputs), jumps, edges)


def _is_real(var: Any) -> bool:
    return jnp.issubdtype(var.aval.dtype, jnp.floating)


def _can_jump(equation: Any) -> bool:
    """Whether it is a step function, or turns real numbers into discrete ones."""
    name, outputs = equation.primitive.name, equation.outvars
    if name in _EQUALITIES or not any(map(_is_real, equation.invars)):
        return False
    if name == "convert_element_type":
        return jnp.issubdtype(outputs[0].aval.dtype, jnp.integer)
    return (
        name in _STEPS or not any(map(_is_real, outputs)) or (name == "sort" and len(outputs) > 1)
    )
