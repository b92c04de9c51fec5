"""Every metric of every fit in a replication, as one table whose rows have names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import spoilt
from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.sample import Sample
from jaxavg.leastsq.fit import Fit
from jaxavg.montecarlo.metrics import Metric, Parts, flattened


class EstimatorError(ValueError):
    """A metric does not suit the estimator at this place, whose label a caller may add."""

    def __init__(self, message: str, place: int = 0) -> None:
        super().__init__(message)
        self.place = place


@jax.tree_util.register_static
@dataclass(frozen=True)
class Entries:
    """What a metric returns: each part's key, and its length if it is a vector."""

    parts: tuple[tuple[str | None, int | None], ...] = ((None, None),)

    @classmethod
    def of(cls, parts: Parts) -> Entries:
        return cls(tuple((key, len(part) if part.ndim else None) for key, part in parts.items()))

    def names(self, label: Any) -> list:
        """Of the rows, for a metric with this label."""
        names: list = []
        for key, length in self.parts:
            stem = label if key is None else key
            names += [stem] if length is None else [f"{stem}[{i}]" for i in range(length)]
        return names

    def __len__(self) -> int:
        return sum(length or 1 for _, length in self.parts)

    def __str__(self) -> str:
        sizes = {key: "one number" if n is None else f"{n} entries" for key, n in self.parts}
        return sizes.get(None) or f"a dict of {sizes}"


def score(
    metrics: Sequence[Metric], fits: Sequence[Fit], sample: Sample, rotated: Sample
) -> tuple[Array, tuple[Entries, ...]]:
    """(rows, fits) the losses, which are NaN where a fit failed, and each metric's entries.

    A built-in loss does not change when observations are rotated, so it takes the few in `rotated`.
    """
    blocks, entries = [], []
    for metric in metrics:
        _require_inputs(metric, fits)
        found = [metric.parts(fit, rotated if metric.built_in else sample) for fit in fits]
        entries.append(_common_entries(metric, found))
        in_order = ({key: parts[key] for key in found[0]} for parts in found)
        blocks.append(jnp.stack(list(map(flattened, in_order)), axis=1))
    return spoilt(jnp.concatenate(blocks), jnp.stack([fit.ok for fit in fits])), tuple(entries)


def _common_entries(metric: Metric, found: list[Parts]) -> Entries:
    first = Entries.of(found[0])
    for place, entries in enumerate(map(Entries.of, found)):
        if set(entries.parts) != set(first.parts):
            raise EstimatorError(
                f"Metric {metric.name!r} gives {entries} for this estimator, and {first} for the "
                "first. Return the same entries for each, or run a study for each with one seed.",
                place,
            )
    return first


def _require_inputs(metric: Metric, fits: Sequence[Fit]) -> None:
    for place, fit in enumerate(fits):
        if metric.needs_intervals and (fit.lower is None or fit.upper is None):
            kind = "full" if fit.se is None else "own"
            raise EstimatorError(
                f"{metric.name!r} needs intervals, and this estimator gives none. Wrap it, as in "
                f"Intervals(estimator, kind={kind!r}), or set `lower` and `upper` in your own Fit.",
                place,
            )
        if metric.per == "model" and is_traced(fit.models):
            raise EstimatorError(
                f"{metric.name!r} needs fixed candidates, and this estimator's differ from one "
                "replication to the next. Use 'inclusion', or your own metric of `fit.weights`.",
                place,
            )
        if metric.per == "model" and not np.array_equal(fit.models, fits[0].models):
            raise EstimatorError(
                f"{metric.name!r} needs one list of candidates, and this estimator's differ from "
                "the first's. Use 'inclusion', or run a study for each list with one seed.",
                place,
            )
