"""The risk over a box, which one compiled program measures and climbs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.stages import Compiled

from jaxavg.backend.options import jit_for_chunks
from jaxavg.dgps.base import built, optional_method
from jaxavg.leastsq.status import Status
from jaxavg.montecarlo import derivative
from jaxavg.montecarlo.chunks import chunk_size
from jaxavg.montecarlo.derivative_check import check
from jaxavg.montecarlo.experiment import MAX_REPS, Experiment
from jaxavg.montecarlo.parameters import fields_of
from jaxavg.montecarlo.replication import raise_refusal, trace_replication
from jaxavg.montecarlo.search.box import Box
from jaxavg.montecarlo.search.climb import BLOCK, Block, Climber, Objective, Route, block
from jaxavg.montecarlo.search.gradient import Coordinates
from jaxavg.montecarlo.search.search import Search

_TRIALS, _FEWEST_TRIALS = 128, 16  # starts at which a derivative is tried out, over all cases
_TRIAL_REACH = 1 / 2  # of the usual one, so that few of them step over a peak
_LEAST_MOVE = 1 / 100  # of the reach. Any derivative at all makes a first step longer than that


class Risks(NamedTuple):
    """At some points, on common draws. The steps are independent of each other."""

    by_step: np.ndarray  # (points, steps, cases, estimators)
    failed: np.ndarray  # (points,) replications, which the risks leave out


@dataclass(frozen=True)
class Surface:
    search: Search
    box: Box
    objective: Objective
    compiled: Compiled

    @classmethod
    def of(
        cls,
        search: Search,
        box: Box,
        sign: int,
        other: Box | None = None,
        cases: int = 1,
        climbed: bool = True,
    ) -> Surface:
        """With derivatives if they serve, and otherwise with differences.

        Args:
            sign: 1 to climb the risk, and -1 to descend it.
            other, cases: a second box, and how many of its points the risk is taken at.
            climbed: False if it will only be measured.
        """

        def by(route: Route) -> Surface:
            objective = _objective(search, box, sign, other, cases, route)
            points = np.tile(box.given, (_lanes(search, objective), 1))
            arguments = objective, Climber.at(points, points, cases), search.new_key(), 0, 0, 0
            return cls(search, box, objective, jit_for_chunks(block).lower(*arguments).compile())

        if climbed and _suits_derivatives(search.experiment, box):
            with suppress(ValueError, NotImplementedError):  # refused, by jaxavg or by JAX
                surface = by("derivatives")
                starts = box.scatter(box.given, max(_TRIALS // cases, _FEWEST_TRIALS), search.rng)
                surface._check(starts)
                if surface._leads_uphill(starts):
                    return surface
        return by("differences" if climbed else "risks alone")

    @property
    def cases(self) -> int:
        return len(self.objective.cases)

    def among(self, cases: np.ndarray) -> Surface:
        """With these points of the second box."""
        return replace(self, objective=replace(self.objective, cases=cases))

    def measure(self, points: np.ndarray, steps: int) -> Risks:
        """On new draws."""
        key, batches = self.search.new_key(), self._batches(points, 0 * points)
        calls = [(batch, start) for start in range(0, steps, BLOCK) for batch in batches]
        blocks = self._run(calls, key, steps)
        rows = -1, len(batches) * len(batches[0].point)  # a row for each block of steps
        risks = np.concatenate([each.risks for each in blocks])
        risks = np.hstack(list(risks.reshape(*rows, *risks.shape[1:])))
        failed = np.reshape([each.failed for each in blocks], rows).sum(axis=0)[: len(points)]
        self.search.tried += len(points)
        self.search.unsound += int(np.count_nonzero(failed))
        return Risks(risks[: len(points), :steps].astype(float), failed)

    def climb(self, points: np.ndarray, reach: np.ndarray, steps: int) -> np.ndarray:
        """Where a climber from each of the points ends."""
        key, batches = self.search.new_key(), self._batches(points, reach)
        for start in range(0, steps, BLOCK):
            blocks = self._run([(batch, start) for batch in batches], key, steps)
            batches = [each.climbers for each in blocks]
        ends = np.vstack([batch.last_sound for batch in batches])[: len(points)]
        return ends.astype(float).clip(self.box.lower, self.box.upper)

    def _check(self, starts: np.ndarray) -> None:
        """Raise if a derivative that rests on a user's DGP disagrees with a difference.

        The given point is often stationary or on a plateau, where any derivative would pass. So
        the check is made on a flank: at the start whose risk is nearest the middle of the range.
        """
        search, terms, moving = self.search, self.objective.terms, self.objective.moving
        fields = [f for f in fields_of(search.experiment, terms) if f.place in moving.places]
        if not any(field.checked for field in fields):
            return
        risks = np.nan_to_num(self.measure(starts, steps=1).by_step[:, 0, 0, 0])
        flank = starts[abs(risks - (risks.min() + risks.max()) / 2).argmin()]
        is_free = np.isin(np.arange(sum(map(np.size, self.box.leaves))), moving.free)
        terms = moving.at(terms, jnp.asarray(flank))
        check(terms, fields, search.new_key(), MAX_REPS, is_free)  # as many as it will take

    def _leads_uphill(self, starts: np.ndarray) -> bool:
        """Whether a first step moves every field somewhere, and gains on the whole.

        A derivative can be NaN throughout, or 0 if code that is declared continuous jumps.
        """
        reach = _TRIAL_REACH * self.box.reach(starts, self.box.zero)
        ends = self.climb(starts, reach, steps=2)
        moved = (abs(ends - starts) > _LEAST_MOVE * reach).any(axis=0)
        risks = self.measure(np.vstack([starts, ends]), steps=1).by_step[:, 0, 0]
        with np.errstate(divide="ignore", invalid="ignore"):
            before, after = np.split(self.objective.score(risks), 2)
            gain = np.nansum(after - before)
        return gain > 0 and set(self.box.field[moved]) == set(self.box.field)

    def _batches(self, points: np.ndarray, reach: np.ndarray) -> list[Climber]:
        """The last is filled up with the first points."""
        lanes = _lanes(self.search, self.objective)
        rows = np.resize(np.arange(len(points)), (-(-len(points) // lanes), lanes))
        return [Climber.at(points[each], reach[each], self.cases) for each in rows]

    def _run(self, calls: list[tuple[Climber, int]], key: Array, steps: int) -> list[Block]:
        """For each call, the block that those climbers take from that step on."""
        search, compiled = self.search, self.compiled

        def take(climbers: Climber, start: int) -> Block:
            stop = min(start + BLOCK, steps)
            found = jax.device_get(compiled(self.objective, climbers, key, start, stop, steps))
            raise_refusal(found.status)
            search.record(found.risks[:, : stop - start].size, Status(found.status.max()))
            return found

        jobs = [search.submit(take, *call) for call in calls]
        return [job.result() for job in jobs]


def _lanes(search: Search, objective: Objective) -> int:
    """Climbers in one call."""
    return search.width // objective.cases_at_once


def _objective(
    search: Search, box: Box, sign: int, other: Box | None, cases: int, route: Route
) -> Objective:
    experiment = search.experiment
    function = derivative.terms if route == "derivatives" else derivative.plain_terms
    terms = trace_replication(function, experiment, search.new_key())

    def coordinates(box: Box | None) -> Coordinates:
        if box is None:
            return Coordinates(np.zeros(0, int), ())
        from_owner_on = experiment if box.owner is experiment.dgp else experiment.estimators
        first = len(terms.constants) - len(jax.tree.leaves(from_owner_on))
        return Coordinates(box.free, tuple(first + place for place in box.places))

    fitting = chunk_size(terms, search.per_step, None, search.width)
    size = min(max(1 << fitting.bit_length() >> 1, 2), search.per_step)
    return Objective(
        terms,
        float(sign),
        coordinates(box),
        box.lower,
        box.upper,
        coordinates(other),
        np.tile([] if other is None else other.given, (cases, 1)),
        route,
        search.per_step // size,
        size,
        min(cases, search.width),
    )


def _suits_derivatives(experiment: Experiment, box: Box) -> bool:
    """Whether they would be better than differences, if they are not refused.

    Where the loss jumps, the score in a vector of coefficients has a quarter of their variance. In
    a single number, such as sigma or rho, it gains nothing, and its variance can grow with n.
    """
    is_continuous = [derivative.loss_smoothness(experiment, e) > 0 for e in experiment.estimators]
    if box.owner is not experiment.dgp:
        return is_continuous[0]
    has_score = optional_method(built(experiment.dgp), "log_prob") is not None
    return all(is_continuous) or (has_score and min(map(np.size, box.leaves)) > 1)
