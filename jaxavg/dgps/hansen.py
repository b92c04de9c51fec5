"""The infinite-order regression of Hansen (2007)."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
lazy from scipy.special import zeta

from jaxavg.backend.arguments import require_count, require_scalar
from jaxavg.backend.guards import forbid
from jaxavg.backend.linalg import poison
from jaxavg.dgps.base import dgp
from jaxavg.dgps.gaussian import Gaussian, Normals
from jaxavg.dgps.sample import Population, Sample, linear_predictor


@dgp
class HansenDGP(Gaussian):
    """y = sum over all j >= 1 of theta_j x_j, plus e, with x_1 = 1 and the rest standard normal.

    theta_j = c sqrt(2 alpha) j^(-alpha - 1/2), and r2 = c^2 / (1 + c^2).

    Args:
        n: the number of rows.
        alpha: how fast the coefficients decay. It is positive.
        r2: the strength of the signal, from 0 to below 1.
        m: how many regressors are observed, the constant included. By default round(3 n^(1/3)).
        tail: whether the other regressors enter y. They add up to one normal variable.
        heteroskedastic: multiply e by x_2 (Hansen and Racine 2012).

    Hansen (2007), "Least squares model averaging", Econometrica 75.

    >>> import jax, jaxavg as ja
    >>> sample = ja.HansenDGP(n=10, alpha=0.5, r2=0.5, m=3).draw(jax.random.key(0))
    >>> sample.X.shape, float(sample.intercept), sample.coef.round(3).tolist()
    ((10, 2), 1.0, [0.5, 0.333])
    """

    n: int
    alpha: float
    r2: float
    m: int | None = None
    tail: bool = True
    heteroskedastic: bool = False

    def __post_init__(self) -> None:
        require_count("n", self.n, 2)
        require_count("m", self.width, 1 + self.heteroskedastic)
        require_scalar("alpha", self.alpha, lambda x: x > 0, "positive")
        require_scalar("r2", self.r2, lambda x: (x >= 0) & (x < 1), "at least 0 and below 1")

    @property
    def width(self) -> int:
        """`m`, or its default."""
        return round(3 * self.n ** (1 / 3)) if self.m is None else self.m

    def _coefficients(self, sample: Sample) -> tuple[Array, Any]:
        """theta (m,), and the standard deviation of the tail."""
        valid = (self.alpha > 0) & (self.r2 >= 0) & (self.r2 < 1)
        scale = jnp.sqrt(2 * self.alpha * self.r2 / (1 - self.r2)) * poison(valid)
        j, m = np.arange(1, self.width + 1), sample.sizes.p + 1 if sample.sizes else self.width
        theta = scale * jnp.exp(-(self.alpha + 0.5) * np.log(j)) * (j <= m)
        return theta, scale * jnp.sqrt(_zeta(2 * self.alpha + 1, m + 1)) * self.tail

    def _error_scale(self, X: Array) -> Any:
        return X[:, 0] if self.heteroskedastic else 1.0

    @property
    def _normals(self) -> Normals:
        return Normals(self.n, self.width - 1, 2, True, not self.heteroskedastic)

    def _from_normals(self, normals: Sample, key: Array) -> Sample:
        # The tail and the error sum to one shock. `latent` is how it splits between the two.
        shock, latent = normals.y.T
        sample = replace(normals, y=shock, latent=latent)
        theta, tail = self._coefficients(sample)
        spread = jnp.sqrt(tail**2 + self._error_scale(sample.X) ** 2)
        return self.truth(replace(sample, y=_index(sample, theta) + spread * shock))

    def truth(self, sample: Sample) -> Sample:
        """The truth under these parameters, with X, y and `latent` as they are."""
        theta, tail = self._coefficients(sample)
        index, scale = _index(sample, theta), self._error_scale(sample.X)
        variance = tail**2 + scale**2
        z = tail * (sample.y - index) / variance + scale * sample.latent / jnp.sqrt(variance)
        population = Population(None, tail**2, None if self.heteroskedastic else 1.0)
        mean = index + tail * z
        return replace(sample, mean=mean, coef=theta[1:], intercept=theta[0], population=population)

    def log_prob(self, sample: Sample) -> Array:
        """The log density of y given X, up to a constant. The law of X has no parameter."""
        # The tail is integrated out. Given it too, the score's variance could be infinite.
        theta, tail = self._coefficients(sample)
        if self.heteroskedastic and not self.tail:
            theta = forbid(
                theta,
                "With heteroskedastic=True and tail=False the error variance comes arbitrarily "
                "near 0, so the score of a discontinuous risk has no mean. Use tail=True, or "
                "sensitivity(steps=).",
            )
        variance = tail**2 + self._error_scale(sample.X) ** 2
        squares = jnp.sum((sample.y - _index(sample, theta)) ** 2 / variance)
        return -(squares + self.n * jnp.mean(jnp.log(variance))) / 2

    def model_risks(self, models: np.ndarray, metric: str) -> np.ndarray:
        """(m,) the exact risk of least squares on each of `models`, and NaN without a formula."""
        if self.heteroskedastic or metric not in ("in_sample", "prediction"):
            return np.full(len(models), np.nan)
        squares = np.arange(1, self.width + 1) ** (-2 * self.alpha - 1)
        tail = zeta(2 * self.alpha + 1, self.width + 1) * self.tail
        omitted = (~models @ squares[1:] + tail) * 2 * self.alpha * self.r2 / (1 - self.r2)
        n, k = self.n, models.sum(axis=1) + 1
        if metric == "in_sample":
            return np.where(k < n, (k + (n - k) * omitted) / n, np.inf)
        inflation = 1 + (k - 1) / np.maximum(n - k - 1, 1)
        return np.where((k < n - 1) | (k == 1), (1 + omitted) * (1 + 1 / n) * inflation - 1, np.inf)


def _zeta(s: Any, first: Any) -> Array:
    """The sum of j^-s over j >= first, by Euler-Maclaurin. JAX's has no derivative in s."""
    q = first + 64.0
    bends = (
        s / (12 * q) * (1 - (s + 1) * (s + 2) / (60 * q**2) * (1 - (s + 3) * (s + 4) / (42 * q**2)))
    )
    rest = jnp.exp(-s * jnp.log(q)) * (q / (s - 1) + 0.5 + bends)
    return jnp.sum(jnp.exp(-s * jnp.log(first + np.arange(64)))) + rest


def _index(sample: Sample, theta: Array) -> Array:
    return linear_predictor(sample, theta[1:], theta[0])
