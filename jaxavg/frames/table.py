"""A pandas or polars dataframe, read a column at a time and by position."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxavg.frames.misread import explain_absence, is_total, refuse_text

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")


class Table:
    """Only the columns that are asked for are converted, and numeric ones are not copied."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.Series):
            data = data.to_frame().T.infer_objects()
        elif isinstance(data, Mapping):
            data = pd.DataFrame(data if any(map(np.ndim, data.values())) else [data])
        if isinstance(data, pd.DataFrame):
            # Intervals read the frame later, when the caller may have sorted it in place.
            self.data, self.index = data.copy(deep=False), data.index
        elif hasattr(data, "get_column"):
            self.data, self.index = data.clone(), pd.RangeIndex(len(data))
        else:
            raise ValueError(
                f"data must be a pandas or polars DataFrame, but is a {type(data).__name__}. "
                "Read a file with pandas, collect a lazy frame, or use `fit` for arrays."
            )
        labels = list(data.columns)
        self.names = tuple(map(str, labels))
        self._labels = dict(zip(self.names, labels, strict=True))

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return name in self._labels

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self:
            raise ValueError(explain_absence(name, self.names))
        if len(self._labels) < len(self.names) and self.names.count(name) > 1:
            raise ValueError(f"The data have several columns named {name!r}: rename or drop some.")
        column = self.data[self._labels[name]]
        return _typed(column if isinstance(column, pd.Series) else _from_polars(column))

    def vector(self, name: str, values: Any) -> pd.Series:
        """`values`, which the message calls `name`, as a column with a value for each row."""
        if np.shape(values) != (len(self),):
            raise ValueError(
                f"{name} has shape {np.shape(values)}, but the data have {len(self)} rows: "
                "it needs one value per row."
            )
        if not isinstance(values, pd.Series):
            known = isinstance(values, pd.Categorical | list | np.ma.MaskedArray)
            values = pd.Series(values if known else np.asarray(values))
        elif not values.index.equals(self.index) and self.index.isin(values.index).all():
            raise ValueError(
                f"{name} has the data's index in another order. Match rows by label with "
                ".reindex(data.index), or by position with .to_numpy()."
            )
        return _typed(values)

    def argument(self, name: str, value: Any) -> pd.Series:
        """An argument that is a column's name, or a value for each row."""
        return self[value] if isinstance(value, str) else self.vector(name, value)

    def check_layout(self, names: Iterable[str], used: np.ndarray) -> None:
        """Look for the two misreadings that leave every column numeric."""
        totals = []
        for name in names if used[-1] else ():
            if is_real(column := self[name]):
                if not is_total(numbers(name, column)):
                    break
                totals.append(name)
            if len(totals) == 2:
                raise ValueError(
                    f"The last row holds the totals of {totals[0]!r} and {totals[1]!r}. "
                    "Drop it, with data[:-1]."
                )
        numbered = self.index.name is not None or self.index.equals(pd.RangeIndex(len(self)))
        if not numbered and self.data.iloc[:, -1].isna().all():
            warnings.warn(
                f"The last column, {self.names[-1]!r}, is empty. If the file's rows end with a "
                "separator, pandas has shifted every column: read it with index_col=False.",
                stacklevel=4,
            )


def _from_polars(column: Any) -> pd.Series:
    """Through NumPy, because `to_pandas` needs pyarrow."""
    series = pd.Series(column.to_numpy(), copy=False)
    kind = type(column.dtype).__name__
    if kind == "Enum":
        return series.astype(pd.CategoricalDtype(column.dtype.categories.to_list()))
    return series.astype("category") if kind == "Categorical" else series


def _typed(column: pd.Series) -> pd.Series:
    """Give a numeric type to numbers and truth values that are held as Python objects."""
    if column.dtype != object:
        return column
    held = pd.api.types.infer_dtype(column.dropna())
    if held in _NUMBERS:
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    return column.astype("boolean") if held == "boolean" else column


def is_real(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def numbers(name: str, column: pd.Series) -> np.ndarray:
    """The values of a column that must be numeric, with NaN for missing ones."""
    if not is_real(column):
        if column.notna().any():
            refuse_text(name, column)
        return np.full(len(column), np.nan)
    native = isinstance(column.dtype, np.dtype)
    return column.to_numpy() if native else column.to_numpy(float, na_value=np.nan)


def widened(column: pd.Series) -> pd.Series:
    """Numbers as float64, because powers and products of integers overflow silently."""
    if column.dtype.kind not in "iuf" or column.dtype == np.float64:
        return column
    floats = column.to_numpy(float, na_value=np.nan)
    identifiers = column.dtype.kind != "f" and np.any(np.abs(floats) >= 2**53)
    return column if identifiers else pd.Series(floats, column.index, name=column.name)
