"""The uncertainty of a finished fit, by the code that `Intervals` runs, in NumPy arrays."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxavg.backend.arguments import require_choice, require_level
from jaxavg.backend.host import rounded_up
from jaxavg.backend.pytrees import per_column
from jaxavg.candidates.covariance import of_full_model
from jaxavg.estimators.base import estimator
from jaxavg.estimators.compiled import fit_compiled
from jaxavg.estimators.data import Data
from jaxavg.estimators.intervals import (
    KINDS,
    over_every_model,
    own_uncertainty,
    uncertainty_of,
    unlisted,
)
from jaxavg.frames.misread import listing
from jaxavg.frames.rows import CompleteRows
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.inputs import Inputs
from jaxavg.leastsq.sandwich import FullModel
from jaxavg.leastsq.spec import Spec
from jaxavg.leastsq.status import Status
from jaxavg.leastsq.uncertainty import Uncertainty
from jaxavg.reports.clusters import clustered

_LEAST_MODELS = 32  # with fewer, nearby numbers of models would not share a program
_NUMBERS = 2**22  # in the factors of the models that are fitted at once, p^2 for each

_MEANINGS = {
    "full": "from the model with every term. Those of a chosen or averaged model would understate "
    "the uncertainty.",
    "naive": "from the heaviest model, as if the data had not chosen it. They can understate the "
    "uncertainty by far.",
    "unconditional": "of the average, with the spread between models (Burnham and Anderson). They "
    "can understate the uncertainty.",
    "own": "as the estimator itself gives them. They can understate the uncertainty.",
}


class _NoInterval(Exception):
    """The data give no interval at all, for the reason given."""


@dataclass(frozen=True, eq=False)
class Request:
    """Which intervals are wanted."""

    kind: str
    level: float
    clusters: np.ndarray | None  # (n,) the number of each row's
    cluster_name: str | None

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, KINDS)
        require_level(self.level)
        if self.clusters is not None and self.kind != "full":
            raise ValueError(f"kind={self.kind!r} assumes independent rows: cluster needs 'full'.")

    def meaning(self, family: str) -> str:
        """What is to follow the words "standard errors" in a report."""
        method = "(HC3) " * (self.kind == "full")
        if self.clusters is not None:
            of = f" of {self.cluster_name}" if self.cluster_name else ""
            method = f"(CR3, {len(np.unique(self.clusters)):,} clusters{of}) "
        is_classical = family != "gaussian" and self.kind in ("naive", "unconditional")
        return method + _MEANINGS[self.kind] + " They assume no overdispersion." * is_classical


@dataclass(frozen=True, eq=False)
class Inference:
    """The intervals of one fit. Each method also returns why any of them are absent."""

    estimator: Any
    fit: Fit
    spec: Spec
    rows: CompleteRows
    _known: dict[str, Uncertainty] = field(default_factory=dict)  # by kind

    def of_coefficients(self, request: Request, names: list[str]) -> tuple[np.ndarray, list[str]]:
        """(k, 3) se, lower and upper, led by the intercept's if there is one."""
        combinations = np.eye(1 + self.spec.p)[1 - self.spec.intercept :]
        limits, gaps = self._limits(
            request, combinations, lambda which: listing(np.array(names)[which])
        )
        if request.kind == "own" and self.spec.intercept and self.fit.intercept_se is None:
            limits[0] = np.nan
        return limits, gaps

    def of_predictor(self, request: Request, X: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """(rows, 2) lower and upper limits for the linear predictor, less any offset."""
        if request.kind == "own":
            raise ValueError("kind='own' has no covariances, which a prediction needs: use 'full'.")
        combinations = np.column_stack([np.full(len(X), self.spec.intercept), X])
        limits, gaps = self._limits(request, combinations, lambda which: "some rows")
        return limits[:, 1:], gaps

    def _limits(
        self, request: Request, combinations: np.ndarray, name: Callable[[np.ndarray], str]
    ) -> tuple[np.ndarray, list[str]]:
        try:
            uncertainty = self._uncertainty(request)
        except _NoInterval as reason:
            return np.full((len(combinations), 3), np.nan), [f"No intervals: {reason}."]
        unit = "row" if request.clusters is None else "cluster"
        reasons = {
            "the columns are collinear (aliased)": uncertainty.is_aliased(combinations),
            f"a single {unit} determines the estimate (leverage 1)": uncertainty.is_fragile(
                combinations
            ),
        }
        gaps = [
            f"No interval for {name(which)}: {why}."
            for why, which in reasons.items()
            if which.any()
        ]
        return np.column_stack(uncertainty.limits(combinations, request.level)), gaps

    def _uncertainty(self, request: Request) -> Uncertainty:
        if (kind := request.kind) != "full":
            if kind not in self._known:
                self._known[kind] = self._of_estimate(kind)
            return self._known[kind]
        if request.clusters is None:
            return self._full.uncertainty
        return clustered(self._full, self.rows.inputs.X, request.clusters)

    def _of_estimate(self, kind: str) -> Uncertainty:
        inputs, smoothed = self.rows.inputs, unlisted(self.estimator, self.spec)
        if kind != "unconditional" or smoothed is None:
            return _of_fit(kind, self.fit, self.spec, inputs)
        found = _assessed(_Assess(kind, smoothed=smoothed), self.spec, inputs)
        # Chains that run again need not end at the same mean.
        return found._replace(theta=np.append(found.theta[0], np.asarray(self.fit.coef)))

    @cached_property
    def _full(self) -> FullModel:
        return _full_model(self.spec, self.rows)


@estimator
class _Assess:
    """No estimate: it carries a computation through the shared shapes, in `Fit.extra`."""

    kind: str
    weights: Any = None  # (m,)
    matrix: Any = per_column(default=None)
    smoothed: Any = None

    def estimate(self, data: Data) -> Fit:
        result: Any
        if self.smoothed is not None:
            result, status = over_every_model(self.smoothed, data)
        elif self.matrix is None:
            result, status = of_full_model(data.problem)
        else:
            result, status = uncertainty_of(self.kind, data.problem, self.matrix > 0, self.weights)
        return Fit(jnp.zeros(data.p), jnp.zeros(()), status=status, extra={"result": result})


def _full_model(spec: Spec, rows: CompleteRows) -> FullModel:
    n = np.count_nonzero(rows.counted)
    if spec.p + spec.intercept >= n:
        raise _NoInterval(
            f"the full model has {spec.p + spec.intercept} coefficients and only {n} rows"
        )
    # Intervals do not depend on the terms, so all formulas of about one size share a program.
    plain = Spec.build(spec.p, spec.intercept, family=spec.family)
    uncertainty, inverse, root_weight, residuals = _assessed(_Assess("full"), plain, rows.inputs)
    inverse, real = inverse[: 1 + spec.p, : 1 + spec.p], slice(len(rows.counted))
    return FullModel(_unpadded(uncertainty, spec.p), inverse, root_weight[real], residuals[real])


def _of_fit(kind: str, fit: Fit, spec: Spec, inputs: Inputs) -> Uncertainty:
    """For any kind but "full"."""
    fit = jax.device_get(fit)
    if kind == "own":
        return own_uncertainty(fit)
    single = tuple((j,) for j in spec.order[len(spec.kept) :].tolist())
    spec = replace(spec, terms=single, margins=(), max_terms=None)
    used = np.flatnonzero(fit.weights) if kind == "unconditional" else np.argmax(fit.weights)[None]
    size = rounded_up(len(used), _LEAST_MODELS) if len(used) > 1 else 1
    size = min(size, 1 + _NUMBERS // rounded_up(spec.p, 1) ** 2)
    blocks = [used[first : first + size] for first in range(0, len(used), size)]
    shares = np.array([fit.weights[block].sum() for block in blocks]) / fit.weights[used].sum()

    def of_block(block: np.ndarray, share: float) -> Uncertainty:
        spare = size - len(block)
        matrix = np.pad(fit.models[block], ((0, spare), (0, 0)), "edge")
        assess = _Assess(kind, np.pad(fit.weights[block] / share, (0, spare)), matrix)
        return _unpadded(_assessed(assess, spec, inputs), spec.p)

    return _mixed(list(map(of_block, blocks, shares, strict=True)), shares)


def _mixed(parts: list[Uncertainty], shares: np.ndarray) -> Uncertainty:
    """A mixture's covariance is the mean of its parts', plus the spread between them."""
    theta = shares @ np.array([part.theta for part in parts])
    covariance = sum(
        share * (part.covariance + np.outer(part.theta - theta, part.theta - theta))
        for part, share in zip(parts, shares, strict=True)
    )
    return parts[0]._replace(theta=theta, covariance=covariance, variances=None)


def _assessed(assess: _Assess, spec: Spec, inputs: Inputs) -> Any:
    fit = fit_compiled(assess, spec, inputs)
    if status := Status(int(np.asarray(fit.status))):
        lead = "the full model cannot be fitted. " * (assess.kind == "full")
        raise _NoInterval(lead + status.message.rstrip("."))
    return jax.tree.map(lambda a: np.asarray(a, float), fit.extra["result"])


def _unpadded(uncertainty: Uncertainty, p: int) -> Uncertainty:
    added = len(uncertainty.x_mean) - p
    return jax.tree.map(lambda a: a[tuple(slice(size - added) for size in a.shape)], uncertainty)
