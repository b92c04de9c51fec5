"""Standard deviations and quantiles of kept draws, with their Monte Carlo standard errors.

Draws within a Sobol stream are not independent, so each error comes from the spread between
streams. Independent draws count as a stream each. Arrays have the replications on their first axis.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np

from jaxavg.dgps.sobol import STREAMS

type Statistic = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]

_NODES = np.linspace(-4, 4, 161)  # of the trapezoid rule for a standard normal


def summary(statistic: str | float, draws: np.ndarray, has_streams: bool) -> np.ndarray:
    """(3, ...) the statistic of the finite draws, its standard error, and how many they are."""
    draws = np.where(np.isfinite(draws), draws, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):  # too few draws give NaN
        found = _as_function(statistic)(draws, STREAMS if has_streams else len(draws))
    return np.stack([*found, np.isfinite(draws).sum(axis=0)])


def _as_function(statistic: object) -> Statistic:
    if isinstance(statistic, str) and statistic in ("sd", "median"):
        return standard_deviation if statistic == "sd" else partial(quantile, 0.5)
    if isinstance(statistic, Real) and 0 < float(statistic) < 1:
        return partial(quantile, float(statistic))
    raise ValueError(
        "statistic must be 'sd', 'median' or a probability between 0 and 1, such as 0.9, not "
        f"{statistic!r}. The mean is in `table`."
    )


def standard_deviation(draws: np.ndarray, streams: int) -> tuple[np.ndarray, np.ndarray]:
    """Its error is by the jackknife, leaving out one stream at a time."""
    ok = np.isfinite(draws)
    centred = np.where(ok, draws - np.nansum(draws, axis=0) / ok.sum(axis=0), 0)
    by_stream = [_sums_by_stream(power, streams) for power in (ok, centred, centred**2)]

    def from_sums(count: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
        variance = np.maximum(squares - total**2 / count, 0) / (count - 1)
        return np.where(count > 1, np.sqrt(variance), np.nan)

    sd = from_sums(*(sums.sum(axis=0) for sums in by_stream))
    without_each = from_sums(*(sums.sum(axis=0) - sums for sums in by_stream))
    is_used = by_stream[0] > 0
    used = is_used.sum(axis=0)
    gaps = without_each - without_each.sum(axis=0, where=is_used) / used
    return sd, np.sqrt((used - 1) / used * np.sum(gaps**2, axis=0, where=is_used))


def quantile(probability: float, draws: np.ndarray, streams: int) -> tuple[np.ndarray, np.ndarray]:
    """The jackknife is not consistent for a quantile, so its error goes through a proportion.

    If the share of draws below the quantile has standard error s, the estimate varies as
    Q(probability + s Z) does, for the draws' quantile function Q and a standard normal Z. That
    needs no density, so it holds for counts too. It is NaN without a draw on each side.
    """
    ok = np.isfinite(draws)
    ordered, count = np.sort(draws, axis=0), ok.sum(axis=0)

    def at(probabilities: np.ndarray) -> np.ndarray:
        place = np.clip(probabilities, 0, 1) * np.maximum(count - 1, 0)
        below, above = (
            np.take_along_axis(ordered, rounded(place).astype(int), axis=0)
            for rounded in (np.floor, np.ceil)
        )
        return below + place % 1 * (above - below)

    (value,) = at(np.full((1, *count.shape), probability))
    # Many draws may equal the quantile, and it moves if either end of them does.
    s = np.maximum(
        *(_error_of_share(is_in, ok, streams) for is_in in (draws < value, draws <= value))
    )
    gaps = at(probability + np.multiply.outer(_NODES, np.nan_to_num(s))) - value
    mean = partial(np.average, axis=0, weights=np.exp(-(_NODES**2) / 2))
    se = np.sqrt(mean((gaps - mean(gaps)) ** 2))
    is_inside = count * min(probability, 1 - probability) >= 1
    return value, np.where(is_inside & np.isfinite(s), se, np.nan)


def _error_of_share(is_in: np.ndarray, ok: np.ndarray, streams: int) -> np.ndarray:
    hits, counts = _sums_by_stream(is_in, streams), _sums_by_stream(ok, streams)
    total, used = counts.sum(axis=0), np.count_nonzero(counts, axis=0)
    gaps = hits - counts * hits.sum(axis=0) / total
    return np.sqrt(used / (used - 1) * np.sum(gaps**2, axis=0)) / total


def _sums_by_stream(values: np.ndarray, streams: int) -> np.ndarray:
    """Replication i is in stream i % streams."""
    padding = [(0, -len(values) % streams)] + [(0, 0)] * (values.ndim - 1)
    return np.pad(values, padding).reshape(-1, streams, *values.shape[1:]).sum(axis=0)
