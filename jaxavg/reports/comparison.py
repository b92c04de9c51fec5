"""The table that an applied paper prints: a column for each regression."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from jaxavg.backend.arguments import require_count
from jaxavg.frames.formula import INTERCEPT
from jaxavg.frames.table import PerRow
from jaxavg.reports.coefficients import SD_MEANING, coefficients, request_for
from jaxavg.reports.naming import criterion_name
from jaxavg.reports.summary import response_notes
from jaxavg.reports.tables import Report, TextTable

if TYPE_CHECKING:
    from jaxavg.reports.regression import Regression

_SHOWN = 0.005  # an inclusion nearer than this to 0 or 1 would print as that
_ERRORS = {"sd": "[{}]", "se": "({})"}  # the lines under an estimate


def side_by_side(
    results: Mapping[str, Regression],
    *,
    digits: int = 3,
    kind: str | None = None,
    cluster: PerRow | None = None,
) -> Comparison:
    """One table of several regressions, as a paper prints it.

    Each estimate has its standard error under it, and an average has its inclusion beside it. A
    term is 0 where an estimator left it out, and blank where the formula lacks it. The result
    prints, shows in a notebook, and has `to_latex()` and the numbers as a DataFrame, `table`.

    Args:
        results: what `regress` returned, under the labels of the columns.
        digits: decimal places. A number that would show only zeros gets more.
        kind, cluster: which standard errors, as in `Regression.confint`.

    >>> import jaxavg as ja
    >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
    >>> line, curve = (ja.regress(ja.OLS(), f"y ~ {term}", data) for term in ("x", "sqrt(x)"))
    >>> print(ja.side_by_side({"line": line, "curve": curve}, digits=2))  # doctest: +ELLIPSIS
                 line   curve
    Intercept    1.40    0.58
               (0.85)  (1.89)
    x            1.80
               (0.42)
    sqrt(x)              3.59
                       (1.22)
    ...
    """
    given = list(results.values()) if isinstance(results, Mapping) else []
    if not (given and all(hasattr(result, "inference") for result in given)):
        raise ValueError(
            "side_by_side takes a dict from labels to what `regress` returned, such as "
            "{'MMA': a, 'Lasso': b}."
        )
    shown = {str(label): Estimates.of(result, kind, cluster) for label, result in results.items()}
    return Comparison(shown, digits)


class Estimates(NamedTuple):
    """What the table shows of one regression."""

    table: pd.DataFrame  # by term: estimate, se, inclusion, and sd if the estimator has its own
    response: str
    rows: int
    criterion: dict[str, float]  # under its name, if the fit has one
    notes: list[str]

    @classmethod
    def of(cls, result: Regression, kind: str | None, cluster: PerRow | None) -> Estimates:
        request, value = request_for(result, None, cluster, kind), result.fit.criterion
        table, gaps = coefficients(result, request)
        notes = list(response_notes(result))
        if "sd" in table:
            notes.append(f"In brackets, {SD_MEANING}")
        if table["se"].notna().any():
            notes.append(f"In parentheses, standard errors {request.meaning(result.spec.family)}")
        return cls(
            table.filter(["estimate", "sd", "se", "inclusion"]),
            result.encoding.formula.response.label,
            result.nobs,
            {} if value is None else {criterion_name(result.estimator): float(value)},
            notes + gaps,
        )

    @property
    def is_average(self) -> bool:
        return bool(self.table["inclusion"].between(_SHOWN, 1 - _SHOWN).any())


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `side_by_side` returns. It prints as text, and a notebook shows it as a table."""

    regressions: Mapping[str, Estimates]
    digits: int

    def __post_init__(self) -> None:
        require_count("digits", self.digits, 0)

    @property
    def table(self) -> pd.DataFrame:
        """A row per term, with `estimate`, `se` and `inclusion` under each regression's label.

        A term that is not in a regression's formula is NaN there.
        """
        table = pd.concat({label: each.table for label, each in self.regressions.items()}, axis=1)
        return table.loc[sorted(table.index, key=lambda term: term != INTERCEPT)]

    def to_latex(self, digits: int | None = None) -> str:
        """A `tabular` for the booktabs package, with the notes under it.

        Args:
            digits: decimal places, if not those of the printed table.

        >>> import jaxavg as ja
        >>> result = ja.regress(ja.OLS(), "y ~ x", {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]})
        >>> print(ja.side_by_side({"OLS": result}).to_latex(1).splitlines()[6])
        x & 1.8 \\\\
        """
        shown = self if digits is None else replace(self, digits=digits)
        return shown._text_table().latex(self._notes())

    def __repr__(self) -> str:
        return str(Report.of(self._text_table(), self._notes()))

    def _repr_html_(self) -> str:
        return Report.of(self._text_table(), self._notes())._repr_html_()

    def _text_table(self) -> TextTable:
        """Each column maps the keys of rows to text, and is blank in the others."""
        terms, everyone = self.table.index, self.regressions.values()
        header, columns = [""], []
        for label, each in self.regressions.items():
            header.append(label)
            columns.append(dict(self._entries(each)))
            if each.is_average:
                header.append("inclusion")
                shares = each.table["inclusion"].items()
                columns.append({(term, "estimate"): f"{share:.2f}" for term, share in shares})
        facts = ["Response"] * (len({each.response for each in everyone}) > 1) + ["Rows"]
        facts += dict.fromkeys(name for each in everyone for name in each.criterion)
        keys = [(term, line) for term in terms for line in ("estimate", *_ERRORS)]
        keys += [(fact, "fact") for fact in facts]
        body = [
            ["" if line in _ERRORS else name, *cells]
            for name, line in keys
            if any(cells := [column.get((name, line), "") for column in columns])
        ]
        return TextTable([header, *body], left=[0], footer=len(facts))

    def _entries(self, each: Estimates) -> Iterator[tuple[tuple[str, str], str]]:
        for term, row in each.table.to_dict("index").items():
            if row["estimate"] == row["inclusion"] == 0:  # left out
                yield (term, "estimate"), "0"
                continue
            yield (term, "estimate"), _number(row["estimate"], self.digits, beside=row["se"])
            for line, enclosed in _ERRORS.items():
                if row.get(line, 0) > 0:
                    yield (term, line), enclosed.format(_number(row[line], self.digits))
        yield ("Response", "fact"), each.response
        yield ("Rows", "fact"), f"{each.rows:,}"
        for name, value in each.criterion.items():
            yield (name, "fact"), _number(value, self.digits)

    def _notes(self) -> list[str]:
        """Each once, led by the regressions that it is about unless that is all of them."""
        about = defaultdict(list)
        for label, each in self.regressions.items():
            for note in each.notes:
                about[note].append(label)
        notes = [
            note if len(labels) == len(self.regressions) else f"{', '.join(labels)}: {note}"
            for note, labels in about.items()
        ]
        if any(each.is_average for each in self.regressions.values()):
            notes.append("Inclusion is the total weight of the models that hold the term.")
        if any("Criterion" in each.criterion for each in self.regressions.values()):
            notes.append("Criterion is what the estimator minimised, on a scale of its own.")
        return notes


def _number(value: float, digits: int, beside: float = math.nan) -> str:
    """To `digits` places, unless only zeros would show, in it and in its standard error."""
    vanishes = round(value, digits) == 0 and not round(beside, digits) > 0
    return f"{value:.2g}" if vanishes else f"{value:z.{digits}f}"
