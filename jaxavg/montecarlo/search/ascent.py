"""The highest point of a surface: screen many starts, climb from the best, and judge the ends.

Such rounds go on, each around the best point so far, until one finds nothing better. A run-off
then decides among its best points, which one round's draws can hardly tell apart.
"""

from typing import NamedTuple

import numpy as np

from jaxavg.montecarlo.search.scores import Scores
from jaxavg.montecarlo.search.surface import Surface

ROUNDS = 8  # at most. Two or three are usual
_SHORTLIST, _SHORTLIST_STEPS = 1 / 16, 4  # of the starts, which get a closer look
_FINALISTS, _RUN_OFF_STEPS = 8, 128
_NEAR = 1 / 3  # of the reach: starts that are this close would climb the same peak
_SHORT_REACH = 1 / 4  # every fourth climber has this share of the reach, to suit a narrow peak


class Effort(NamedTuple):
    """Of one round."""

    starts: int = 1024  # that are screened, with one step each
    climbers: int = 16
    steps: int = 96  # in a climb
    others: int = 15  # starts at every level that are judged too, to show the rest of the surface
    judging: int = 32  # steps


class Ascent(NamedTuple):
    rounds: list[Scores]  # the points that each one judged
    settled: bool

    @property
    def is_flat(self) -> bool:
        """Whether the starts, from the best to the worst, all had the same risk."""
        return bool(np.ptp(self.rounds[0].score) == 0)

    @property
    def best(self) -> np.ndarray:
        return self.rounds[-1].ranked[0]


def ascend(surface: Surface, start: np.ndarray) -> Ascent:
    rounds: list[Scores] = []
    for _ in range(ROUNDS):
        rounds.append(judged := one_round(surface, start[None], Effort()))
        if not judged.beats():
            break
        start = judged.ranked[0]
    run_off = Scores.measure(surface, judged.ranked_if_sound[:_FINALISTS], _RUN_OFF_STEPS)
    return Ascent([*rounds, run_off], settled=not judged.beats())


def one_round(surface: Surface, incumbents: np.ndarray, effort: Effort) -> Scores:
    """The scores of the incumbents, which come best first, and then of their challengers."""
    box, search = surface.box, surface.search
    starts = box.scatter(incumbents[0], effort.starts, search.rng)
    screened = Scores.measure(surface, starts, 1)
    shortlist = screened.ranked[: max(int(_SHORTLIST * effort.starts), effort.climbers)]
    shortlist = Scores.measure(surface, shortlist, _SHORTLIST_STEPS).ranked
    box.check(np.vstack([shortlist, screened.ranked[-len(shortlist) :]]))  # failures come last

    carried = incumbents[: effort.climbers // 2]
    points = np.vstack([carried, box.distinct(shortlist, effort.climbers - len(carried), _NEAR)])
    kind = np.arange(len(points))[:, None] % 4
    reach = box.reach(points, np.where(kind == 2, box.given, box.zero))
    ends = surface.climb(points, np.where(kind == 3, _SHORT_REACH, 1) * reach, effort.steps)

    others = screened.at_even_levels(effort.others)
    judged = Scores.measure(surface, np.vstack([incumbents, ends, others]), effort.judging)
    if not judged.sound.any():
        reason = search.reason if judged.failed.any() else "The risk of `relative_to` is 0."
        raise ValueError(
            f"The risk is undefined at all the best points in the box of `{box.argument}`, so none "
            f"can win. {reason} `simulate` counts the failures at any one point."
        )
    return judged
