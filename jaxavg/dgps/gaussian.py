"""Standard normal columns without their rows (Bartlett's decomposition).

The triangular factor of n rows of independent normals has normals above its diagonal and roots of
chi-squares on it. It is a rotation of the rows, exact in distribution, and costs the same at any n.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import barrier
from jaxavg.backend.programs import call
from jaxavg.dgps import keys
from jaxavg.dgps.sample import Sample
from jaxavg.leastsq.factor import triangle


class Gaussian(ABC):
    """A DGP built on standard normal columns."""

    family = "gaussian"

    @abstractmethod
    def compact(self, key: Array) -> Sample:
        """The sample that `draw` gives, in a few rotated rows where its law allows that."""

    def draw(self, key: Array) -> Sample:
        """One data set.

        Args:
            key: a JAX random key.

        >>> import jax, jaxavg as ja
        >>> ja.LinearDGP(n=5, beta=[1, 0]).draw(jax.random.key(0)).y.shape
        (5,)
        """
        return call(_draw, self, key)


def _draw(dgp: Gaussian, key: Array) -> Sample:
    return with_rows(dgp.compact(key), key)


def normal_columns(
    key: Array, n: int, width: int, constant: bool, rotate: bool
) -> tuple[Array, int | None]:
    """`width` columns of n normals, and `Sample.rotated_from`.

    Rotated, they form a triangle, after a constant column if there is one.
    """
    if not rotate or n < width + constant:
        return _normals(key, n, width), None
    return _bartlett(key, n, width + constant)[:, int(constant) :], n


@partial(jax.jit, static_argnums=(1, 2))
def _bartlett(key: Array, n: int, size: int) -> Array:
    """The (size, size) triangular factor of n rows."""
    above = ~np.tri(size, dtype=bool)
    normals = barrier(jax.random.normal(key, (int(above.sum()),)))
    diagonal = jnp.sqrt(chi_square(key, n - np.arange(size)))
    place = np.where(above, size + np.cumsum(above).reshape(above.shape), 0)
    place += np.diag(1 + np.arange(size))
    return jnp.concatenate([jnp.zeros(1), diagonal, normals])[place]


def _normals(key: Array, rows: int, columns: int) -> Array:
    """A column at a time, which is quicker than short rows."""
    return lax.map(lambda key: jax.random.normal(key, (rows,)), jax.random.split(key, columns)).T


def chi_square(key: Array, df: np.ndarray) -> Array:
    """Chi-squares with whole degrees of freedom, by Marsaglia and Tsang's (2000) rejection.

    `jax.random.chisquare` splits a key for each entry, and takes many times as long.
    """
    d = np.maximum(df, 2) / 2 - 1 / 3

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, found = state
        u = jax.random.uniform(jax.random.fold_in(key, count), (2, len(df)), minval=-1.0)
        x = lax.erf_inv(u[0]) * 2**0.5
        step = x / np.sqrt(9 * d)
        growth = step * (3 + step * (3 + step))  # (1 + step)^3 - 1, without cancellation
        accept = jnp.abs(u[1]) < jnp.exp(x**2 / 2 + d * (3 * jnp.log1p(step) - growth))
        value = jnp.where(df == 1, x**2, jnp.where(accept, 2 * d * (1 + growth), 0))
        return count + 1, jnp.where(found > 0, found, jnp.where(value < np.inf, value, 0))

    start = (jnp.uint32(keys.FIRST_ATTEMPT), jnp.zeros(len(df)))
    return lax.while_loop(lambda state: jnp.min(state[1]) <= 0, attempt, start)[1]


def with_rows(sample: Sample, key: Array) -> Sample:
    """Real rows for a rotated sample, by a uniformly random rotation from a key of its own."""
    if sample.rotated_from is None:
        return sample
    constant = sample.intercept is not None
    normals, inverse = _rotation(key, sample.n, len(sample.y) - constant, constant)

    def rotate(a: Array) -> Array:
        return normals @ (inverse @ a[int(constant) :]) + constant * a[0] / sample.n**0.5

    X, y, mean, latent = jax.tree.map(rotate, (sample.X, sample.y, sample.mean, sample.latent))
    return replace(sample, X=X, y=y, mean=mean, latent=latent, rotated_from=None)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _rotation(key: Array, n: int, width: int, centred: bool) -> tuple[Array, Array]:
    """Two factors of a random (n, width) matrix with orthonormal columns."""
    normals = _normals(jax.random.fold_in(key, keys.ROTATION), n, width)
    if centred:
        normals -= jnp.mean(normals, axis=0)
    return normals, triangle(normals)[1]
