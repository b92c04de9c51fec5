"""Whether users' code has changed since a study was run."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxavg.backend.linalg import eps
from jaxavg.backend.programs import hash_scope, holds_users_code, trace
from jaxavg.dgps.base import DGP, draw_compactly
from jaxavg.dgps.gaussian import with_rows
from jaxavg.dgps.sample import Sample
from jaxavg.estimators.base import Estimator
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.spec import Spec
from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.metrics import Metric
from jaxavg.montecarlo.replication import as_data
from jaxavg.montecarlo.results import Places
from jaxavg.montecarlo.spans import HEAD, Span

type Hashes = dict[str, Any]

_ROUNDING = 30  # units of rounding, or of its root, by which another machine's losses may differ
_FOR = " for estimator "


def hash_of_draw(dgp: DGP, key: Array) -> str:
    return trace(draw_compactly, dgp, key).given(dgp).hash


def hashes(engine: Engine, labels: Labels) -> Hashes:
    """Of each piece's trace in the first cell of each shape, and of a metric for each estimator."""
    firsts = [cells[0] for cells in engine.shapes if holds_users_code(engine.cells[cells[0]])]
    cells = {str(cell): dict(_hashes(engine, labels, cell)) for cell in firsts}
    return {"scope": hash_scope(), "cells": cells}


def _hashes(engine: Engine, labels: Labels, cell: int) -> Iterator[tuple[str, str]]:
    experiment, key = engine.cells[cell], engine.key
    drawn = trace(draw_compactly, experiment.dgp, key).shapes
    spec, sample = experiment.spec(drawn), jax.eval_shape(with_rows, drawn, key)
    if holds_users_code(experiment.dgp):
        options = f" intercept={spec.intercept} {spec.family}"
        yield "the DGP", hash_of_draw(experiment.dgp, key) + options
    for label, estimator in zip(labels.estimators, experiment.estimators, strict=True):
        fit = trace(_fit, estimator, spec, drawn, key)
        if holds_users_code(estimator):
            yield f"estimator {str(label)!r}", fit.given(estimator).hash
        for name, metric in zip(labels.metrics, experiment.metrics, strict=True):
            if not metric.built_in:
                hashed = trace(_score, metric, fit.shapes, sample).hash
                yield f"metric {str(name)!r}{_FOR}{str(label)!r}", hashed


def _fit(estimator: Estimator, spec: Spec, drawn: Sample, key: Array) -> Fit:
    return as_data(spec, drawn, key)[0].fit(estimator)


def _score(metric: Metric, fit: Fit, sample: Sample) -> Array:
    return metric(fit, sample)


def edits(stored: Hashes, now: Hashes, engine: Engine, labels: Labels, places: Places) -> list[str]:
    """The stored pieces whose hashes differ, if hashes can be compared."""
    edited: list[str] = []
    for place, pieces in stored["cells"].items() if stored["scope"] == now["scope"] else ():
        for cell in np.flatnonzero(places.cells == int(place))[:1].tolist():
            found = now["cells"].get(str(cell)) or dict(_hashes(engine, labels, cell))
            edited += [name.split(_FOR)[0] for name in pieces if pieces[name] != found.get(name)]
    return [f"the code of {name}, or a value that it reads, was edited" for name in edited]


def changed_losses(engine: Engine, labels: Labels, head: np.ndarray) -> list[str]:
    """Run the first replications again, which catches what no description or hash shows.

    Args:
        head: as in `Results`.
    """
    changed = np.zeros(head.shape[2:], bool)

    def compare(span: Span) -> None:
        stored = head[span.cells, span.start : span.start + len(span.losses)].swapaxes(0, 1)
        tolerances = _ROUNDING * eps() ** 0.5, _ROUNDING * eps()
        same = np.isclose(stored, span.losses, *tolerances, equal_nan=True) | np.isinf(stored)
        changed[...] |= ~same.all(axis=(0, 1))

    is_new = np.isinf(head).all(axis=(1, 2, 3))
    engine.run(np.where(is_new, HEAD, 0), min(HEAD, engine.reps), compare)
    return [
        f"{labels.rows[k]!r} of estimator {labels.estimators[e]!r} now gives other values, as "
        "after an edit to a function or a correction in jaxavg"
        for k, e in np.argwhere(changed)
    ]
