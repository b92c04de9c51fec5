"""`regress`: a dataframe in, a labelled report out."""

from dataclasses import replace
from typing import Any

import numpy as np
from formulaic.utils.context import capture_context

from jaxavg._fit import fit_arrays
from jaxavg.candidates.models import names_terms
from jaxavg.estimators.base import Estimator
from jaxavg.estimators.custom import as_estimator
from jaxavg.estimators.lasso import Lasso
from jaxavg.estimators.penalised import Penalised
from jaxavg.frames.design import Design, Rows
from jaxavg.frames.table import Table
from jaxavg.leastsq.spec import Spec
from jaxavg.reports.regression import Regression


def regress(
    estimator: Any,
    formula: str,
    data: Any,
    *,
    keep: Any = (),
    sample_weight: Any = None,
    family: str = "gaussian",
    seed: int = 0,
) -> Regression:
    """Fit `estimator` to a formula on a pandas or polars dataframe.

    Terms stay in the order written. A term's columns enter and leave together, except in `Lasso`
    and `LQA`. A row in which anything is missing is dropped from every model.

    Args:
        estimator: as in `fit`. Its `models` may also be a list of lists of term names.
        formula: such as "log(wage) ~ educ + C(region) + educ:female". "y ~ ." takes every other
            column, and "0 +" drops the intercept. It is run as Python, with your functions.
        keep: names of terms that are in every model and never penalised.
        sample_weight: a column's name, or a weight per row.
        family: "gaussian", "binomial" or "poisson".

    >>> import jaxavg as ja, pandas as pd
    >>> data = pd.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]})
    >>> ja.regress(ja.OLS(), "y ~ x", data).coef.round(6).to_dict()
    {'Intercept': 1.0, 'x': 2.0}
    """
    rule = as_estimator(estimator)
    if not isinstance(formula, str):
        raise ValueError(
            f"formula must be text such as 'y ~ x', but is a {type(formula).__name__}. "
            "Call regress(estimator, formula, data)."
        )
    design, rows = Design.learn(formula, Table(data), sample_weight, capture_context(1) or {})
    kept = np.flatnonzero(design.columns(design.formula.find("keep", keep)))
    groups = None if isinstance(rule, Penalised) else design.term_of
    spec = Spec.build(len(design.names), design.formula.intercept, kept, groups, family)
    resolved = _resolve(rule, design, rows)
    fit = fit_arrays(resolved, spec, rows.X, rows.y, rows.weight, design.names, seed)
    return Regression(rule, formula, fit, spec, design, rows)


def _resolve(estimator: Any, design: Design, rows: Rows) -> Estimator:
    """Restate for the columns and rows of X what the user gave by term, or by row of the data."""
    if isinstance(estimator, Lasso) and np.shape(estimator.folds) == rows.used.shape:
        return replace(estimator, folds=np.asarray(estimator.folds)[rows.used])
    if isinstance(getattr(estimator, "models", ""), str):
        return estimator
    models, terms = estimator.models, len(design.formula.terms)
    if names_terms(models):
        matrix = [design.columns(design.formula.find("models", model)) for model in models]
        return replace(estimator, models=np.array(matrix))
    if len(models[0]) == terms != len(design.names):
        return replace(estimator, models=np.array(models)[:, design.term_of])
    return estimator
