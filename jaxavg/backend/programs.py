"""Traced programs that are known by what they compute.

`jax.jit` knows a function by its identity, so it goes on using the old value of a variable that a
notebook has since changed. Users' code is therefore traced anew at every call, and the compiled
program is looked up by a hash of that trace. The arrays that it closes over become arguments.

A program holds only what its results need, so code may trace more than it will use.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import jax
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr
from jax.tree import static

from jaxavg.backend.fingerprint import fingerprint, hash_of_values
from jaxavg.backend.memory_maps import make_room
from jaxavg.backend.options import full_precision
from jaxavg.backend.pytrees import is_ours

_UNSEEDED = (
    "Your code gave another program each time that it was traced, as it does when it draws from "
    "numpy.random or `random`. Such a draw is made once, and shared by every replication. Draw "
    "with jax.random instead: from `key` in a DGP, and from `data.key` in an estimator."
)
_repeatable: set[str] = set()  # the hashes that two traces in a row have given


@dataclass(frozen=True)
class _Code:
    """A function of the constants and then the leaves, equal to any that computes the same."""

    digest: str
    hidden: tuple  # what a hash cannot cover, such as callbacks
    result: Any  # the result's structure
    jaxpr: Any = field(compare=False)
    shapes: Any = field(compare=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Program:
    """A traced function. It is a pytree, so it can be an argument of a jitted function.

    Call it with arguments like those that it was traced on, or with their leaves.
    """

    constants: list
    code: _Code = static()

    def __call__(self, *arguments: Any) -> Any:
        results = core.jaxpr_as_fun(self.jaxpr)(*self.constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.code.result, results)

    def given(self, *arguments: Any) -> Program:
        """The function of the remaining arguments. The leaves of these join the constants."""
        return Program([*self.constants, *jax.tree.leaves(arguments)], self.code)

    @property
    def jaxpr(self) -> Any:
        return self.code.jaxpr

    @property
    def shapes(self) -> Any:
        """The result, with a shape and a type in place of each array."""
        return self.code.shapes

    @property
    def hash(self) -> str:
        """Of the code and its constants. One version of JAX gives it in any process."""
        return hash_of_values(self.code.digest, self.constants)


def holds_users_code(value: Any) -> bool:
    """Whether an estimator, DGP or metric, or a list of them, is not all jaxavg's own."""
    if isinstance(value, Program):
        return False
    if isinstance(value, list | tuple):
        is_matrix_row = value and type(value[0]) is int and isinstance(value[-1], int)
        return not is_matrix_row and any(map(holds_users_code, value))
    if isinstance(value, dict):
        return holds_users_code(list(value.values()))
    if dataclasses.is_dataclass(value):
        return not is_ours(type(value)) or holds_users_code(list(vars(value).values()))
    return callable(value) and not is_ours(value)


def trace(function: Callable, *arguments: Any) -> Program:
    """`function` as it computes now, on pytrees like `arguments`. Their static parts are fixed.

    `function` must be one of jaxavg's, defined once. Users' code goes among the arguments.
    """
    make_room()
    if not holds_users_code(arguments):
        traced = _jitted(function).trace(*arguments)
        return Program([], _code(traced, dce_jaxpr(traced.jaxpr, True, instantiate=True)[0]))
    program = _trace_anew(function, arguments)
    if (hashed := program.hash) not in _repeatable:
        if _trace_anew(function, arguments).hash != hashed:
            raise ValueError(_UNSEEDED)
        _repeatable.add(hashed)
    return program


def call(function: Callable, *arguments: Any) -> Any:
    """`jax.jit(function)(*arguments)`, but never with a stale trace of users' code."""
    if holds_users_code(arguments):
        return _run(trace(function, *arguments), jax.tree.leaves(arguments))
    make_room()
    return _jitted(function)(*arguments)


@cache
def hash_scope() -> str:
    """What two runs must share for their hashes to be comparable.

    jaxavg is known by its source, which in a checkout changes while its version does not.
    """
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    source = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return f"jax {jax.__version__}, jaxavg {source[:16]}, {jax.default_backend()}"


@cache
def _jitted(function: Callable) -> Any:
    return jax.jit(full_precision()(function))


@jax.jit
def _run(program: Program, leaves: list) -> Any:
    return program(leaves)


def _trace_anew(function: Callable, arguments: tuple) -> Program:
    leaves, structure = jax.tree.flatten(arguments)

    @full_precision()
    def fresh(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(structure, leaves))

    traced = jax.jit(fresh).trace(*leaves)
    constants = traced.closure_convert()[0]
    always = [False] * len(constants) + [True] * len(leaves)
    live, used = dce_jaxpr(traced.jaxpr.replace(consts=None), True, instantiate=always)
    return Program(list(compress(constants, used)), _code(traced, live))


def _code(traced: Any, live: core.Jaxpr) -> _Code:
    return _Code(*fingerprint(live), traced.out_tree, live, traced.out_info)
