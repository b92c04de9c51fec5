"""The cells of a study: the product of values for some of the DGP's fields."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxavg.dgps.base import DGP, built
from jaxavg.montecarlo.experiment import Experiment

MAX_CELLS = 100_000


class Labels(NamedTuple):
    """What the table calls a study's cells, estimators and metrics."""

    cells: list[dict[str, Any]]  # a label for each field of the grid
    estimators: list
    metrics: list

    @property
    def fields(self) -> list[str]:
        return list(self.cells[0])


def expand(dgp: DGP, grid: Mapping[str, Any] | None) -> tuple[list[dict[str, Any]], list[DGP]]:
    """The labels and the DGP of each combination, the last field varying fastest."""
    grid = {} if grid is None else grid
    if not isinstance(grid, Mapping):
        raise ValueError("grid must be a dict from the DGP's fields to lists of values.")
    fields = [field.name for field in dataclasses.fields(dgp)]
    for name, values in grid.items():
        if name not in fields:
            raise ValueError(f"grid names {name!r}, but {type(dgp).__name__} has only {fields}.")
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise ValueError(f"grid[{name!r}] must be a list of values: write [{values!r}].")
    grid = {name: v if hasattr(v, "__len__") else list(v) for name, v in grid.items()}
    count = math.prod(map(len, grid.values()))
    if not 0 < count <= MAX_CELLS:
        raise ValueError(
            f"grid has {count:,} cells, and must have 1 to {MAX_CELLS:,}. Split a larger one over "
            "several calls with one seed, or vmap `risk` over the parameters."
        )
    axes = [_labelled(name, values) for name, values in grid.items()]
    labels = [dict(zip(grid, cell, strict=True)) for cell in itertools.product(*axes)]
    dgps = [
        dataclasses.replace(dgp, **dict(zip(grid, cell, strict=True)))
        for cell in itertools.product(*(axis.values() for axis in axes))
    ]
    for each in dgps:
        built(each)  # which checks the values that `build` passes on
    return labels, dgps


def _labelled(name: str, values: Any) -> Mapping:
    if isinstance(values, Mapping):
        return values
    plain = [
        np.asarray(value).tolist()
        for value in (values.tolist() if hasattr(values, "tolist") else values)
    ]
    labels = [str(value) if isinstance(value, list) else value for value in plain]
    if len(set(labels)) < len(labels):
        raise ValueError(f"grid[{name!r}] repeats a value: list each once.")
    return dict(zip(labels, plain, strict=True))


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
