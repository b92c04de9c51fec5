"""`simulate` and `sensitivity`: Monte Carlo studies in, tables out."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from tqdm import tqdm

from jaxavg.backend.arguments import require_count
from jaxavg.backend.pytrees import is_traced
from jaxavg.estimators.custom import as_estimator
from jaxavg.leastsq.spec import as_list
from jaxavg.leastsq.status import Status
from jaxavg.montecarlo.baseline import BEST_MODEL, best_model
from jaxavg.montecarlo.bytecode import fingerprint
from jaxavg.montecarlo.checkpoint import Checkpoint
from jaxavg.montecarlo.derivative import Plan
from jaxavg.montecarlo.design import Design
from jaxavg.montecarlo.engine import Engine
from jaxavg.montecarlo.grid import expand
from jaxavg.montecarlo.metrics import as_metric
from jaxavg.montecarlo.replication import check_run
from jaxavg.montecarlo.results import Results
from jaxavg.montecarlo.slopes import slopes
from jaxavg.reports.study import COLUMNS, Study

if TYPE_CHECKING:
    import pandas as pd


def simulate(
    dgp: Any,
    estimators: Any,
    *,
    reps: int,
    seed: int = 0,
    grid: Mapping[str, Any] | None = None,
    metrics: Any = ("prediction",),
    relative_to: Any = None,
    keep: Any = (),
    chunk: int | None = None,
    checkpoint: Any = None,
    keep_draws: bool = False,
    progress: bool = True,
) -> Study:
    """Run a Monte Carlo study, in which every estimator and every cell sees the same draws.

    Args:
        estimators: a dict from labels to estimators.
        grid: a dict from the DGP's fields to lists of values, or to dicts that label them. The
            cells are their product.
        metrics: names, functions of (fit, sample), or a dict from labels to either.
        relative_to: divide each risk by that of this estimator, or of the "best_model".
        keep: indices of columns that are in every model.
        chunk: replications in memory at once on a device. It changes results only by rounding.
        checkpoint: a folder. A run resumes from it, or extends it to more replications.
        keep_draws: keep every replication's losses in `Study.draws`.
    """
    _check_seed(seed)
    check_run(dgp, reps, chunk)
    if is_traced(
        (dgp, estimators if not isinstance(estimators, Mapping) else [*estimators.values()])
    ):
        raise ValueError("simulate cannot run under jit, vmap or grad: use `risk`.")
    design, cells = _design(dgp, estimators, metrics, keep), expand(dgp, grid)
    if clash := set(cells[0].labels) & set(COLUMNS):
        raise ValueError(f"The table needs the name {clash.pop()!r}: rename that field of the DGP.")
    dgps, rivals, exact = [cell.dgp for cell in cells], 0, None
    if relative_to is not None and relative_to not in design.labels:
        if relative_to != BEST_MODEL:
            choices = [BEST_MODEL, *design.labels]
            raise ValueError(f"relative_to must be one of {choices}, not {relative_to!r}.")
        models, rivals, exact = best_model(design, dgps)
        design = replace(design, rivals=models)

    shape = len(cells), len(design.metrics), len(design.labels), len(design.labels) + rivals
    results = Results.empty(shape, reps if keep_draws else 0)
    engine = Engine(design, dgps, seed, reps, chunk, keep_draws)
    store = checkpoint and Checkpoint(checkpoint, engine, list(cells[0].labels), results)
    with tqdm(
        total=int(reps) * len(cells) * len(design.labels),
        initial=int(results.done.sum()) * len(design.labels),
        unit=" fits",
        unit_scale=True,
        leave=False,
        disable=not progress or jax.process_index() > 0,
    ) as bar:
        for part in engine.run(results.done.copy(), reps):
            results.add(part)
            bar.update((part.stop - part.start) * len(part.cells) * len(design.labels))
            if store:
                store.update()
    if store:
        store.update(final=True)
    _warn_of_failures(design, results)
    return Study(cells, design, results, seed, relative_to, exact)


def _check_seed(seed: Any) -> None:
    require_count("seed", seed, 0)
    if seed >= 2 ** (63 if jax.config.read("jax_enable_x64") else 32):
        raise ValueError(f"seed is too large: {seed}. Use one below 2**32.")


def _design(dgp: Any, estimators: Any, metrics: Any, keep: Any) -> Design:
    if not isinstance(estimators, Mapping) or not estimators:
        raise ValueError("estimators must be a dict of labels, such as {'MMA': MMA('nested')}.")
    if isinstance(metrics, Mapping):
        metrics = [as_metric(metric, name) for name, metric in metrics.items()]
    else:
        metrics = list(map(as_metric, [metrics] if isinstance(metrics, str) else as_list(metrics)))
    if not metrics or len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError("metrics must be one or more, with different names: a dict gives names.")
    fitted = list(map(as_estimator, estimators.values()))
    code = fingerprint(dgp, *fitted, *metrics)
    return Design(fitted, tuple(estimators), tuple(metrics), tuple(as_list(keep)), code=code)


def _warn_of_failures(design: Design, results: Results) -> None:
    for e, label in enumerate(design.labels):
        failed = np.sum(results.done - results.moments[0, :, :, e, e].min(axis=1))
        if failed:
            reason = Status(results.status[:, e].max()).message or "A metric was NaN or infinite."
            warnings.warn(
                f"{label!r} failed in {failed:,.0f} of {results.done.sum():,} replications, which "
                f"its results leave out. {reason}",
                stacklevel=3,
            )


def sensitivity(
    dgp: Any,
    estimator: Any,
    *,
    reps: int,
    seed: int = 0,
    metric: Any = "prediction",
    relative_to: Any = None,
    keep: Any = (),
) -> pd.DataFrame:
    """Every derivative of the risk, in columns `parameter`, `value` and `se`.

    The rows are the DGP's real parameters, then the estimator's if the risk is continuous in them.
    The values are those of `jax.grad(risk)` with `jax.random.key(seed)`.

    Args:
        relative_to: another estimator. The derivatives are then those of the ratio of the risks.
    """
    import pandas as pd

    _check_seed(seed)
    check_run(dgp, reps, None)
    if isinstance(relative_to, str):
        raise ValueError("relative_to must be an estimator here, such as OLS(), and not a label.")
    estimators = [as_estimator(e) for e in (estimator, relative_to) if e is not None]
    plan = Plan.of(dgp, estimators, metric, keep)
    table = pd.DataFrame(slopes(dgp, estimators, jax.random.key(seed), reps, plan))
    if table["value"].isna().any():
        warnings.warn(
            "Some derivatives are NaN: a replication failed, or a parameter is on the edge of its "
            "range. `simulate` counts failures and gives their cause.",
            stacklevel=2,
        )
    return table
