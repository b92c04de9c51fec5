"""Cached properties that are safe to read for the first time inside a `lax` loop."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

from jax.extend import core

_UNTRANSFORMED = core.get_opaque_trace_state()


class InTrace:
    """An object that lives within one trace, and remembers which."""

    _trace: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        with core.take_current_trace() as trace:
            vars(self)["_trace"] = trace
        return self

    def shares_trace(self, other: InTrace) -> bool:
        return self._trace is other._trace


def is_tracing() -> bool:
    """Whether this runs under a caller's jit, vmap or grad."""
    return core.get_opaque_trace_state() != _UNTRANSFORMED


def cached_in_trace[T](method: Callable[[Any], T]) -> cached_property[T]:
    """A cached property computed in its owner's trace, so that a loop's tracers never leak."""

    @wraps(method)
    def compute(self: InTrace) -> T:
        with core.set_current_trace(self._trace):
            return method(self)

    return cached_property(compute)


def shared[T](function: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """The same for a function of an owner and a hashable key. XLA would repeat the work."""

    @wraps(function)
    def compute(owner: InTrace, key: Any) -> T:
        results = vars(owner).setdefault(function.__name__, {})
        if key not in results:
            with core.set_current_trace(owner._trace):
                results[key] = function(owner, key)
        return results[key]

    return compute
