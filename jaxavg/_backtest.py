"""`backtest`: estimators judged by their forecasts, each made from earlier rows alone."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from jaxavg._regress import resolved, spec_of
from jaxavg.backend.arguments import require_count
from jaxavg.backend.host import elementwise
from jaxavg.backend.threads import one_blas_thread
from jaxavg.estimators.custom import as_estimator
from jaxavg.estimators.refitting import Refitting
from jaxavg.frames.table import PerRow, Table
from jaxavg.frames.windows import NoForecast, Windows
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.status import FitError, Status
from jaxavg.reports.backtest import Backtest

_TOO_FEW = (Status.NO_CANDIDATE, Status.NO_VARIANCE, Status.SATURATED_START)


def backtest(
    estimators: Mapping[Any, Any],
    formula: str,
    data: Any,
    *,
    first: int,
    horizon: int = 1,
    width: int | None = None,
    keep: str | Iterable[str] = (),
    sample_weight: PerRow | None = None,
    family: str = "gaussian",
    offset: PerRow | None = None,
    trials: PerRow | None = None,
    max_terms: int | None = None,
    allow_totals: bool = False,
    seed: int = 0,
) -> Backtest:
    """Forecast each row from position `first` on, by `regress` on earlier rows and `predict`.

    The forecast of row t comes from a fit to the rows up to t - `horizon`, and from row t's own
    regressors. So those must be known by then: lag them by `horizon` or more. Tuning, and whatever
    a transform such as `scale` or `bs` learns, is done anew in each window.

    West (2006), "Forecast evaluation", Handbook of Economic Forecasting 1.

    Args:
        estimators: a dict from labels to estimators, your own included.
        formula, data: as in `regress`. The rows are in time order.
        first: the position of the first row to forecast, counting from 0.
        horizon: how many rows lie from the end of a window to its forecast.
        width: the most rows in a window, which then rolls. By default it expands.
        keep, sample_weight, family, offset, trials, max_terms, allow_totals, seed: as in `regress`.

    Raises:
        ValueError: on bad input, or if the first window cannot be fitted. A later row that cannot
            be forecast gets NaN, and is counted.

    >>> import jaxavg as ja
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 4, 4, 8, 8, 12]}
    >>> result = ja.backtest({"OLS": ja.OLS()}, "y ~ x", data, first=4)
    >>> result.forecasts["OLS"].round(6).to_dict()
    {4: 9.5, 5: 10.4}
    """
    table = Table(data)
    _check(estimators, formula, len(table), first, horizon, width)
    require_count("seed", seed, 0)
    arguments = {"sample_weight": sample_weight, "offset": offset, "trials": trials}
    windows = Windows(formula, table, capture_context(1) or {}, family, allow_totals, arguments)
    windows.check(horizon)
    most_rows = min(width or len(table), len(table) - horizon)
    refitting = {label: Refitting(most_rows, seed) for label in estimators}
    keep = keep if isinstance(keep, str) else list(keep)

    shape = len(table) - first, len(estimators)
    predictors, causes = np.full(shape, np.nan), np.full(shape, "", object)
    actual = np.full(shape[0], np.nan)
    for i, target in enumerate(range(first, len(table))):
        stop = target - horizon + 1
        where = f"the window for row {table.index[target]}"
        try:
            window = windows.window(max(0, stop - most_rows), stop, target)
        except NoForecast as cause:
            causes[i] = str(cause)
            continue
        except ValueError as error:
            raise ValueError(f"In {where}: {error}") from error
        spec, actual[i] = spec_of(window.encoding, keep, family, max_terms), window.actual
        for j, (label, estimator) in enumerate(estimators.items()):
            estimator = as_estimator(resolved(estimator, window.encoding, window.used))
            with one_blas_thread():
                coef, intercept, code = refitting[label].fit(estimator, spec, window.inputs)
            predictors[i, j] = intercept + window.x @ coef + window.offset
            status = Status(int(code))
            if status.is_refusal or (status and np.isnan(predictors[:i, j]).all()):
                remedy = " Raise `first`, and any `width`." * (status in _TOO_FEW)
                raise FitError(
                    f"{label!r} cannot fit the {len(window.inputs.y)} rows in {where}. "
                    f"{status.message}{remedy}"
                )
            causes[i, j] = f"its fit failed ({status.name})" if status else ""

    index, labels = table.index[first:], pd.Index(estimators, name="estimator", tupleize_cols=False)
    forecasts = np.array(elementwise(FAMILIES[family].mean, predictors), float)
    result = Backtest(
        pd.DataFrame(forecasts, index, labels),
        pd.Series(actual, index, name=windows.response),
        pd.DataFrame(causes, index, labels),
        horizon,
    )
    for note in result.notes:
        warnings.warn(note, stacklevel=2)
    return result


def _check(
    estimators: Any, formula: Any, rows: int, first: int, horizon: int, width: int | None
) -> None:
    if not (isinstance(estimators, Mapping) and estimators and isinstance(formula, str)):
        raise ValueError(
            "backtest takes a dict of estimators and then a formula, as in "
            "backtest({'OLS': OLS()}, 'y ~ x', data, first=50)."
        )
    for estimator in estimators.values():
        as_estimator(estimator)
    require_count("horizon", horizon, 1)
    require_count("first", first, 0)
    if width is not None:
        require_count("width", width, 2)
    if first >= rows:
        raise ValueError(f"first is a position, and must be below the number of rows, {rows}.")
    if first <= horizon:
        raise ValueError(
            f"first={first} leaves fewer than two rows to fit at horizon={horizon}: raise it."
        )
