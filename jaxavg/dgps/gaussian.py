"""DGPs that are built on standard normal columns, which need not be drawn row by row."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxavg.backend.programs import call
from jaxavg.dgps import bartlett, keys, sobol
from jaxavg.dgps.sample import Sample, Sizes
from jaxavg.leastsq.factor import triangle


class Normals(NamedTuple):
    """Independent standard normal columns of n rows: p regressors, and then some errors."""

    n: int
    p: int
    errors: int
    constant: bool  # whether a constant column comes before them
    may_rotate: bool  # whether the sample has the same law after any rotation of its rows

    @property
    def rotates(self) -> bool:
        return self.may_rotate and self.n >= self.constant + self.p + self.errors

    @property
    def has_streams(self) -> bool:
        needed = bartlett.dimensions(self.constant + self.p, self.errors)
        return self.rotates and needed <= sobol.DIMENSIONS

    def draw(self, key: Array, point: sobol.Point | None, sizes: Sizes | None) -> Sample:
        """X, and the errors' columns as y. Where they can be, they are rotated into a triangle."""
        first, k = int(self.constant), self.constant + self.p
        if not self.rotates:
            columns = _normals(key, self.n, self.p + self.errors)
        elif point is None:
            columns = bartlett.random_factor(key, self.n, k + self.errors)[:, first:]
        else:
            n, p = sizes or (self.n, self.p)
            columns = bartlett.sobol_factor(key, point, n, first + p, k, self.errors)[:, first:]
        X, errors = columns[:, : self.p], columns[:, self.p :]
        return Sample(X, errors, rotated_from=self.n if self.rotates else None, sizes=sizes)


class Gaussian(ABC):
    """A DGP built on standard normal columns."""

    family = "gaussian"

    @property
    @abstractmethod
    def _normals(self) -> Normals: ...

    @abstractmethod
    def _from_normals(self, normals: Sample, key: Array) -> Sample: ...

    def _compact(
        self, key: Array, point: sobol.Point | None = None, sizes: Sizes | None = None
    ) -> Sample:
        """The sample that `draw` gives, in a few rotated rows where its law allows that."""
        return self._from_normals(self._normals.draw(key, point, sizes), key)

    def draw(self, key: Array) -> Sample:
        """One data set.

        Args:
            key: a JAX random key.

        >>> import jax, jaxavg as ja
        >>> ja.LinearDGP(n=5, beta=[1, 0]).draw(jax.random.key(0)).y.shape
        (5,)
        """
        return call(draw_with_rows, self, key, None)


def draw_with_rows(dgp: Gaussian, key: Array, point: sobol.Point | None) -> Sample:
    return with_rows(dgp._compact(key, point), key)


def _normals(key: Array, rows: int, columns: int) -> Array:
    """A column at a time, which is quicker than short rows."""
    return lax.map(lambda key: jax.random.normal(key, (rows,)), jax.random.split(key, columns)).T


def with_rows(sample: Sample, key: Array) -> Sample:
    """Real rows for a rotated sample, by a uniformly random rotation from a key of its own."""
    if sample.rotated_from is None:
        return sample
    n, constant = sample.rotated_from, sample.intercept is not None
    normals, inverse = _rotation(key, n, len(sample.y) - constant, constant)

    def rotate(a: Array) -> Array:
        return normals @ (inverse @ a[int(constant) :]) + constant * a[0] / n**0.5

    X, y, mean, latent = jax.tree.map(rotate, (sample.X, sample.y, sample.mean, sample.latent))
    return replace(sample, X=X, y=y, mean=mean, latent=latent, rotated_from=None)


@partial(jax.jit, static_argnums=(1, 2, 3))
def _rotation(key: Array, n: int, width: int, centred: bool) -> tuple[Array, Array]:
    """Two factors of a random (n, width) matrix with orthonormal columns."""
    normals = _normals(jax.random.fold_in(key, keys.ROTATION), n, width)
    if centred:
        normals -= jnp.mean(normals, axis=0)
    return normals, triangle(normals)[1]
