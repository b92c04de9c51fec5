"""Running moments of the losses, for each pair of columns over the replications both survived."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxavg.backend.devices import blocks_of_sum


class Tally(NamedTuple):
    """Each field is (cells, metrics, estimators, columns), for estimator a and column b.

    The columns are the estimators, then any candidate models that they are compared with.
    """

    count: np.ndarray  # type: ignore[assignment]
    mean_a: np.ndarray
    mean_b: np.ndarray
    aa: np.ndarray  # sums of products about the means
    bb: np.ndarray
    ab: np.ndarray

    @classmethod
    def from_sums(cls, centre: ArrayLike, sums: ArrayLike) -> Tally:
        """From what `power_sums` returns."""
        centre, sums = np.asarray(centre, float), np.asarray(sums, float)
        # A column paired with itself must differ from itself by exactly nothing.
        own = np.eye(sums.shape[-2], sums.shape[-1], dtype=bool)
        sums = np.where(own, sums[np.minimum(np.add.outer(range(3), range(3)), 2), 0], sums)
        count = sums[0, 0]
        a, b = sums[1, 0] / np.maximum(count, 1), sums[0, 1] / np.maximum(count, 1)
        return cls(
            count,
            centre[..., : len(own), None] + a,
            centre[..., None, :] + b,
            sums[2, 0] - count * a * a,
            sums[0, 2] - count * b * b,
            sums[1, 1] - count * a * b,
        )

    def merge(self, other: Tally) -> Tally:
        """The tally of both sets of replications (Chan, Golub and LeVeque's update)."""
        count = self.count + other.count
        share = other.count / np.maximum(count, 1)
        da, db, weight = other.mean_a - self.mean_a, other.mean_b - self.mean_b, self.count * share
        return Tally(
            count,
            self.mean_a + da * share,
            self.mean_b + db * share,
            self.aa + other.aa + da * da * weight,
            self.bb + other.bb + db * db * weight,
            self.ab + other.ab + da * db * weight,
        )

    def pick(self, column: int | np.ndarray) -> Tally:
        """Keep one column for each cell, metric and estimator."""
        index = np.broadcast_to(column, self.count.shape[:-1])[..., None]
        return Tally(*(np.take_along_axis(field, index, -1)[..., 0] for field in self))

    def difference(self, factor: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of a - factor * b, and its standard error."""
        squares = np.maximum(self.aa - 2 * factor * self.ab + factor**2 * self.bb, 0)
        pairs = np.where(self.count > 1, self.count * (self.count - 1), np.nan)
        mean = np.where(self.count > 0, self.mean_a - factor * self.mean_b, np.nan)
        return mean, np.sqrt(squares / pairs)

    def ratio(self) -> tuple[np.ndarray, np.ndarray]:
        """The ratio of the means, and its paired delta-method standard error."""
        divisor = np.where(self.mean_b != 0, self.mean_b, np.nan)
        ratio = self.mean_a / divisor
        return ratio, self.difference(ratio)[1] / np.abs(divisor)


def power_sums(losses: Array | np.ndarray, estimators: int) -> tuple[Array, Array]:
    """A centre for each column of losses (replications, cells, metrics, columns), and sums.

    Entry (i, j) of the sums adds up a^i b^j about the centres, where neither a nor b is NaN.
    """
    losses = jnp.moveaxis(losses, 0, -1)
    ok = jnp.isfinite(losses)
    centre = jnp.sum(jnp.where(ok, losses, 0), -1) / jnp.maximum(jnp.sum(ok * 1.0, -1), 1)
    d = jnp.where(ok, losses - centre[..., None], 0)
    powers = jnp.stack([ok * 1.0, d, d * d], axis=2)
    powers = powers.reshape(*powers.shape[:-1], blocks_of_sum(losses.shape[-1]), -1)
    sums = jnp.einsum("ckiaqr,ckjbqr->qijckab", powers[:, :, :, :estimators], powers)
    return centre, sums.sum(axis=0)
