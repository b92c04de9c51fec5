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
_LOOKS = 3  # for a worse DGP before giving up: near a minimax the risk has many level peaks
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
    effort = _effort_of_tuning(len(estimators.free), count)

    tuned, rounds = [estimators.given], [one_round(adversary, dgps.given[None], Effort())]
    cases = dgps.distinct(rounds[-1].ranked_if_sound, count, _NEAR)
    for _ in range(_ROUNDS):
        contenders = one_round(tuner.among(cases), tuned[-1][None], effort)
        worst_first = contenders.by_case[contenders.ranking[0]].argsort()
        cases = cases[worst_first]
        facing = adversary.among(contenders.ranked[:1])
        for _ in range(_LOOKS):
            tuned.append(contenders.ranked[0])
            rounds.append(one_round(facing, cases[:_DEFENDED], Effort()))
            if contenders.beats() or rounds[-1].beats(_DEFENDED):
                break
        else:
            return Minimax(facing, tuned, Ascent(rounds, settled=True))
        new = dgps.distinct(rounds[-1].ranked_if_sound, int(_NEW * count), _NEAR)
        cases = dgps.distinct(np.vstack([new, cases]), count, _NEAR)

    # The best so far may only seem so because its one round missed a worse case.
    best = int(np.argmin([_highest(judged) for judged in rounds]))
    facing = adversary.among(tuned[best][None])
    last = ascend(facing, rounds[best].ranked[0]).rounds
    return Minimax(facing, tuned + [tuned[best]] * len(last), Ascent(rounds + last, settled=False))


def _effort_of_tuning(entries: int, cases: int) -> Effort:
    """Every point costs a risk for each case, so there are few. But their climbs are long.

    The prior takes time to level the cases, and a network's many weights gain too slowly for a
    short climb to show it.
    """
    usual = Effort()
    steps = usual.steps * (1 + entries.bit_length())
    return Effort(usual.starts // cases, 2, steps, others=1, judging=2 * usual.judging)


def _highest(judged: Scores) -> float:
    return judged.score[judged.ranking[0]]
