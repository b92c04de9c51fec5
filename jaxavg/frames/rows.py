"""Which rows of a table can be fitted, and their response, weight, offset and trials."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxavg.frames.formula import Formula, Variable
from jaxavg.frames.misread import check_factor, listing, quoted
from jaxavg.frames.table import PerRow, Table, is_real, numbers
from jaxavg.frames.variables import Values
from jaxavg.leastsq.inputs import Inputs, check_response


class Named(NamedTuple):
    """Values in every row of a table, and what messages call them."""

    name: str
    values: Values

    @classmethod
    def of_argument(cls, argument: str, value: PerRow, table: Table) -> Named:
        name = value if isinstance(value, str) else argument
        return cls(name, table.argument(argument, value)).as_numbers()

    @property
    def column(self) -> pd.Series:
        if self.values.ndim == 2 and self.values.shape[1] != 1:
            raise ValueError(f"{self.name!r} must be a single column.")
        return self.values if self.values.ndim == 1 else self.values.iloc[:, 0]

    def as_numbers(self) -> Named:
        return Named(self.name, pd.Series(numbers(self.name, self.column), dtype=float, copy=False))

    def at(self, rows: np.ndarray) -> np.ndarray:
        return self.values.to_numpy()[rows]


class CompleteRows(NamedTuple):
    """The rows of a table in which nothing that the fit needs is missing."""

    table: Table
    used: np.ndarray  # (len(table),) booleans
    missing: dict[str, int]  # how many values each variable lacks, where it lacks any
    inputs: Inputs
    outcomes: list[Any] | None  # the two levels of a response that were coded as 0 and 1

    @classmethod
    def read(
        cls,
        table: Table,
        formula: Formula,
        values: Mapping[Variable, Values],
        arguments: Mapping[str, PerRow],
        family: str,
    ) -> CompleteRows:
        """All but X. `arguments` has those of sample_weight, offset and trials that were given."""
        response = Named(formula.response.label, values[formula.response])
        is_coded = family == "binomial" and "trials" not in arguments
        is_coded &= response.column.dtype.kind not in "iuf"
        response = response if is_coded else response.as_numbers()
        given = {key: Named.of_argument(key, value, table) for key, value in arguments.items()}
        offsets = [Named(v.label, values[v]).as_numbers() for v in formula.offsets]
        offsets += [given.pop("offset")] if "offset" in given else []
        variables = [Named(v.label, values[v]) for v in formula.variables]
        used, missing = complete([response, *variables, *offsets, *given.values()], table)
        if not used.any():
            name = max(missing, key=missing.__getitem__)
            raise ValueError(
                f"No row is complete: {name!r} is missing in {missing[name]} of {len(table)}. "
                "Leave it out, or check how the file was read."
            )

        y, outcomes = _coded(response, used) if is_coded else (response.at(used), None)
        weight, trials = (
            given[key].at(used) if key in given else None for key in ("sample_weight", "trials")
        )
        if weight is not None and weight.min() < 0:
            raise ValueError(
                f"{given['sample_weight'].name!r} is negative in row "
                f"{table.index[used][np.argmax(weight < 0)]}: weights are 0 or more."
            )
        if family != "gaussian":
            names = repr(response.name), repr(given["trials"].name) if "trials" in given else ""
            check_response(family, y, trials, names, table.index[used])
        inputs = Inputs(None, y, weight, total(offsets, used), trials)
        return cls(table, used, missing, inputs, outcomes)

    @property
    def counted(self) -> np.ndarray:
        """Which of the complete rows count: those with a positive weight, and with trials."""
        counted = np.ones(len(self.inputs.y), bool)
        for size in (self.inputs.weight, self.inputs.trials):
            if size is not None:
                counted &= size > 0
        return counted


def total(offsets: list[Named], rows: np.ndarray) -> np.ndarray | None:
    """The sum of the offsets in these rows, if there are any."""
    return np.sum([offset.at(rows) for offset in offsets], axis=0) if offsets else None


def complete(variables: list[Named], table: Table) -> tuple[np.ndarray, dict[str, int]]:
    """The rows in which nothing is missing, and how many values each variable lacks."""
    used, missing, infinite = np.ones(len(table), bool), {}, []
    for name, values in variables:
        if values.ndim == 2 or is_real(values):
            array = values.to_numpy() if values.ndim == 2 else numbers(name, values)[:, None]
            if np.isfinite(array).all():
                continue
            gaps = np.isnan(array).any(axis=1)
            infinite.append((name, np.isinf(array).any(axis=1)))
        else:
            gaps = values.isna().to_numpy()
        if gaps.any():
            used &= ~gaps
            missing[name] = int(gaps.sum())
    for name, rows in infinite:
        if (rows := rows & used).any():
            raise ValueError(
                f"{name!r} is infinite in row {table.index[np.argmax(rows)]} ({rows.sum()} in "
                "all), as the log of 0 is. Drop such rows, or set them to NaN."
            )
    return used, missing


def _coded(response: Named, used: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """A response of two outcomes as 0 and 1, and the outcomes. As in R, the later one is 1."""
    name, column = response.name, response.column[used]
    if is_real(column):
        return column.to_numpy(float), [False, True]
    if not isinstance(column.dtype, pd.CategoricalDtype):
        check_factor(name, column)
        levels = sorted(column.unique(), key=lambda level: str(level).casefold())
    elif len(levels := column.cat.categories.tolist()) != 2:
        levels = column.cat.remove_unused_categories().cat.categories.tolist()
    if len(levels) != 2:
        merge = f"Say which is a success, as in I({quoted(name)} == {levels[-1]!r}), or drop rows."
        raise ValueError(
            f"A binomial response needs two levels, but {name!r} has {len(levels)}: "
            f"{listing(map(repr, levels))}. "
            + (merge if len(levels) > 2 else "Fit it to rows that have both outcomes.")
        )
    return (column == levels[1]).to_numpy(float), levels
