"""From a formula and a dataframe to arrays, and the same columns again on new rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor, Term

from jaxavg.frames.factors import Evaluated, Scope, from_numbers
from jaxavg.frames.formula import INTERCEPT, Parsed, is_literal, parse
from jaxavg.frames.table import Table, numbers
from jaxavg.leastsq.inputs import aligned_empty

_BLOCK = 2**16  # numbers transposed at a time: they stay in cache


class Rows(NamedTuple):
    """The complete rows of a table, as arrays."""

    table: Table
    used: np.ndarray  # (len(table),) booleans
    missing: dict[str, int]  # how many values each factor lacks, where it lacks any
    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None


@dataclass
class Design:
    """The columns that a formula stands for. `learn` fills it in, and `apply` only reads it."""

    formula: Parsed
    scope: Scope
    names: list[str] = field(default_factory=list)  # of the columns, without the intercept
    term_of: list[int] = field(default_factory=list)  # each column's place in `formula.terms`
    levels: dict[str, list | None] = field(default_factory=dict)  # of each categorical factor
    coding: ModelSpec | None = None

    @classmethod
    def learn(
        cls, formula: str, table: Table, sample_weight: Any, caller: Mapping[str, Any]
    ) -> tuple[Design, Rows]:
        parsed = parse(
            formula, table.names, sample_weight if isinstance(sample_weight, str) else None
        )
        scope = Scope.of([parsed.response, *parsed.factors], table, caller)
        if not len(table):
            raise ValueError("The data have no rows: pass at least one.")
        y = scope.evaluate(parsed.response, table, categorical=False)
        if y.values.size != len(table):
            raise ValueError(f"The response {parsed.response.expr!r} must be a single column.")
        factors = {factor.expr: scope.evaluate(factor, table) for factor in parsed.factors}
        everything = {parsed.response.expr: y, **factors}
        weight = None
        if sample_weight is not None:
            name = sample_weight if isinstance(sample_weight, str) else "sample_weight"
            weight = _weights(name, table.argument(name, sample_weight), table)
            everything.setdefault(name, weight)
        used, missing = _complete(everything, table)
        if not used.any():
            name = max(missing, key=missing.__getitem__)
            raise ValueError(
                f"No row is complete: {name!r} is missing in {missing[name]} of {len(table)}. "
                "Leave it out, or check how the file was read."
            )
        table.check_layout(scope.columns, used)
        design = cls(parsed, scope)
        terms = design._encode(factors, used)
        design.names = [name for term in terms for name in term]
        design.term_of = [place for place, term in enumerate(terms) for _ in term]
        if parsed.intercept and INTERCEPT in design.names:
            raise ValueError(f"A column is named {INTERCEPT!r}: drop it, or start with '0 +'.")
        X = _stack(terms, used)
        w = None if weight is None else weight.values[used].astype(float)
        return design, Rows(table, used, missing, X, y.values.ravel()[used].astype(float), w)

    def apply(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """X for the complete rows of new data, and which rows those are."""
        factors = {
            factor.expr: self.scope.evaluate(factor, table, factor.expr in self.levels)
            for factor in self.formula.factors
        }
        used = _complete(factors, table)[0]
        if not used.any():
            return np.empty((0, len(self.names))), used
        return _stack(self._encode(factors, used), used), used

    def columns(self, places: set[int]) -> np.ndarray:
        """(p,) whether each column belongs to one of these terms."""
        return np.array([place in places for place in self.term_of], bool)

    def _encode(self, factors: dict[str, Evaluated], used: np.ndarray) -> list[dict[str, Any]]:
        """Each term's columns by name. A lone numeric column needs no coding, and no copy."""
        terms, rows = self.formula.terms, slice(None) if used.all() else used
        coded = {f.expr for term in terms if len(term.factors) > 1 for f in term.factors}
        coded |= {name for name, f in factors.items() if f.categorical or f.values.ndim > 1}
        needed = [term for term in terms if term.factors[0].expr in coded]
        prepared = {
            name: self._prepare(name, f, rows) for name, f in factors.items() if name in coded
        }
        columns = self._code(needed, prepared, int(used.sum())) if needed else {}
        return [
            columns[term] if term in columns else {label: factors[label].values}
            for term, label in zip(terms, self.formula.labels, strict=True)
        ]

    def _prepare(self, name: str, factor: Evaluated, rows: Any) -> FactorValues:
        if not factor.categorical:
            values = factor.values[rows].astype(float, copy=False)
            return FactorValues(values, metadata=factor.metadata, kind="numerical")
        levels = _categories(name, factor.values.array[rows], self.levels.setdefault(name, None))
        if factor.metadata:
            return FactorValues(levels, metadata=factor.metadata)
        return FactorValues(levels, kind="categorical", spans_intercept=True)

    def _code(self, terms: list[Term], values: dict[str, FactorValues], n: int) -> dict[Term, dict]:
        """Let formulaic choose contrasts and multiply out interactions."""
        spec = self.coding
        if spec is None:
            constant = [Term([Factor("1", eval_method="literal")])] * self.formula.intercept
            lookups = [
                Term(f if is_literal(f) else Factor(f.expr) for f in t.factors) for t in terms
            ]
            # Coded by degree, a main effect has its columns even if written after its interaction.
            spec = ModelSpec(
                SimpleFormula(constant + lookups, _ordering="degree"), na_action="ignore"
            )
        matrix = spec.get_model_matrix(pd.DataFrame(index=range(n)), context=values)
        if self.coding is None:
            self.coding = matrix.model_spec
            for name in self.levels:
                self.levels[name] = matrix.model_spec.encoder_state[name][1].get("categories")
                _categories(name, values[name].array, self.levels[name])  # `levels=` may lack some
        return {
            term: {name: matrix[name].to_numpy() for name in names}
            for term, _, names in matrix.model_spec.structure
        }


def _weights(name: str, column: pd.Series, table: Table) -> Evaluated:
    values = numbers(name, column)
    if np.any(values < 0):
        row = np.argmax(values < 0)
        raise ValueError(f"{name!r} is negative in row {table.index[row]}: weights are 0 or more.")
    return from_numbers(values)


def _complete(factors: dict[str, Evaluated], table: Table) -> tuple[np.ndarray, dict[str, int]]:
    """The rows in which nothing is missing, and how many values each factor lacks."""
    suspect = {name: factor for name, factor in factors.items() if factor.missing is not None}
    used = np.ones(len(table), bool)
    for factor in suspect.values():
        used &= ~factor.missing
    for name, factor in suspect.items():
        if factor.categorical:
            continue
        infinite = used & np.isinf(factor.values).reshape(len(used), -1).any(axis=1)
        if infinite.any():
            raise ValueError(
                f"{name!r} is infinite in row {table.index[np.argmax(infinite)]} "
                f"({infinite.sum()} in all). Drop such rows, or set them to NaN."
            )
    return used, {name: int(f.missing.sum()) for name, f in suspect.items() if f.missing.any()}


def _categories(name: str, values: Any, levels: Sequence | None) -> pd.Series:
    """`values` on the given levels, or on those that occur."""
    found = pd.Categorical(values).remove_unused_categories()
    seen = found.categories.tolist()
    if levels is None:
        if all(isinstance(level, float) and level.is_integer() for level in seen):
            found = found.rename_categories([int(level) for level in seen])
        return pd.Series(found)
    place = {level: i for i, level in enumerate(levels)}
    for level in seen:
        if level not in place:
            known = ", ".join(map(repr, levels[:10])) + ", ..." * (len(levels) > 10)
            raise ValueError(
                f"{name!r} holds the level {level!r}, which the fit does not have: its levels "
                f"are {known}. Recode or drop those rows."
            )
    codes = np.array([place[level] for level in seen])[found.codes]
    return pd.Series(pd.Categorical.from_codes(codes, levels))


def _stack(terms: list[dict[str, np.ndarray]], used: np.ndarray) -> np.ndarray:
    """The columns side by side, in row order and aligned so that JAX need not copy them.

    Columns that were not coded still have the rows that are not `used`.
    """
    rows, n = np.flatnonzero(used), int(used.sum())
    columns = [column for term in terms for column in term.values()]
    X = aligned_empty((n, len(columns)))
    step = max(1024, _BLOCK // max(1, len(columns)))
    for first in range(0, n if columns else 0, step):
        block = slice(first, first + step)
        X[block] = np.array([c[block if len(c) == n else rows[block]] for c in columns]).T
    return X
