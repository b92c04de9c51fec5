"""The built-in metrics: functions of a fit and the sample that it came from."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.guards import forbid
from jaxavg.backend.linalg import divide, spoilt, tiny
from jaxavg.dgps.sample import Sample, linear_predictor
from jaxavg.leastsq.families import FAMILIES
from jaxavg.leastsq.fit import Fit

# The trapezoid rule's nodes for two standard normals. It converges geometrically.
_ALONG, _ACROSS = np.linspace(-6.5, 6.5, 105)[:, None], np.linspace(-6.5, 6.5, 33)

_COVERAGE_JUMPS = (
    "Coverage jumps as a true coefficient crosses a limit, even with the data held fixed, and no "
    "score corrects that. Use sensitivity(steps=) for the parameters that move the coefficients."
)


def _truth(sample: Sample, field: str) -> Any:
    if getattr(sample, field) is None:
        raise ValueError(
            f"This metric needs `{field}`, which the DGP's Sample lacks. Return it from `draw`, or "
            "choose another metric: 'prediction' needs X_new and mean_new, 'in_sample' needs mean, "
            "and 'coef', 'bias' and 'coverage' need coef."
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


def bias(fit: Fit, sample: Sample) -> Array:
    return fit.coef - _truth(sample, "coef")


def squared_error(fit: Fit, sample: Sample) -> Array:
    return bias(fit, sample) ** 2


def inclusion(fit: Fit, sample: Sample) -> Array:
    return fit.inclusion


def weights(fit: Fit, sample: Sample) -> Array:
    return fit.weights


def coverage(fit: Fit, sample: Sample) -> Array:
    return _covers(fit, forbid(_truth(sample, "coef"), _COVERAGE_JUMPS))


def rejection(fit: Fit, sample: Sample) -> Array:
    return 1 - _covers(fit, 0.0)


def length(fit: Fit, sample: Sample) -> Array:
    return fit.upper - fit.lower


def _covers(fit: Fit, value: Array | float) -> Array:
    """(p,) and NaN where there is no interval, which is then a failure and not a miss."""
    exists = ~(jnp.isnan(fit.lower) | jnp.isnan(fit.upper))
    return spoilt((fit.lower <= value) & (value <= fit.upper), exists)
