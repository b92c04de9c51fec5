"""`sensitivity`: every derivative of a risk, with its standard error."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
lazy import pandas as pd

from jaxavg.backend.guards import DerivativeError
from jaxavg.backend.jaxprs import flow
from jaxavg.backend.programs import Program
from jaxavg.backend.pytrees import is_traced
from jaxavg.dgps.base import DGP, draw_compactly
from jaxavg.montecarlo import derivative
from jaxavg.montecarlo.derivative_check import check
from jaxavg.montecarlo.derivative_table import Derivatives, Entry, entries_of, values_with_errors
from jaxavg.montecarlo.engine import Engine, Span
from jaxavg.montecarlo.experiment import Experiment, check_reps, key_of_seed
from jaxavg.montecarlo.hidden_intercept import refuse_hidden_intercept
from jaxavg.montecarlo.mean_losses import weights_by_stream
from jaxavg.montecarlo.metrics import Loss, as_metric
from jaxavg.montecarlo.parameters import Field, as_function_of, fields_of
from jaxavg.montecarlo.replication import raise_refusal, trace_replication
from jaxavg.montecarlo.results import Results
from jaxavg.montecarlo.tally import Tally


def sensitivity(
    dgp: DGP,
    estimator: Any,
    *,
    reps: int,
    seed: int = 0,
    metric: str | Loss = "prediction",
    relative_to: Any = None,
    keep: Sequence[int] = (),
    groups: Sequence | None = None,
    steps: Mapping[str, ArrayLike] | None = None,
    sampling: str = "auto",
) -> pd.DataFrame:
    """Every derivative of the risk, in columns `parameter`, `value`, `se` and `method`.

    The rows are the DGP's real parameters, then the estimator's if the risk is continuous in them
    or `steps` names them. The method is "pathwise", "score" or "difference". The first two give
    the values of `jax.grad(risk)` with `jax.random.key(seed)`.

    Args:
        dgp, estimator, reps, metric, keep, groups, sampling: as in `risk`, with one estimator.
        seed: as in `simulate`.
        relative_to: another estimator. The derivatives are then those of the ratio of the risks.
        steps: a step h for some parameters, such as {"p_enter": 0.01} or {"beta[0]": 0.05}. They
            get (R(x + h) - R(x - h)) / 2h on common draws, which any risk R has.

    Raises:
        DerivativeError: if a derivative cannot be right. It names the parameters that need a step.

    >>> import jaxavg as ja
    >>> table = ja.sensitivity(ja.LinearDGP(n=20, beta=[1]), ja.OLS(), reps=100, steps={"rho": 0.1})
    >>> table[["parameter", "method"]].to_numpy().tolist()
    [['beta[0]', 'pathwise'], ['sigma', 'pathwise'], ['rho', 'difference']]
    """
    check_reps(reps)
    key, steps = key_of_seed(seed), {} if steps is None else steps
    if not isinstance(steps, Mapping):
        raise ValueError("steps must be a dict from parameters to steps, such as {'rho': 0.01}.")
    if isinstance(relative_to, str):
        raise ValueError("relative_to must be an estimator here, such as OLS(), and not a label.")
    estimators = [estimator] if relative_to is None else [estimator, relative_to]
    experiment = Experiment.of(dgp, estimators, [as_metric(metric)], keep, groups, sampling)
    if is_traced((experiment, key)):
        raise ValueError("sensitivity cannot run under jit, vmap or grad: use `risk`.")
    refuse_hidden_intercept([dgp], key)

    terms = trace_replication(derivative.terms, experiment, key)
    entries = _entries(experiment, terms, steps, key)
    if not entries:
        raise ValueError("The DGP has no real parameter. Name one of the estimator's in `steps`.")
    try:
        _check(terms, entries, key, reps)
        weights = weights_by_stream(terms, key, reps)
        derivatives = Derivatives.of(terms, weights, entries, experiment.has_streams)
        value, se = values_with_errors(_tally(derivatives, key, reps), reps)
    except DerivativeError as error:
        fields = dict.fromkeys(entry.field for entry in entries if not entry.step)
        refused = [field.name for field in fields if _is_refused(terms, field, key)]
        remedy = f" These need a step: {refused}." if refused else ""
        raise DerivativeError(f"{error}{remedy}") from None

    by_score = any(each.score is not None for each in terms.shapes)
    methods = [_method(entry, by_score) for entry in entries]
    columns = {"parameter": [e.name for e in entries], "value": value, "se": se, "method": methods}
    table = pd.DataFrame(columns)
    if table["value"].isna().any():
        warnings.warn(
            "Some derivatives are NaN: a replication failed, or a parameter is at the edge of its "
            "range or within a step of it. `simulate` counts failures and gives their cause.",
            stacklevel=2,
        )
    return table


def _entries(
    experiment: Experiment, terms: Program, steps: Mapping[str, ArrayLike], key: Array
) -> list[Entry]:
    """The rows: what has a step, what the sample depends on, and what the risk is continuous in."""
    first = len(terms.constants) - len(jax.tree.leaves(experiment))
    drawn_from = flow(lambda dgp: draw_compactly(dgp, key), experiment.dgp).reads
    is_continuous = derivative.loss_smoothness(experiment, experiment.estimators[0]) > 0

    def is_listed(field: Field) -> bool:
        return field.place - first in drawn_from if field.estimator is None else is_continuous

    fields = [f for f in fields_of(experiment, terms) if f.place >= first and not f.estimator]
    return [e for e in entries_of(fields, terms, steps) if e.step or is_listed(e.field)]


def _check(terms: Program, entries: list[Entry], key: Array, reps: int) -> None:
    """On a user's DGP, check the derivatives of the entries that have no step."""
    moving = {(entry.field, entry.position) for entry in entries if not entry.step}
    fields = sorted({field for field, _ in moving if field.checked})
    is_moving = [(f, i) in moving for f in fields for i in range(np.size(terms.constants[f.place]))]
    check(terms, fields, key, reps, np.array(is_moving))


def _tally(derivatives: Derivatives, key: Array, reps: int) -> Tally:
    engine = Engine(Derivatives.outcome, [derivatives], key, reps)
    columns = 2 * len(derivatives.weights)
    results = Results.empty(engine.has_streams, len(derivatives.rows), columns, columns)

    def record(span: Span) -> None:
        raise_refusal(span.status.max(axis=0))
        results.add(span)

    engine.run(results.done.copy(), reps, record)
    return results.tally()


def _is_refused(terms: Program, field: Field, key: Array) -> bool:
    theta, at = as_function_of(terms, [field.place])
    try:
        jax.eval_shape(lambda: jax.jvp(lambda x: at(x)(key, np.uint32(0)), (theta,), (theta,)))
    except DerivativeError:
        return True
    return False


def _method(entry: Entry, by_score: bool) -> str:
    if entry.step:
        return "difference"
    return "score" if by_score and entry.field.estimator is None else "pathwise"
