"""From a formula and a dataframe to arrays, and the same columns again on new rows."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxavg.backend.host import aligned_empty
from jaxavg.frames.coding import Block, Coding, code_terms
from jaxavg.frames.formula import INTERCEPT, Formula, Variable
from jaxavg.frames.layout import check_codes, check_layout
from jaxavg.frames.limits import check_size
from jaxavg.frames.rows import CompleteRows, as_response, as_weights, complete
from jaxavg.frames.table import Table
from jaxavg.frames.variables import Recipe
from jaxavg.leastsq.spec import Margin

_NUMBERS_AT_ONCE = 2**24  # in one part of the X of new rows
_ROWS_AT_ONCE = 2048  # transposed into X: they stay in cache

type Encoded = dict[Variable, np.ndarray]  # see `Coding.encode`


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
        """The encoding, and the rows to fit. `caller` has the variables in the user's scope."""
        weight_column = sample_weight if isinstance(sample_weight, str) else None
        formula = Formula.parse(text, table.names, weight_column)
        if not len(table):
            raise ValueError("The data have no rows: pass at least one.")
        y = as_response(formula.response.label, Recipe.learn(formula.response, table, caller)[1])
        learnt = [Recipe.learn(variable, table, caller) for variable in formula.variables]
        values = {recipe.variable: column for recipe, column in learnt}
        needed = [(formula.response.label, y), *((v.label, values[v]) for v in values)]
        if sample_weight is not None:
            name = weight_column or "sample_weight"
            needed.append((name, as_weights(name, table.argument(name, sample_weight), table)))
        used, missing = complete(needed, table)
        if not used.any():
            name = max(missing, key=missing.__getitem__)
            raise ValueError(
                f"No row is complete: {name!r} is missing in {missing[name]} of {len(table)}. "
                "Leave it out, or check how the file was read."
            )
        weight = None if sample_weight is None else needed[-1][1].to_numpy()[used]
        check_layout(table, formula.columns, used)

        codings = {v: Coding.of(v, values[v], used) for v in values}
        numeric = [formula.response, *(v for v in values if codings[v].levels is None)]
        check_codes(table, dict.fromkeys(name for v in numeric for name in v.columns))
        blocks, margins = code_terms(formula, codings)
        encoding = cls(formula, [recipe for recipe, _ in learnt], codings, blocks, margins, {})
        rows = np.flatnonzero(used)
        check_size(len(rows), len(encoding.names), len(formula.columns))
        encoding._check_names()
        encoded = {v: codings[v].encode(values[v], used) for v in values}
        counted = rows if weight is None else rows[weight > 0]
        for term, levels, shape in encoding._levels(encoded, counted):
            encoding.cells[term] = np.zeros(shape, bool)
            encoding.cells[term][levels] = True
        X = encoding._matrix(encoded, rows)
        return encoding, CompleteRows(table, used, missing, X, y.to_numpy()[used], weight)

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
        used = complete([(v.label, values[v]) for v in values], table)[0]
        encoded = {v: self.codings[v].encode(values[v], used) for v in values}
        rows = np.flatnonzero(used)
        for term, levels, _ in self._levels(encoded, rows):
            if term in terms and not (fitted := self.cells[term][levels]).all():
                raise ValueError(
                    f"Row {table.index[rows[np.argmin(fitted)]]} has levels of "
                    f"{self.formula.labels[term]!r} that no fitted row has, so their effect is "
                    "unknown. Recode or drop such rows."
                )
        step = _NUMBERS_AT_ONCE // max(1, len(self.names))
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

    def _check_names(self) -> None:
        if self.formula.intercept and INTERCEPT in self.names:
            raise ValueError(f"A column is named {INTERCEPT!r}: drop it, or start with '0 +'.")
        for names in (self.formula.labels, self.names):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(
                    f"Two parts of the formula would both be called {repeated[0]!r}. Rename the "
                    "column or the level that has that name."
                )
