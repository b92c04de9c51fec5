"""A backtest's forecasts, and when each estimator gained or lost."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxavg.reports.figures import COLOURS, DASHES, new_figure, plain


def plot_forecasts(forecasts: pd.DataFrame, actual: pd.Series, losses: np.ndarray) -> Figure:
    """`losses` (rows, estimators) are NaN in the rows that are not scored."""
    figure, ((above,), (below,)) = new_figure(2, 1, figsize=(8, 5.5), sharex=True)
    index = forecasts.index
    times = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if times.dtype.kind not in "iufM" or not times.is_monotonic_increasing:
        times = pd.RangeIndex(len(index), name="forecast number")
    lines = above.plot(times, actual.to_numpy(), color="0.75", linewidth=1)
    totals = np.nancumsum(losses - losses[:, :1], axis=0)
    styles = zip(forecasts.to_numpy().T, totals.T, cycle(COLOURS), cycle(DASHES), strict=False)
    for forecast, total, colour, dashes in styles:
        lines += above.plot(times, forecast, color=colour, linestyle=dashes, linewidth=1.2)
        below.plot(times, total, color=colour, linestyle=dashes, linewidth=1.4)
    above.set_ylabel(plain(actual.name))
    below.set_ylabel(plain(f"total squared error,\nless that of {forecasts.columns[0]}"))
    below.set_xlabel(plain(times.name or ""))
    labels = ["actual", *map(plain, forecasts.columns)]
    figure.legend(
        lines, labels, loc="outside upper center", ncols=min(len(lines), 6), frameon=False
    )
    return figure
