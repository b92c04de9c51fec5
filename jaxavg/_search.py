"""`worst_case`, `tune` and `crossing`: three questions about the risk over a box of parameters."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxavg.dgps.base import DGP
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.metrics import Loss, as_metric
from jaxavg.montecarlo.search.ascent import Ascent, ascend
from jaxavg.montecarlo.search.bounds import Bounds, has_fields
from jaxavg.montecarlo.search.box import Box
from jaxavg.montecarlo.search.minimax import minimax
from jaxavg.montecarlo.search.root import find_root
from jaxavg.montecarlo.search.scores import Scores
from jaxavg.montecarlo.search.search import Search, searching
from jaxavg.montecarlo.search.surface import Surface
from jaxavg.reports.optimum import Optimum, Question, Round

REPS = 2**15  # which puts the standard error of a typical risk below half a percent
_MERITS = ("coverage", "correct_zeros", "true_model")  # the metrics in which more is better


def worst_case(
    dgp: DGP,
    estimator: Any,
    *,
    over: Bounds,
    metric: str | Loss = "prediction",
    relative_to: Any = None,
    reps: int = REPS,
    seed: int = 0,
    keep: Sequence[int] = (),
    groups: Sequence | None = None,
    progress: bool = True,
) -> Optimum:
    """The DGP in a box at which the estimator's risk is largest, as far as a search can find.

    For "coverage[j]", "correct_zeros" and "true_model", the worst is the smallest.

    Args:
        dgp: a data-generating process. The fields that `over` leaves out stay as they are.
        estimator: any estimator, your own included.
        over: a dict from the DGP's fields, or entries such as "beta[0]", to (lower, upper). A bound
            is a number, an array of the field's shape, or None for none. Equal bounds fix an entry.
        metric: the name of a loss, or a function of (fit, sample) that returns one number.
        relative_to: another estimator. The risk is then divided by its risk.
        reps: the replications behind the result. The search's effort grows with their root.
        seed: the same one gives the same result.
        keep, groups, progress: as in `simulate`.

    OLS does worst where the errors are largest:

    >>> import jaxavg as ja
    >>> dgp = ja.LinearDGP(n=20, beta=[1])
    >>> ja.worst_case(dgp, ja.OLS(), over={"sigma": (1, 2)}, reps=1000).dgp.sigma
    2.0
    """
    dgps = Box.of(dgp, over, "over")
    experiment = _experiment(dgps.owner, estimator, relative_to, metric, keep, groups)
    with searching(experiment, reps, seed, progress) as search:
        surface = Surface.of(search, dgps, _badness(metric))
        ascent = ascend(surface, dgps.given)
        return _optimum("Worst case", surface, ascent, dgps.at(ascent.best), estimator)


def tune(
    dgp: DGP,
    estimator: Any,
    *,
    over: Bounds,
    against: Bounds | None = None,
    metric: str | Loss = "prediction",
    relative_to: Any = None,
    reps: int = REPS,
    seed: int = 0,
    keep: Sequence[int] = (),
    groups: Sequence | None = None,
    progress: bool = True,
) -> Optimum:
    """The estimator in a box with the least risk, or with the least worst risk (the minimax).

    Args:
        dgp: the data-generating process at which the risk is taken.
        estimator: one of jaxavg's, or your own class under `@estimator`.
        over: bounds on the estimator's fields, as in `worst_case`. A field that is None takes
            their shape. For a network's weights, give (None, None).
        against: bounds on the DGP's fields. The result's `dgp` is then the tuned estimator's worst
            case among them, and its `value` the risk there.
        metric, relative_to, reps, seed, keep, groups, progress: as in `worst_case`.

    With no signal, the best penalty is the largest:

    >>> import jaxavg as ja
    >>> dgp, aic = ja.LinearDGP(n=20, beta=[0]), ja.Select("nested")
    >>> round(ja.tune(dgp, aic, over={"penalty": (0, 3)}, reps=1000).estimator.penalty)
    3
    """
    estimators = Box.of(estimator, over, "over")
    experiment = _experiment(dgp, estimators.owner, relative_to, metric, keep, groups)
    if against is None:
        with searching(experiment, reps, seed, progress) as search:
            surface = Surface.of(search, estimators, -_badness(metric))
            ascent = ascend(surface, estimators.given)
            return _optimum("Least risk", surface, ascent, dgp, estimators.at(ascent.best))

    dgps = Box.of(dgp, against, "against")
    with searching(replace(experiment, dgp=dgps.owner), reps, seed, progress) as search:
        surface, tuned, ascent = minimax(search, estimators, dgps, _badness(metric))
        worst, best = dgps.at(ascent.best), estimators.at(tuned[-1])
        return _optimum("Least worst case", surface, ascent, worst, best, (estimators, tuned))


def crossing(
    dgp: DGP,
    a: Any,
    b: Any,
    *,
    over: Bounds,
    metric: str | Loss = "prediction",
    reps: int = REPS,
    seed: int = 0,
    keep: Sequence[int] = (),
    groups: Sequence | None = None,
    progress: bool = True,
) -> Optimum:
    """The value of one parameter at which two estimators' risks are equal.

    The result's `value` is that parameter. Its `se` is the standard error of the difference in
    risk, over the slope of that difference.

    Args:
        dgp: a data-generating process.
        a, b: two estimators. Each must be the better at one end of the range.
        over: the range of one number, as in {"r2": (0.1, 0.9)} or {"beta[0]": (0, 1)}. It is the
            DGP's, or if the DGP has no such field, `a`'s.
        metric, reps, seed, keep, groups, progress: as in `worst_case`.

    Leaving a column out pays until its coefficient is 1 / sqrt(n - 2):

    >>> import jaxavg as ja
    >>> dgp, without = ja.LinearDGP(n=27, beta=[0]), ja.Select([[0]])
    >>> round(ja.crossing(dgp, without, ja.OLS(), over={"beta": (0, 1)}, reps=4000).value, 1)
    0.2
    """
    moves_a = has_fields(a, over) and not has_fields(dgp, over)
    box = Box.of(a if moves_a else dgp, over, "over")
    if len(box.free) > 1 or not np.isfinite(box.upper - box.lower).all():
        raise ValueError(
            f"crossing needs one number with two finite bounds, but over moves {box.names}. Name "
            f"one, as in {{{box.names[0]!r}: (0, 1)}}. To move several together, write a DGP whose "
            "build() computes them from one field."
        )
    dgp, a = (dgp, box.owner) if moves_a else (box.owner, a)
    experiment = Experiment.of(dgp, [a, b], [as_metric(metric)], keep, groups)
    with searching(experiment, reps, seed, progress) as search:
        root = find_root(Surface.of(search, box, 1, climbed=False))
    if len(brackets := root.scans[0].brackets) > 1:
        _warn(f"The risks cross in each of {brackets.round(4).tolist()}. This is the first.")
    _warn_of_trouble(search, root.settled, int(root.scans[-1].failed.max()))
    found = box.at(np.array([root.value]))
    rounds = [Round(s.points[:, None], s.difference, s.se, s.failed) for s in root.scans]
    return Optimum.of(
        "Crossing",
        *((dgp, found) if moves_a else (found, a)),
        value=root.value,
        se=root.se,
        settled=root.settled,
        point={box: np.array([root.value])},
        rounds=rounds,
    )


def _experiment(
    dgp: DGP,
    estimator: Any,
    relative_to: Any,
    metric: str | Loss,
    keep: Sequence[int],
    groups: Sequence | None,
) -> Experiment:
    if isinstance(relative_to, str):
        raise ValueError("relative_to must be an estimator here, such as OLS(), and not a label.")
    estimators = [estimator] if relative_to is None else [estimator, relative_to]
    experiment = Experiment.of(dgp, estimators, [as_metric(metric)], keep, groups)
    if relative_to is not None and not experiment.metrics[0].divided:
        raise ValueError(f"relative_to does not divide {metric!r}, so leave it out.")
    return experiment


def _badness(metric: str | Loss) -> int:
    """1 if a larger value is worse, and -1 if a smaller one is."""
    return -1 if isinstance(metric, str) and metric.partition("[")[0] in _MERITS else 1


def _optimum(
    question: Question,
    surface: Surface,
    ascent: Ascent,
    dgp: DGP,
    estimator: Any,
    tuning: tuple[Box, list[np.ndarray]] | None = None,
) -> Optimum:
    """With the risk at the best point on new draws, which played no part in choosing it.

    Args:
        tuning: for a minimax, the box of estimators and its point in each round.
    """
    search, sign = surface.search, surface.objective.sign
    final = Scores.measure(surface, ascent.best[None], search.final_steps)
    _warn_of_trouble(search, ascent.settled, int(final.failed[0]))
    if ascent.is_flat and not tuning:
        _warn(
            f"The risk was the same at every point tried: {surface.box.names} may have no effect."
        )
    point = {surface.box: ascent.best}
    rounds = [Round(s.points, sign * s.score, s.se, s.failed) for s in ascent.rounds]
    if tuning:
        estimators, tuned = tuning
        point = {estimators: tuned[-1]} | point
        rounds = list(map(Round.after, rounds, tuned, strict=True))
    return Optimum.of(
        question,
        dgp,
        estimator,
        value=sign * final.score[0],
        se=final.se[0],
        settled=ascent.settled,
        point=point,
        rounds=rounds,
    )


def _warn_of_trouble(search: Search, settled: bool, failed: int) -> None:
    if not settled:
        _warn(
            "The search has not settled, so a better point may exist: see `history`. Search again "
            "from this result, raise reps, or close any open bound."
        )
    if search.unsound:
        left_out = f" The result leaves out {failed:,} that failed there." if failed else ""
        _warn(
            f"Replications failed at {search.unsound:,} of the {search.tried:,} points tried, and "
            f"such a point cannot win.{left_out} {search.reason}"
        )


def _warn(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(__file__.removesuffix(".py"),), stacklevel=2)
