"""A regression's summary, as text and as HTML."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxavg.estimators.custom import Custom
from jaxavg.reports.tables import Report, TextTable

if TYPE_CHECKING:
    from jaxavg.reports.regression import Regression

_LEADING = 5  # models that the summary lists


def summarise(result: Regression, tidy: pd.DataFrame, notes: list[str]) -> Report:
    if tidy["lower"].isna().all():
        tidy = tidy[["estimate", "inclusion"]]
    columns = [
        [f"{share:.2f}" for share in tidy[name]]
        if name == "inclusion"
        else map(_number, tidy[name])
        for name in tidy
    ]
    body = [list(row) for row in zip(tidy.index, *columns, strict=True)]
    parts: list[TextTable | list[str]] = [
        _heading(result),
        TextTable([["", *tidy.columns], *body], [0]),
    ]
    weights = np.asarray(result.fit.weights)
    if (weighted := int(np.sum(weights > 0))) > 1:
        body = [
            [f"{weight:.3f}" if weight >= 0.001 else "<0.001", str(size), model]
            for weight, size, _, model in result.models(_LEADING).itertuples(index=False)
        ]
        rest = f" (the heaviest {_LEADING})" if weighted > _LEADING else ""
        parts.append(TextTable([["weight", "size", f"model{rest}"], *body], [2]))
    return Report.of(*parts, notes)


def _heading(result: Regression) -> list[str]:
    fit, rows = result.fit, result.rows
    facts = [f"{result.nobs:,} rows" + ", weighted" * (rows.weight is not None)]
    if fit.family != "gaussian":
        facts.append(f"{fit.family} ({'logit' if fit.family == 'binomial' else 'log'} link)")
    else:
        facts.append(f"R-squared {float(fit.r2):.3f}")
    if fit.lam is not None:
        facts.append(f"lam {float(fit.lam):.4g}")
    if fit.criterion is not None:
        facts.append(f"criterion {float(fit.criterion):.5g}")
    lines = [describe(result.estimator), result.formula, "; ".join(facts)]
    if result.spec.kept:
        kept = np.isin(np.arange(result.spec.p), result.spec.kept)
        lines.append(f"In every model: {', '.join(result.terms_in(kept))}")
    if result.dropped:
        causes = listing(f"{name} ({count:,})" for name, count in rows.missing.items())
        lines.append(f"{_rows(result.dropped)} dropped for missing values in {causes}")
    if weightless := len(rows.y) - result.nobs:
        lines.append(f"{_rows(weightless)} of weight 0 not counted")
    return lines


def brief(held: list[str], everything: list[str], intercept: bool) -> str:
    """A model's terms, by what it lacks if that is much shorter."""
    absent = [name for name in everything if name not in held]
    if not held:
        return "intercept only" if intercept else "no terms"
    if len(held) > 3 and not absent:
        return "every term"
    if len(held) > 3 and held == everything[: len(held)]:
        return f"every term up to {held[-1]}"
    if len(held) > max(3, 2 * len(absent)):
        return f"every term but {', '.join(absent)}"
    return " + ".join(held)


def describe(estimator: Any) -> str:
    """The call that made `estimator`, less the arguments that are at their defaults."""
    if isinstance(estimator, Custom):
        return _argument(estimator.function)
    shown = []
    for field in dataclasses.fields(estimator):
        value = getattr(estimator, field.name)
        unchanged = (np.isscalar(value) and value == field.default) or value is field.default
        if field.init and (field.name == "criterion" or not unchanged):
            shown.append(f"{field.name}=" * bool(field.kw_only) + _argument(value))
    return f"{type(estimator).__name__}({', '.join(shown)})"


def listing(names: Iterable[str], most: int = 6) -> str:
    names = list(names)
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _argument(value: Any) -> str:
    if callable(value):
        value = getattr(value, "function", value)
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str):
        return f"{len(value)} {'models' if isinstance(value, tuple) else 'values'}"
    return f"{value:g}" if isinstance(value, float) else repr(value)


def _number(value: float) -> str:
    """Four decimals, so that points line up, unless that hides the value or runs long."""
    if np.isnan(value):
        return "-"
    if value == 0:
        return "0"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e7 else f"{value:#.3g}"


def _rows(count: int) -> str:
    return f"{count:,} row" + "s" * (count != 1)
