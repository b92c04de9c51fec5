"""A regression's table of coefficients, from which every report starts."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxavg.estimators.intervals import Intervals
from jaxavg.frames.formula import INTERCEPT
from jaxavg.frames.table import PerRow
from jaxavg.reports.clusters import numbered
from jaxavg.reports.intervals import Request

if TYPE_CHECKING:
    from jaxavg.reports.regression import Regression

SD_MEANING = "the estimator's own measure, such as a posterior standard deviation."


def labelled(result: Regression, name: str, first: ArrayLike, values: ArrayLike) -> pd.Series:
    """A value for each column, led by the intercept's if there is one."""
    skip = not result.spec.intercept
    index = pd.Index([INTERCEPT, *result.encoding.names][skip:], name="term")
    return pd.Series(np.append(np.asarray(first), np.asarray(values))[skip:], index, name=name)


def request_for(
    result: Regression, level: float | None, cluster: PerRow | None, kind: str | None
) -> Request:
    """The arguments of `confint`, checked and with their defaults."""
    name = cluster if isinstance(cluster, str) else None
    if result.is_copy and name is not None and name not in result.rows.table:
        raise ValueError(
            f"A pickled or copied result holds only its formula's columns, and not {name!r}. "
            f"Pass a label for each row, as in cluster=data[{name!r}]."
        )
    default = result.estimator if isinstance(result.estimator, Intervals) else Intervals
    return Request(
        default.kind if kind is None else kind,
        default.level if level is None else level,
        None if cluster is None else numbered(cluster, result.rows),
        name,
    )


def coefficients(result: Regression, request: Request) -> tuple[pd.DataFrame, list[str]]:
    """The table, and why any of its intervals are absent.

    It has the columns of `tidy`, and `sd` if the estimator's own errors are not those requested.
    """
    coef, fit = result.coef, result.fit
    limits, gaps = result.inference.of_coefficients(request, list(coef.index))
    errors = pd.DataFrame(limits, coef.index, ["se", "lower", "upper"])
    table = pd.concat([coef, result.inclusion, errors], axis=1)
    if not (fit.se is None or isinstance(result.estimator, Intervals) or request.kind == "own"):
        table.insert(1, "sd", labelled(result, "sd", fit.intercept_se or np.nan, fit.se))
    return table, gaps
