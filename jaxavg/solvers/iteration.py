"""jaxopt, the first stage of every solver: how it is loaded, and how long it runs."""

import importlib
import sys
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from jax import Array, lax

from jaxavg.backend.linalg import eps

SOLVERS = ("auto", "jaxopt")

# Steps this short, on a problem of size 1, seldom change the support any more.
_SUPPORT_FOUND = 1e-4
# jaxopt's rate falls with the conditioning, and the exact stages finish what it has left by then.
_MOST_ITERATIONS = 20_000


class Stopping(NamedTuple):
    """jaxopt stops at a step shorter than `tolerance`, or after `iterations` of them."""

    tolerance: Any
    iterations: int


def stopping(solver: str, size: Any, iterations: int) -> Stopping:
    """When to stop, for unknowns of this `size`.

    "jaxopt" runs to convergence. "auto" runs until the support has settled, but for no more than
    `iterations`, past which the caller's exact steps are quicker.
    """
    if solver == "jaxopt":
        return Stopping(eps() ** 0.7 * size, _MOST_ITERATIONS)
    return Stopping(_SUPPORT_FOUND * size, iterations)


def iterate[State](
    update: Callable[[Array, State], tuple[Array, State]],
    start: Array,
    state: State,
    stop: Stopping,
) -> Array:
    """Repeat a jaxopt solver's `update`. Its own `run` would compile the update twice."""

    def unfinished(step: tuple[Array, Any]) -> Array:
        return (step[1].error > stop.tolerance) & (step[1].iter_num < stop.iterations)

    return lax.while_loop(unfinished, lambda step: (*update(*step),), (start, state))[0]


@cache
def load_jaxopt() -> ModuleType:
    """jaxopt, without its warning that it is unmaintained.

    Its solvers load one by one, when they are used: all of them take half a second.
    """
    mode, selection = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: importer == "jaxopt")
    sys.set_lazy_imports("all")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "JAXopt is no longer maintained", DeprecationWarning)
            return importlib.import_module("jaxopt")
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(selection)
