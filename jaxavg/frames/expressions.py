"""Run the Python in a formula one operation at a time, and record the steps for new rows.

Taken apart, an expression can mean what a statistician reads in it. A comparison with a missing
value is missing, truth values add up, and `x.mean()` stays the mean of the rows that were fitted.
Of the caller's variables, the record holds only what the steps need.
"""

import ast
import copy
import pkgutil
import sys
from collections.abc import Callable, Container, Iterable, Mapping, Sized
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from jaxavg.frames.misread import explain_absence, explain_numerals
from jaxavg.frames.steps import (
    HANDLE_GAPS,
    POWERS,
    Column,
    Computed,
    Constant,
    Operation,
    Step,
    is_truth,
)
from jaxavg.frames.table import Table, is_text
from jaxavg.frames.transforms import is_row_by_row, look_up

_ARITHMETIC = {"Add", "Sub", "Mult", "Div", "FloorDiv", "Mod", "MatMult", "USub", "UAdd"}
_ARITHMETIC |= {"add", "sub", "subtract", "mul", "div", "dot", "diff"} | POWERS
_LOGIC = ("logical_", "bitwise_", "invert")  # NumPy's other ufuncs are arithmetic

_Arrays = np.ndarray | pd.Series | pd.DataFrame | pd.Index
_Scopes = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Containers = ast.List | ast.Tuple | ast.Set | ast.Dict | ast.Starred | ast.Slice
_Literals = ast.Constant | ast.JoinedStr | ast.FormattedValue


def mark_columns(node: Any, columns: Container[str], local: frozenset[str] = frozenset()) -> Any:
    """`node`, with each name of a column, such as `x` or `Sepal.Length`, written as Q('name')."""
    if isinstance(node, ast.Name | ast.Attribute):
        name = ast.unparse(node)
        if name in columns and name not in local:
            return ast.Call(ast.Name("Q"), [ast.Constant(name)])
    local |= _bound_by(node)
    function = node.func if isinstance(node, ast.Call) else None

    def mark(child: ast.AST) -> ast.AST:  # a column is never called, but its methods are
        return mark_columns(child, columns, local) if child is not function else _map(mark, child)

    return _map(mark, node)


def columns_in(node: ast.AST) -> tuple[str, ...]:
    """The columns that a marked expression reads."""
    found = map(_column_of, ast.walk(node))
    return tuple(dict.fromkeys(name for name in found if name is not None))


def blame_text(table: Table, columns: Iterable[str]) -> str:
    """What to do if one of these columns holds numbers as text; else ""."""
    texts = (name for name in columns if name in table and is_text(table[name]))
    return next(filter(None, (explain_numerals(name, table[name]) for name in texts)), "")


class Recorder:
    """Runs a marked expression on the rows to be fitted."""

    def __init__(self, code: str, table: Table, caller: Mapping[str, Any]) -> None:
        self.tree, self.table, self.caller = ast.parse(code, mode="eval").body, table, caller
        subjects = map(_subject_of_gaps, ast.walk(self.tree))
        self.handled = {ast.dump(subject) for subject in subjects if subject}
        self.called = {node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call)}

    def record(self) -> tuple[Step, Computed]:
        """The last step, which holds the others, and its result."""
        step, result = self._record(self.tree)
        return _kept(step), result

    def is_row_by_row(self, step: Step) -> bool:
        """Whether a row's result is sure to depend on that row's columns alone."""
        if isinstance(step, Constant):
            by_place = isinstance(step.value, Sized) and np.iterable(step.value)
            by_label = isinstance(step.value, pd.Series | pd.DataFrame)
            return not (by_label or (by_place and len(step.value) == len(self.table)))
        return isinstance(step, Column) or step.row_by_row

    def _record(self, node: ast.expr) -> tuple[Step, Computed]:
        handled = ast.dump(node) in self.handled
        step: Step
        if (column := _column_of(node)) is not None:
            step = Column(column, handled)
        elif isinstance(node, ast.Name):
            try:
                step = Constant(look_up(node.id, self.caller, node in self.called), handled)
            except KeyError:
                if node in self.called:
                    raise ValueError(f"no function {node.id!r} is in scope. Import it.") from None
                raise ValueError(explain_absence(node.id, self.table.names)) from None
        else:
            return self._operate(node, handled)
        return step, step.run(self.table)

    def _operate(self, node: ast.expr, handled: bool) -> tuple[Step, Computed]:
        template, parts = _split(node)
        recorded = [self._record(part) for part in parts]
        steps, operands = [step for step, _ in recorded], [operand for _, operand in recorded]
        values = [operand.value for operand in operands]
        step = replace(self._describe(template, _name_of(node), steps, values), handled=handled)
        result = step.apply(operands, self.table.index)
        # "1" + "1" is "11", and "1" == 1 is False.
        is_suspect = any(map(is_text, values)) and (step.arithmetic or _is_foregone(result.value))
        if is_suspect and blame_text(self.table, columns_in(node)):
            raise ValueError("it works on text. If you mean that, make it a column of the data.")
        # What no new row can change is stored as its value, and so lets go of its operands.
        if all(isinstance(operand, Constant) for operand in steps):
            is_fixed = not (callable(result.value) and "lambda" in step.source)  # or none pickles
        elif (is_fixed := self._is_statistic(result.value)) and np.all(pd.isna(result.value)):
            raise ValueError(
                f"{step.name} gives NaN. If the data have gaps, use a method that skips them, "
                "such as x.median()."
            )
        if is_fixed:
            learnt = any(not isinstance(operand, Constant) or operand.learnt for operand in steps)
            constant = Constant(result.value, handled, learnt)
            return constant, constant.run(self.table)
        return replace(step, operands=tuple(map(_kept, steps))), result

    def _describe(
        self, template: ast.expr, name: str, steps: list[Step], values: list[Any]
    ) -> Operation:
        """The operation, if it means what it seems to."""
        arithmetic, state = name in _ARITHMETIC, None
        is_operator = isinstance(template, ast.BinOp | ast.UnaryOp | ast.Compare)
        row_by_row = is_operator and name != "MatMult"
        if name == "BitXor" and not (len(values) == 2 and all(map(is_truth, values))):
            raise ValueError("in Python ^ is 'exclusive or'. For a power, write ** as in I(x**2).")
        if isinstance(template, ast.Call) and isinstance(template.func, ast.Name):
            function = values[0]
            row_by_row = is_row_by_row(function)
            if isinstance(function, np.ufunc):
                arithmetic = not function.__name__.startswith(_LOGIC)
                if len(template.args) > function.nin:  # NumPy would write into the next one
                    raise ValueError(f"{name} takes {function.nin} argument(s), and no more.")
            if hasattr(function, "__is_stateful_transform__"):
                template.keywords.append(ast.keyword("_state", ast.Name("_state")))
                state = dict[str, Any]()
        row_by_row = row_by_row and all(map(self.is_row_by_row, steps))
        return Operation(ast.unparse(template), (), name, False, arithmetic, row_by_row, state)

    def _is_statistic(self, value: Any) -> bool:
        """Whether it sums up the rows, as a mean or quantiles do. `len(x)` only counts them."""
        if isinstance(value, _Arrays):
            return len(self.table) not in value.shape
        return pd.api.types.is_scalar(value) and type(value) is not int


def _is_foregone(value: Any) -> bool:
    """Whether it is a comparison that comes out the same in every row."""
    return is_truth(value) and pd.Series(np.ravel(value)).nunique() == 1


def _kept(step: Step) -> Step:
    """The step in a form that can be pickled, and that the caller cannot change afterwards."""
    if not isinstance(step, Constant):
        return step
    if address := _address(step.value):
        return Operation(f"_0({address!r})", (Constant(pkgutil.resolve_name),))
    is_mutable = isinstance(step.value, list | dict | set | _Arrays)
    return replace(step, value=copy.deepcopy(step.value)) if is_mutable else step


def _address(value: Any) -> str | None:
    """Where to import a module or a compiled function such as `jnp.tanh`, which do not pickle."""
    if isinstance(value, ModuleType):
        return value.__name__
    if not callable(value) or isinstance(value, FunctionType):
        return None
    module, name = getattr(value, "__module__", ""), getattr(value, "__name__", "")
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is value else None


def _split(node: ast.expr) -> tuple[ast.expr, list[ast.expr]]:
    """`node` with the names _0, _1, ... in place of its operands, and those operands."""
    parts: list[ast.expr] = []
    method = node.func if isinstance(node, ast.Call) and _is_method(node) else None

    def lift(child: ast.AST, local: frozenset[str]) -> ast.AST:
        stays = child is method or isinstance(child, _Scopes | _Containers | _Literals)
        stays |= any(isinstance(n, ast.Name) and n.id in local for n in ast.walk(child))
        if stays or not isinstance(child, ast.expr):
            return within(child, local)
        parts.append(child)
        return ast.Name(f"_{len(parts) - 1}")

    def within[T: ast.AST](parent: T, local: frozenset[str]) -> T:
        return _map(lambda child: lift(child, local | _bound_by(parent)), parent)

    return within(node, frozenset()), parts


def _map[T: ast.AST](function: Callable[[ast.AST], ast.AST], node: T) -> T:
    """A copy of `node`, with `function` applied to each of its children."""

    def mapped(field: Any) -> Any:
        if isinstance(field, list):
            return list(map(mapped, field))
        return function(field) if isinstance(field, ast.AST) else field

    return type(node)(**{name: mapped(field) for name, field in ast.iter_fields(node)})


def _bound_by(node: ast.AST) -> frozenset[str]:
    """The arguments of a lambda, or the targets of a comprehension."""
    inside = list(ast.walk(node)) if isinstance(node, _Scopes) else []
    targets = [n.id for n in inside if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return frozenset(targets + [n.arg for n in inside if isinstance(n, ast.arg)])


def _column_of(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
            return str(name)
    return None


def _subject_of_gaps(node: ast.AST) -> ast.expr | None:
    """The x of a call such as `x.fillna(0)` or `np.isnan(x)`."""
    match node:
        case ast.Call(ast.Attribute(subject, name)) if name in HANDLE_GAPS and _is_method(node):
            return subject
        case ast.Call(args=[subject, *_]) if _name_of(node) in HANDLE_GAPS:
            return subject
    return None


def _is_method(call: ast.Call) -> bool:
    """Whether it is like `x.mean()`, and unlike `np.mean(x)`."""
    return isinstance(call.func, ast.Attribute) and bool(columns_in(call.func))


def _name_of(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
        case ast.BinOp(op=operator) | ast.UnaryOp(operator):
            return type(operator).__name__
    return type(node).__name__
