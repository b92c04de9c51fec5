"""Linear and logistic regressions on correlated Gaussian regressors."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.arguments import require, require_count, require_scalar
from jaxavg.backend.linalg import cholesky, invert_upper, poison, spoilt
from jaxavg.dgps import keys
from jaxavg.dgps.base import dgp
from jaxavg.dgps.gaussian import Gaussian, Normals
from jaxavg.dgps.sample import Population, Sample, linear_predictor
from jaxavg.leastsq.families import FAMILIES


class _Index(Gaussian):
    """What the two share: the regressors and the linear predictor."""

    n: int
    beta: Any
    rho: Any
    cov: Any
    intercept: Any

    def __post_init__(self) -> None:
        require_count("n", self.n, 2)
        if np.ndim(self.beta) != 1 or len(self.beta) == 0:
            raise ValueError("beta must be a vector with an entry per regressor, such as [1.0].")
        require("beta", self.beta, np.isfinite, "finite")
        require_scalar("rho", self.rho, lambda x: abs(x) < 1, "between -1 and 1")
        if isinstance(self.intercept, bool):
            raise ValueError("intercept must be its true value, such as 0.0, or None for none.")
        require_scalar("intercept", self.intercept, np.isfinite, "finite")
        if self.cov is None:
            return
        if np.shape(self.cov) != (len(self.beta),) * 2:
            raise ValueError(f"cov has shape {np.shape(self.cov)}, but beta has {len(self.beta)}.")
        require("rho", self.rho, lambda x: x == 0, "left out when cov is given")
        require("cov", self.cov, lambda x: np.isclose(x, x.T), "symmetric")
        require("cov", self.cov, lambda x: np.linalg.eigvalsh(x) > 0, "positive definite")

    def _root(self) -> Array:
        """The upper triangle U with U'U = cov(x), and NaN if there is none."""
        if self.cov is not None:
            return cholesky((self.cov + self.cov.T) / 2)
        lags = np.arange(len(self.beta))
        powers = jnp.cumprod(jnp.where(lags > 0, self.rho, 1.0))
        scale = jnp.where(lags > 0, jnp.sqrt(1 - self.rho**2), 1.0) * poison(abs(self.rho) < 1)
        return jnp.triu(powers[abs(lags - lags[:, None])]) * scale[:, None]

    def _index(self, sample: Sample) -> Array:
        return linear_predictor(sample, self.beta, self.intercept)

    def _noise(self) -> Any:
        return 1.0

    def truth(self, sample: Sample) -> Sample:
        """The truth under these parameters, with X and y as they are."""
        return replace(
            sample,
            mean=FAMILIES[self.family].mean(self._index(sample)),
            coef=jnp.asarray(self.beta),
            intercept=self.intercept,
            population=Population(self._root(), 0.0, self._noise()),
        )

    def _log_prob_of_X(self, sample: Sample) -> Array:
        root = self._root()
        inverse = invert_upper(root)
        squares = jnp.sum(inverse @ inverse.T * (sample.X.T @ sample.X))
        return -squares / 2 - self.n * jnp.sum(jnp.log(jnp.diagonal(root)))


@dgp
class LinearDGP(_Index):
    """y = intercept + X beta + sigma e, with Gaussian rows of X.

    Args:
        n: the number of rows.
        beta: (p,) the coefficients.
        sigma: the scale of the errors.
        rho: columns i and j have variance 1 and correlation rho^|i - j|.
        cov: (p, p) the columns' covariance, in place of `rho`.
        df: e is Student t with these degrees of freedom, unscaled. By default it is N(0, 1).
        intercept: None for one that is neither generated nor fitted.

    >>> import jax, jaxavg as ja
    >>> sample = ja.LinearDGP(n=5, beta=[1, 0], sigma=0).draw(jax.random.key(0))
    >>> bool(abs(sample.y - sample.X[:, 0]).max() < 1e-12)
    True
    """

    n: int
    beta: Any
    sigma: float = 1.0
    rho: float = 0.0
    cov: Any = None
    df: float | None = None
    intercept: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_scalar("sigma", self.sigma, lambda x: x >= 0, "0 or more")
        require_scalar("df", self.df, lambda x: x > 0, "positive")

    def _noise(self) -> Any:
        return self.sigma**2 if self.df is None else None

    @property
    def _normals(self) -> Normals:
        return Normals(self.n, len(self.beta), 1, self.intercept is not None, self.df is None)

    def _from_normals(self, normals: Sample, key: Array) -> Sample:
        errors = normals.y[:, 0] * poison(self.sigma >= 0)
        if self.df is not None:
            df = jnp.where(self.df > 0, self.df, 1.0)
            squares = jax.random.chisquare(jax.random.fold_in(key, keys.ERRORS), df, (self.n,))
            errors *= poison(self.df > 0) / jnp.sqrt(squares / df)
        sample = self.truth(replace(normals, X=normals.X @ self._root(), y=errors))
        return replace(sample, y=sample.mean + self.sigma * errors)

    def log_prob(self, sample: Sample) -> Array:
        """The log density of X and y, up to a constant."""
        errors = (sample.y - self._index(sample)) / self.sigma
        density = -(errors**2) / 2 if self.df is None else jax.scipy.stats.t.logpdf(errors, self.df)
        return self._log_prob_of_X(sample) + jnp.sum(density) - self.n * jnp.log(self.sigma)


@dgp
class LogisticDGP(_Index):
    """y is 1 with probability 1 / (1 + exp(-intercept - X beta)), and fits are binomial.

    Args:
        n, beta, rho, cov, intercept: as in `LinearDGP`.

    >>> import jax, jaxavg as ja
    >>> ja.LogisticDGP(n=3, beta=[0]).draw(jax.random.key(0)).mean.tolist()
    [0.5, 0.5, 0.5]
    """

    n: int
    beta: Any
    rho: float = 0.0
    cov: Any = None
    intercept: float | None = None

    family = "binomial"

    @property
    def _normals(self) -> Normals:
        return Normals(self.n, len(self.beta), errors=0, constant=False, may_rotate=False)

    def _from_normals(self, normals: Sample, key: Array) -> Sample:
        sample = self.truth(Sample(normals.X @ self._root(), jnp.zeros(self.n)))
        y = jax.random.bernoulli(jax.random.fold_in(key, keys.ERRORS), sample.mean)
        return replace(sample, y=spoilt(y, jnp.isfinite(sample.mean)))

    def log_prob(self, sample: Sample) -> Array:
        """The log density of X and y, up to a constant."""
        index = self._index(sample)
        return self._log_prob_of_X(sample) + jnp.sum(sample.y * index - jax.nn.softplus(index))
