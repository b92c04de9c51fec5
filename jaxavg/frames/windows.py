"""The windows of a backtest: each one's rows as `regress` would code them, and the row to forecast.

A formula is learnt anew on each window, so that no mean, knot or level comes from a later row.
Where that cannot change anything, the window is a slice of the whole table's X.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxavg.frames.encoding import Encoding
from jaxavg.frames.rows import CompleteRows, Named
from jaxavg.frames.steps import Column, Constant, Operation, Step
from jaxavg.frames.table import PerRow, Table
from jaxavg.frames.transforms import lag
from jaxavg.frames.variables import Recipe
from jaxavg.leastsq.inputs import Inputs

_MISSING = "a value that it needs is missing"
_UNDETERMINED = "its window lacks a level that it has, or a spline does not reach it"


class Window(NamedTuple):
    encoding: Encoding
    used: np.ndarray  # (len(table),) the rows that are fitted
    inputs: Inputs
    x: np.ndarray  # (p,) of the row to forecast
    offset: float
    actual: float  # its response, and NaN if that is unknown


class NoForecast(Exception):
    """A row cannot be forecast from its window, for the reason given."""


@dataclass(frozen=True, eq=False)
class Windows:
    """A formula on a table in time order. `arguments` are sample_weight, offset and trials."""

    text: str
    table: Table
    caller: Mapping[str, Any]
    family: str
    allow_totals: bool
    arguments: Mapping[str, PerRow | None]

    @property
    def response(self) -> str:
        return self._whole[0].formula.response.label

    def check(self, horizon: int) -> None:
        """Refuse what `regress` would, and a term that reads a response from after the origin."""
        index, encoding = self.table.index, self._whole[0]
        if (
            isinstance(index, pd.DatetimeIndex | pd.PeriodIndex)
            and not index.is_monotonic_increasing
        ):
            raise ValueError("The data's dates are not in order: use data.sort_index().")
        if len(columns := encoding.formula.response.columns) != 1:
            return
        end = int(self._places[-1]) + 1
        for recipe in (r for r in encoding.recipes if columns[0] in r.variable.columns):
            known = self.table.only(recipe.variable.columns).rows(0, end)
            hidden = known.data.copy()
            hidden[columns[0]] = hidden[columns[0]].where(np.arange(end) < end - horizon)
            if not recipe.ends_alike(known, Table(hidden)):
                raise ValueError(
                    f"{recipe.variable.label!r} reads values of {columns[0]!r} that are not yet "
                    f"known at horizon={horizon}. Lag it by {horizon} or more."
                )

    def window(self, start: int, stop: int, target: int) -> Window:
        """For a fit to the rows from `start` up to `stop`, and a forecast of row `target`."""
        (encoding, rows), places = self._whole, self._places
        if self._reach is None or not rows.used[target]:
            return self._learnt(start, stop, target)
        part = slice(*np.searchsorted(places, [start + self._reach, stop]))
        counted = self._counted[part]
        if not counted.any() or any(
            np.count_nonzero(np.bincount(cells[part][counted])) <= cells.max()
            for cells in self._cells
        ):
            return self._learnt(start, stop, target)
        used = np.zeros(len(self.table), bool)
        used[places[part]] = True
        x, y, _, offset, trials = jax.tree.map(
            lambda a: a[places.searchsorted(target)], rows.inputs
        )
        inputs = jax.tree.map(lambda a: a[part], rows.inputs)
        return Window(encoding, used, inputs, x, offset or 0.0, _share(y, trials))

    @cached_property
    def _whole(self) -> tuple[Encoding, CompleteRows]:
        return self._learn(self.table, self.allow_totals, self.arguments)

    @cached_property
    def _places(self) -> np.ndarray:
        return np.flatnonzero(self._whole[1].used)

    @cached_property
    def _counted(self) -> np.ndarray:
        return self._whole[1].counted

    @cached_property
    def _reach(self) -> int | None:
        """How many rows a window loses to lags, or None if a variable depends on it otherwise."""
        encoding = self._whole[0]
        response = Recipe.learn(encoding.formula.response, self.table, self.caller)[0]
        reaches = [_reach(recipe, len(self.table)) for recipe in (response, *encoding.recipes)]
        return None if None in reaches else max(filter(None, reaches), default=0)

    @cached_property
    def _cells(self) -> list[np.ndarray]:
        """For each term with factors, a number for each complete row's combination of levels."""
        encoding, rows = self._whole
        codes = {
            r.variable: coding.encode(r.apply(self.table, self.table), rows.used)[rows.used]
            for r in encoding.recipes
            if (coding := encoding.codings.get(r.variable)) and coding.levels is not None
        }
        terms = [[codes[v] for v in term if v in codes] for term in encoding.formula.terms]
        terms += [[rows.inputs.y]] * (rows.outcomes is not None)
        return [np.unique(term, axis=1, return_inverse=True)[1] for term in terms if term]

    def _learn(
        self, table: Table, allow_totals: bool, arguments: Mapping[str, Any]
    ) -> tuple[Encoding, CompleteRows]:
        options = {"family": self.family, "allow_totals": allow_totals, **arguments}
        return Encoding.learn(self.text, table, self.caller, **options)

    def _arguments(self, start: int, stop: int) -> dict[str, Any]:
        return {
            name: value
            if isinstance(value, str)
            else self.table.argument(name, value).array[start:stop]
            for name, value in self.arguments.items()
            if value is not None
        }

    def _learnt(self, start: int, stop: int, target: int) -> Window:
        table, so_far = self.table.rows(start, stop), self.table.rows(start, target + 1)
        with warnings.catch_warnings(action="ignore"):  # the whole table has given them once
            encoding, rows = self._learn(table, True, self._arguments(start, stop))
        row, given = self.table.rows(target, target + 1), self._arguments(target, target + 1)
        response = Recipe.learn(encoding.formula.response, table, self.caller)[0]
        known = {
            recipe.variable: recipe.in_last_row(so_far)
            for recipe in (response, *encoding.recipes)
            if recipe.fitted is not None
        }
        try:
            terms = range(len(encoding.formula.terms))
            parts = list(encoding.apply(row, table, terms, given.get("offset"), known))
        except ValueError:  # the whole table has passed, so the fault is not in the row itself
            raise NoForecast(_UNDETERMINED) from None
        if not parts:
            raise NoForecast(_MISSING)
        ((_, (x,), offset),) = parts
        values = (
            known[response.variable] if response.variable in known else response.apply(row, table)
        )
        y = Named(response.variable.label, values).column.iloc[0]
        if pd.isna(y):
            y = np.nan
        elif rows.outcomes is not None:
            y = y == rows.outcomes[1]
        trials = (
            Named.of_argument("trials", given["trials"], row).column.iloc[0]
            if "trials" in given
            else None
        )
        used = np.pad(rows.used, (start, len(self.table) - stop))
        return Window(
            encoding, used, rows.inputs, x, 0.0 if offset is None else offset[0], _share(y, trials)
        )


def _share(y: Any, trials: Any) -> float:
    """The response on the scale of its forecast."""
    return float(y) if trials is None else float(y / trials) if trials else np.nan


def _reach(recipe: Recipe, rows: int) -> int | None:
    match recipe.step:
        case None:
            return 0
        case Operation(operands=(Constant(function), Column(name))) if function is lag:
            lacking = recipe.step.run(Table({name: np.zeros(rows)})).value.isna()
            return None if lacking.iloc[-1] else int(lacking.sum())
    return None if recipe.fitted is not None or _has_learnt(recipe.step) else 0


def _has_learnt(step: Step) -> bool:
    """Whether it holds something that it took from the rows, such as a mean."""
    if isinstance(step, Operation):
        return step.state is not None or any(map(_has_learnt, step.operands))
    return isinstance(step, Constant) and step.learnt
