"""A hash of users' code and of the values that it reads.

jit knows a function by its identity, so it would go on using the old value of a global that a
notebook has since rebound. With this hash among the static arguments, the program is rebuilt.
"""

import dataclasses
import dis
import hashlib
import itertools
import sysconfig
from collections.abc import Iterator
from functools import cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import jax
import numpy as np

from jaxavg.backend.pytrees import is_ours, is_traced

_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


def fingerprint(*objects: Any) -> str:
    """For estimators, DGPs and metrics. It is empty if they hold no code of the user's."""
    parts = [part for code in map(_code_in, objects) if code for part in _parts(code, set())]
    return hashlib.sha256(b"\0".join(parts)).hexdigest() if parts else ""


def _code_in(item: Any) -> tuple:
    """The class and the functions, without the parameters, which jit sees for itself."""
    functions = tuple(filter(callable, vars(item).values()))
    return functions if is_ours(type(item)) else (type(item), *functions)


def _parts(value: Any, seen: set[int]) -> Iterator[bytes]:
    within: Any = ()
    if isinstance(value, int | float | complex | str | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray | jax.Array) and not is_traced(value):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        yield np.asarray(jax.random.key_data(value) if is_key else value).tobytes()  # type: ignore[arg-type]
    elif isinstance(value, tuple):
        within = value
    elif isinstance(value, CodeType):
        yield value.co_code
        within = (*value.co_consts, *value.co_names)
    elif id(value) not in seen:
        seen.add(id(value))
        within = _members(value)
    for member in within:
        yield from _parts(member, seen)


def _members(value: Any) -> tuple:
    if isinstance(value, partial):
        return value.func, value.args, tuple(value.keywords.items())
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, list | dict):
        return tuple(value.items() if isinstance(value, dict) else value)
    if isinstance(value, type):
        own = (c for c in value.__mro__[:-1] if not is_ours(c) and c.__module__ != "abc")
        return tuple(v for c in own for k, v in vars(c).items() if k == "__call__" or k[:2] != "__")
    if dataclasses.is_dataclass(value):
        return type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))
    if callable(value) and hasattr(value, "__wrapped__"):
        return (value.__wrapped__,)
    if not callable(value) or is_ours(value if isinstance(value, FunctionType) else type(value)):
        return ()
    if not isinstance(value, FunctionType) or value.__code__.co_filename.startswith(_INSTALLED):
        return (getattr(value, "__name__", None),)
    cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
    scope = value.__globals__ | {name: cell.cell_contents for name, cell in cells}
    read = [scope[name] for name in _names_read(value.__code__) if name in scope]
    if _fills_containers(value.__code__):  # they are then its output, such as a log of its calls
        read = [item for item in read if not isinstance(item, list | dict)]
    return value.__code__, value.__defaults__, tuple((value.__kwdefaults__ or {}).items()), *read


@cache
def _fills_containers(code: CodeType) -> bool:
    pairs = itertools.pairwise(dis.get_instructions(code))
    return any(
        b.opname == "STORE_SUBSCR"
        or (b.argval == "append" and a.argval not in ("jnp", "np", "numpy"))
        for a, b in pairs
    )


@cache
def _names_read(code: CodeType) -> list[str]:
    """The outer variables that `code` reads and does not itself assign."""
    used = {
        (op.opname, op.argval) for op in dis.get_instructions(code) if isinstance(op.argval, str)
    }
    names = {name for op, name in used if op in ("LOAD_GLOBAL", "LOAD_DEREF")}
    names.update(*(_names_read(c) for c in code.co_consts if isinstance(c, CodeType)))
    return sorted(names - {name for op, name in used if op in ("STORE_GLOBAL", "STORE_DEREF")})
