"""Evaluate the factors of a formula, such as `educ`, `log(wage)` and `C(region)`, on every row."""

import builtins
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from jaxavg.frames.formula import is_column, names_in
from jaxavg.frames.misread import check_factor, check_numerals, explain_absence
from jaxavg.frames.table import Table, is_real, numbers, widened

# An expression that calls one of these decides for itself which rows are missing.
_SEES_MISSING = {"fillna", "ffill", "bfill", "interpolate", "nan_to_num", "lag", "shift"}
_SEES_MISSING |= {"isna", "notna", "isnull", "notnull", "isnan"}


def _skipping_missing(transform: Callable) -> Callable:
    """Formulaic's `center` and `scale` turn every row into NaN if one is."""

    @stateful_transform
    def skipping(data: Any, *args: Any, _state: dict, **kwargs: Any) -> np.ndarray:
        values = np.asarray(data, float)
        if not _state:
            known = np.isfinite(values).reshape(len(values), -1).all(axis=1)
            transform(values[known], *args, _state=_state, **kwargs)
        return transform(values, *args, _state=_state, **kwargs)

    return skipping


_TRANSFORMS = TRANSFORMS | {
    name: _skipping_missing(TRANSFORMS[name]) for name in ("center", "scale", "standardize")
}


class Evaluated(NamedTuple):
    values: Any  # a Series of levels, or an array of shape (n,) or (n, columns)
    missing: Any  # (n,) booleans, or None if every value is known and finite
    metadata: Any = None  # how formulaic should encode it, where a transform said so

    @property
    def categorical(self) -> bool:
        return isinstance(self.values, pd.Series)


@dataclass
class Scope:
    """What the names in a formula meant when it was fitted, and what its transforms learnt."""

    columns: dict[str, None] = field(default_factory=dict)  # an ordered set
    captured: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, factors: Iterable[Factor], table: Table, caller: Mapping[str, Any]) -> Scope:
        """A name is a column, else one of the caller's, else a transform or a builtin."""
        scope = cls()
        for names in map(names_in, factors):
            for name in (*names.values, *names.functions):
                if name in table and name in names.values:
                    scope.columns[name] = None
                elif name in caller and (name not in TRANSFORMS or callable(caller[name])):
                    scope.captured[name] = caller[name]
                elif name in names.values and not (name in TRANSFORMS or hasattr(builtins, name)):
                    raise ValueError(explain_absence(name, table.names))
        return scope

    def evaluate(self, factor: Factor, table: Table, categorical: bool | None = None) -> Evaluated:
        """The factor's values. Unless `categorical` says what they must be, their type does."""
        if is_column(factor):
            return _from_column(factor.expr, table[factor.expr], categorical)
        names = names_in(factor)
        inputs = {name: widened(table[name]) for name in names.values if name in self.columns}
        result = self._run(factor.expr, inputs)
        metadata = getattr(result, "__formulaic_metadata__", None)
        result = result.__wrapped__ if isinstance(result, FactorValues) else result
        if isinstance(result, dict | pd.DataFrame) or np.ndim(result) == 2:
            values, missing, metadata = _from_columns(factor.expr, result, metadata, table)
        else:
            column = table.vector(repr(factor.expr), result)
            if metadata and metadata.kind is Factor.Kind.CATEGORICAL and categorical is None:
                categorical = True
            if column.dtype.kind == "b" and categorical is None and column.nunique() == 1:
                _blame_text(inputs)  # text compared with a number is never equal to it
            values, missing, _ = _from_column(factor.expr, column, categorical)
        if _SEES_MISSING.isdisjoint(names.functions + names.attributes):
            for source in inputs.values():  # `x > 0` is False, not missing, where x is missing
                if source.hasnans:
                    missing = source.isna().to_numpy() | (False if missing is None else missing)
        return Evaluated(values, missing, metadata)

    def _run(self, expression: str, inputs: dict[str, pd.Series]) -> Any:
        names = LayeredMapping(LayeredMapping(inputs, name="data"), self.captured, _TRANSFORMS)
        try:
            with np.errstate(all="ignore"):  # NaN is counted and infinity refused, by name
                return stateful_eval(expression, names, None, self.state, None)
        except Exception as error:
            _blame_text(inputs)
            raise ValueError(f"Cannot evaluate {expression!r}: {error}") from error


def _blame_text(inputs: dict[str, pd.Series]) -> None:
    for name, column in inputs.items():
        if column.dtype.kind in "OU":
            check_numerals(name, column, factor=False)


def _from_column(name: str, column: pd.Series, categorical: bool | None) -> Evaluated:
    if categorical is None:
        categorical = not is_real(column)
        if categorical and not isinstance(column.dtype, pd.CategoricalDtype):
            check_factor(name, column)
    if categorical:
        return Evaluated(column, column.isna().to_numpy() if column.hasnans else None)
    return from_numbers(numbers(name, column))


def _from_columns(name: str, result: Any, metadata: Any, table: Table) -> Evaluated:
    """A transform with several columns, such as a spline."""
    if isinstance(result, dict | pd.DataFrame):
        columns = dict(result.items())
    else:
        labels = getattr(metadata, "column_names", None) or range(np.shape(result)[1])
        columns = dict(zip(labels, np.asarray(result).T, strict=True))
    matrix = np.column_stack([numbers(name, table.vector(repr(name), c)) for c in columns.values()])
    labelled = FactorValues(matrix, metadata=metadata, column_names=tuple(columns))
    return from_numbers(matrix)._replace(metadata=labelled.__formulaic_metadata__)


def from_numbers(values: np.ndarray) -> Evaluated:
    if np.isfinite(values).all():
        return Evaluated(values, None)
    return Evaluated(values, np.isnan(values).reshape(len(values), -1).any(axis=1))
