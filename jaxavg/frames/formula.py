"""Parse a formula into its response and its terms, in the order written."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term, Token
from formulaic.utils.code import sanitize_variable_names

from jaxavg.frames.misread import UNNAMED, explain_absence

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Parsed:
    response: Factor
    intercept: bool
    terms: tuple[Term, ...]  # without the intercept
    factors: tuple[Factor, ...]  # those of the terms, less numbers that scale a term
    labels: tuple[str, ...]  # of the terms

    def find(self, argument: str, names: Any) -> set[int]:
        """The places of the terms that `names` lists, however their factors are spaced."""
        places = set()
        for name in names if np.iterable(names) and not isinstance(names, str) else [names]:
            if not isinstance(name, str):
                raise ValueError(f"{argument} takes the names of terms, but holds {name!r}.")
            if name in self.labels:
                places.add(self.labels.index(name))
            elif not (self.intercept and name == INTERCEPT):
                places.update(self._spelt(argument, name))
        return places

    def _spelt(self, argument: str, name: str) -> list[int]:
        try:
            return [self.terms.index(term) for term in Formula(name) if term.degree]
        except FormulaicError, SyntaxError, ValueError, AttributeError:
            raise ValueError(
                f"{argument} names {name!r}, which is not a term of the formula. "
                f"Choose from {', '.join(map(repr, self.labels))}."
            ) from None


class Names(NamedTuple):
    """What an expression refers to."""

    values: tuple[str, ...]
    functions: tuple[str, ...]
    attributes: tuple[str, ...]


@lru_cache(maxsize=256)
def parse(formula: str, columns: tuple[str, ...], weights: str | None) -> Parsed:
    """`.` stands for the `columns` that neither the response nor the `weights` use."""
    response = _sides(formula, columns)[0]
    used = {weights, *names_in(response).values}
    right = _sides(formula, [name for name in columns if name not in used])[1]
    tokens = list(tokenize(formula))
    written = [token.token for token in tokens if token.kind is Token.Kind.NAME]
    for name in written:  # subtracting a misspelt column would otherwise do nothing
        if name not in columns and name != ".":
            raise ValueError(explain_absence(name, columns))
    if ("1" in columns and any(t.token == "." for t in tokens)) or "1" in written:
        raise ValueError(
            "A formula takes the column '1' for the intercept. Rename it, or use data.add_prefix."
        )
    terms = tuple(term for term in right if term.degree)
    factors = tuple(dict.fromkeys(f for term in terms for f in term.factors if not is_literal(f)))
    for factor in factors:
        if UNNAMED.fullmatch(factor.expr) and factor.expr not in written:
            raise ValueError(
                f"'.' takes in {factor.expr!r}, a column with no header, such as a saved index. "
                "Drop or rename it, or read the file with index_col=."
            )
    labels = tuple(":".join(factor.expr for factor in term.factors) for term in terms)
    return Parsed(response, len(terms) < len(right), terms, factors, labels)


def _sides(formula: str, columns: Sequence[str]) -> tuple[Factor, SimpleFormula]:
    try:
        context = {"__formulaic_variables_available__": columns}
        parsed = Formula(formula, _ordering="none", _context=context)
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(
            f"Cannot parse the formula {formula!r}: {str(error).splitlines()[0]} "
            "Put a name with spaces or symbols between backticks."
        ) from None
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not isinstance(left, SimpleFormula) or [term.degree for term in left] != [1]:
        raise ValueError(
            f"The formula {formula!r} needs one response, as in 'y ~ x' or 'I(a - b) ~ x'."
        )
    if not isinstance(right, SimpleFormula):
        raise ValueError(
            f"The formula {formula!r} has parts divided by '|'. For fixed effects, add C(name) "
            "as a term and pass it in keep."
        )
    if len(left[0].factors) > 1:
        raise ValueError(f"To scale the response in {formula!r}, use I(), as in 'I(2 * y) ~ x'.")
    return left[0].factors[0], right


def is_literal(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LITERAL


def is_column(factor: Factor) -> bool:
    return factor.eval_method is Factor.EvalMethod.LOOKUP


def names_in(factor: Factor) -> Names:
    """Formulaic's own list is empty for `center(x)`, and cuts `a.b` at the dot."""
    return Names((factor.expr,), (), ()) if is_column(factor) else _names_in(factor.expr)


@lru_cache(maxsize=1024)
def _names_in(expression: str) -> Names:
    aliases: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(expression, {}, aliases))))
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}

    def values() -> Iterator[str]:
        for node in nodes:
            if isinstance(node, ast.Name) and node not in calls and node.id not in local:
                yield aliases.get(node.id, node.id)
            elif isinstance(node, ast.Name) and node.id == "Q":
                yield from (str(a.value) for a in calls[node].args if isinstance(a, ast.Constant))

    return Names(
        tuple(dict.fromkeys(values())),
        tuple(node.id for node in calls if isinstance(node, ast.Name)),
        tuple(node.attr for node in nodes if isinstance(node, ast.Attribute)),
    )
