"""From a formula and a dataframe to arrays, and the same columns again on new rows."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxavg.backend.host import aligned_empty
from jaxavg.frames.coding import Block, Coding, code_terms
from jaxavg.frames.formula import INTERCEPT, Formula, Variable
from jaxavg.frames.layout import check_codes, check_shift, check_totals
from jaxavg.frames.limits import check_size
from jaxavg.frames.rows import CompleteRows, Named, complete, total
from jaxavg.frames.table import PerRow, Table
from jaxavg.frames.variables import Recipe, Values
from jaxavg.leastsq.spec import Margin

_NUMBERS_AT_ONCE = 2**24  # in one part of the X of new rows
_ROWS_AT_ONCE = 2048  # transposed into X: they stay in cache

type Encoded = dict[Variable, np.ndarray]  # see `Coding.encode`


@dataclass(frozen=True)
class Encoding:
    """The columns of X that a formula stands for."""

    formula: Formula
    named: dict[str, str | None]  # each of sample_weight, offset and trials given, and its column
    recipes: list[Recipe]  # of the terms' variables, and the offsets
    codings: dict[Variable, Coding]
    blocks: list[Block]
    margins: list[Margin]
    cells: dict[int, np.ndarray]  # for each term with factors, which combinations were fitted

    @classmethod
    def learn(
        cls,
        text: str,
        table: Table,
        caller: Mapping[str, Any],
        *,
        family: str = "gaussian",
        allow_totals: bool = False,
        **arguments: PerRow | None,
    ) -> tuple[Encoding, CompleteRows]:
        """The encoding, and the rows to fit.

        `caller` has the variables in the user's scope, and `arguments` any of sample_weight, offset
        and trials.
        """
        given = {key: value for key, value in arguments.items() if value is not None}
        named = {key: value if isinstance(value, str) else None for key, value in given.items()}
        formula = Formula.parse(text, table.names, list(filter(None, named.values())))
        if not len(table):
            raise ValueError("The data have no rows: pass at least one.")
        variables = formula.response, *formula.variables, *formula.offsets
        learnt = [Recipe.learn(variable, table, caller) for variable in variables]
        values = {recipe.variable: column for recipe, column in learnt}
        rows = CompleteRows.read(table, formula, values, given, family)
        if not allow_totals:
            check_totals(table, formula.columns, rows.used)
        check_shift(table)

        codings = {v: Coding.of(v, values[v], rows.used) for v in formula.variables}
        numeric = [v for v in variables if v not in codings or codings[v].levels is None]
        check_codes(table, dict.fromkeys(name for v in numeric for name in v.columns))
        recipes = [recipe for recipe, _ in learnt[1:]]
        encoding = cls(formula, named, recipes, codings, *code_terms(formula, codings), cells={})
        places = np.flatnonzero(rows.used)
        check_size(len(places), len(encoding.names), len(formula.columns))
        encoding._check_names()
        encoded = {v: coding.encode(values[v], rows.used) for v, coding in codings.items()}
        for term, levels, shape in encoding._levels(encoded, places[rows.counted]):
            encoding.cells[term] = np.zeros(shape, bool)
            encoding.cells[term][levels] = True
        X = encoding._matrix(encoded, places)
        return encoding, rows._replace(inputs=rows.inputs._replace(X=X))

    @cached_property
    def names(self) -> list[str]:
        """Of the columns, without the intercept."""
        return [name for block in self.blocks for name in block.names]

    @cached_property
    def term_of(self) -> list[int]:
        """Each column's place in `formula.terms`."""
        return [block.term for block in self.blocks for _ in block.names]

    def apply(
        self,
        table: Table,
        original: Table,
        terms: Collection[int],
        offset: PerRow | None = None,
        known: Mapping[Variable, Values] | None = None,
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """The places of the complete rows of new data, their X and their offset, a part at a time.

        The fit was to `original`, and depends on these `terms`. `offset` stands in for the fit's
        argument of that name, and the variables that are `known` are not computed.
        """
        offsets = self._offset_argument(table, offset)
        for variable in self.formula.offsets:
            _require_offset_columns(variable.columns, table)
        values = dict(known or {})
        values |= {
            r.variable: r.apply(table, original) for r in self.recipes if r.variable not in values
        }
        offsets += [Named(v.label, values[v]).as_numbers() for v in self.formula.offsets]
        used = complete([*(Named(v.label, values[v]) for v in self.codings), *offsets], table)[0]
        encoded = {v: coding.encode(values[v], used) for v, coding in self.codings.items()}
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
            part = rows[first : first + step]
            yield part, self._matrix(encoded, part), total(offsets, part)

    def _offset_argument(self, table: Table, offset: PerRow | None) -> list[Named]:
        """What the fit's `offset=` is in new rows, if it had one."""
        if "offset" not in self.named:
            if offset is not None:
                raise ValueError(
                    "The fit was given no offset=, so predict takes none. An offset() in the "
                    "formula comes from the new data: set its column there."
                )
            return []
        if offset is None:
            if (offset := self.named["offset"]) is None:
                raise ValueError(
                    "The fit's offset was an array, so predict needs offset= too: a value per row, "
                    "a column's name, or 0 for a rate per unit."
                )
            _require_offset_columns([offset], table)
        elif np.ndim(offset) == 0 and not isinstance(offset, str):
            offset = np.full(len(table), offset)
        return [Named.of_argument("offset", offset, table)]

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


def _require_offset_columns(names: Iterable[str], table: Table) -> None:
    for name in names:
        if name not in table:
            raise ValueError(
                f"The new data have no column {name!r}, which the fit's offset needs. Add it, with "
                "the value at which you want to predict."
            )
