"""The estimator whose worst case is least bad.

The search alternates. It tunes the estimator against a set of DGPs, and then adds that estimator's
worst cases to the set, in place of the mildest. It ends when neither side gains.
"""

from typing import NamedTuple

import numpy as np

from jaxavg.montecarlo.search.ascent import Ascent, Effort, ascend, one_round
from jaxavg.montecarlo.search.box import Box
from jaxavg.montecarlo.search.scores import Scores
from jaxavg.montecarlo.search.search import Search
from jaxavg.montecarlo.search.surface import Surface

_ROUNDS = 12  # at most
_CASES_PER_ENTRY, _MOST_CASES = 8, 32  # DGPs in the set
_NEW = 1 / 4  # of the set, at most, in one round
_DEFENDED = 4  # of the set's worst DGPs, which a new one must beat
_NEAR = 1 / 16  # of the reach: DGPs that are this close count as one


class Minimax(NamedTuple):
    adversary: Surface  # the risk of the best estimator, over the DGPs
    tuned: list[np.ndarray]  # the estimator's point in each round
    ascent: Ascent  # and the DGPs that were judged for it


def minimax(search: Search, estimators: Box, dgps: Box, sign: int) -> Minimax:
    """`sign` is 1 if a larger risk is worse."""
    count = min(_CASES_PER_ENTRY * len(dgps.free), _MOST_CASES)
    adversary = Surface.of(search, dgps, sign, other=estimators)
    tuner = Surface.of(search, estimators, -sign, other=dgps, cases=count)
    effort = Effort(starts=1024 // count, climbers=2, steps=192, others=1, judging=64)

    tuned, rounds = [estimators.given], [one_round(adversary, dgps.given[None], Effort())]
    cases = _distinct(dgps, rounds[-1].ranked_if_sound, count)
    for _ in range(_ROUNDS):
        contenders = one_round(tuner.among(cases), tuned[-1][None], effort)
        tuned.append(contenders.ranked[0])
        cases = cases[np.argsort(contenders.by_case[contenders.ranking[0]])]
        facing = adversary.among(tuned[-1][None])
        rounds.append(one_round(facing, cases[:_DEFENDED], Effort()))
        if not (contenders.beats() or rounds[-1].beats(_DEFENDED)):
            return Minimax(facing, tuned, Ascent(rounds, settled=True))
        new = _distinct(dgps, rounds[-1].ranked_if_sound, int(_NEW * count))
        cases = _distinct(dgps, np.vstack([new, cases]), count)

    # The best so far may only seem so because its one round missed a worse case.
    best = int(np.argmin([_highest(judged) for judged in rounds]))
    facing = adversary.among(tuned[best][None])
    last = ascend(facing, rounds[best].ranked[0]).rounds
    return Minimax(facing, tuned + [tuned[best]] * len(last), Ascent(rounds + last, settled=False))


def _highest(judged: Scores) -> float:
    return judged.score[judged.ranking[0]]


def _distinct(box: Box, points: np.ndarray, count: int) -> np.ndarray:
    """The first `count` that are not near an earlier one. If there are too few, they repeat."""
    near = (abs(points[:, None] - points) <= _NEAR * box.reach(points, box.zero)).all(axis=2)
    kept: list[int] = []
    for place in range(len(points)):
        if not near[place, kept].any():
            kept.append(place)
    return points[np.resize(kept, count)]
