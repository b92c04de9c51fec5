"""The columns that code each term, and the margins that the coding relies on.

A factor g spans the constant and its contrasts. So a term spans a *piece* for each subset of its
factors: x:g spans x, and x times the contrasts of g. Each piece goes to the first term, by degree,
that spans it, and later terms rely on that one. This is the rule of patsy and formulaic.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxavg.frames.formula import Formula, Term, Variable
from jaxavg.frames.limits import check_width
from jaxavg.frames.misread import check_factor
from jaxavg.frames.table import is_real, numbers, on_levels
from jaxavg.frames.transforms import DECLARED, Declaration
from jaxavg.frames.variables import Values
from jaxavg.leastsq.spec import Margin

type Piece = frozenset[Variable]


class Basis(NamedTuple):
    """One variable's columns."""

    variable: Variable
    names: list[str]
    by_level: np.ndarray | None = None  # (columns, levels) for a factor

    def columns(self, values: np.ndarray) -> np.ndarray:
        """(columns, rows), from a factor's codes (rows,) or from numbers (k, rows)."""
        if self.by_level is not None:
            return self.by_level[:, values]
        return values[len(values) - len(self.names) :].astype(float, copy=False)


@dataclass(frozen=True)
class Coding:
    """What the fit learnt about a variable: whether it is a factor, and its columns."""

    full: Basis
    reduced: Basis | None = None  # without the constant, if `full` spans that
    levels: list[Any] | None = None

    @classmethod
    def of(cls, variable: Variable, values: Values, used: np.ndarray) -> Coding:
        """From its values, of which the `used` ones are fitted."""
        if values.ndim == 2 or is_real(values):
            return cls._of_numbers(variable, values)
        if not isinstance(values.dtype, pd.CategoricalDtype):
            check_factor(variable.label, values)
        return cls._of_factor(variable, values, used)

    @classmethod
    def _of_numbers(cls, variable: Variable, values: Values) -> Coding:
        if values.ndim == 1:
            return cls(Basis(variable, [variable.label]))
        names = [f"{variable.label}[{name}]" for name in values.columns]
        spans_intercept = values.attrs.get(DECLARED, Declaration(False)).spans_intercept
        return cls(Basis(variable, names), Basis(variable, names[1:]) if spans_intercept else None)

    @classmethod
    def _of_factor(cls, variable: Variable, values: pd.Series, used: np.ndarray) -> Coding:
        spans_intercept, contrasts, all_levels = values.attrs.get(DECLARED, Declaration(True))
        found = pd.Categorical(values.array[used])
        levels = (found if all_levels else found.remove_unused_categories()).categories.tolist()
        if all(isinstance(level, float) and level.is_integer() for level in levels):
            levels = list(map(int, levels))
        check_width(variable.label, len(levels) - 1)

        def basis(reduced: bool) -> Basis:
            if reduced and len(levels) == 1:
                return Basis(variable, [], np.empty((0, 1)))
            try:
                matrix = np.asarray(contrasts.get_coding_matrix(levels, reduced), float)
            except ValueError as error:
                raise ValueError(
                    f"The contrasts of {variable.label!r} do not suit its levels: {error}"
                ) from None
            pattern = contrasts.get_factor_format(levels, reduced)
            fields = contrasts.get_coding_column_names(levels, reduced)
            return Basis(
                variable, [pattern.format(name=variable.label, field=f) for f in fields], matrix.T
            )

        return cls(basis(False), basis(True) if spans_intercept else None, levels)

    def encode(self, values: Values, rows: np.ndarray) -> np.ndarray:
        """What `Basis.columns` takes, for all the rows. Only `rows` need be on the levels."""
        label = self.full.variable.label
        if self.levels is not None:
            return on_levels(repr(label), values.where(rows), self.levels).codes
        if values.ndim == 1:
            return numbers(label, values)[None]
        return values.to_numpy(float).T


class Block(NamedTuple):
    """The products of one column from each basis, with the first varying fastest."""

    term: int
    bases: list[Basis]

    @property
    def names(self) -> list[str]:
        products = itertools.product(*(basis.names for basis in reversed(self.bases)))
        return [":".join(reversed(names)) for names in products]

    def columns(
        self, encoded: Mapping[Variable, np.ndarray], rows: np.ndarray | slice
    ) -> np.ndarray:
        """(columns, rows)."""
        product, *others = (b.columns(encoded[b.variable][..., rows]) for b in self.bases)
        for columns in others:
            product = (columns[:, None] * product).reshape(-1, product.shape[1])
        return product


def code_terms(
    formula: Formula, codings: Mapping[Variable, Coding]
) -> tuple[list[Block], list[Margin]]:
    """The blocks of columns, in the terms' order, and the terms that each term needs."""
    owners: dict[Piece, int | None] = {frozenset(): None} if formula.intercept else {}
    blocks, binding, added = [], set(), 0
    for place, term in sorted(enumerate(formula.terms), key=lambda item: len(item[1])):
        factors = [variable for variable in term if codings[variable].reduced is not None]
        check_width(formula.labels[place], 2 ** len(factors) // 2)
        pieces = [frozenset(term) - absent for absent in _subsets(factors)][::-1]
        binding |= {(place, owners[piece]) for piece in pieces if piece in owners}
        new = [piece for piece in pieces if piece not in owners]
        owners |= dict.fromkeys(new, place)
        for smallest, largest in _merge(new, factors):
            chosen = [(codings[v], v in smallest) for v in term if v in largest]
            bases = [c.reduced if c.reduced and contrast else c.full for c, contrast in chosen]
            blocks.append(Block(place, bases))
            if (width := math.prod(len(basis.names) for basis in bases)) > 1:
                check_width(formula.labels[place], added := added + width)
    needs = dict.fromkeys(_contained(formula.terms), False) | dict.fromkeys(binding, True)
    margins = [
        Margin(term, other, binds) for (term, other), binds in needs.items() if other is not None
    ]
    return sorted(blocks, key=lambda block: block.term), margins


def _subsets(variables: Sequence[Variable]) -> Iterator[Piece]:
    """The smaller ones first."""
    for size in range(len(variables) + 1):
        yield from map(frozenset, itertools.combinations(variables, size))


def _merge(pieces: list[Piece], factors: list[Variable]) -> list[tuple[Piece, Piece]]:
    """Join x and x times g's contrasts into x times g's dummies, wherever a term has both.

    Each pair stands for all the pieces between its smallest and its largest.
    """
    left, merged = set(pieces), []
    for smallest in pieces:
        if smallest not in left:
            continue
        joined = [smallest]
        for factor in factors:
            if factor not in smallest and all(piece | {factor} in left for piece in joined):
                joined += [piece | {factor} for piece in joined]
        left.difference_update(joined)
        merged.append((smallest, joined[-1]))
    return sorted(merged, key=lambda pair: len(pair[1]))


def _contained(terms: Sequence[Term]) -> Iterator[tuple[int, int | None]]:
    """Pairs of a term and one that it contains: enough of them that the rest follow."""
    places = {frozenset(term): place for place, term in enumerate(terms)}
    for variables, place in places.items():
        smaller = [variables - {variable} for variable in variables if len(variables) > 1]
        if not all(term in places for term in smaller):
            smaller = [term for term in places if term < variables]
        yield from ((place, places[term]) for term in smaller)
