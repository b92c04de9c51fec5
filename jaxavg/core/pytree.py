"""Frozen dataclasses whose sizes and choices are static and whose real numbers are traced."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")


def is_traced(tree: Any) -> bool:
    """Whether any part of `tree` is being transformed by jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def static(**options: Any) -> Any:
    """A field that is static whatever it holds. Its value must be hashable."""
    return dataclasses.field(metadata={"static": True}, **options)


def _is_static(field: dataclasses.Field, value: Any) -> bool:
    if field.metadata.get("static") or value is None or isinstance(value, str | bool | np.bool_):
        return True
    annotation = str(field.type)
    if isinstance(value, int | np.integer):
        return "int" in annotation or not ("float" in annotation or "Array" in annotation)
    if isinstance(value, tuple) and annotation.startswith("tuple") and "float" not in annotation:
        return all(isinstance(entry, int | str) for entry in value)
    return callable(value) and jax.tree_util.all_leaves([value])


def _real(name: str, value: Any, keep_indices: bool) -> Any:
    """Floats of one kind, so that 2, 2.0 and np.float64(2) share a compiled program."""
    if isinstance(value, dict):
        return {key: _real(name, entry, keep_indices) for key, entry in value.items()}
    is_array = isinstance(value, np.ndarray | jax.Array) and value.ndim > 0
    if dataclasses.is_dataclass(value) or (keep_indices and is_array and value.dtype.kind in "biu"):
        return value
    if is_traced(value):
        return jnp.asarray(value) * 1.0
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a number or an array of numbers: {error}") from None
    return array if array.ndim else float(array)


def is_ours(item: Any) -> bool:
    """Whether a class or function is jaxavg's, and not a user's."""
    return item.__module__.startswith("jaxavg.")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
def parameters(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Strings, booleans, functions, None and integers in fields not annotated `float` are static.
    `__post_init__` runs when a user builds the object, and not when JAX rebuilds it.
    """
    validate = getattr(cls, "__post_init__", lambda self: None)

    def normalise(self: Any) -> None:
        traced = []
        # In a user's fields, arrays of integers may be indices.
        users = (c for c in type(self).__mro__ if not is_ours(c))
        own = {name for c in users for name in getattr(c, "__annotations__", ())}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if not _is_static(field, value):
                traced.append(field.name)
                object.__setattr__(self, field.name, _real(field.name, value, field.name in own))
        object.__setattr__(self, "_traced", tuple(traced))
        validate(self)
        if extra := set(vars(self)) - {*self.__dataclass_fields__, "_traced"}:
            raise ValueError(
                f"{type(self).__name__} sets {extra.pop()!r}, which is no field and would be lost "
                "under jit. Compute it in a property, so that it also follows the parameters."
            )

    cls.__post_init__ = normalise  # type: ignore[attr-defined]
    cls = dataclasses.dataclass(frozen=True)(cls)
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

    def flatten(self: Any) -> tuple[list, tuple]:
        fixed = tuple((name, getattr(self, name)) for name in names if name not in self._traced)
        return [getattr(self, name) for name in self._traced], (self._traced, fixed)

    def flatten_with_keys(self: Any) -> tuple[list, tuple]:
        leaves, aux = flatten(self)
        return list(zip(map(jax.tree_util.GetAttrKey, self._traced), leaves, strict=True)), aux

    def unflatten(aux: tuple, leaves: Any) -> T:
        self = object.__new__(cls)
        vars(self).update(zip(aux[0], leaves, strict=True), **dict(aux[1]), _traced=aux[0])
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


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


def require_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, but is {value!r}.")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
