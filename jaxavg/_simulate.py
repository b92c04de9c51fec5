"""`simulate`: a Monte Carlo study in, a table out.

A *cell* is one point of the grid, held as an `Experiment`. `outcome` is one replication of a cell:
draw, fit and score. The `Engine` runs it for every cell and index, and `Results` adds up the
losses. `Findings.risks` makes those sums the means and standard errors of `Study.table`.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.base import DGP
from jaxavg.leastsq.status import Status
from jaxavg.montecarlo.best_model import BEST_MODEL, best_model
from jaxavg.montecarlo.checkpoint import checkpoint_in
from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.experiment import Experiment, check_reps, key_of_seed
from jaxavg.montecarlo.findings import Findings
from jaxavg.montecarlo.grid import Grid, expand
from jaxavg.montecarlo.hidden_intercept import refuse_hidden_intercept
from jaxavg.montecarlo.labels import Labels
from jaxavg.montecarlo.metrics import labelled_metrics
from jaxavg.montecarlo.padding import padded
from jaxavg.montecarlo.progress import progress_of
from jaxavg.montecarlo.replay import Replay
from jaxavg.montecarlo.replication import outcome, raise_refusal
from jaxavg.montecarlo.results import Results
from jaxavg.montecarlo.spans import Span
from jaxavg.reports.study import Study
from jaxavg.reports.study_frames import COLUMNS


def simulate(
    dgp: DGP,
    estimators: Mapping[Any, Any],
    *,
    reps: int,
    seed: int = 0,
    grid: Grid | None = None,
    metrics: Any = ("prediction",),
    relative_to: Any = None,
    keep: Sequence[int] = (),
    groups: Sequence | None = None,
    chunk: int | None = None,
    checkpoint: str | os.PathLike | None = None,
    keep_draws: bool = False,
    progress: bool = True,
    sampling: str = "auto",
) -> Study:
    """Run a Monte Carlo study, in which every estimator and every cell sees the same draws.

    A risk is the mean of a metric over the replications whose fit succeeded.

    Args:
        dgp: a data-generating process.
        estimators: a dict from labels to estimators.
        reps: the number of replications in each cell.
        seed: a replication depends on this and on its index alone.
        grid: a dict from fields to lists of values, or to dicts that label them, whose product is
            the cells. Or a list of cells, each a dict. A field is the DGP's, or an estimator's
            after its label, as in "MMA.penalty".
        metrics: names such as "bias" or "bias[0]", functions of (fit, sample) that return a number,
            a vector or a dict, or a dict from labels to either.
        relative_to: divide each risk by that of the estimator with this label, or of the
            "best_model" among the candidates. "bias", "coverage", "rejection", "inclusion" and
            "weights" are not divided.
        keep: indices of columns that are in every model.
        groups: a label per column. Columns that share one enter and leave together.
        chunk: replications in memory at once on a device. It changes results only by rounding.
        checkpoint: a folder. A run resumes from it, or extends it to more replications.
        keep_draws: keep every replication's losses in `Study.draws`.
        progress: show a bar in a terminal or notebook, and elsewhere a line every 30 seconds.
        sampling: "auto" takes the draws from Sobol streams where the DGP has them, for the same
            risks with smaller errors. "random" gives independent draws.

    The in-sample risk of OLS is sigma^2 p / n:

    >>> import jaxavg as ja
    >>> dgp, grid = ja.LinearDGP(n=20, beta=[1, 0]), {"sigma": [1, 2]}
    >>> study = ja.simulate(dgp, {"OLS": ja.OLS()}, grid=grid, metrics="in_sample", reps=5000)
    >>> study.table["value"].round(1).tolist()
    [0.1, 0.4]
    """
    check_reps(reps, chunk)
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError("estimators must be a dict of labels, such as {'MMA': MMA('nested')}.")
    key, metrics = key_of_seed(seed), labelled_metrics(metrics)
    experiment = Experiment.of(dgp, estimators.values(), metrics.values(), keep, groups, sampling)
    if is_traced((experiment, key)):
        raise ValueError("simulate cannot run under jit, vmap or grad: use `risk`.")

    cell_labels, cells = expand(experiment, list(estimators), grid)
    _check_labels(list(cell_labels[0]), list(estimators), relative_to)
    refuse_hidden_intercept([cell.dgp for cell in cells], key)

    # A column of losses for each estimator, and for each candidate if its risk has no formula.
    exact_best, columns = None, len(estimators)
    if relative_to == BEST_MODEL and relative_to not in estimators:
        exact_best, candidates, count = best_model(cells, list(estimators))
        cells, columns = [replace(cell, candidates=candidates) for cell in cells], columns + count

    with checkpoint_in(checkpoint) as saved:
        if saved and saved.is_random:  # a run that began on independent draws goes on with them
            cells = [replace(cell, sampling="random") for cell in cells]
        engine = Engine(outcome, padded(cells, reps, key), key, reps, chunk, keep_draws)
        labels = Labels.of(engine, cell_labels, list(estimators), list(metrics))
        shape = len(labels.rows), len(estimators), columns
        results = Results.empty(engine.has_streams, *shape, kept=reps if keep_draws else 0)
        if saved:
            saved.resume(engine, cells, labels, seed, results)
        with progress_of(results, reps, shown=progress) as show:

            def record(span: Span) -> None:
                raise_refusal(span.status.max(axis=0), labels.estimators)
                results.add(span)
                if saved:
                    saved.save_if_due()
                show()

            engine.run(results.done.copy(), reps, record)

    _warn_of_failures(labels, results)
    findings = Findings.of(labels, experiment.metrics, results, seed, relative_to, exact_best)
    return Study(findings, Replay(cells, key))


def _check_labels(fields: list[str], estimators: list, relative_to: object) -> None:
    if clash := set(fields) & set(COLUMNS):
        raise ValueError(f"The table needs the name {clash.pop()!r}: rename that field of the DGP.")
    if relative_to not in (None, *(choices := [BEST_MODEL, *estimators])):
        raise ValueError(f"relative_to must be one of {choices}, not {relative_to!r}.")


def _warn_of_failures(labels: Labels, results: Results) -> None:
    count = results.tally().count
    for e, label in enumerate(labels.estimators):
        # An estimator paired with itself counts the replications in which it succeeded.
        failed = np.sum(results.done - count[:, :, e, e].min(axis=1))
        if failed:
            reason = Status(results.status[:, e].max()).message or "A metric was NaN or infinite."
            warnings.warn(
                f"{label!r} failed in {failed:,.0f} of {results.done.sum():,} replications, which "
                f"its results leave out. {reason}",
                stacklevel=3,
            )
