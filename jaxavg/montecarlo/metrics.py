"""What a metric is: one number, a vector or a dict, each entry of which is a row of the table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require_choice
from jaxavg.dgps.sample import Sample
from jaxavg.estimators.base import Continuous
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.spec import as_list
from jaxavg.montecarlo import losses

type Loss = Callable[[Fit, Sample], ArrayLike | Mapping[str, ArrayLike]]
# What a metric returned, by a dict's keys or else under None: numbers and vectors.
type Parts = dict[str | None, Array]

_ENTRY = re.compile(r"(.*)\[([0-9]+)\]", re.DOTALL)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Metric:
    """A loss, and how many derivatives it has: 0 if it can jump, 1 with kinks, 2 if smooth."""

    function: Loss
    smoothness: int
    built_in: bool = True  # then it gives the same value on rotated rows
    per: str | None = None  # "column" or "model", for a built-in vector
    needs_intervals: bool = False
    divided: bool = True  # by `relative_to`
    entry: int | None = None  # the only one that is wanted

    def __call__(self, fit: Fit, sample: Sample) -> Array:
        """(entries,)"""
        return flattened(self.parts(fit, sample))

    def parts(self, fit: Fit, sample: Sample) -> Parts:
        value: Any = self.function(fit, sample)
        if self.entry is not None:
            if self.entry >= len(value):
                raise ValueError(
                    f"There is no {self.name!r}: it has an entry for each {self.per}, so choose "
                    f"one from 0 to {len(value) - 1}."
                )
            value = value[self.entry]
        value = value._asdict() if hasattr(value, "_asdict") else value
        if isinstance(value, Mapping) and value:
            return {str(key): self._checked(part) for key, part in value.items()}
        return {None: self._checked(value)}

    @property
    def name(self) -> str:
        function = (
            self.function.function if isinstance(self.function, Continuous) else self.function
        )
        name = getattr(function, "__name__", "metric").strip("<>")
        return name if self.entry is None else f"{name}[{self.entry}]"

    @property
    def is_built_in_number(self) -> bool:
        """Whether it is known, without tracing it, to give one number for any fit."""
        return self.built_in and self.per is None

    def _checked(self, value: Any) -> Array:
        rule = f"Metric {self.name!r} must return one number, a vector, or a dict of those"
        if value is None or isinstance(value, str | Mapping):
            raise ValueError(f"{rule}, not {value!r}.")
        array = jnp.asarray(value, dtype=float)
        if array.size == 0 or (array.ndim > 1 and array.size > 1):
            raise ValueError(f"{rule}, not shape {array.shape}. Flatten a matrix with ravel().")
        return array.reshape(()) if array.ndim > 1 else array


def flattened(parts: Parts) -> Array:
    return jnp.concatenate([part.ravel() for part in parts.values()])


def split_entry(name: Any) -> tuple[Any, int | None]:
    """("bias", 1) from "bias[1]". Any other name has no entry."""
    found = _ENTRY.fullmatch(name) if isinstance(name, str) else None
    return (found[1], int(found[2])) if found else (name, None)


METRICS = {
    metric.name: metric
    for metric in [
        Metric(losses.prediction, 2),
        Metric(losses.in_sample, 2),
        Metric(losses.coef, 2),
        Metric(losses.kl, 2),
        Metric(losses.correct_zeros, 0),
        Metric(losses.incorrect_zeros, 0),
        Metric(losses.true_model, 0),
        Metric(losses.size, 0),
        Metric(losses.bias, 2, per="column", divided=False),
        Metric(losses.squared_error, 2, per="column"),
        # These two can jump where the coefficients do not, as the Lasso's do.
        Metric(losses.inclusion, 0, per="column", divided=False),
        Metric(losses.weights, 0, per="model", divided=False),
        Metric(losses.coverage, 0, per="column", needs_intervals=True, divided=False),
        Metric(losses.length, 1, per="column", needs_intervals=True),
        Metric(losses.rejection, 0, per="column", needs_intervals=True, divided=False),
    ]
}


def as_metric(metric: str | Loss) -> Metric:
    """From a name such as "coverage" or "coverage[1]", or a user's function of (fit, sample)."""
    if callable(metric):
        return Metric(metric, int(isinstance(metric, Continuous)), built_in=False)
    name, entry = split_entry(metric)
    require_choice("metric", name, METRICS)
    if entry is not None and METRICS[name].per is None:
        raise ValueError(f"There is no {metric!r}: {name!r} is one number, so write that.")
    return replace(METRICS[name], entry=entry)


def labelled_metrics(metrics: Any) -> dict[str, Metric]:
    """From one metric, a list of them, or a dict that labels them."""
    if isinstance(metrics, Mapping):
        labelled = {label: as_metric(metric) for label, metric in metrics.items()}
    else:
        metrics = [metrics] if isinstance(metrics, str) else as_list(metrics)
        labelled = {metric.name: metric for metric in map(as_metric, metrics)}
    if not labelled or len(labelled) < len(metrics):
        raise ValueError("metrics must be one or more, with different names: a dict gives names.")
    return labelled
