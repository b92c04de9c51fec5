"""The recorded steps of an expression, and the rules by which missing values pass through them.

A step's result is missing wherever an operand is, so that no gap turns into False or 0. The
exception is an operand that the expression tests for gaps or fills, as in `np.where(x.isna(), 0,
x)`. A comparison with a gap is missing even then.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxavg.frames.table import Table, typed, widened
from jaxavg.frames.transforms import unwrapped

HANDLE_GAPS = {"isna", "notna", "isnull", "notnull", "isnan", "isfinite", "nan_to_num"}
HANDLE_GAPS |= {"fillna", "ffill", "bfill", "interpolate", "combine_first"}
_MOVE_GAPS = {"lag", "shift"}
POWERS = {"Pow", "pow", "power", "square"}

type Mask = np.ndarray | np.bool_  # a truth value for each row, or one for all
type Step = Constant | Column | Operation


class Computed(NamedTuple):
    """The result of a step."""

    value: Any
    gaps: Mask  # for an object such as `g.str`, those of what it was made from
    unhandled: Mask  # the gaps that the expression neither tests for nor fills

    @classmethod
    def of(cls, value: Any, index: pd.Index, handled: bool = False) -> Computed:
        gaps = _gaps(value) if _has_rows(value, index) else np.False_
        return cls(value, gaps, np.False_ if handled else gaps)


@dataclass(frozen=True)
class Constant:
    """A variable of the caller's, or a statistic of the data, as it was at the fit."""

    value: Any
    handled: bool = False  # whether the expression tests for its gaps or fills them
    learnt: bool = False  # whether it depends on the data

    def run(self, table: Table) -> Computed:
        return Computed.of(self.value, table.index, self.handled)


@dataclass(frozen=True)
class Column:
    name: str
    handled: bool

    def run(self, table: Table) -> Computed:
        return Computed.of(widened(table[self.name]), table.index, self.handled)


@dataclass(frozen=True)
class Operation:
    """One operator or call on the results of other steps."""

    source: str  # such as "_0 > 5" or "_0.fillna(_1)"
    operands: tuple[Step, ...]
    name: str = ""  # of the function, or of the operator's class in `ast`
    handled: bool = False
    arithmetic: bool = False  # whether it takes truth values for 0 and 1
    row_by_row: bool = False  # whether it is sure to read nothing but its operands' own row
    state: dict[str, Any] | None = None  # what a transform such as `scale` learnt

    def run(self, table: Table) -> Computed:
        return self.apply([operand.run(table) for operand in self.operands], table.index)

    def apply(self, operands: Sequence[Computed], index: pd.Index) -> Computed:
        unhandled = _either(operand.unhandled for operand in operands)
        try:
            value = self._call([operand.value for operand in operands], index)
        except TypeError, ValueError:
            # np.where and astype(int) take no missing truth value: hide them, and mark the rows.
            hidden = _either(operand.gaps for operand in operands if is_truth(operand.value))
            if not hidden.any():
                raise
            value = self._call([_without_gaps(operand.value) for operand in operands], index)
            unhandled = unhandled | hidden
        if self.name in HANDLE_GAPS | _MOVE_GAPS:
            return Computed.of(value, index, self.handled)
        compared = [o.gaps for o in operands if is_truth(value) and not is_truth(o.value)]
        gaps = inherited = _either(operand.gaps for operand in operands)
        if _has_rows(value, index):
            value = with_gaps(value, _either([unhandled, *compared]), index)
            gaps = _gaps(value)
        return Computed(value, gaps, np.False_ if self.handled else unhandled | gaps & ~inherited)

    def _call(self, values: list[Any], index: pd.Index) -> Any:
        if self.arithmetic:
            values = [_as_number(value, self.name in POWERS) for value in values]
        names = {f"_{i}": value for i, value in enumerate(values)}
        with np.errstate(all="ignore"):  # NaN is counted and infinity refused, by name
            value = unwrapped(eval(self.source, {**names, "_state": self.state}))
        if isinstance(value, np.ndarray) and value.dtype == object and value.shape == index.shape:
            value = pd.Series(value, index)
        if not isinstance(value, pd.Series):
            return value
        value = typed(value)  # NumPy understands NaN, and not the gaps of nullable numbers
        return value if isinstance(value.dtype, np.dtype) else widened(value)


def is_truth(value: Any) -> bool:
    return _kind(value) == "b"


def with_gaps(value: Any, gaps: Mask, index: pd.Index) -> Any:
    """`value`, which has a row for each of `index`, missing in these rows too."""
    if not (gaps.any() and np.any(gaps & ~_gaps(value))):
        return value
    if isinstance(value, pd.DataFrame):
        return value.astype(float).mask(np.broadcast_to(np.reshape(gaps, (-1, 1)), value.shape))
    if np.ndim(value) > 1:
        return np.where(np.reshape(gaps, (-1, 1)), np.nan, value)
    column = value if isinstance(value, pd.Series) else pd.Series(value, index)
    return (column.astype("boolean") if is_truth(column) else column).mask(gaps)


def _has_rows(value: Any, index: pd.Index) -> bool:
    """Whether it has an entry for each row of the data, in their order."""
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.index.equals(index) or value.index.equals(pd.RangeIndex(len(index)))
    return _kind(value) is not None and np.shape(value)[:1] == (len(index),)


def _kind(value: Any) -> str | None:
    """The letter for an array's type, as in NumPy, and None for anything else."""
    is_array = hasattr(type(value), "__array__") and hasattr(type(value), "dtype")
    return getattr(value.dtype, "kind", None) if is_array else None


def _gaps(value: Any) -> np.ndarray:
    missing = np.asarray(pd.isna(value))
    return missing.any(axis=tuple(range(1, missing.ndim)))


def _either(masks: Iterable[Mask]) -> Mask:
    return reduce(np.logical_or, masks, np.False_)


def _without_gaps(value: Any) -> Any:
    is_nullable = isinstance(value, pd.Series) and is_truth(value)
    return value.fillna(False).astype(bool) if is_nullable else value


def _as_number(value: Any, power: bool) -> Any:
    """In NumPy, True + True is True, and powers and short integers overflow silently."""
    if _kind(value) == "b" or (power and _kind(value) in ("i", "u")):
        return value.astype(float)
    is_short = _kind(value) in ("i", "u") and value.dtype.itemsize < 8
    return value.astype(np.int64) if is_short else value
