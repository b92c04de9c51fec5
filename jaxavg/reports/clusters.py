"""Cluster-robust errors (CR3): the sum of the squared changes from leaving out each cluster.

For a binomial or Poisson fit the change is one Newton step. Rows are read in blocks, so memory does
not grow with them. Clusters differ in size, which a compiled program would not allow.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxavg.frames.rows import CompleteRows
from jaxavg.frames.table import PerRow
from jaxavg.leastsq.leverage import least_slack
from jaxavg.leastsq.sandwich import FullModel
from jaxavg.leastsq.uncertainty import Uncertainty

_BLOCK = 2**19  # numbers in one block of rows


def numbered(cluster: PerRow, rows: CompleteRows) -> np.ndarray:
    """(n,) a number for the cluster of each complete row. One that does not count adds none."""
    name = cluster if isinstance(cluster, str) else "cluster"
    codes = pd.factorize(rows.table.argument(name, cluster))[0][rows.used]
    counted = codes[rows.counted]
    if counted.min() < 0:
        raise ValueError(
            f"{name!r} is missing in {np.sum(counted < 0)} of the fitted rows: "
            "give each a cluster, or drop them before fitting."
        )
    if counted.min() == counted.max():
        raise ValueError(f"{name!r} has one value: clustering needs two or more, and ideally many.")
    return np.where(rows.counted, codes, counted[0])


def clustered(full: FullModel, X: np.ndarray, clusters: np.ndarray) -> Uncertainty:
    """`clusters` (n,) numbers the cluster of each row of X."""
    rows, d = np.flatnonzero(full.root_weight), len(full.inverse)
    rows = rows[np.argsort(clusters[rows], kind="stable")]
    sizes = np.unique(clusters[rows], return_counts=True)[1]
    meat, fragile = np.zeros((2, d, d))
    for batch in _batches(rows, sizes, d):
        changes, directions = _leave_out(full, X, batch)
        meat += changes.T @ changes
        fragile += directions.T @ directions
    return full.with_sums(meat, fragile, np.float64(len(sizes) - 1))


def _leave_out(full: FullModel, X: np.ndarray, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For g clusters of m rows: each one's change (g, d), and the directions that one alone fixes.

    Of the two Gram matrices of a cluster's basis, the smaller is the one that is solved.
    """

    def read(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = (X[rows.ravel()] - full.uncertainty.x_mean) @ full.inverse[1:]
        basis = (slopes + full.inverse[0]).reshape(*rows.shape, -1)
        return basis * full.root_weight[rows][..., None], full.residuals[rows][..., None]

    m, d = batch.shape[1], len(full.inverse)
    if m <= d:
        basis, residuals = read(batch)
        leverage, vectors = np.linalg.eigh(basis @ basis.mT)
        directions, effects = vectors.mT @ basis, vectors.mT @ residuals
    else:
        gram, score = np.zeros((len(batch), d, d)), np.zeros((len(batch), d, 1))
        for part in np.array_split(batch, 1 + m * d // _BLOCK, axis=1):
            basis, residuals = read(part)
            gram += basis.mT @ basis
            score += basis.mT @ residuals
        leverage, vectors = np.linalg.eigh(gram)
        directions, effects = vectors.mT, vectors.mT @ score
    alone = 1 - leverage < least_slack()
    steps = effects[..., 0] / np.where(alone, np.inf, 1 - leverage)
    return np.einsum("gm,gmk->gk", steps, directions), directions[alone]


def _batches(rows: np.ndarray, sizes: np.ndarray, d: int) -> Iterator[np.ndarray]:
    """(g, m) arrays of `rows`, which are sorted by cluster, for g clusters of one size m."""
    starts = np.cumsum(sizes) - sizes
    for m in np.unique(sizes):
        alike, step = starts[sizes == m], max(1, _BLOCK // (m * d))
        for first in range(0, len(alike), step):
            yield rows[alike[first : first + step, None] + np.arange(m)]
