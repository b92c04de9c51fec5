"""Losses: functions of a fit and the sample that it came from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxavg.backend.arguments import require_choice
from jaxavg.backend.linalg import divide, tiny
from jaxavg.dgps.sample import Sample, linear_predictor
from jaxavg.estimators.base import Continuous
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.spec import as_list

type Loss = Callable[[Fit, Sample], ArrayLike]

# The trapezoid rule's nodes for two standard normals. It converges geometrically.
_ALONG, _ACROSS = np.linspace(-6.5, 6.5, 105)[:, None], np.linspace(-6.5, 6.5, 33)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Metric:
    """A loss, and how many derivatives it has: 0 if it can jump, 1 with kinks, 2 if smooth."""

    function: Loss
    smoothness: int
    built_in: bool = True  # then it gives the same value on rotated rows

    def __call__(self, fit: Fit, sample: Sample) -> Array:
        value = jnp.asarray(self.function(fit, sample), dtype=float)
        if value.size != 1:
            raise ValueError(f"Metric {self.name!r} must return one number, not {value.shape}.")
        return value.reshape(())

    @property
    def name(self) -> str:
        function = (
            self.function.function if isinstance(self.function, Continuous) else self.function
        )
        return getattr(function, "__name__", "metric").strip("<>")


def _truth(sample: Sample, field: str) -> Any:
    if getattr(sample, field) is None:
        raise ValueError(
            f"This metric needs `{field}`, which the DGP's Sample lacks. Return it from `draw`, or "
            "choose another metric: 'prediction' needs X_new and mean_new, 'in_sample' needs mean, "
            "and 'coef' needs coef."
        )
    return getattr(sample, field)


def _true_intercept(sample: Sample) -> Any:
    return 0.0 if sample.intercept is None else sample.intercept


def in_sample(fit: Fit, sample: Sample) -> Array:
    fitted = FAMILIES[fit.family].mean(linear_predictor(sample, fit.coef, fit.intercept))
    return jnp.sum((fitted - _truth(sample, "mean")) ** 2) / sample.n


def coef(fit: Fit, sample: Sample) -> Array:
    squares = jnp.sum((fit.coef - _truth(sample, "coef")) ** 2)
    return squares + (fit.intercept - _true_intercept(sample)) ** 2


def prediction(fit: Fit, sample: Sample) -> Array:
    population = sample.population
    if population is None or fit.family != "gaussian":
        mean = FAMILIES[fit.family].mean
        return _at_new_rows(fit, sample, lambda truth, index: (mean(index) - truth) ** 2)
    error = fit.coef - sample.coef
    error = error if population.root is None else population.root @ error
    return jnp.sum(error**2) + (fit.intercept - _true_intercept(sample)) ** 2 + population.omitted


def kl(fit: Fit, sample: Sample) -> Array:
    if fit.family != "gaussian":
        return _at_new_rows(fit, sample, FAMILIES[fit.family].divergence)
    if sample.population is None or sample.population.noise is None:
        raise ValueError(
            "'kl' needs Gaussian errors of known, constant variance: use 'prediction'."
        )
    return prediction(fit, sample) / (2 * sample.population.noise)


def _at_new_rows(fit: Fit, sample: Sample, loss: Callable[[Array, Array], Array]) -> Array:
    """The mean over new rows of loss(true mean, fitted linear predictor)."""
    if sample.population is None:
        index = _truth(sample, "X_new") @ fit.coef + fit.intercept
        return jnp.mean(loss(_truth(sample, "mean_new"), index))
    # The true and fitted predictors are jointly normal.
    root = np.eye(len(fit.coef)) if sample.population.root is None else sample.population.root
    true, fitted = root @ sample.coef, root @ fit.coef
    u, v = _ALONG, _ACROSS
    # u runs along the fitted coefficients, or along the true ones if those are 0.
    axis = jnp.where(jnp.any(fitted != 0), fitted, lax.stop_gradient(true))
    axis = jnp.where(jnp.any(axis != 0), axis, np.eye(len(axis))[0])
    axis /= jnp.sqrt(axis @ axis)
    rest = jnp.sum((true - true @ axis * axis) ** 2)
    across = divide(rest, jnp.sqrt(jnp.maximum(rest, tiny())), rest > tiny())
    truth = FAMILIES[fit.family].mean(_true_intercept(sample) + true @ axis * u + across * v)
    density = np.exp(-(u**2 + v**2) / 2)
    return jnp.sum(density / density.sum() * loss(truth, fit.intercept + fitted @ axis * u))


def correct_zeros(fit: Fit, sample: Sample) -> Array:
    return jnp.sum((fit.coef == 0) & (_truth(sample, "coef") == 0))


def incorrect_zeros(fit: Fit, sample: Sample) -> Array:
    return jnp.sum((fit.coef == 0) & (_truth(sample, "coef") != 0))


def true_model(fit: Fit, sample: Sample) -> Array:
    return jnp.all((fit.coef == 0) == (_truth(sample, "coef") == 0))


def size(fit: Fit, sample: Sample) -> Array:
    return jnp.sum(fit.coef != 0)


METRICS = {
    **{f.__name__: Metric(f, 2) for f in (prediction, in_sample, coef, kl)},
    **{f.__name__: Metric(f, 0) for f in (correct_zeros, incorrect_zeros, true_model, size)},
}


def as_metric(metric: str | Loss) -> Metric:
    """A metric from its name, or from a user's function of (fit, sample)."""
    if callable(metric):
        return Metric(metric, int(isinstance(metric, Continuous)), built_in=False)
    require_choice("metric", metric, METRICS)
    return METRICS[metric]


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
