"""Checks of users' arguments. A traced value has none to check, and passes."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from jaxavg.backend.pytrees import is_traced


def require(name: str, value: Any, holds: Callable[[Any], Any], rule: str) -> None:
    """Raise unless a real parameter obeys `rule`. None and traced values pass."""
    if value is None or is_traced(value):
        return
    if isinstance(value, str) or not np.all(np.isfinite(value) & holds(value)):
        raise ValueError(f"{name} must be {rule}, but is {value!r}.")


def require_scalar(name: str, value: Any, holds: Callable[[Any], Any], rule: str) -> None:
    """`require` for a parameter that is one number."""
    if np.ndim(value):
        raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}.")
    require(name, value, holds, rule)


def require_nonnegative(**parameters: Any) -> None:
    for name, value in parameters.items():
        require_scalar(name, value, lambda x: x >= 0, "0 or more")


def require_level(level: Any) -> None:
    if is_traced(level):
        raise ValueError("level must be a plain number, such as 0.95: it cannot be traced.")
    require_scalar("level", level, lambda x: 0 < x < 1, "between 0 and 1, such as 0.95")


def require_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}.")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
