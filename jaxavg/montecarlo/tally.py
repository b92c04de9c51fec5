"""Running moments of the losses, for each pair of columns over the replications both survived."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike


class Tally(NamedTuple):
    """Each field is (cells, rows, estimators, columns), for estimator a and column b.

    The columns are the estimators, then any candidate models that they are compared with. Pairs
    are kept because a difference or a ratio of risks on common draws needs their covariance.
    """

    count: np.ndarray  # type: ignore[assignment]
    mean_a: np.ndarray
    mean_b: np.ndarray
    aa: np.ndarray  # sums of products about the means
    bb: np.ndarray
    ab: np.ndarray

    @classmethod
    def from_sums(cls, centre: ArrayLike, sums: ArrayLike) -> Tally:
        """From independent draws: entry (i, j) of `sums` adds up a^i b^j about their centres."""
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

    @classmethod
    def between_streams(cls, count: np.ndarray, a: np.ndarray, b: np.ndarray) -> Tally:
        """From the count and the sums in each stream, which is their first axis.

        Its sums of products are those that independent draws with the same standard errors would
        have. With one draw in each stream, they are the usual ones.
        """
        total, used = count.sum(axis=0), np.count_nonzero(count, axis=0)
        mean_a, mean_b = (sums.sum(axis=0) / np.maximum(total, 1) for sums in (a, b))
        a, b = a - count * mean_a, b - count * mean_b
        # The variance of the mean is used / (used - 1) * sum(a^2) / total^2, as for clusters.
        # `difference` divides by total * (total - 1), which the first factor makes up for.
        scale = (1 - 1 / np.maximum(total, 1)) * used / np.where(used > 1, used - 1, np.nan)
        products = (scale * np.einsum("s...,s...", *pair) for pair in ((a, a), (b, b), (a, b)))
        return cls(*np.broadcast_arrays(total, mean_a, mean_b, *products))

    def merge(self, other: Tally) -> Tally:
        """The tally of two sets of independent draws (Chan, Golub and LeVeque's update)."""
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
        """The mean of a - factor * b, and its standard error. With factor 0, that is a's risk."""
        squares = np.maximum(self.aa - 2 * factor * self.ab + factor**2 * self.bb, 0)
        pairs = np.where(self.count > 1, self.count * (self.count - 1), np.nan)
        mean = np.where(self.count > 0, self.mean_a - factor * self.mean_b, np.nan)
        return mean, np.sqrt(squares / pairs)

    def ratio(self) -> tuple[np.ndarray, np.ndarray]:
        """The ratio of the means, and its paired delta-method standard error."""
        divisor = np.where(self.mean_b != 0, self.mean_b, np.nan)
        ratio = self.mean_a / divisor
        return ratio, self.difference(ratio)[1] / np.abs(divisor)
