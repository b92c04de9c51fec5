"""Leave the branches that few data sets need out of a program, so that it compiles sooner."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxavg.backend.batching import when
from jaxavg.backend.in_trace import InTrace


class RareCases(InTrace):
    """Stands in for `when`, and only notes whether a branch was needed.

    If one was, the result is of no use, and the caller runs the program that has them all.
    """

    def __init__(self) -> None:
        self.met: Array = jnp.array(False)

    def when[T](self, needed: Any, compute: Callable[[], T], default: T) -> T:
        if not self.shares_trace(InTrace()):  # no note can leave a loop or a batch
            return when(needed, compute, default)
        self.met |= needed
        return default


def never[T](needed: Any, compute: Callable[[], T], default: T) -> T:
    """`when`, for a branch that is known not to be needed."""
    return default


def always[T](needed: Any, compute: Callable[[], T], default: T) -> T:
    """`when`, for a branch that is cheaper to run than to guard."""
    return compute()
