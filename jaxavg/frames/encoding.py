"""From a formula and a dataframe to arrays, and the same columns again on new rows."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxavg.backend.host import aligned_empty
from jaxavg.frames.coding import Block, Coding, code_terms
from jaxavg.frames.formula import INTERCEPT, Formula, Variable
from jaxavg.frames.layout import check_layout
from jaxavg.frames.misread import check_factor
from jaxavg.frames.table import Table, is_real, numbers
from jaxavg.frames.variables import Recipe, Values
from jaxavg.leastsq.spec import Margin

# X may hold this many numbers (1.6 GB), or be this many times as wide as the columns that it reads.
MAX_NUMBERS, MAX_WIDENING = 200_000_000, 10
_ROWS_AT_ONCE = 1024  # transposed into X: they stay in cache

type Encoded = dict[Variable, np.ndarray]  # see `Coding.encode`


class CompleteRows(NamedTuple):
    """The rows of a table in which nothing that the fit needs is missing, as arrays."""

    table: Table
    used: np.ndarray  # (len(table),) booleans
    missing: dict[str, int]  # how many values each variable lacks, where it lacks any
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None


@dataclass(frozen=True)
class Encoding:
    """The columns of X that a formula stands for."""

    formula: Formula
    recipes: list[Recipe]
    codings: dict[Variable, Coding]
    blocks: list[Block]
    margins: list[Margin]
    cells: dict[int, np.ndarray]  # for each term with factors, which combinations were fitted

    @classmethod
    def learn(
        cls, text: str, table: Table, sample_weight: Any, caller: Mapping[str, Any]
    ) -> tuple[Encoding, CompleteRows]:
        weights = sample_weight if isinstance(sample_weight, str) else None
        formula, weights = Formula.parse(text, table.names, weights), weights or "sample_weight"
        if not len(table):
            raise ValueError("The data have no rows: pass at least one.")
        y = _response(formula.response, table, caller)
        recipes, values = [], {}
        for variable in formula.variables:
            recipe, values[variable] = Recipe.learn(variable, table, caller)
            recipes.append(recipe)
        factors = [variable for variable in values if _is_factor(variable, values[variable])]
        needed = [(formula.response.label, y), *((v.label, values[v]) for v in values)]
        weight = None
        if sample_weight is not None:
            weight = _weights(weights, table.argument(weights, sample_weight), table)
            needed.append((weights, pd.Series(weight, copy=False)))
        used, missing = _complete(needed, table)
        if not used.any():
            name = max(missing, key=missing.__getitem__)
            raise ValueError(
                f"No row is complete: {name!r} is missing in {missing[name]} of {len(table)}. "
                "Leave it out, or check how the file was read."
            )
        check_layout(table, formula.columns, used)

        codings = {
            v: Coding.of_factor(v, values[v], used)
            if v in factors
            else Coding.of_numbers(v, values[v])
            for v in values
        }
        encoding = cls(formula, recipes, codings, *code_terms(formula, codings), cells={})
        encoding._check(int(used.sum()))
        encoded = {v: codings[v].encode(values[v], used) for v in values}
        for term, levels, shape in encoding._levels(
            encoded, used if weight is None else used & (weight > 0)
        ):
            encoding.cells[term] = np.zeros(shape, bool)
            encoding.cells[term][levels] = True
        X = encoding._matrix(encoded, np.flatnonzero(used))
        weight = None if weight is None else weight[used]
        return encoding, CompleteRows(table, used, missing, X, y.to_numpy(float)[used], weight)

    @cached_property
    def names(self) -> list[str]:
        """Of the columns, without the intercept."""
        return [name for block in self.blocks for name in block.names]

    @cached_property
    def term_of(self) -> list[int]:
        """Each column's place in `formula.terms`."""
        return [block.term for block in self.blocks for _ in block.names]

    def apply(
        self, table: Table, original: Table, terms: Collection[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The places of the complete rows of new data and their X, a part at a time.

        The fit was to `original`, and depends on these `terms`.
        """
        values = {recipe.variable: recipe.apply(table, original) for recipe in self.recipes}
        used = _complete([(v.label, values[v]) for v in values], table)[0]
        encoded = {v: self.codings[v].encode(values[v], used) for v in values}
        rows = np.flatnonzero(used)
        for term, levels, _ in self._levels(encoded, used):
            if term in terms and not (fitted := self.cells[term][levels]).all():
                raise ValueError(
                    f"Row {table.index[rows[np.argmin(fitted)]]} has levels of "
                    f"{self.formula.labels[term]!r} that no fitted row has, so their effect is "
                    "unknown. Recode or drop such rows."
                )
        step = MAX_NUMBERS // 10 // max(1, len(self.names))
        for first in range(0, len(rows), step):
            yield rows[first : first + step], self._matrix(encoded, rows[first : first + step])

    def _levels(
        self, encoded: Encoded, rows: np.ndarray
    ) -> Iterator[tuple[int, tuple[np.ndarray, ...], list[int]]]:
        """For each term with factors: its place, their codes in `rows`, and their sizes."""
        for place, term in enumerate(self.formula.terms):
            sizes = {v: len(c.levels) for v in term if (c := self.codings[v]).levels and c.reduced}
            if sizes:
                yield place, tuple(encoded[v][rows] for v in sizes), list(sizes.values())

    def _matrix(self, encoded: Encoded, rows: np.ndarray) -> np.ndarray:
        """X in row order, and aligned so that JAX need not copy it."""
        X = aligned_empty((len(rows), len(self.names)))
        for first in range(0, len(rows) if self.blocks else 0, _ROWS_AT_ONCE):
            part = rows[first : first + _ROWS_AT_ONCE]
            where = slice(part[0], part[-1] + 1) if part[-1] - part[0] < len(part) else part
            columns = [block.columns(encoded, where) for block in self.blocks]
            X[first : first + len(part)] = np.concatenate(columns).T
        return X

    def _check(self, n: int) -> None:
        p = len(self.names)
        if n * p > MAX_NUMBERS and p > MAX_WIDENING * len(self.formula.columns):
            raise ValueError(
                f"The formula expands to {p:,} columns of {n:,} rows, more than the limit of "
                f"{MAX_NUMBERS:,} numbers. Merge rare levels, drop an interaction, or build the "
                "columns yourself and use `fit`."
            )
        if self.formula.intercept and INTERCEPT in self.names:
            raise ValueError(f"A column is named {INTERCEPT!r}: drop it, or start with '0 +'.")
        for names in (self.formula.labels, self.names):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(
                    f"Two parts of the formula would both be called {repeated[0]!r}. Rename the "
                    "column or the level that has that name."
                )


def _response(variable: Variable, table: Table, caller: Mapping[str, Any]) -> pd.Series:
    values = Recipe.learn(variable, table, caller)[1]
    if values.size != len(table):
        raise ValueError(f"The response {variable.label!r} must be a single column.")
    column = values if values.ndim == 1 else values.iloc[:, 0]
    return pd.Series(numbers(variable.label, column), copy=False)


def _is_factor(variable: Variable, values: Values) -> bool:
    if values.ndim == 2 or is_real(values):
        return False
    if not isinstance(values.dtype, pd.CategoricalDtype):
        check_factor(variable.label, values)
    return True


def _weights(name: str, column: pd.Series, table: Table) -> np.ndarray:
    values = numbers(name, column).astype(float, copy=False)
    if np.any(values < 0):
        row = np.argmax(values < 0)
        raise ValueError(f"{name!r} is negative in row {table.index[row]}: weights are 0 or more.")
    return values


def _complete(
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
