"""A hash of a traced program: of its operations and values, not of names, files or addresses."""

import hashlib
import re
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend import core

_ADDRESS = re.compile(r"0x[0-9a-f]+")


class Fingerprint(NamedTuple):
    digest: str
    hidden: tuple  # the callbacks, and where each rule of differentiation was written


_seen: WeakKeyDictionary[core.Jaxpr, Fingerprint] = WeakKeyDictionary()


def fingerprint(jaxpr: core.Jaxpr) -> Fingerprint:
    if jaxpr not in _seen:
        _seen[jaxpr] = _fingerprint(jaxpr)
    return _seen[jaxpr]


def hash_of_values(text: str, values: list) -> str:
    """Of `text` and the concrete arrays among `values`."""
    hashed = hashlib.sha256(text.encode())
    for value in values:
        if isinstance(value, jax.core.Tracer):
            continue
        is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key)
        hashed.update(np.asarray(jax.random.key_data(value) if is_key else value).tobytes())
    return hashed.hexdigest()


def _fingerprint(jaxpr: core.Jaxpr) -> Fingerprint:
    numbers: dict[Any, int] = {}
    values = list(jaxpr.consts)
    hidden: list = []

    def variable(var: Any) -> str:
        if isinstance(var, core.Literal):
            values.append(var.val)
            return f"literal {var.aval.str_short()}"
        if var in numbers:
            return str(numbers[var])
        numbers[var] = len(numbers)
        return var.aval.str_short()

    def parameter(name: str, value: Any) -> str:
        if isinstance(value, core.Jaxpr):
            inner = fingerprint(value)
            hidden.extend(inner.hidden)
            return inner.digest
        if isinstance(value, tuple | list):
            return str([parameter(name, entry) for entry in value])
        if isinstance(value, np.ndarray):
            values.append(value)
        elif name == "callback":
            hidden.append(value)
            return name
        elif source := getattr(value, "debug_info", None):
            hidden.append(source.func_src_info)
            return name
        return _ADDRESS.sub("", repr(value))

    lines = [list(map(variable, [*jaxpr.constvars, *jaxpr.invars]))]
    for equation in jaxpr.eqns:
        settings = [
            parameter(*item) for item in sorted(equation.params.items()) if item[0] != "name"
        ]
        wires = map(variable, [*equation.invars, *equation.outvars])
        lines.append([equation.primitive.name, *settings, *wires])
    lines.append(list(map(variable, jaxpr.outvars)))
    return Fingerprint(hash_of_values(str(lines), values), tuple(dict.fromkeys(hidden)))
