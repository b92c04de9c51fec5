"""Standard normal columns without their rows (Bartlett's decomposition).

The triangular factor of n rows of independent normals has normals above its diagonal and roots of
chi-squares on it. It is a rotation of the rows, exact in distribution, and costs the same at any n.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxavg.backend.linalg import barrier
from jaxavg.backend.options import full_precision
from jaxavg.dgps.sample import Sample
from jaxavg.leastsq.factor import triangle

# The columns come from a replication's key itself, and the rest from keys with these folded in.
# fold_in(key, i) has the bits of the key's i-th normal, so they lie far above any size.
_ROWS, _ERRORS, _FIRST_ATTEMPT = np.arange(3, dtype=np.uint32) + 2**31


class Gaussian:
    """A DGP built on standard normal columns, whose `compact` sample may have rotated rows."""

    family = "gaussian"

    def compact(self, key: Array) -> Sample:
        raise NotImplementedError

    def draw(self, key: Array) -> Sample:
        """One data set."""
        with full_precision():
            return with_rows(self.compact(key), key)


def normal_columns(
    key: Array, n: int, width: int, constant: bool, rotate: bool
) -> tuple[Array, int | None]:
    """`width` columns of n normals, and `Sample.rotated_from`.

    Rotated, they form a triangle, after a constant column if there is one.
    """
    size = width + constant
    if not rotate or n < size:
        return _normals(key, n, width), None
    above = ~np.tri(size, dtype=bool)
    normals = barrier(jax.random.normal(key, (int(above.sum()),)))
    diagonal = jnp.sqrt(chi_square(key, n - np.arange(size)))
    place = np.where(above, size + np.cumsum(above).reshape(above.shape), 0)
    place += np.diag(1 + np.arange(size))
    return jnp.concatenate([jnp.zeros(1), diagonal, normals])[place[:, int(constant) :]], n


def _normals(key: Array, rows: int, columns: int) -> Array:
    """A column at a time. XLA would fuse one draw into its use, and not vectorise short rows."""
    return lax.map(lambda key: jax.random.normal(key, (rows,)), jax.random.split(key, columns)).T


def error_key(key: Array) -> Array:
    """A key for errors that are not among the normal columns."""
    return jax.random.fold_in(key, _ERRORS)


def chi_square(key: Array, df: np.ndarray) -> Array:
    """Chi-squares with whole degrees of freedom, by Marsaglia and Tsang's (2000) rejection.

    `jax.random.chisquare` splits a key for each entry, and takes many times as long.
    """
    d = np.maximum(df, 2) / 2 - 1 / 3

    def attempt(state: tuple) -> tuple:
        count, found = state
        u = jax.random.uniform(jax.random.fold_in(key, count), (2, len(df)), minval=-1.0)
        x = lax.erf_inv(u[0]) * 2**0.5
        step = x / np.sqrt(9 * d)
        growth = step * (3 + step * (3 + step))  # (1 + step)^3 - 1, without cancellation
        accept = jnp.abs(u[1]) < jnp.exp(x**2 / 2 + d * (3 * jnp.log1p(step) - growth))
        value = jnp.where(df == 1, x**2, jnp.where(accept, 2 * d * (1 + growth), 0))
        return count + 1, jnp.where(found > 0, found, jnp.where(value < np.inf, value, 0))

    start = (jnp.uint32(_FIRST_ATTEMPT), jnp.zeros(len(df)))
    return lax.while_loop(lambda state: jnp.min(state[1]) <= 0, attempt, start)[1]


def with_rows(sample: Sample, key: Array) -> Sample:
    """Real rows for a rotated sample, by a uniformly random rotation from a key of its own."""
    if sample.rotated_from is None:
        return sample
    constant = sample.intercept is not None
    fresh = _normals(jax.random.fold_in(key, _ROWS), sample.n, len(sample.y) - constant)
    if constant:
        fresh -= jnp.mean(fresh, axis=0)
    inverse = triangle(fresh)[1]

    def rotate(a: Any) -> Array:
        return fresh @ (inverse @ a[int(constant) :]) + constant * a[0] / sample.n**0.5

    X, y, mean, latent = jax.tree.map(rotate, (sample.X, sample.y, sample.mean, sample.latent))
    return replace(sample, X=X, y=y, mean=mean, latent=latent, rotated_from=None)
