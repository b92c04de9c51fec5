"""`Study`: the results of a simulation."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

lazy import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from jaxavg.backend.arguments import require_choice, require_count
from jaxavg.dgps.sample import Sample
from jaxavg.montecarlo.findings import Findings
from jaxavg.montecarlo.replay import Replay
from jaxavg.reports import study_file
from jaxavg.reports.study_frames import COLUMNS, Frames
from jaxavg.reports.study_text import latex, report
lazy from jaxavg.reports.study_plot import plot_cell, plot_curves


class Study:
    """What `simulate` found. Printed, it shows each risk with its standard error.

    Wherever a method takes `metric`, that is a metric's label, such as "bias", a key of a dict that
    one returns, or one entry, such as "bias[0]".

    Attributes:
        fields, estimators: the fields of the grid, and the estimators' labels.
        metrics: the names in the table's column `metric`, one for each entry.
        reps, seed, relative_to: as `simulate` got them.

    >>> import jaxavg as ja
    >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
    >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
    >>> study.fields, study.estimators, study.metrics
    (['sigma'], ['OLS'], ['in_sample'])
    """

    def __init__(self, findings: Findings, replay: Replay | None) -> None:
        labels = findings.labels
        self.fields, self.estimators, self.metrics = labels.fields, labels.estimators, labels.rows
        self.reps, self.seed, self.relative_to = findings.reps, findings.seed, findings.relative_to
        self._findings, self._frames, self._replay = findings, Frames(findings), replay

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
        return self._frames.risks(self._frames.every_row)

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
        rows = self._frames.every_row if metric is None else self._frames.rows(metric)
        return self._frames.tidy(figures.of_rows(rows), rows, [f"{a} - {b}"])

    def summarise(self, metric: str, statistic: str | float) -> pd.DataFrame:
        """A statistic of the kept draws in place of their mean, laid out as `table`.

        It is in the metric's own units, whatever `relative_to` is. The standard deviation of "bias"
        is that of the estimate. Standard errors come from the spread between Sobol streams.

        Args:
            metric: whose draws to summarise.
            statistic: "sd", "median", or the probability of a quantile.

        >>> import jaxavg as ja
        >>> dgp, options = ja.LinearDGP(n=102, beta=[1]), {"metrics": "bias", "keep_draws": True}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, reps=5000, **options)
        >>> study.summarise("bias", "sd")["value"].round(2).tolist()
        [0.1]
        """
        rows = self._frames.rows(metric)
        return self._frames.tidy(self._findings.summaries(rows, statistic), rows)

    def pivot(self, metric: str | None = None, values: str = "value") -> pd.DataFrame:
        """A row per cell, and per entry of a vector, and a column per estimator.

        Args:
            metric: by default the first.
            values: a column of `table`, such as "se".

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> study.pivot().round(1).to_dict()
        {'OLS': {1: 0.1, 2: 0.4}}
        """
        require_choice("values", values, COLUMNS)
        return self._frames.wide(self._frames.rows(metric), values)

    def to_latex(
        self,
        metric: str | Sequence[str] | None = None,
        digits: int | None = None,
        *,
        where: Mapping[str, Any] | None = None,
    ) -> str:
        """A booktabs table of `pivot(metric)`, with standard errors in parentheses.

        Args:
            metric: one, or a list of them. By default the first.
            digits: decimal places. By default, as many as each row's standard errors warrant.
            where: take only the cells with these labels, such as {"n": 50}.

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> "sigma & OLS" in study.to_latex()
        True
        """
        if digits is not None:
            require_count("digits", digits, 0)
        frames = self._frames
        return latex(frames, frames.rows(metric), frames.cells(where or {}), digits)

    def plot(
        self,
        x: str | None = None,
        row: str | None = None,
        col: str | None = None,
        metric: str | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Risk against the grid field `x`, in a panel for each value of `row` and `col`.

        Fields that are not named are placed automatically. For one cell, each metric gets a panel
        of dots. Bands and bars reach two standard errors to each side.

        Args:
            x, row, col: fields of the grid, or "metric" for the entries of a vector.
            metric: by default the first, or all of them for one cell and no `ax`.
            where: plot only the cells with these labels, such as {"n": 50}.
            ax: your own matplotlib axes to draw a single panel in. Their figure is returned.

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> len(study.plot(x="sigma").axes)
        1
        """
        frames, cells = self._frames, self._frames.cells(where or {})
        if len(cells) == 1 and (x, row, col) == (None, None, None):
            rows = frames.every_row if metric is None and ax is None else frames.rows(metric)
            groups = self._findings.labels.by_name(rows).values()
            return plot_cell({frames.title(own): frames.risks(own, cells) for own in groups}, ax)
        rows = frames.rows(metric)
        table = frames.risks(rows, cells)
        return plot_curves(table, self.fields, (x, row, col), frames.title(rows), ax)

    def save(self, path: str | os.PathLike) -> None:
        """Write the results, with any kept draws, to one file, whole or not at all.

        Args:
            path: the file, which is replaced if it exists.

        >>> import tempfile, jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     study.save(f"{folder}/study.npz")
        ...     ja.Study.load(f"{folder}/study.npz").table.equals(study.table)
        True
        """
        study_file.save(self._findings, path)

    @classmethod
    def load(cls, path: str | os.PathLike) -> Study:
        """The study that `save` wrote. It does everything but `replay`.

        Loading runs no code, and needs none of the classes that made the study.

        Args:
            path: the file.

        >>> import tempfile, jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     study.save(f"{folder}/study.npz")
        ...     ja.Study.load(f"{folder}/study.npz").fields
        ['sigma']
        """
        return cls(study_file.load(path), None)

    def replay(self, i: int, **cell: Any) -> Sample:
        """The data of one replication.

        Args:
            i: its index, from 0.
            cell: the cell's label in each of the DGP's fields in the grid.

        >>> import jaxavg as ja
        >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
        >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
        >>> study.replay(7, sigma=2).X.shape
        (20, 2)
        """
        if self._replay is None:
            raise ValueError(
                "A loaded study has no DGP to replay. Run `simulate` with the same DGP, grid and "
                f"seed={self.seed}, and with reps above i: it draws the same data."
            )
        require_count("i", i, 0)
        if i >= self.reps:
            raise ValueError(f"i is {i}, but the replications run from 0 to {self.reps - 1}.")
        return self._replay.sample(self._frames.cell_of_data(cell), i)

    @cached_property
    def draws(self) -> pd.DataFrame | None:
        """Every loss, if kept: rows by cell and `rep`, and columns by metric and estimator.

        >>> import jaxavg as ja
        >>> dgp = ja.LinearDGP(n=20, beta=[1, 0])
        >>> ja.simulate(dgp, {"OLS": ja.OLS()}, reps=10, keep_draws=True).draws.shape
        (10, 1)
        """
        return self._frames.draws()

    def __repr__(self) -> str:
        return str(report(self._frames))

    def _repr_html_(self) -> str:
        return report(self._frames)._repr_html_()

    def _find(self, name: str, label: Any) -> int:
        if label not in self.estimators:
            raise ValueError(f"{name} must be one of {self.estimators}, not {label!r}.")
        return self.estimators.index(label)
