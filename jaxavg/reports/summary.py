"""A regression's summary, as text and as HTML."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from jaxavg.frames.misread import listing
from jaxavg.leastsq.fit import Fit
from jaxavg.reports.coefficients import SD_MEANING, coefficients
from jaxavg.reports.intervals import Request
from jaxavg.reports.naming import Naming, describe
from jaxavg.reports.ranking import best_first, deltas
from jaxavg.reports.tables import Report, TextTable

if TYPE_CHECKING:
    from jaxavg.reports.regression import Regression

_LEADING = 5  # models that the summary lists
_NAMED = 20  # aliased columns that it names


def summarise(result: Regression, request: Request) -> Report:
    naming, (tidy, gaps) = Naming.of(result.encoding, result.fit), coefficients(result, request)
    notes = [f"sd: {SD_MEANING}"] if "sd" in tidy else []
    if tidy["lower"].notna().any():
        lead = f"se, lower, upper: standard errors and {100 * request.level:g}% intervals"
        notes.append(f"{lead} {request.meaning(result.spec.family)}")
    else:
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
    if len(order := best_first(result.fit)) > 1:
        parts.append(_leading_models(result.fit, order, naming))
    return Report.of(*parts, [*_remarks(result, naming), *notes, *gaps])


def _leading_models(fit: Fit, order: np.ndarray, naming: Naming) -> TextTable:
    places = order[:_LEADING]
    weights, models = np.asarray(fit.weights)[places], np.asarray(fit.models)[places]
    rest = f" (the leading {_LEADING} of {len(order):,})" * (len(order) > _LEADING)
    columns = {
        "weight": ["<0.001" if 0 < weight < 0.001 else f"{weight:.3f}" for weight in weights],
        "delta": [f"{d:.2f}" if d == 0 or d >= 0.01 else f"{d:.1g}" for d in deltas(fit)[places]],
        "size": [str(np.count_nonzero(model)) for model in models],
        f"model{rest}": [naming.brief(model) for model in models],
    }
    if fit.scores is None:
        del columns["delta"]
    return TextTable([list(columns), *zip(*columns.values(), strict=True)], [len(columns) - 1])


def _heading(result: Regression, naming: Naming) -> list[str]:
    fit, rows, spec = result.fit, result.rows, result.spec
    facts = [f"{result.nobs:,} rows" + ", weighted" * (rows.inputs.weight is not None)]
    if fit.family != "gaussian":
        facts.append(f"{fit.family} ({'logit' if fit.family == 'binomial' else 'log'} link)")
    else:
        facts.append(_r_squared(result))
    if fit.lam is not None:
        facts.append(f"lam {float(fit.lam):.4g}")
    if fit.criterion is not None:
        value = float(fit.criterion)  # differences of 2 in an AIC matter, however large it is
        facts.append(f"criterion {value:.5g}" if abs(value) < 1e4 else f"criterion {value:.1f}")
    lines = [describe(result.estimator), result.formula, "; ".join(facts), *response_notes(result)]
    if spec.kept:
        kept = np.isin(np.arange(spec.p), spec.kept)
        lines.append(f"In every model: {', '.join(naming.terms(kept))}")
    if spec.max_terms is not None:
        lines.append(
            f"Terms in a model{', beside those' * bool(spec.kept)}: at most {spec.max_terms}"
        )
    if result.dropped:
        causes = listing(f"{name} ({count:,})" for name, count in rows.missing.items())
        lines.append(f"{_rows(result.dropped)} dropped for missing values in {causes}")
    if uncounted := len(rows.inputs.y) - result.nobs:
        sizes = {"of weight 0": rows.inputs.weight, "without trials": rows.inputs.trials}
        why = " or ".join(
            cause for cause, size in sizes.items() if size is not None and not all(size)
        )
        lines.append(f"{_rows(uncounted)} {why} not counted")
    return lines


def response_notes(result: Regression) -> Iterator[str]:
    """What the coefficients explain, where that is more than the response's name says."""
    rows, formula, named = result.rows, result.encoding.formula, result.encoding.named
    if rows.outcomes is not None:
        failure, success = rows.outcomes
        yield f"{formula.response.label} is 1 for {success!r}, and 0 for {failure!r}."
    if rows.inputs.trials is not None:
        column = f" ({named['trials']})" if named["trials"] else ""
        count = rows.inputs.trials[rows.counted].sum()
        yield f"{formula.response.label} counts the successes in {count:,.0f} trials{column}."
    if rows.inputs.offset is not None:
        parts = [v.label.removeprefix("offset(").removesuffix(")") for v in formula.offsets]
        parts += [named["offset"] or "an array"] if "offset" in named else []
        yield f"The offset is {' + '.join(parts)}."


def _r_squared(result: Regression) -> str:
    """Without an intercept R and statsmodels compare the fit with 0, and not with the mean."""
    _, y, weight, offset, _ = result.rows.inputs
    centred = f"centred R-squared {float(result.fit.r2):.3f}"
    centred += ", net of the offset" * (offset is not None)
    if result.spec.intercept:
        return centred
    net = y if offset is None else y - offset
    rss, total = (np.average(e**2, weights=weight) for e in (result.residuals, net))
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
