"""`regress`: a dataframe in, a labelled report out."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from formulaic.utils.context import capture_context

from jaxavg._fit import fit_inputs
from jaxavg.estimators.custom import as_estimator
from jaxavg.frames.encoding import Encoding
from jaxavg.frames.table import PerRow, Table
from jaxavg.leastsq.spec import Spec
from jaxavg.reports.regression import Regression


def regress(
    estimator: Any,
    formula: str,
    data: Any,
    *,
    keep: str | Iterable[str] = (),
    sample_weight: PerRow | None = None,
    family: str = "gaussian",
    offset: PerRow | None = None,
    trials: PerRow | None = None,
    max_terms: int | None = None,
    allow_totals: bool = False,
    seed: int = 0,
) -> Regression:
    """Fit `estimator` to a formula on a pandas or polars dataframe.

    Terms stay in the order written. A term's columns enter and leave together, except in `Lasso`
    and `LQA`, and an interaction is a candidate only beside the terms that it contains (Nelder
    1977, "A reformulation of linear models"). A row in which anything is missing is dropped from
    every model.

    Args:
        estimator: as in `fit`. Its `models` may also be lists of term names, or a matrix with a
            column per term. What it has for each row, such as `folds`, goes by the rows of `data`.
        formula: such as "log(wage) ~ educ + C(region) + educ:female". "y ~ ." takes every other
            column, and "0 +" drops the intercept. It is run as Python, with your functions.
        data: a pandas or polars DataFrame, or a dict of columns.
        keep: names of terms that are in every model and never penalised. Keeping an interaction
            keeps its margins.
        sample_weight: a column's name, or a weight per row.
        family: "gaussian", "binomial" or "poisson". A binomial response may be text or
            categorical with two levels, of which the later in order is 1.
        offset: a known part of the linear predictor, as a column's name or a value per row. It
            adds to any offset(...) in the formula.
        trials: for the binomial family, a column's name or a number per row. The response then
            counts the successes among them.
        max_terms: the most terms that a model may have, kept ones aside.
        allow_totals: fit a row that is the sum of the others, which is otherwise refused.
        seed: for an estimator that draws random numbers from `data.key`.

    Raises:
        ValueError: on a formula or data that cannot be what was meant, or a failed solve.

    >>> import jaxavg as ja
    >>> data = {"x": [0, 1, 2, 3, 4], "y": [1, 4, 4, 8, 8]}
    >>> ja.regress(ja.OLS(), "y ~ x", data).coef.round(6).to_dict()
    {'Intercept': 1.4, 'x': 1.8}
    """
    as_estimator(estimator)  # a mistake in the order of the arguments is named first
    if not isinstance(formula, str):
        raise ValueError(
            f"formula must be text such as 'y ~ x', but is a {type(formula).__name__}. "
            "Call regress(estimator, formula, data)."
        )
    encoding, rows = Encoding.learn(
        formula,
        Table(data),
        capture_context(1) or {},
        family=family,
        allow_totals=allow_totals,
        sample_weight=sample_weight,
        offset=offset,
        trials=trials,
    )
    spec = spec_of(encoding, keep, family, max_terms)
    restated = as_estimator(resolved(estimator, encoding, rows.used))
    fit = fit_inputs(restated, spec, rows.inputs, seed, encoding.names)
    return Regression(estimator, formula, fit, spec, encoding, rows)


def spec_of(
    encoding: Encoding, keep: str | Iterable[str], family: str, max_terms: int | None
) -> Spec:
    """From the arguments of `regress`."""
    terms = encoding.formula
    kept = terms.find("keep", keep)
    return Spec.of_formula(
        encoding.term_of, terms.labels, encoding.margins, kept, terms.intercept, family
    ).with_max_terms(max_terms)


def resolved(value: Any, encoding: Encoding, used: np.ndarray) -> Any:
    """An estimator, with what it or any estimator in it has by term or by row restated for X."""
    if type(value) in (list, tuple, dict):
        entries = value if isinstance(value, dict) else dict(enumerate(value))
        if set(map(type, entries.values())) <= {int, float, str}:  # a row of a large matrix
            return value
        new = {key: resolved(entry, encoding, used) for key, entry in entries.items()}
        if all(new[key] is entry for key, entry in entries.items()):
            return value
        return new if isinstance(value, dict) else type(value)(new.values())
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return value
    changes = {}
    for field in (field for field in dataclasses.fields(value) if field.init):
        given = getattr(value, field.name)
        if field.name == "models" and (matrix := _by_column(given, encoding)) is not None:
            changes[field.name] = tuple(map(tuple, matrix.astype(int).tolist()))
        elif field.metadata.get("per") == "row" and np.shape(given)[:1] == used.shape:
            changes[field.name] = np.asarray(given)[used]
        elif (restated := resolved(given, encoding, used)) is not given:
            changes[field.name] = restated
    return dataclasses.replace(value, **changes) if changes else value


def _by_column(models: Any, encoding: Encoding) -> np.ndarray | None:
    """(m, p) the columns of each model, if `models` gives their terms."""
    rows = models.tolist() if hasattr(models, "tolist") else models
    if not (isinstance(rows, list | tuple) and all(isinstance(row, list | tuple) for row in rows)):
        return None
    if all(isinstance(name, str) for row in rows for name in row):
        terms = [list(encoding.formula.find("models", row)) for row in rows]
        return np.array([np.isin(encoding.term_of, row) for row in terms])
    by_term = set(map(len, rows)) == {len(encoding.formula.terms)} != {len(encoding.names)}
    return np.array(rows)[:, encoding.term_of] if by_term else None
