"""Information criteria, and the rule for ties."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.linalg import divide, eps

INFORMATION = ("aic", "aicc", "bic")


def deviance(rss: Any, n: Any) -> Array:
    """-2 log-likelihood of a least-squares fit, up to a constant."""
    return n * jnp.log(rss / n)


def information(criterion: str, deviance: Any, k: Any, n: Any) -> Array:
    """AIC, AICc or BIC, from -2 log-likelihood (n ln(RSS/n) for least squares) and the rank."""
    if criterion == "bic":
        return deviance + k * jnp.log(n)
    if criterion == "aic":
        return deviance + 2 * k
    room = n - k - 2
    return jnp.where(
        room > 0, deviance + 2 * k + divide(2 * (k + 1) * (k + 2), room, room > 0), np.inf
    )


def tie_tolerance(n: Any = None) -> Any:
    """Two sums of squares tie if they differ by less than this share.

    Over `n` rows, a parameter is worth a share of about 1/n, and a tie must stay far below that.
    """
    return eps() ** 0.75 if n is None else jnp.minimum(eps() ** 0.75, 1e-3 / n)
