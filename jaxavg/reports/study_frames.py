"""A study's findings as DataFrames. Rows and cells are given by their places in the findings."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd

from jaxavg.montecarlo.findings import Figures, Findings

COLUMNS = ("estimator", "metric", "value", "se", "reps", "failed")


class Frames:
    def __init__(self, findings: Findings) -> None:
        self.findings, self._labels = findings, findings.labels
        self._names = findings.labels.rows
        self.every_row = list(range(len(self._names)))

    def rows(self, metric: Any) -> list[int]:
        """Those that a user's `metric` names: by default, the first number or vector."""
        if metric is None:
            return next(iter(self._labels.by_name(self.every_row).values()))
        return self._labels.places(metric)

    def cells(self, labels: Mapping[str, Any]) -> list[int]:
        """Those with these labels."""
        every = self._labels.cells
        is_dict = isinstance(labels, Mapping)
        found = [c for c, own in enumerate(every) if is_dict and _has_labels(own, labels)]
        if not found:
            raise ValueError(f"No cell has the labels {labels}. Name one as in {every[0]}.")
        return found

    def cell_of_data(self, labels: Mapping[str, Any]) -> int:
        """The estimators' fields need no label, since they change no data."""
        every = self._labels.cells
        fields = [field for field in self._labels.fields if "." not in field]
        found = [place for place, own in enumerate(every) if _has_labels(own, labels)]
        if len({tuple(every[place][field] for field in fields) for place in found}) != 1:
            example = "".join(f", {field}={every[0][field]!r}" for field in fields)
            raise ValueError(f"Name exactly one cell of the grid, as in replay(0{example}).")
        return found[0]

    def risks(self, rows: list[int], cells: list[int] | None = None) -> pd.DataFrame:
        """That part of `Study.table`."""
        table = self.tidy(self._risks.of_rows(rows), rows)
        each = len(table) // len(self._grid)
        return table if cells is None else table[np.isin(table.index // each, cells)]

    def tidy(
        self, figures: Figures, rows: list[int], estimators: list | None = None
    ) -> pd.DataFrame:
        """A line for each cell, estimator and row, from figures that hold only these rows."""
        value, se, count = (array.swapaxes(1, 2).ravel() for array in figures)
        estimators, reps = estimators or self._labels.estimators, self.findings.reps
        pairs = [(label, self._names[row]) for label in estimators for row in rows]
        labels, metrics = zip(*pairs * len(self._grid), strict=True)
        columns = list(labels), list(metrics), value, se, reps, reps - count.astype(int)
        return self._repeated(len(pairs)).assign(**dict(zip(COLUMNS, columns, strict=True)))

    def wide(self, rows: list[int], values: str) -> pd.DataFrame:
        """A line for each cell and row, and a column for each estimator."""
        fields, estimators = self._labels.fields, self._labels.estimators
        names = [self._names[row] for row in rows]
        lines = self._repeated(len(rows)).assign(metric=names * len(self._grid))
        if len(rows) > 1:
            index = lines.set_index([*fields, "metric"]).index
        else:
            index = lines.set_index(fields).index if fields else pd.Index(names)
        column = self.risks(rows)[values].to_numpy().reshape(len(self._grid), -1, len(rows))
        columns = pd.Index(estimators, name="estimator", tupleize_cols=False)
        return pd.DataFrame(column.swapaxes(1, 2).reshape(len(index), -1), index, columns)

    def draws(self) -> pd.DataFrame | None:
        losses, fields, reps = self.findings.draws, self._labels.fields, self.findings.reps
        if losses is None:
            return None
        cell_of, rep_of = np.indices(losses.shape[:2], np.int32).reshape(2, -1)
        found = [self._grid[field].factorize() for field in fields]
        levels = [*(labels for _, labels in found), range(reps)]
        codes = [*(places[cell_of] for places, _ in found), rep_of]
        lines = pd.MultiIndex(levels, codes, names=[*fields, "rep"])
        names = ["metric", "estimator"]
        columns = pd.MultiIndex.from_product([self._names, self._labels.estimators], names=names)
        index = lines if fields else lines.levels[0]
        return pd.DataFrame(losses.reshape(len(lines), -1), index, columns, copy=False)

    def divided(self, rows: list[int]) -> list[str]:
        """The names of the numbers and vectors among them that `relative_to` divides."""
        groups = self._labels.by_name(rows).items()
        return [str(name) for name, own in groups if self.findings.divided[own[0]]]

    def title(self, rows: list[int], name: str | None = None) -> str:
        names, divided = list(map(str, self._labels.by_name(rows))), self.divided(rows)
        name = name or ", ".join(names)
        if not divided:
            return name
        which = "" if divided == names else f" with {', '.join(divided)}"
        return f"{name},{which} relative to {self.findings.relative_to}"

    @cached_property
    def _risks(self) -> Figures:
        return self.findings.risks()

    @cached_property
    def _grid(self) -> pd.DataFrame:
        cells = self._labels.cells
        columns = {field: [cell[field] for cell in cells] for field in self._labels.fields}
        typed = {f: pd.Series(v, dtype=object if None in v else None) for f, v in columns.items()}
        return pd.DataFrame(typed, range(len(cells)))

    def _repeated(self, times: int) -> pd.DataFrame:
        return self._grid.loc[self._grid.index.repeat(times)].reset_index(drop=True)


def _has_labels(cell: Mapping[str, Any], labels: Mapping[str, Any]) -> bool:
    """A vector's label is its text."""
    return all(
        f in cell and (str(v) if isinstance(v, list) else v) == cell[f] for f, v in labels.items()
    )
