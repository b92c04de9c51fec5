"""The cells of a study: the product of values for some of the DGP's fields."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

MAX_CELLS = 100_000


class Cell(NamedTuple):
    labels: dict[str, Any]  # what the table shows for each grid field
    dgp: Any


def expand(dgp: Any, grid: Mapping[str, Any] | None) -> list[Cell]:
    """One cell for each combination, the last field varying fastest."""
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
    cells = []
    for choice in itertools.product(*(_labelled(name, values) for name, values in grid.items())):
        labels = dict(zip(grid, (label for label, _ in choice), strict=True))
        values = dict(zip(grid, (value for _, value in choice), strict=True))
        cells.append(Cell(labels, dataclasses.replace(dgp, **values)))
    return cells


def _labelled(name: str, values: Any) -> list[tuple[Any, Any]]:
    if isinstance(values, Mapping):
        return list(values.items())
    plain = [
        np.asarray(value).tolist()
        for value in (values.tolist() if hasattr(values, "tolist") else values)
    ]
    labels = [str(value) if isinstance(value, list) else value for value in plain]
    if len(set(labels)) < len(labels):
        raise ValueError(f"grid[{name!r}] repeats a value: list each once.")
    return list(zip(labels, plain, strict=True))
