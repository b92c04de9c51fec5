"""A pandas or polars dataframe, read a column at a time and by position."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxavg.frames.misread import explain_absence, listing, refuse_text

_NUMBERS = ("floating", "integer", "mixed-integer-float", "decimal", "empty")
_Number = Real | Decimal | np.bool_

type PerRow = str | ArrayLike  # a column's name, or a value for each row


class Table:
    """Only the columns that are asked for are converted, and numeric ones are not copied."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.Series):
            data = data.to_frame().T.infer_objects()
        elif isinstance(data, Mapping):
            data = pd.DataFrame(data if any(map(np.ndim, data.values())) else [data])
        if isinstance(data, pd.DataFrame):
            # Reports read the frame later, when the caller may have sorted it in place.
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
        return typed(column if isinstance(column, pd.Series) else _from_polars(column))

    def row(self, place: int) -> Iterable[Any]:
        return (
            self.data.iloc[place] if isinstance(self.data, pd.DataFrame) else self.data.row(place)
        )

    def vector(self, name: str, values: Any) -> pd.Series:
        """`values`, which the message calls `name`, as a column with a value for each row."""
        if np.shape(values) != (len(self),):
            raise ValueError(
                f"{name} has shape {np.shape(values)}, but the data have {len(self)} rows: "
                "it needs one value per row."
            )
        if not isinstance(values, pd.Series):
            known = isinstance(values, pd.api.extensions.ExtensionArray | list | np.ma.MaskedArray)
            values = pd.Series(values if known else np.asarray(values))
        elif not values.index.equals(self.index) and self.index.isin(values.index).all():
            raise ValueError(
                f"{name} has the data's index in another order. Match rows by label with "
                ".reindex(data.index), or by position with .to_numpy()."
            )
        return typed(values)

    def argument(self, name: str, value: PerRow) -> pd.Series:
        return self[value] if isinstance(value, str) else self.vector(name, value)

    def only(self, names: Iterable[str]) -> Table:
        """A table that holds on to no other column."""
        return Table(pd.DataFrame({n: self[n].array for n in names}, self.index, copy=False))

    def rows(self, start: int, stop: int) -> Table:
        by_place = self.data.iloc if isinstance(self.data, pd.DataFrame) else self.data
        return Table(by_place[start:stop])

    def stacked(self, below: Table, names: Sequence[str]) -> Table:
        """These columns, with the rows of another table after this one's."""
        return Table(pd.concat([self.only(names).data, below.only(names).data]))

    def locate(self, other: Table, names: Sequence[str]) -> np.ndarray | None:
        """The places of `other`'s rows, if all are here, with the same labels and these values."""
        if self.index.equals(other.index):
            places = np.arange(len(self))
        elif self.index.is_unique and other.index.isin(self.index).all():
            places = self.index.get_indexer(other.index)
        else:
            return None
        for name in names:
            ours, theirs = (pd.Index(widened(c)) for c in (self[name].iloc[places], other[name]))
            if not ours.equals(theirs):
                return None
        return places if names else None


def _from_polars(column: Any) -> pd.Series:
    """Through NumPy, because `to_pandas` needs pyarrow."""
    kind = type(column.dtype).__name__
    series = pd.Series((column.cast(float) if kind == "Decimal" else column).to_numpy(), copy=False)
    if kind == "Enum":
        return series.astype(pd.CategoricalDtype(column.dtype.categories.to_list()))
    return series.astype("category") if kind == "Categorical" else series


def typed(column: pd.Series) -> pd.Series:
    """Give a numeric type to decimals, and to numbers and truth values held as Python objects."""
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "O":
        is_dictionary = hasattr(column.dtype.pyarrow_dtype, "index_type")
        column = column.astype(object).astype("category" if is_dictionary else object)
    if column.dtype != object:
        return column
    held = pd.api.types.infer_dtype(column.dropna())
    is_mixed = held in ("mixed", "mixed-integer")
    if held in _NUMBERS or (is_mixed and all(isinstance(x, _Number) for x in column.dropna())):
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    return column.astype("boolean") if held == "boolean" else column


def is_real(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def is_text(value: object) -> bool:
    """Whether it is a column of text that nobody declared a factor."""
    return isinstance(value, pd.Series) and pd.api.types.is_string_dtype(value.dtype)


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


def on_levels(name: str, column: pd.Series, levels: Sequence[Any]) -> pd.Categorical:
    """A factor with these levels, among which every value must be."""
    found = pd.Categorical(column).remove_unused_categories()
    places = {level: i for i, level in enumerate(levels)}
    for level in (seen := found.categories.tolist()):
        if level not in places:
            raise ValueError(
                f"{name} holds the level {level!r}, but the fit's levels are "
                f"{listing(map(repr, levels))}. Recode or drop those rows."
            )
    codes = np.array([*(places[level] for level in seen), -1])[found.codes]
    return pd.Categorical.from_codes(codes, pd.Index(levels, tupleize_cols=False))
