"""Parse a formula into its response and its terms, in the order written.

As in R, a *term* such as `log(a):g` is a product of *variables*, and a *factor* is a categorical
variable. Formulaic reads the grammar. The terms are multiplied out here, so that their number is
bounded and a column named `log(a)` is not taken for the logarithm.
"""

import ast
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Token

from jaxavg.frames.expressions import columns_in, mark_columns
from jaxavg.frames.limits import check_interactions
from jaxavg.frames.misread import UNNAMED, explain_absence, quoted

INTERCEPT = "Intercept"
_REPEATS = 20  # two sums whose products are more than this times the limit are not multiplied

# A name between backticks, a string, or a word.
_PIECE = re.compile(r"""`[^`]+`|(?i:[rfb]*)("|')(?:\\.|(?!\1)[^\\])*\1|\w+""")
_STAND_IN = re.compile(r"_quoted_(\d+)_")


class Variable(NamedTuple):
    """A column, or a Python expression in columns."""

    label: str
    code: str  # Python, with each column written as Q('name'): one spelling for each meaning
    columns: tuple[str, ...]

    @classmethod
    def of_column(cls, name: str) -> Variable:
        return cls(name, f"Q({name!r})", (name,))

    @property
    def is_column(self) -> bool:
        return self.code == f"Q({self.label!r})"


type Term = tuple[Variable, ...]  # the intercept is the empty one
type _Terms = dict[frozenset[str], Term]  # an ordered set, in which a:b is b:a
type _Node = ASTNode | Token


@dataclass(frozen=True)
class Formula:
    response: Variable
    intercept: bool
    terms: tuple[Term, ...]  # without the intercept
    labels: tuple[str, ...]  # of the terms
    offsets: tuple[Variable, ...]  # what is inside each offset(), under the label of the whole

    @classmethod
    def parse(cls, text: str, columns: Sequence[str], taken: Collection[str] = ()) -> Formula:
        """`.` stands for the `columns` that are not `taken`, nor in the response or an offset."""
        parser = _Parser(text, columns)
        sides = parser.tree.args if _symbol(parser.tree) == "~" else []
        left = list(parser.terms(sides[0]).values()) if len(sides) == 2 else []
        if [len(term) for term in left] != [1]:
            raise ValueError(
                f"The formula {text!r} needs one response, as in 'y ~ x' or 'I(a - b) ~ x'."
            )
        response = left[0][0]
        offsets = dict(parser.offsets(sides[1]))
        taken = {*taken, *(name for v in (response, *offsets) for name in v.columns)}
        parser.dot = [name for name in columns if name not in taken]
        right = list(parser.terms(sides[1]).values())
        for offset in offsets:
            if [term for term in right if offset in term] != [(offset,)]:
                raise ValueError(
                    f"{offset.label} must be added to the formula as a term of its own. Put any "
                    "sign or product inside it, as in offset(-a * b)."
                )
        terms = tuple(term for term in right if term and term[0] not in offsets)
        if (response,) in terms:
            raise ValueError(f"The response {response.label!r} is also a term: take it out there.")
        labels = tuple(":".join(variable.label for variable in term) for term in terms)
        formula = cls(response, () in right, terms, labels, tuple(offsets.values()))
        _check_count(terms)
        for variable in formula.variables:
            if UNNAMED.fullmatch(variable.label) and quoted(variable.label) not in text:
                raise ValueError(
                    f"'.' takes in {variable.label!r}, a column with no header, such as a saved "
                    "index. Drop or rename it, or read the file with index_col=."
                )
        return formula

    @property
    def variables(self) -> list[Variable]:
        """Those of the terms."""
        return list(dict.fromkeys(variable for term in self.terms for variable in term))

    @property
    def columns(self) -> list[str]:
        """The columns of the data that it reads, the response's first."""
        variables = self.response, *self.variables, *self.offsets
        return list(dict.fromkeys(name for variable in variables for name in variable.columns))

    def find(self, argument: str, names: str | Iterable[str]) -> set[int]:
        """The places of the terms that `names` lists, however they are spaced and ordered."""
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
        keys = list(_set_of(self.terms))
        try:
            parser = _Parser(name, self.columns)
            return [keys.index(key) for key in parser.terms(parser.tree) if key]
        except ValueError:
            raise ValueError(
                f"{argument} names {name!r}, which is not a term of the formula. "
                f"Choose from {', '.join(map(repr, self.labels))}."
            ) from None


class _Parser:
    """The syntax tree of a formula, and the terms that each of its nodes stands for."""

    def __init__(self, text: str, columns: Sequence[str]) -> None:
        self.text, self.columns = text, columns
        self.dot: Sequence[str] = ()
        self._hidden: list[str] = []
        self._variables: dict[str, Variable] = {}
        try:
            self.tree: _Node = DefaultFormulaParser().get_ast(_PIECE.sub(self._hide, text))
        except (FormulaicError, SyntaxError) as error:
            raise ValueError(
                f"Cannot parse the formula {text!r}: {self._reveal(str(error).splitlines()[0])} "
                "Put a name with spaces or symbols between backticks."
            ) from None

    def terms(self, node: _Node) -> _Terms:
        steps = []
        while _symbol(node) in ("+", "-") and len(node.args) == 2:  # too many to recurse
            steps.append((_symbol(node), node.args[1]))
            node = node.args[0]
        terms = self._of_token(node) if isinstance(node, Token) else self._of_operator(node)
        for symbol, operand in reversed(steps):
            for key, term in self.terms(operand).items():
                if symbol == "+":
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
        return terms

    def offsets(self, node: _Node) -> Iterator[tuple[Variable, Variable]]:
        """Each offset(...) under `node`, and what is inside it."""
        pending = [node]
        while pending:
            if isinstance(node := pending.pop(), ASTNode):
                pending += reversed(node.args)
            elif node.kind is Token.Kind.PYTHON:
                ((variable,),) = self._of_token(node).values()
                match ast.parse(variable.code, mode="eval").body:
                    case ast.Call(ast.Name("offset"), [inside], []):
                        yield variable, variable._replace(code=ast.unparse(inside))

    def _of_operator(self, node: ASTNode) -> _Terms:
        symbol = _symbol(node)
        if symbol == ".":
            return _set_of((self._known(Variable.of_column(name)),) for name in self.dot)
        if symbol in ("|", "~"):
            raise ValueError(
                f"The formula {self.text!r} has parts divided by {symbol!r}. For fixed effects, "
                "add C(name) as a term and pass it in keep."
            )
        if symbol in ("+", "-"):
            return self.terms(node.args[0]) if symbol == "+" else {}
        if symbol in ("**", "^"):
            base, power = node.args
            return _power(self.terms(base), self._reveal(getattr(power, "token", "...")))
        left, right = map(self.terms, node.args[:: -1 if symbol == "in" else 1])
        if symbol in ("/", "in"):
            parents = tuple(dict.fromkeys(v for term in left.values() for v in term))
            return _set_of([*left.values(), *_products(_set_of([parents]), right).values()])
        if len(left) == 1 and left.keys() == right.keys():
            _power(left, "2")  # x:x is a mistyped square
        products = _products(left, right)
        if symbol == ":":
            return products
        return _set_of([*left.values(), *right.values(), *products.values()])

    def _of_token(self, token: Token) -> _Terms:
        label = self._reveal(token.token)
        if token.kind is Token.Kind.VALUE:
            if label == "1":
                return _set_of([()])
            raise ValueError(
                f"The formula {self.text!r} has the number {label} for a term. Put arithmetic in "
                "I(), as in I(2 * x) or I(2**x), and a column's name between backticks."
            )
        if token.kind is Token.Kind.NAME:
            if (name := label.strip("`")) not in self.columns:
                raise ValueError(explain_absence(name, self.columns))
            return _set_of([(self._known(Variable.of_column(name)),)])
        code = _STAND_IN.sub(lambda match: _as_python(self._hidden[int(match[1])]), token.token)
        tree = mark_columns(ast.parse(code, mode="eval").body, self.columns)
        return _set_of([(self._known(Variable(label, ast.unparse(tree), columns_in(tree))),)])

    def _known(self, variable: Variable) -> Variable:
        """The variable as it was first spelt."""
        return self._variables.setdefault(variable.code, variable)

    def _hide(self, match: re.Match[str]) -> str:
        """A plain word in place of what formulaic or Python would alter, such as `T+` or x²."""
        piece = match[0]
        if match[1]:
            piece = ast.unparse(ast.parse(piece, mode="eval"))
        elif piece[0] != "`" and unicodedata.is_normalized("NFKC", piece):
            return piece
        self._hidden.append(piece)
        return f"_quoted_{len(self._hidden) - 1}_"

    def _reveal(self, text: str) -> str:
        return _STAND_IN.sub(lambda match: self._hidden[int(match[1])], text)


def _as_python(piece: str) -> str:
    return piece if piece[-1] in "'\"" else Variable.of_column(piece.strip("`")).code


def _symbol(node: _Node) -> str | None:
    return node.operator.symbol if isinstance(node, ASTNode) else None


def _set_of(terms: Iterable[Term]) -> _Terms:
    found: _Terms = {}
    for term in terms:
        found.setdefault(frozenset(variable.code for variable in term), term)
    return found


def _products(left: _Terms, right: _Terms) -> _Terms:
    check_interactions(len(left) * len(right) // _REPEATS)
    products = _set_of(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())
    _check_count(products.values())
    return products


def _power(base: _Terms, exponent: str) -> _Terms:
    """The products of up to `exponent` of the terms, those of fewer first."""
    if len(base) < 2 or not exponent.isdecimal():
        names = [quoted(v.label) if v.is_column else v.label for t in base.values() for v in t]
        example = names[0] if len(names) == 1 else "x"
        raise ValueError(
            "In a formula a term times itself is that term, and (a + b)**2 is a + b + a:b. "
            f"For a power, write I({example}**{exponent})."
        )
    terms, newest = dict(base), base
    for _ in range(1, min(int(exponent), len(base))):
        newest = {key: term for key, term in _products(newest, base).items() if key not in terms}
        terms |= newest
        _check_count(terms.values())
    return terms


def _check_count(terms: Iterable[Term]) -> None:
    check_interactions(sum(len(term) > 1 for term in terms))
