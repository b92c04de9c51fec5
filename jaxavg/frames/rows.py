"""Which rows of a table can be fitted."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxavg.frames.table import Table, is_real, numbers
from jaxavg.frames.variables import Values


class CompleteRows(NamedTuple):
    """The rows of a table in which nothing that the fit needs is missing, as arrays."""

    table: Table
    used: np.ndarray  # (len(table),) booleans
    missing: dict[str, int]  # how many values each variable lacks, where it lacks any
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None


def as_response(name: str, values: Values) -> pd.Series:
    if values.ndim == 2 and values.shape[1] != 1:
        raise ValueError(f"The response {name!r} must be a single column.")
    return pd.Series(numbers(name, pd.DataFrame(values).iloc[:, 0]), dtype=float, copy=False)


def as_weights(name: str, column: pd.Series, table: Table) -> pd.Series:
    values = numbers(name, column).astype(float, copy=False)
    if np.any(values < 0):
        row = np.argmax(values < 0)
        raise ValueError(f"{name!r} is negative in row {table.index[row]}: weights are 0 or more.")
    return pd.Series(values, copy=False)


def complete(
    variables: list[tuple[str, Values]], table: Table
) -> tuple[np.ndarray, dict[str, int]]:
    """The rows in which nothing is missing, and how many values each named variable lacks."""
    used, missing, infinite = np.ones(len(table), bool), {}, {}
    for name, values in variables:
        if values.ndim == 2 or is_real(values):
            array = values.to_numpy() if values.ndim == 2 else numbers(name, values)[:, None]
            if np.isfinite(array).all():
                continue
            gaps, infinite[name] = np.isnan(array).any(axis=1), np.isinf(array).any(axis=1)
        else:
            gaps = values.isna().to_numpy()
        if gaps.any():
            used &= ~gaps
            missing[name] = int(gaps.sum())
    for name, rows in infinite.items():
        if (rows := rows & used).any():
            raise ValueError(
                f"{name!r} is infinite in row {table.index[np.argmax(rows)]} "
                f"({rows.sum()} in all). Drop such rows, or set them to NaN."
            )
    return used, missing
