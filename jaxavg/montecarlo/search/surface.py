"""The risk over a box, which one compiled program measures and climbs."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.stages import Compiled, Lowered

from jaxavg.backend.options import jit_for_chunks
from jaxavg.leastsq.status import Status
from jaxavg.montecarlo import derivative
from jaxavg.montecarlo.chunks import chunk_size
from jaxavg.montecarlo.derivative_check import check
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.parameters import fields_of
from jaxavg.montecarlo.replication import raise_refusal, trace_replication
from jaxavg.montecarlo.search.box import Box
from jaxavg.montecarlo.search.climb import BLOCK, Block, Climber, Objective, Route, block
from jaxavg.montecarlo.search.gradient import Coordinates
from jaxavg.montecarlo.search.search import Search

_CHECKED = 4096  # replications that check a derivative. A subtler error misleads no climb


class Risks(NamedTuple):
    """At some points, on common draws. The steps are independent of each other."""

    by_step: np.ndarray  # (points, steps, cases, estimators)
    failed: np.ndarray  # (points,) replications, which the risks leave out


@dataclass(frozen=True)
class Surface:
    search: Search
    box: Box
    objective: Objective
    compiled: Future[Compiled]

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
        """Start to compile it.

        Args:
            sign: 1 to climb the risk, and -1 to descend it.
            other, cases: a second box, and how many of its points the risk is taken at.
            climbed: False if it will only be measured.
        """

        def lowered(route: Route) -> tuple[Objective, Lowered]:
            objective = _objective(search, box, sign, other, cases, route)
            points = np.tile(box.given, (_lanes(search, objective), 1))
            arguments = objective, Climber.at(points, points, cases), search.new_key(), 0, 0, 0
            return objective, jit_for_chunks(block).lower(*arguments)

        route: Route = "differences" if climbed else "risks alone"
        if climbed and _suits_derivatives(search.experiment, box):
            try:
                objective, program = lowered(route := "derivatives")
                _check(search, objective)
            except ValueError, NotImplementedError:  # jaxavg refuses it, or JAX cannot take it
                route = "differences"
        if route != "derivatives":
            objective, program = lowered(route)
        return cls(search, box, objective, search.submit(program.compile))

    @property
    def cases(self) -> int:
        return len(self.objective.cases)

    def among(self, cases: np.ndarray) -> Surface:
        """With these points of the second box."""
        return replace(self, objective=replace(self.objective, cases=cases))

    def measure(self, points: np.ndarray, steps: int) -> Risks:
        """On new draws."""
        key, batches = self.search.new_key(), self._batches(points, 0 * points)
        jobs = [
            [self._launch(batch, key, start, steps) for batch in batches]
            for start in range(0, steps, BLOCK)
        ]
        blocks = [self._finished(each, steps - i * BLOCK) for i, each in enumerate(jobs)]
        risks = np.hstack([each.risks for each in blocks])[: len(points), :steps]
        failed = np.array([each.failed for each in blocks]).sum(axis=0)[: len(points)]
        self.search.tried += len(points)
        self.search.unsound += int(np.count_nonzero(failed))
        return Risks(risks.astype(float), failed)

    def climb(self, points: np.ndarray, reach: np.ndarray, steps: int) -> np.ndarray:
        """Where a climber from each of the points ends."""
        key, batches = self.search.new_key(), self._batches(points, reach)
        for start in range(0, steps, BLOCK):
            jobs = [self._launch(batch, key, start, steps) for batch in batches]
            ends = self._finished(jobs, steps - start).climbers.last_sound
            batches = [job.result().climbers for job in jobs]
        return np.array(ends[: len(points)], float).clip(self.box.lower, self.box.upper)

    def _batches(self, points: np.ndarray, reach: np.ndarray) -> list[Climber]:
        """The last is filled up with the first points."""
        lanes = _lanes(self.search, self.objective)
        rows = np.resize(np.arange(len(points)), (-(-len(points) // lanes), lanes))
        return [Climber.at(points[each], reach[each], self.cases) for each in rows]

    def _launch(self, climbers: Climber, key: Array, start: int, steps: int) -> Future[Block]:
        compiled, stop = self.compiled.result(), min(start + BLOCK, steps)
        arguments = self.objective, climbers, key, start, stop, steps
        return self.search.submit(lambda: jax.device_get(compiled(*arguments)))

    def _finished(self, jobs: Iterable[Future[Block]], steps_left: int) -> Block:
        """The batches' blocks as one."""
        search, blocks = self.search, []
        for job in jobs:
            blocks.append(found := job.result())
            raise_refusal(found.status)
            search.status = max(search.status, Status(int(found.status.max())))
            search.fits += found.risks[:, :steps_left].size * search.per_step
            search.show(search.fits)
        return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)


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
    if all(derivative.loss_smoothness(experiment, each) for each in experiment.estimators):
        return True
    return box.owner is experiment.dgp and min(map(np.size, box.leaves)) > 1


def _check(search: Search, objective: Objective) -> None:
    """Raise if a derivative that rests on a user's DGP disagrees with a difference."""
    terms, moving = objective.terms, objective.moving
    fields = [each for each in fields_of(search.experiment, terms) if each.place in moving.places]
    if any(field.checked for field in fields):
        entries = np.arange(sum(np.size(terms.constants[place]) for place in moving.places))
        check(terms, fields, search.new_key(), _CHECKED, np.isin(entries, moving.free))
