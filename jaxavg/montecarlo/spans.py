"""A span of replications, added up on the devices, so that little of it reaches the host."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.devices import blocks_of_sum, gathered
from jaxavg.dgps.sobol import STREAMS
from jaxavg.montecarlo.replication import Outcome
from jaxavg.montecarlo.tally import Tally

HEAD = 8  # the first replications' losses are kept, for a checkpoint to run again and compare


class ByStream(NamedTuple):
    """Sums over each Sobol stream. Only where something failed do they differ from pair to pair."""

    count: np.ndarray  # type: ignore[assignment]  # (streams,) of the replications
    sums: np.ndarray  # (streams, cells, rows, columns), of no use in a cell with a failure
    # For each of those cells, by its place in the span: (3, streams, rows, estimators, columns)
    # the count, and the sums of a and of b, where both estimator a and column b succeeded.
    pairs: dict[int, np.ndarray]


class Span(NamedTuple):
    """The results of replications `start` to `stop` in some cells."""

    cells: list[int]
    start: int
    stop: int
    sums: Tally | ByStream
    status: np.ndarray  # (cells, estimators) the largest seen
    losses: np.ndarray  # (replications, cells, rows, estimators): all if kept, or else the head


@jax.tree_util.register_static
@dataclass(frozen=True)
class Wanted:
    """What a span is to bring back: sums by stream in place of moments, and every loss."""

    streams: bool
    keep_draws: bool


class PendingSpan:
    """A `Span` that the devices are working on. `outcome` is as `kernel` gives it."""

    def __init__(
        self, cells: list[int], start: int, stop: int, outcome: Outcome, wanted: Wanted
    ) -> None:
        self.cells, self.start, self.stop = cells, start, stop
        self.outcome, self.wanted = outcome, wanted
        self.totals = gathered(_totals)(outcome, np.int32(stop - start), wanted)

    def finished(self) -> Span:
        sums, status, losses = jax.device_get(self.totals)
        tally = self._by_stream(*sums) if self.wanted.streams else Tally.from_sums(*sums)
        return Span(
            self.cells, self.start, self.stop, tally, status, losses[: self.stop - self.start]
        )

    def _by_stream(self, count: np.ndarray, sums: np.ndarray) -> ByStream:
        """The devices count streams from the span's start."""
        order = (np.arange(STREAMS) - self.start) % STREAMS
        failed = np.flatnonzero(~np.isfinite(sums).all(axis=(0, 2, 3))).tolist()
        pairs = jax.device_get(gathered(_pairs_by_stream)(self.outcome)) if failed else {}
        return ByStream(count[order], sums[order], {c: pairs[c][:, order] for c in failed})


def _totals(
    outcome: Outcome, count: Array, wanted: Wanted
) -> tuple[tuple[Array, Array], Array, Array]:
    losses, estimators = outcome.losses, outcome.status.shape[-1]
    if wanted.streams:
        counts = _dealt(jnp.arange(len(losses)) < count)
        by_stream = jnp.where(counts[..., None, None, None], _dealt(losses), 0)
        sums = counts.sum(axis=0), by_stream.sum(axis=0)
    else:
        sums = _power_sums(losses, estimators)
    shown = losses[: None if wanted.keep_draws else HEAD, ..., :estimators]
    return sums, outcome.status.max(axis=0), shown


def _dealt(values: Array) -> Array:
    """(points, streams, ...) from (replications, ...), filled up with zeros."""
    padding = [(0, -len(values) % STREAMS)] + [(0, 0)] * (values.ndim - 1)
    return jnp.pad(values, padding).reshape(-1, STREAMS, *values.shape[1:])


def _pairs_by_stream(outcome: Outcome) -> Array:
    """(cells, 3, streams, rows, estimators, columns) as in `ByStream.pairs`."""
    ok, estimators = _dealt(jnp.isfinite(outcome.losses)), outcome.status.shape[-1]
    one, loss = ok * 1.0, jnp.where(ok, _dealt(outcome.losses), 0)
    a, b = jnp.stack([one, loss, one]), jnp.stack([one, one, loss])
    return jnp.einsum("iqscka,iqsckb->ciskab", a[..., :estimators], b)


def _power_sums(losses: Array, estimators: int) -> tuple[Array, Array]:
    """A centre for each column of losses (replications, cells, rows, columns), and sums.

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
