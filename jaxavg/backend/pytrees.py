"""Frozen dataclasses whose sizes and choices are static and whose real numbers are traced."""

import dataclasses
from collections.abc import Callable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree import static

from jaxavg.backend.annotations import Kind, kind_of, owner_of


def is_traced(tree: Any) -> bool:
    """Whether any part of `tree` is being transformed by jit, vmap or grad."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_ours(item: Any) -> bool:
    """Whether a class or function is jaxavg's, and not a user's."""
    return str(getattr(item, "__module__", "")).startswith("jaxavg.")


def per_row(**options: Any) -> Any:
    """A field that holds a static count, or a value for each row of the data as it was given."""
    return dataclasses.field(metadata={"per": "row"}, **options)


def per_column(**options: Any) -> Any:
    """A field that may hold a value for each column."""
    return dataclasses.field(metadata={"per": "column"}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, static))
def parameters[T](cls: type[T], use: Callable[[Any], Any] | None = None) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Strings, booleans, functions and None are static. So is a whole number, unless its annotation
    admits a real one. `__post_init__` runs when a user builds the object, and not when JAX does.

    Args:
        use: what the object is for. Where an annotation does not say, a whole number is traced
            if this can be traced so. Without it, a number is traced and a tuple is not.
    """
    validate = getattr(cls, "__post_init__", lambda self: None)

    def normalise(self: Any) -> None:
        if type(self) is cls or "_traced" not in vars(self):  # a subclass may call its parent's
            _sort_fields(self, kinds, use)
        validate(self)
        if extra := set(vars(self)) - {*self.__dataclass_fields__, "_traced"}:
            raise ValueError(
                f"{type(self).__name__} sets {extra.pop()!r}, which is no field and would be lost "
                "under jit. Compute it in a property, so that it also follows the parameters."
            )

    cls.__post_init__ = normalise  # type: ignore[attr-defined]
    cls = dataclasses.dataclass(frozen=True)(cls)
    _refuse_ignored_values(cls)
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    kinds = {name: kind_of(cls, name) for name in names}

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


def _refuse_ignored_values(cls: Any) -> None:
    """A dataclass takes a field's default from the class that annotates it, and no other."""
    for base in cls.__mro__[1:]:
        for name in vars(base).get("__dataclass_fields__", ()):
            setter = next((c for c in cls.__mro__ if name in vars(c)), None)
            owner = owner_of(cls, name)
            is_field = name in [field.name for field in dataclasses.fields(cls)]
            if setter and owner and is_field and _is_ignored(setter, owner, cls):
                raise ValueError(
                    f"{setter.__name__} sets {name!r}, a field of {base.__name__}, in a way that "
                    f"would be ignored. Annotate it in {cls.__name__}, as in `{name}: float = 1.0`."
                )


def _is_ignored(setter: type, owner: type, cls: type) -> bool:
    comes_first = cls.__mro__.index(setter) < cls.__mro__.index(owner)
    return comes_first or (setter is owner and "__dataclass_fields__" not in vars(owner))


def _sort_fields(self: Any, kinds: dict[str, Kind], use: Callable | None) -> None:
    """Record which fields are traced, and turn those into floats."""
    traced, doubtful = [], []
    for field in dataclasses.fields(self):
        name, value = field.name, getattr(self, field.name)
        if field.metadata.get("static"):
            continue
        if field.metadata.get("per") == "row":
            vars(self)[name] = value = _numbered(name, value)
        if _is_choice(value):
            vars(self)[name] = _frozen(value)
        elif not _is_whole(value) or (kinds[name] == "real" and field.metadata.get("per") != "row"):
            traced.append(name)
        elif kinds[name] == "unknown":
            doubtful.append(name)
    for name in traced:
        # In a user's fields, arrays of integers may be indices.
        indices = not is_ours(owner_of(type(self), name))
        vars(self)[name] = _real(name, getattr(self, name), indices)
    vars(self)["_traced"] = tuple(traced)
    for name in doubtful:
        if use is None and isinstance(getattr(self, name), tuple):
            continue
        before = dict(vars(self))
        vars(self)[name] = _real(name, getattr(self, name), False)
        vars(self)["_traced"] = tuple(n for n in kinds if n in (*self._traced, name))
        if use is not None and not _can_trace(use, self):
            vars(self).update(before)


def _numbered(name: str, labels: Any) -> Any:
    """Numbers in place of labels such as text or dates."""
    if is_traced(labels) or np.ndim(labels) != 1 or np.asarray(labels).dtype.kind in "biuf":
        return labels
    try:
        return np.unique(np.asarray(labels), return_inverse=True)[1]
    except TypeError:
        raise ValueError(f"{name} needs a label in every row, and all of one type.") from None


def _can_trace(use: Callable, item: Any) -> bool:
    try:
        jax.eval_shape(lambda item: use(item), item)
    except TypeError, IndexError, ValueError:
        return False
    return True


def _is_choice(value: Any) -> bool:
    """Whether it holds no number: a word, a truth value, a function, or a list of words."""
    if isinstance(value, list | tuple):
        leaves = jax.tree.leaves(value, lambda part: not isinstance(part, list | tuple))
        return bool(value) and all(_is_choice(x) and not isinstance(x, bool) for x in leaves)
    is_function = callable(value) and jax.tree_util.all_leaves([value])
    return value is None or isinstance(value, str | bool | np.bool_) or is_function


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if type(value) in (list, tuple) else value


def _is_whole(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(entry, str) or _is_whole(entry) for entry in value)
    return isinstance(value, int | np.integer)


def _real(name: str, value: Any, keep_indices: bool) -> Any:
    """Floats of one kind, so that 2, 2.0 and np.float64(2) share a compiled program."""
    if isinstance(value, dict):
        return {key: _real(name, entry, keep_indices) for key, entry in value.items()}
    if isinstance(value, list | tuple) and _is_structured(value):
        entries = [_real(name, entry, keep_indices) for entry in value]
        return value._make(entries) if hasattr(value, "_make") else type(value)(entries)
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


def _is_structured(entries: list | tuple) -> bool:
    """Whether the entries are not the rows of one array: a network's layers, or estimators."""
    parts = jax.tree.leaves(entries, lambda part: not isinstance(part, list | tuple))
    shapes = {part.shape for part in parts if isinstance(part, np.ndarray | jax.Array)}
    nested = any(isinstance(part, dict) or dataclasses.is_dataclass(part) for part in parts)
    return nested or len(shapes) > 1 or hasattr(entries, "_make")
