"""`Study`: the results of a simulation."""

from functools import cached_property
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib.figure import Figure

from jaxavg.backend.arguments import require_choice, require_count
from jaxavg.dgps.sample import Sample
from jaxavg.montecarlo.findings import Figures, Findings
from jaxavg.montecarlo.metrics import split_entry
from jaxavg.montecarlo.replay import Replay
from jaxavg.reports.study_text import with_errors
from jaxavg.reports.tables import Report, TextTable
lazy from jaxavg.reports.study_plot import plot_curves, plot_dots

COLUMNS = ("estimator", "metric", "value", "se", "reps", "failed")


class Study:
    """What `simulate` found. Printed, it shows each risk with its standard error.

    Attributes:
        fields, estimators, metrics: the fields of the grid, and the labels of the other two.
        reps, seed, relative_to: as `simulate` got them.

    >>> import jaxavg as ja
    >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
    >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
    >>> study.fields, study.estimators, study.metrics
    (['sigma'], ['OLS'], ['in_sample'])
    """

    def __init__(self, findings: Findings, replay: Replay) -> None:
        labels = findings.labels
        self.fields, self.estimators, self.metrics = labels.fields, labels.estimators, labels.rows
        self.reps, self.seed, self.relative_to = findings.reps, findings.seed, findings.relative_to
        self._findings, self._cells, self._replay = findings, labels.cells, replay

    @cached_property
    def table(self) -> pd.DataFrame:
        """A column per grid field, then estimator, metric, value, se, reps and failed.

        `value` and `se` are over the `reps - failed` replications that succeeded.

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> list(study.table), len(study.table)
        (['sigma', 'estimator', 'metric', 'value', 'se', 'reps', 'failed'], 2)
        """
        return self._frame(self._findings.risks(), self.estimators, self.metrics)

    def compare(self, a: Any, b: Any, metric: str | None = None) -> pd.DataFrame:
        """The mean of a's loss less b's, and its paired standard error, laid out as `table`.

        It is in the metric's own units, whatever `relative_to` is.

        Args:
            a, b: the labels of two estimators.
            metric: by default all.

        >>> import jaxavg as ja
        >>> estimators = {"OLS": ja.OLS(), "one": ja.Select([[1, 0]])}
        >>> study = ja.simulate(ja.LinearDGP(n=20, beta=[1, 0]), estimators, reps=5000)
        >>> bool(study.compare("OLS", "one")["value"][0] > 0)
        True
        """
        figures = self._findings.differences(self._find("a", a), self._find("b", b))
        table = self._frame(figures, [f"{a} - {b}"], self.metrics)
        wanted = self.metrics if metric is None else self._entries(metric)
        return table[table["metric"].isin(wanted)].reset_index(drop=True)

    def pivot(self, metric: str | None = None, values: str = "value") -> pd.DataFrame:
        """A row per cell and a column per estimator.

        Args:
            metric: by default the first.
            values: a column of `table`, such as "se".

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> study.pivot().round(1).to_dict()
        {'OLS': {1: 0.1, 2: 0.4}}
        """
        metric = self._metric(metric)
        require_choice("values", values, COLUMNS)
        column = self._rows(metric)[values].to_numpy()
        index = self._grid.set_index(self.fields).index if self.fields else pd.Index([metric])
        columns = pd.Index(self.estimators, name="estimator", tupleize_cols=False)
        return pd.DataFrame(column.reshape(len(index), -1), index, columns)

    def to_latex(self, metric: str | None = None) -> str:
        """A booktabs table of `pivot(metric)`, with standard errors in parentheses.

        Args:
            metric: by default the first.

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> "sigma & OLS" in study.to_latex()
        True
        """
        return TextTable.of(self._text(metric)).latex()

    def plot(
        self,
        x: str | None = None,
        row: str | None = None,
        col: str | None = None,
        metric: str | None = None,
    ) -> Figure:
        """Risk against the grid field `x`, in a panel for each value of `row` and `col`.

        Fields that are not named are placed automatically. Without a grid, each metric gets a
        panel of dots. Bands and bars reach two standard errors to each side.

        Args:
            x, row, col: fields of the grid.
            metric: by default the first, or all of them without a grid.

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> len(study.plot(x="sigma").axes)
        1
        """
        if len(self._cells) == 1 and (x, row, col) == (None, None, None):
            metrics = self.metrics if metric is None else [self._metric(metric)]
            return plot_dots({self._title(name): self._rows(name) for name in metrics})
        metric = self._metric(metric)
        return plot_curves(self._rows(metric), self.fields, (x, row, col), self._title(metric))

    def replay(self, i: int, **cell: Any) -> Sample:
        """The data of one replication.

        Args:
            i: its index, from 0.
            cell: the cell's label in each field of the grid.

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> study.replay(7, sigma=2).X.shape
        (20, 2)
        """
        require_count("i", i, 0)
        if i >= self.reps:
            raise ValueError(f"i is {i}, but the replications run from 0 to {self.reps - 1}.")
        found = [c for c, labels in enumerate(self._cells) if cell.items() <= labels.items()]
        if len(found) != 1:
            example = ", ".join(f"{name}={value!r}" for name, value in self._cells[0].items())
            raise ValueError(f"Name exactly one cell of the grid, as in replay({i}, {example}).")
        return self._replay.sample(found[0], i)

    @cached_property
    def draws(self) -> pd.DataFrame | None:
        """Every loss, if kept: rows by cell and `rep`, and columns by metric and estimator.

        >>> import jaxavg as ja
        >>> dgp = ja.LinearDGP(n=20, beta=[1, 0])
        >>> ja.simulate(dgp, {"OLS": ja.OLS()}, reps=10, keep_draws=True).draws.shape
        (10, 1)
        """
        if self._findings.draws is None:
            return None
        cells, reps = np.indices((len(self._cells), self.reps), np.int32).reshape(2, -1)
        found = [self._grid[field].factorize() for field in self.fields]
        levels = [*(labels for _, labels in found), range(self.reps)]
        codes = [*(places[cells] for places, _ in found), reps]
        rows = pd.MultiIndex(levels, codes, names=[*self.fields, "rep"])
        names = ["metric", "estimator"]
        columns = pd.MultiIndex.from_product([self.metrics, self.estimators], names=names)
        losses = self._findings.draws.reshape(len(rows), -1)
        return pd.DataFrame(losses, rows if self.fields else rows.levels[0], columns, copy=False)

    def __repr__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return self._report()._repr_html_()

    @cached_property
    def _grid(self) -> pd.DataFrame:
        columns = {field: [cell[field] for cell in self._cells] for field in self.fields}
        typed = {f: pd.Series(v, dtype=object if None in v else None) for f, v in columns.items()}
        return pd.DataFrame(typed, range(len(self._cells)))

    def _frame(self, figures: Figures, estimators: list, rows: list) -> pd.DataFrame:
        """The tidy form."""
        value, se, count = (array.swapaxes(1, 2).ravel() for array in figures)
        pairs = [(label, metric) for label in estimators for metric in rows]
        labels, metrics = zip(*pairs * len(self._cells), strict=True)
        frame = self._grid.loc[self._grid.index.repeat(len(pairs))].reset_index(drop=True)
        columns = list(labels), list(metrics), value, se, self.reps, self.reps - count.astype(int)
        return frame.assign(**dict(zip(COLUMNS, columns, strict=True)))

    def _rows(self, metric: str) -> pd.DataFrame:
        return self.table[self.table["metric"] == metric]

    def _text(self, metric: str | None) -> pd.DataFrame:
        return with_errors(*(self.pivot(metric, column) for column in ("value", "se", "failed")))

    def _title(self, metric: str) -> str:
        is_divided = metric in self.metrics and self._findings.divided[self.metrics.index(metric)]
        return f"{metric}, relative to {self.relative_to}" if is_divided else metric

    def _report(self) -> Report:
        """The tables to show: one for each metric, or one for all without a grid."""
        tables = {metric: self._text(metric) for metric in self.metrics}
        if not self.fields:
            tables = {"Risk": pd.concat(tables.values()).T}
        legend = f"mean (standard error) over {self.reps:,} replications"
        return Report.of(
            *(TextTable.of(t, f"{self._title(m)}: {legend}") for m, t in tables.items())
        )

    def _metric(self, metric: str | None) -> str:
        if metric is not None and metric not in self.metrics:
            raise ValueError(f"metric must be one of {self.metrics}, not {metric!r}.")
        return self.metrics[0] if metric is None else metric

    def _entries(self, metric: str) -> list:
        return [row for row in self.metrics if split_entry(row)[0] == metric] or [
            self._metric(metric)
        ]

    def _find(self, name: str, label: Any) -> int:
        if label not in self.estimators:
            raise ValueError(f"{name} must be one of {self.estimators}, not {label!r}.")
        return self.estimators.index(label)
