"""Recognise misreadings that leave every column numeric: totals, shifts, and codes for gaps."""

import itertools
import math
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from jaxavg.frames.table import Table, is_real, numbers

_TOTAL = re.compile(
    r"(?i)\b(?:(?:sub)?tota\w*|sums?|summ[ae]|somme|s[ou]ma|\w*gesamt\w*|all|overall|итого)\b"
    r"|[合总總小][计計]"
)
_NINES = re.compile(r"-?99+(?:\.9+)?")
_SEARCHED = 20_000  # evenly spaced rows: searching a million would slow the fit by a fifth
_APART = 2  # times the range of the other values
_COLUMNS = 4  # numeric ones searched for totals: more would add time and no certainty
_ROUNDING = 0.02  # the share by which a total may miss the sum of rounded values
_SUBTOTALS = 0.25  # the largest share of the rows that may be totals
_COINCIDENCE = 1e-4  # a row with no such word is a total if its match is less likely than this


def check_totals(table: Table, names: Iterable[str], used: np.ndarray) -> None:
    """Refuse a row of totals among the `used` rows."""
    numeric = itertools.islice((name for name in names if is_real(table[name])), _COLUMNS)
    columns = {name: numbers(name, table[name]).astype(float) for name in numeric}
    for values in columns.values():
        values[~np.isfinite(values)] = 0
    for row, summed in _totals(table, columns):
        if used[row]:
            raise ValueError(
                f"Row {table.index[row]} holds totals of {' and '.join(map(repr, summed))}. Drop "
                "it and any like it, with data.drop(index=...). If it is an observation that adds "
                "up by chance, pass allow_totals=True."
            )


def check_shift(table: Table) -> None:
    """Point out columns that pandas has moved under their neighbours' headers."""
    numbered = table.index.name is not None or table.index.equals(pd.RangeIndex(len(table)))
    if not numbered and table.data.iloc[:, -1].isna().all():
        _warn(
            f"The last column, {table.names[-1]!r}, is empty. If the file's rows end with a "
            "separator, pandas has shifted every column: read it with index_col=False."
        )


def check_codes(table: Table, names: Iterable[str]) -> None:
    """Point out a number such as -999, far from all the others. It may be real, so it stays."""
    for name in (name for name in names if table[name].dtype.kind in "iuf"):
        values = numbers(name, table[name])
        spaced = values[:: 1 + len(values) // _SEARCHED]
        for code in (np.fmin.reduce(spaced), np.fmax.reduce(spaced)):
            if _NINES.fullmatch(f"{code:.12g}"):
                rest = values[np.isfinite(values) & (values != code)].astype(float)
                if len(rest) and np.abs(rest - code).min() > _APART * np.ptp(rest) > 0:
                    _warn(
                        f"{name!r} holds {code:.12g}, far from its other values. If that marks a "
                        f"missing value, read the file with na_values=[{code:.12g}]."
                    )


def _warn(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent.parent),))


def _totals(table: Table, columns: dict[str, np.ndarray]) -> Iterator[tuple[int, list[str]]]:
    """Rows that add up the others, each with the columns in which it does."""
    columns = {name: values for name, values in columns.items() if np.count_nonzero(values) > 3}
    halves = {name: _near(values, values.sum() / 2) for name, values in columns.items()}
    largest = [int(np.argmax(np.abs(values))) for values in columns.values()]
    for row in dict.fromkeys([*largest, *itertools.chain(*halves.values())]):
        summed = [name for name in columns if row in halves[name]]
        if len(summed) > 1 and _is_no_coincidence(columns, summed, row):
            yield row, summed
        labelled = _labelled(table, row)
        if labelled is not None and labelled.mean() <= _SUBTOTALS:
            summed = [name for name, values in columns.items() if _adds_up(values, labelled)]
            # Many such rows may be a group like any other, which matches in one column by chance.
            if len(summed) >= min(2, labelled.sum(), len(columns)):
                yield row, summed


def _is_no_coincidence(columns: dict[str, np.ndarray], summed: list[str], row: int) -> bool:
    """An exact match at the foot of the first two columns needs no more evidence."""
    first = list(columns.values())[:2]
    if row == len(first[0]) - 1 and all(math.isclose(2 * c[row], c.sum()) for c in first):
        return True
    chance = math.prod(_chance(columns[name], row) for name in summed)
    return chance * math.comb(len(columns), len(summed)) < _COINCIDENCE


def _adds_up(values: np.ndarray, totals: np.ndarray) -> bool:
    """Whether these rows hold the others' sum: once, or once for each level of subtotals."""
    times = values[totals].sum() / (values[~totals].sum() or np.inf)
    return any(abs(times / levels - 1) < _ROUNDING for levels in (1, 2, 3))


def _near(values: np.ndarray, half: float) -> list[int]:
    """The few rows that come closest to `half` the column's sum, if they are the rest's sum."""
    misses = np.abs(values - half)
    rows = np.flatnonzero(misses < _ROUNDING * abs(half) / 2)
    return rows[np.argsort(misses[rows])[:3]].tolist()


def _chance(values: np.ndarray, row: int) -> float:
    """Roughly, how often some row of this size would match the rest's sum so closely."""
    size = abs(values[row])
    step = np.diff(np.unique(values)).min(initial=size)  # whole numbers can match exactly
    miss = max(abs(2 * values[row] - values.sum()), step)
    return min(1, miss / size * np.sum(np.abs(values) > size / 2))


def _labelled(table: Table, row: int) -> np.ndarray | None:
    """If this row has a label such as "Total", the rows that have one in the same place."""
    for name, entry in zip((None, *table.names), (table.index[row], *table.row(row)), strict=True):
        if isinstance(entry, str | tuple) and _TOTAL.search(str(entry)):
            labels = table.index if name is None else table[name]
            return np.array([bool(_TOTAL.search(str(label))) for label in labels])
    return None
