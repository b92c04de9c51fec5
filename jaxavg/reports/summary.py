"""A regression's summary, as text and as HTML."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxavg.frames.misread import listing
from jaxavg.reports.naming import Naming, describe
from jaxavg.reports.tables import Report, TextTable

if TYPE_CHECKING:
    from jaxavg.reports.regression import Regression

_LEADING = 5  # models that the summary lists
_NAMED = 20  # aliased columns that it names


def summarise(result: Regression, naming: Naming, tidy: pd.DataFrame, notes: list[str]) -> Report:
    if tidy["lower"].isna().all():
        tidy = tidy.drop(columns=["se", "lower", "upper"])
    columns = [
        [f"{share:.2f}" for share in tidy[name]]
        if name == "inclusion"
        else map(_number, tidy[name])
        for name in tidy
    ]
    body = [list(row) for row in zip(tidy.index, *columns, strict=True)]
    parts: list[TextTable | list[str]] = [
        _heading(result, naming),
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
    return Report.of(*parts, [*_remarks(result, naming), *notes])


def _heading(result: Regression, naming: Naming) -> list[str]:
    fit, rows = result.fit, result.rows
    facts = [f"{result.nobs:,} rows" + ", weighted" * (rows.weight is not None)]
    if fit.family != "gaussian":
        facts.append(f"{fit.family} ({'logit' if fit.family == 'binomial' else 'log'} link)")
    else:
        facts.append(_r_squared(result))
    if fit.lam is not None:
        facts.append(f"lam {float(fit.lam):.4g}")
    if fit.criterion is not None:
        facts.append(f"criterion {float(fit.criterion):.5g}")
    lines = [describe(result.estimator), result.formula, "; ".join(facts)]
    if result.spec.kept:
        kept = np.isin(np.arange(result.spec.p), result.spec.kept)
        lines.append(f"In every model: {', '.join(naming.terms(kept))}")
    if result.dropped:
        causes = listing(f"{name} ({count:,})" for name, count in rows.missing.items())
        lines.append(f"{_rows(result.dropped)} dropped for missing values in {causes}")
    if weightless := len(rows.y) - result.nobs:
        lines.append(f"{_rows(weightless)} of weight 0 not counted")
    return lines


def _r_squared(result: Regression) -> str:
    """Without an intercept R and statsmodels compare the fit with 0, and not with the mean."""
    centred = f"centred R-squared {float(result.fit.r2):.3f}"
    if result.spec.intercept:
        return centred
    rss, total = (
        np.average(e**2, weights=result.rows.weight) for e in (result.residuals, result.rows.y)
    )
    return f"uncentred R-squared {1 - rss / total if total else 1:.3f}; {centred}"


def _remarks(result: Regression, naming: Naming) -> Iterator[str]:
    """What the table of coefficients does not show."""
    fit, encoding = result.fit, result.encoding
    models, weights = np.asarray(fit.models, bool), np.asarray(fit.weights)
    if fit.aliased is not None and np.asarray(fit.aliased).any():
        names = listing(np.array(encoding.names)[np.asarray(fit.aliased)], _NAMED)
        yield f"Dropped as aliased (a combination of other columns, to rounding): {names}."
    if empty := sorted(set(range(len(encoding.formula.terms))) - set(encoding.term_of)):
        names = listing(encoding.formula.labels[place] for place in empty)
        yield f"No column for {names}: a factor has only one level."
    if fit.separated is not None:
        separated = np.asarray(fit.separated).any(axis=1) & (weights > 0)
        heaviest = [i for i in np.argsort(-weights, kind="stable") if separated[i]]
        if heaviest:
            names = listing(f"{naming.brief(models[i])} ({weights[i]:.3f})" for i in heaviest)
            yield (
                "Because of separation, these models (with their weights) have no maximum "
                f"likelihood and were fitted by Firth's method: {names}."
            )


def _number(value: float) -> str:
    """Four decimals, so that points line up, unless that hides the value or runs long."""
    if np.isnan(value):
        return "-"
    if value == 0:
        return "0"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e7 else f"{value:#.3g}"


def _rows(count: int) -> str:
    return f"{count:,} row" + "s" * (count != 1)
