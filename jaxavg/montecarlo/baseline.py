"""`relative_to`: what each risk is divided by."""

from typing import Any

import jax
import numpy as np

from jaxavg.candidates.models import Models, model_matrix
from jaxavg.dgps.hansen import HansenDGP
from jaxavg.leastsq.spec import Spec
from jaxavg.montecarlo.design import Design
from jaxavg.montecarlo.engine import shape_of
from jaxavg.montecarlo.replication import observe, specify
from jaxavg.montecarlo.tally import Tally

BEST_MODEL = "best_model"
MAX_TERMS = 12


def best_model(design: Design, dgps: list[Any]) -> tuple[Models, int, np.ndarray]:
    """The candidates to simulate (or None), how many at most, and the exact best risks.

    Those are (cells, metrics), and NaN where there is no formula.
    """
    sets = {
        label: estimator.models
        for label, estimator in zip(design.labels, design.estimators, strict=True)
        if hasattr(estimator, "models")
    }
    if not sets:
        raise ValueError(
            "relative_to='best_model' needs an estimator with candidate models, such as "
            "MMA('nested'). Or name an estimator to divide by."
        )
    for metric in design.metrics:
        if metric.built_in and not metric.smoothness:
            raise ValueError(
                f"Some candidate scores 0 on {metric.name!r}, so relative_to='best_model' cannot "
                "divide by it. Run the counts in a study of their own, with the same seed."
            )
    exact = np.full((len(dgps), len(design.metrics)), np.nan)
    shapes = {shape_of(dgp): dgp for dgp in dgps}
    matrices = {shape: _shared(sets, _spec(dgp, design.keep)) for shape, dgp in shapes.items()}
    for cell, dgp in enumerate(dgps):
        models = matrices[shape_of(dgp)]
        for k, metric in enumerate(design.metrics):
            if type(dgp) is HansenDGP and metric.built_in:
                exact[cell, k] = np.min(dgp.model_risks(models, metric.function.__name__))
    if np.isnan(exact).any():
        return next(iter(sets.values())), max(map(len, matrices.values())), exact
    return None, 0, exact


def _spec(dgp: Any, keep: tuple) -> Spec:
    sample = jax.eval_shape(lambda: observe(dgp, jax.random.key(0)).sample)
    return specify(dgp, sample, keep)


def _shared(sets: dict[Any, Models], spec: Spec) -> np.ndarray:
    """The one candidate matrix, in the user's column order, that all the estimators have."""
    if "all" in sets.values() and len(spec.terms) > MAX_TERMS:
        raise ValueError(
            "relative_to='best_model' scores every candidate, so 'all' is limited to "
            f"{MAX_TERMS} columns. Name an estimator to divide by instead."
        )
    (first, models), *others = ((a, model_matrix(m, spec)) for a, m in sets.items())
    for label, other in others:
        if set(map(bytes, models)) != set(map(bytes, other)):
            raise ValueError(
                f"relative_to='best_model' needs one candidate set, but those of {first!r} and "
                f"{label!r} differ. Name an estimator to divide by instead."
            )
    return spec.restore(models)


def against_best(tally: Tally, exact: np.ndarray) -> Tally:
    """Pair each estimator with the best candidate: exact where known, else as simulated."""
    estimators = tally.count.shape[2]
    own = tally.pick(np.arange(estimators))
    known = own._replace(mean_b=exact[..., None] + 0 * own.count, bb=0 * own.bb, ab=0 * own.ab)
    if tally.count.shape[3] == estimators:
        return known
    # Judge the candidates beside the estimator that failed least, so all rows share one divisor.
    judge = own.count.argmax(axis=2)[..., None, None]
    count, mean = (
        np.take_along_axis(a, judge, 2)[..., estimators:] for a in (tally.count, tally.mean_b)
    )
    simulated = tally.pick(estimators + np.where(count > 0, mean, np.inf).argmin(axis=-1))
    return Tally(*np.where(np.isnan(exact)[..., None], simulated, known))
