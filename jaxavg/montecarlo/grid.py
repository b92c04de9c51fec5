"""The cells of a study: values for some fields of the DGP and of the estimators."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxavg.dgps.base import built
from jaxavg.estimators.custom import Custom
from jaxavg.estimators.intervals import Intervals
from jaxavg.montecarlo.experiment import Experiment

MAX_CELLS = 100_000

type Cell = dict[str, Any]  # a label or a value for each field of the grid
type Grid = Mapping[str, Any] | Iterable[Mapping[str, Any]]


class Address(NamedTuple):
    """Where a field of the grid is in an experiment."""

    estimator: int | None  # its place, or None for the DGP
    path: tuple[str, ...]  # a field, then any fields within it

    def value_in(self, cell: Experiment) -> Any:
        owner = cell.dgp if self.estimator is None else cell.estimators[self.estimator]
        return reduce(getattr, self.path, owner)


def expand(
    base: Experiment, labels: list, grid: Grid | None
) -> tuple[list[Cell], list[Experiment]]:
    """Each cell's labels and its experiment. `labels` are those of the estimators."""
    grid = {} if grid is None else grid
    if isinstance(grid, Mapping):
        addresses = {name: address_of(name, base, labels) for name in grid}
        names, values = _product(grid)
    else:
        listed = _checked_list(grid)
        fields = dict.fromkeys(name for cell in listed for name in cell)
        addresses = {name: address_of(name, base, labels) for name in fields}
        names, values = _listed(listed, {n: at.value_in(base) for n, at in addresses.items()})
    if len(set(addresses.values())) < len(addresses):
        raise ValueError(f"grid names one field twice among {list(addresses)}: name it once.")
    return names, [_varied(base, {addresses[n]: v for n, v in cell.items()}) for cell in values]


def address_of(name: Any, base: Experiment, labels: list) -> Address:
    """Of the DGP's field "rho", or of the field "MMA.penalty" of the estimator labelled MMA."""
    if not isinstance(name, str) or "." not in name:
        if name not in (fields := _fields(base.dgp)):
            raise ValueError(
                f"grid names {name!r}, but {type(base.dgp).__name__} has only {fields}. For an "
                f"estimator's field, write its label first, as in '{labels[0]}.{name}'."
            )
        return Address(None, (name,))
    owners = [place for place, label in enumerate(labels) if name.startswith(f"{label}.")]
    if not owners:
        raise ValueError(f"grid names {name!r}, which must start with one of the labels {labels}.")
    place = max(owners, key=lambda place: len(str(labels[place])))  # a label may hold a dot
    owner, path = base.estimators[place], list[str]()
    for field in name.removeprefix(f"{labels[place]}.").split("."):
        choices = _fields(owner)
        while field not in choices and isinstance(owner, Intervals):
            owner, path = owner.estimator, [*path, "estimator"]
            choices += _fields(owner)
        if field not in choices:
            raise ValueError(
                f"grid names {name!r}, but the fields there are {choices}. Name one of them, or "
                f"make {field!r} a field of your own class under @jaxavg.estimator."
            )
        owner, path = getattr(owner, field), [*path, field]
    return Address(place, tuple(path))


def _fields(owner: Any) -> list[str]:
    has_fields = dataclasses.is_dataclass(owner) and not isinstance(owner, Custom)
    return [field.name for field in dataclasses.fields(owner)] if has_fields else []


def _product(grid: Mapping[str, Any]) -> tuple[list[Cell], list[Cell]]:
    """The labels and the values of each combination, the last field varying fastest."""
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ValueError(f"grid[{name!r}] must be a list of values: write [{values!r}].")
    grid = {name: v if hasattr(v, "__len__") else list(v) for name, v in grid.items()}
    _check_count(math.prod(map(len, grid.values())))
    axes = [_labelled(name, values) for name, values in grid.items()]

    def combinations(lists: Iterable[Iterable]) -> list[Cell]:
        return [dict(zip(grid, cell, strict=True)) for cell in itertools.product(*lists)]

    return combinations(axes), combinations(axis.values() for axis in axes)


def _labelled(name: str, values: Any) -> Mapping:
    if isinstance(values, Mapping):
        return values
    plain = list(map(_plain, values.tolist() if hasattr(values, "tolist") else values))
    labelled = {_label(value): value for value in plain}
    if len(labelled) < len(plain):
        raise ValueError(f"grid[{name!r}] repeats a value: list each once.")
    return labelled


def _checked_list(grid: Any) -> list[Mapping[str, Any]]:
    cells = list(itertools.islice(grid, MAX_CELLS + 1)) if isinstance(grid, Iterable) else [grid]
    if not all(isinstance(cell, Mapping) for cell in cells):
        raise ValueError(
            "grid must be a dict from fields to lists of values, or a list of cells, each a dict "
            "from fields to values. For a DataFrame of cells, pass its to_dict('records')."
        )
    _check_count(len(grid) if hasattr(grid, "__len__") else len(cells))
    return cells


def _listed(cells: list[Mapping[str, Any]], defaults: Cell) -> tuple[list[Cell], list[Cell]]:
    """The labels and the values. A field that a cell leaves out stays as it was given."""
    values = [{name: _plain(value) for name, value in cell.items()} for cell in cells]
    default_labels = {name: _label(_plain(value)) for name, value in defaults.items()}
    labels = [default_labels | {n: _label(v) for n, v in cell.items()} for cell in values]
    seen = set()
    for cell in labels:
        if tuple(cell.values()) in seen:
            raise ValueError(f"grid repeats the cell {cell}: list each once.")
        seen.add(tuple(cell.values()))
    return labels, values


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_CELLS:
        raise ValueError(
            f"grid has {count:,} cells, and must have 1 to {MAX_CELLS:,}. Split a larger one over "
            "several calls with one seed, or vmap `risk` over the parameters."
        )


def _plain(value: Any) -> Any:
    return np.asarray(value).tolist()


def _label(value: Any) -> Any:
    return (
        str(value) if isinstance(value, list | dict) or dataclasses.is_dataclass(value) else value
    )


def _varied(base: Experiment, values: dict[Address, Any]) -> Experiment:
    def changed(owner: Any, place: int | None) -> Any:
        return _replaced(owner, {at.path: v for at, v in values.items() if at.estimator == place})

    dgp = changed(base.dgp, None)
    built(dgp)  # which checks the values that `build` passes on
    estimators = [changed(each, place) for place, each in enumerate(base.estimators)]
    return dataclasses.replace(base, dgp=dgp, estimators=estimators)


def _replaced(owner: Any, values: dict[tuple[str, ...], Any]) -> Any:
    """An object's fields change at once, since it may check them against each other."""
    owner, changes = values.get((), owner), {}
    for field in dict.fromkeys(path[0] for path in values if path):
        within = {path[1:]: value for path, value in values.items() if path[:1] == (field,)}
        changes[field] = _replaced(getattr(owner, field), within)
    return dataclasses.replace(owner, **changes) if changes else owner


def by_shape(cells: Sequence[object]) -> list[list[int]]:
    """The places of these pytrees, in groups that differ only in the values of traced fields.

    Cells that are padded to one shape still have their own sizes, and so their own draws.
    """
    groups: dict[tuple, list[int]] = {}
    for place, cell in enumerate(cells):
        leaves, structure = jax.tree.flatten(cell)
        types = tuple((np.shape(leaf), getattr(leaf, "dtype", np.dtype(float))) for leaf in leaves)
        sizes = cell.sizes if isinstance(cell, Experiment) else None
        groups.setdefault((structure, types, sizes), []).append(place)
    return list(groups.values())
