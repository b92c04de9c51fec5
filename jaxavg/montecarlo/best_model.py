"""relative_to="best_model": the least risk of any one candidate, exact or simulated."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxavg.candidates.models import LISTED_TERMS, Models, freeze, model_matrix
from jaxavg.dgps.base import built, draw_compactly
from jaxavg.dgps.hansen import HansenDGP
from jaxavg.leastsq.spec import Spec
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.grid import by_shape
from jaxavg.montecarlo.tally import Tally

BEST_MODEL = "best_model"


class BestModel(NamedTuple):
    exact: np.ndarray  # (cells, metrics) its risk, and NaN where there is no formula
    candidates: Models  # to be simulated, or None if every risk is exact
    most: int  # how many of them a cell has at most


def best_model(experiments: Sequence[Experiment], labels: Sequence[object]) -> BestModel:
    """For these cells, whose estimators have these labels."""
    metrics = experiments[0].metrics
    sets = dict.fromkeys(
        (label, freeze(estimator.models))
        for cell in experiments
        for label, estimator in zip(labels, cell.estimators, strict=True)
        if hasattr(estimator, "models")
    )
    if not sets:
        raise ValueError(
            "relative_to='best_model' needs an estimator with candidates in a field `models`, such "
            "as MMA('nested'). Or name an estimator to divide by."
        )
    for metric in filter(lambda metric: metric.divided, metrics):
        if metric.needs_intervals:
            raise ValueError(
                f"The candidates have no intervals, so relative_to='best_model' cannot divide "
                f"{metric.name!r}. Name an estimator to divide by instead."
            )
        if metric.built_in and not metric.smoothness:
            raise ValueError(
                f"Some candidate scores 0 on {metric.name!r}, so relative_to='best_model' cannot "
                "divide by it. Run the counts in a study of their own, with the same seed."
            )
    exact, count = np.full((len(experiments), len(metrics)), np.nan), 0
    for cells in by_shape([experiment.dgp for experiment in experiments]):
        spec = _spec(experiments[cells[0]])
        models = _shared(list(sets), spec)
        count = max(count, len(models))
        for cell in cells:
            if type(dgp := built(experiments[cell].dgp)) is HansenDGP and spec.intercept:
                exact[cell] = [
                    dgp.model_risks(models, metric.name).min() if metric.built_in else np.nan
                    for metric in metrics
                ]
    if np.isnan(exact[:, [metric.divided for metric in metrics]]).any():
        return BestModel(exact, next(iter(sets))[1], count)
    return BestModel(exact, None, 0)


def _spec(experiment: Experiment) -> Spec:
    sample = jax.eval_shape(lambda: draw_compactly(experiment.dgp, jax.random.key(0)))
    return experiment.spec(sample)


def _shared(sets: list[tuple[object, Models]], spec: Spec) -> np.ndarray:
    """The one candidate matrix, in the user's column order, that all the estimators have."""
    if any(models == "all" for _, models in sets) and len(spec.terms) > LISTED_TERMS:
        raise ValueError(
            "relative_to='best_model' scores every candidate, so 'all' is limited to "
            f"{LISTED_TERMS} columns. Name an estimator to divide by instead."
        )
    (first, models), *others = ((a, model_matrix(m, spec)) for a, m in sets)
    for label, other in others:
        if set(map(bytes, models)) != set(map(bytes, other)):
            raise ValueError(
                f"relative_to='best_model' needs one candidate set, but those of {first!r} "
                + ("differ between cells" if label == first else f"and {label!r} differ")
                + ". Name an estimator to divide by instead."
            )
    return spec.restore(models)


def against_best(tally: Tally, exact: np.ndarray) -> Tally:
    """Pair each estimator with the best candidate: exact where it can be, or else as simulated.

    `exact` is (cells, rows).
    """
    estimators = tally.count.shape[2]
    own = tally.pick(np.arange(estimators))
    with_exact = own._replace(mean_b=exact[..., None] + 0 * own.count, bb=0 * own.bb, ab=0 * own.ab)
    if tally.count.shape[3] == estimators:
        return with_exact
    # Judge the candidates beside the estimator that failed least, so all rows share one divisor.
    judge = own.count.argmax(axis=2)[..., None, None]
    count, mean = (
        np.take_along_axis(a, judge, 2)[..., estimators:] for a in (tally.count, tally.mean_b)
    )
    simulated = tally.pick(
        estimators + np.where((count > 0) & ~np.isnan(mean), mean, np.inf).argmin(axis=-1)
    )
    return Tally(*np.where(np.isnan(exact)[..., None], list(simulated), list(with_exact)))
