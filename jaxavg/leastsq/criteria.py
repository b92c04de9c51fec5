"""Information criteria, and the rules for ties and for exact fits."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import divide, eps

INFORMATION = ("aic", "aicc", "bic", "qaic")


def deviance(rss: Array, n: Any) -> Array:
    """-2 log-likelihood of a least-squares fit, up to a constant."""
    return n * jnp.log(rss / n)


def information(
    criterion: str, deviance: Array, k: Array, n: Any, family: str = "gaussian", penalty: Any = None
) -> Array:
    """The criterion of a model of rank k. `penalty` replaces the usual price of a parameter."""
    if penalty is None:
        penalty = jnp.log(n) if criterion == "bic" else 2
    if criterion == "qaic":  # the caller has divided the deviance by the dispersion
        return deviance + penalty * (k + 1)
    if criterion != "aicc":
        return deviance + penalty * k
    estimated = k + (family == "gaussian")  # a Gaussian fit estimates its variance too
    spare = n - estimated - 1
    correction = divide(2 * estimated * (estimated + 1), spare, spare > 0)
    return jnp.where(spare > 0, deviance + penalty * k + correction, np.inf)


def tie_tolerance(n: Any = None) -> Any:
    """Two sums of squares tie if they differ by less than this share.

    Over `n` rows, a parameter is worth a share of about 1/n, and a tie must stay far below that.
    """
    return eps() ** 0.75 if n is None else jnp.minimum(eps() ** 0.75, 1e-3 / n)


def size_if_exact(rss: Array, rss_floor: Array, size: Any, eligible: Any) -> Array:
    """The `size` of each eligible model that fits exactly, and infinity for the others.

    Among exact fits, rounding noise would decide. So the smallest wins, and larger ones drop out.
    """
    return jnp.where(eligible & (rss <= rss_floor), size, np.inf)


def floored_press(press: Array, rss: Array, rss_floor: Array) -> Array:
    """Leave-one-out errors, at the floor for exact fits: dividing by 1 - h magnifies rounding."""
    exact = (rss <= rss_floor) & (press * eps() ** 0.5 < rss_floor)
    return jnp.where(exact, rss_floor, jnp.maximum(press, rss_floor))
