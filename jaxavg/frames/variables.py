"""The values of a formula's variables: on the rows to be fitted, and then on new rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxavg.frames.expressions import Recorder, blame_text
from jaxavg.frames.formula import Variable
from jaxavg.frames.steps import Computed, Step, with_gaps
from jaxavg.frames.table import Table, is_real, is_text, numbers

type Values = pd.Series | pd.DataFrame  # a frame for several columns, as of a spline

_ROUNDING = 1e-7  # the relative change in a value that a sum in another order cannot exceed


@dataclass(frozen=True)
class Recipe:
    """How to compute a variable on new rows as the fit did."""

    variable: Variable
    step: Step | None = None  # none for a column
    # The fit's values, for an expression that may read other rows or the caller's variables.
    fitted: Values | None = None

    @classmethod
    def learn(
        cls, variable: Variable, table: Table, caller: Mapping[str, Any]
    ) -> tuple[Recipe, Values]:
        if variable.is_column:
            return cls(variable), table[variable.label]
        recorder = Recorder(variable.code, table, caller)
        with _explained(variable, table):
            step, result = recorder.record()
        values = _as_values(variable.label, result, table)
        return cls(variable, step, None if recorder.is_row_by_row(step) else values.copy()), values

    def apply(self, table: Table, original: Table) -> Values:
        """The values in the rows of `table`, after a fit to `original`."""
        if self.step is None:
            return table[self.variable.label]
        for name in self.variable.columns:
            _check_kind(name, table[name], original[name])
        if self.fitted is None:
            return self._run(table)
        if (places := original.locate(table, self.variable.columns)) is not None:
            return self.fitted.iloc[places]
        # Nothing says what a function reads. If the new rows, put below the fit's, leave those as
        # they were and get what they get alone, it is no other row. A lag may lack its first rows.
        try:
            together = self._run(original.stacked(table, self.variable.columns))
        except ValueError:
            self._run(table)  # the fault may lie in the new rows
        else:
            above, below = together.iloc[: len(original)], together.iloc[len(original) :]
            if _agree(self.fitted, above) and _agree(alone := self._run(table), below):
                return alone
        if not _agree(self.fitted, self._run(original)):
            raise ValueError(
                f"{self.variable.label!r} no longer gives the values that were fitted: it is "
                "random, or something that it reads has changed. Change that back, or fit again."
            )
        raise ValueError(
            f"{self.variable.label!r} depends on other rows than its own, so the fit does not say "
            "what it is in new rows. Add it to the data as a column, and fit with that."
        )

    def in_last_row(self, table: Table) -> Values:
        """The value in the last row of a table that starts with the fitted rows, as of a lag."""
        assert self.fitted is not None
        values = self._run(table)
        if not _agree(self.fitted, values.iloc[: len(self.fitted)]):
            raise ValueError(
                f"{self.variable.label!r} changes as later rows arrive, so the fit does not say "
                "what it is in them. Use a function of earlier rows only, such as a lag."
            )
        return values.iloc[-1:]

    def ends_alike(self, one: Table, other: Table) -> bool:
        """Whether the value in the last row of `one` is also that in the last of `other`."""
        ends = (t[self.variable.label] if self.step is None else self._run(t) for t in (one, other))
        return _agree(*(values.iloc[-1:] for values in ends))

    def _run(self, table: Table) -> Values:
        assert self.step is not None
        with _explained(self.variable, table):
            result = self.step.run(table)
        return _as_values(self.variable.label, result, table)


@contextmanager
def _explained(variable: Variable, table: Table) -> Iterator[None]:
    """Whatever the user's code raises becomes a ValueError that names it."""
    try:
        yield
    except Exception as error:
        reasons = f"{error}\n{blame_text(table, variable.columns)}".rstrip()
        raise ValueError(f"Cannot evaluate {variable.label!r}: {reasons}") from error


def _as_values(label: str, result: Computed, table: Table) -> Values:
    value = result.value
    if isinstance(value, dict | pd.DataFrame):
        columns = dict(value.items())
    elif np.ndim(value) == 2:
        names = getattr(getattr(value, "__formulaic_metadata__", None), "column_names", None)
        columns = dict(zip(names or range(np.shape(value)[1]), np.asarray(value).T, strict=True))
    else:
        return with_gaps(table.vector(repr(label), value), result.unhandled, table.index)
    frame = pd.DataFrame(
        {k: numbers(label, table.vector(repr(label), c)) for k, c in columns.items()}
    )
    frame.attrs = getattr(value, "attrs", {})
    return with_gaps(frame, result.unhandled, table.index)


def _check_kind(name: str, column: pd.Series, fitted: pd.Series) -> None:
    """Text and numbers are never equal, so `I(code == 1)` would be false without a word."""
    if is_real(fitted) and is_text(column):
        numbers(name, column)
    if is_text(fitted) and is_real(column) and column.notna().any():
        raise ValueError(f"{name!r} holds numbers, but the fit had text: use .astype(str).")


def _agree(known: Values, other: Values) -> bool:
    """Whether `other` is the same as `known`, wherever that has a value."""
    if known.ndim != other.ndim or (known.ndim == 2 and not known.columns.equals(other.columns)):
        return False
    present = known.notna().to_numpy()
    if np.any(present & other.isna().to_numpy()):
        return False
    if known.ndim == 1 and not (is_real(known) and is_real(other)):
        return known[present].tolist() == other[present].tolist()
    a, b = (values.to_numpy(float, na_value=np.nan)[present] for values in (known, other))
    return np.allclose(a, b, _ROUNDING, _ROUNDING**2 * np.max(np.abs(a), initial=0))
