"""Exponential families with their canonical links."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, logit, xlogy


class Family(NamedTuple):
    """The log density of y at the linear predictor t is y t - cumulant(t) + base(y)."""

    cumulant: Callable[[Any], Array]
    mean: Callable[[Any], Array]
    variance: Callable[[Any], Array]  # of the mean
    link: Callable[[Any], Array]
    base: Callable[[Any], Array]
    entropy: Callable[[Any], Array]  # the largest value of mean * t - cumulant(t), negated
    bounded: bool = False  # whether y counts successes out of a number of trials

    def admits(self, y: Array, trials: Array | None) -> Array:
        """Whether each y is a possible response. With `trials`, it is the share of successes."""
        if not self.bounded:
            return y >= 0
        if trials is None:
            return (y == 0) | (y == 1)
        return is_count(trials) & is_count(y * trials) & (y >= 0) & (y <= 1 + 1e-6)

    def divergence(self, mean: Array, index: Array) -> Array:
        """The Kullback-Leibler divergence from the law with this mean, at unit dispersion."""
        return self.cumulant(index) - mean * index - self.entropy(mean)


FAMILIES = {
    "gaussian": Family(
        cumulant=lambda t: t**2 / 2,
        mean=lambda t: t,
        variance=jnp.ones_like,
        link=lambda mean: mean,
        base=lambda y: -(y**2) / 2,
        entropy=lambda mean: -(mean**2) / 2,
    ),
    "binomial": Family(
        cumulant=jax.nn.softplus,
        mean=jax.nn.sigmoid,
        variance=lambda mean: mean * (1 - mean),
        link=logit,
        base=jnp.zeros_like,
        entropy=lambda mean: -_x_log_x(mean) - _x_log_x(1 - mean),
        bounded=True,
    ),
    "poisson": Family(
        cumulant=jnp.exp,
        mean=jnp.exp,
        variance=lambda mean: mean,
        link=jnp.log,
        base=lambda y: -gammaln(y + 1),
        entropy=lambda mean: mean - _x_log_x(mean),
    ),
}


def is_count(x: Any) -> Any:
    """Whether it is a whole number of 0 or more, to the rounding of a share times its trials."""
    return (abs(x - x.round()) <= 1e-6 * (1 + abs(x))) & (x > -0.5)


def log_choose(trials: Array, successes: Array) -> Array:
    return gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)


def _x_log_x(x: Array) -> Array:
    return xlogy(x, jnp.where(x > 0, x, 1))
