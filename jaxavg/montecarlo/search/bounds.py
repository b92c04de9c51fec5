"""A user's dict of bounds, matched to the numbers in a DGP or an estimator."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxavg.backend.annotations import kind_of

type Bounds = Mapping[str, tuple[Any, Any]]
type Limits = dict[int, np.ndarray]  # by the leaf's place: (2, *its shape), and NaN where unnamed

_ENTRY = re.compile(r"(.*)\[(\d+(?:, ?\d+)*)\]")


def read_bounds[T](owner: T, bounds: Bounds, argument: str) -> tuple[T, Limits]:
    """`owner` with a value in each named field that was None, and the limits of its leaves."""
    if not isinstance(bounds, Mapping) or not bounds:
        raise ValueError(
            f"{argument} must be a dict from fields to (lower, upper), such as {{'rho': (0, 0.9)}}."
        )
    if isinstance(owner, type) or not dataclasses.is_dataclass(owner):
        raise ValueError(
            f"{argument} has nothing to move in a {type(owner).__name__}. It needs an object with "
            "fields: one of jaxavg's, or an instance of your own class under @dgp or @estimator."
        )
    full_names = {name: _full_name(owner, name, argument) for name in bounds}
    for name, pair in bounds.items():
        if not (isinstance(pair, tuple | list) or np.ndim(pair)) or len(pair) != 2:
            raise ValueError(f"{argument}[{name!r}] must be a pair (lower, upper), not {pair!r}.")
        owner = _filled(owner, full_names[name].split("."), pair, f"{argument}[{name!r}]")
    limits: Limits = {}
    for name, pair in bounds.items():
        _add_limits(limits, owner, full_names[name], pair, f"{argument}[{name!r}]")
    return owner, limits


def has_fields(owner: object, bounds: Bounds) -> bool:
    """Whether `owner` has every field that `bounds` names."""
    return isinstance(bounds, Mapping) and all(_matches(owner, str(name)) for name in bounds)


def leaf_names(tree: object) -> list[str]:
    """Such as "beta", "estimator.penalty" and "layers[0]['bias']"."""
    paths = jax.tree.leaves_with_path(tree)
    return [jax.tree_util.keystr(path).removeprefix(".") for path, _ in paths]


def _fields(owner: object, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each field's name and value, and those of any estimator or DGP that a field holds."""
    for field in dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ():
        if field.init:
            yield prefix + field.name, (value := getattr(owner, field.name))
            yield from _fields(value, f"{prefix}{field.name}.")


def _matches(owner: object, name: str) -> list[str]:
    """The full names that `name` may be short for, as "penalty" is for "estimator.penalty"."""
    head, fields = name.partition("[")[0], dict(_fields(owner))
    if head in fields:
        return [name]
    return [field.removesuffix(head) + name for field in fields if field.endswith(f".{head}")]


def _full_name(owner: object, name: object, argument: str) -> str:
    match _matches(owner, str(name)):
        case [full_name]:
            return full_name
        case []:
            raise ValueError(
                f"{argument} names {name!r}, but {type(owner).__name__} has only the fields "
                f"{list(dict(_fields(owner)))}."
            )
        case several:
            raise ValueError(f"{argument} names {name!r}, which could be any of {several}.")


def _filled(owner: Any, path: list[str], pair: Any, source: str) -> Any:
    """A field that is None starts in the middle of its bounds, and takes their shape."""
    name, *rest = path
    if rest and hasattr(owner, name):
        inner = _filled(getattr(owner, name), rest, pair, source)
        return dataclasses.replace(owner, **{name: inner})
    if getattr(owner, name, False) is not None or kind_of(type(owner), name) == "whole":
        return owner
    limits = _limits(pair, None, source)
    finite = np.isfinite(limits)
    if not finite.any(axis=0).all():
        raise ValueError(f"{source} is open, and {name} is None: give {name} a value to start at.")
    try:
        return dataclasses.replace(owner, **{name: limits.mean(axis=0, where=finite)})
    except ValueError as error:
        raise ValueError(f"{source} gives an invalid {type(owner).__name__}: {error}") from None


def _add_limits(limits: Limits, owner: object, name: str, pair: Any, source: str) -> None:
    """`name` is a field, a part of one that holds several arrays, or one entry of an array."""
    names, leaves = leaf_names(owner), jax.tree.leaves(owner)
    index: tuple[int, ...] = ()
    if (entry := _ENTRY.fullmatch(name)) and entry[1] in names:
        name, index = entry[1], tuple(map(int, entry[2].split(",")))
    places = [i for i, leaf in enumerate(names) if re.match(rf"{re.escape(name)}($|[\[.])", leaf)]
    pairs = _pair_for_each(dict(_fields(owner)).get(name), len(places), pair, source)
    real = {i: own for i, own in zip(places, pairs, strict=True) if _is_real(leaves[i])}
    if not real:
        raise ValueError(
            f"{source} is not a real parameter of {type(owner).__name__}. A size, a choice or a "
            "function is static: compare its values with `simulate`, or search once for each."
        )
    for place, own in real.items():
        shape = np.shape(leaves[place])
        if len(index) > len(shape) or any(np.greater_equal(index, shape[: len(index)])):
            raise ValueError(f"{source} is out of range: {name} has shape {shape}.")
        of_leaf = limits.setdefault(place, np.full((2, *shape), np.nan))
        of_leaf[(0, *index)], of_leaf[(1, *index)] = _limits(own, shape[len(index) :], source)


def _is_real(leaf: Any) -> bool:
    return np.asarray(leaf).dtype.kind == "f"


def _pair_for_each(value: object, count: int, pair: Any, source: str) -> list[tuple[Any, Any]]:
    """For a field of `count` arrays, a bound is one number for all, or is laid out as they are."""
    structure: Any = jax.tree.structure(value)

    def for_each(bound: Any) -> list:
        is_whole = structure.num_nodes == 1 or bound is None or jax.tree_util.all_leaves([bound])
        return [bound] * count if is_whole or not count else structure.flatten_up_to(bound)

    try:
        return list(zip(*map(for_each, pair), strict=True))
    except ValueError:
        raise ValueError(f"{source} needs numbers, or bounds laid out as the field is.") from None


def _limits(pair: Any, shape: tuple[int, ...] | None, source: str) -> np.ndarray:
    """(2, *shape) with infinities where open. Without a shape, that of the bounds."""
    try:
        lower, upper = (
            np.where(np.equal(bound, None), end, bound).astype(float)
            for bound, end in zip(map(np.asarray, pair), (-np.inf, np.inf), strict=True)
        )
    except TypeError, ValueError:
        raise ValueError(f"{source} must hold numbers, arrays or None, not {pair!r}.") from None
    shape = lower.shape or upper.shape if shape is None else shape
    if wrong := {lower.shape, upper.shape} - {(), shape}:
        raise ValueError(
            f"{source} has a bound of shape {wrong.pop()}, but the field has shape {shape}. Give "
            "(lower, upper), each one number or an array of that shape."
        )
    if not np.all((lower <= upper) & (lower < np.inf) & (upper > -np.inf)):
        raise ValueError(f"{source} is reversed or NaN: give (lower, upper), not {pair!r}.")
    return np.stack([np.broadcast_to(lower, shape), np.broadcast_to(upper, shape)])
