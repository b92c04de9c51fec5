"""Round concrete data up to a shared shape, so that nearby sizes share one compiled program.

Rows of weight 0 and columns of zeros change no estimate. They are cut off again in NumPy.
"""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxavg.backend.host import rounded_up
from jaxavg.backend.in_trace import is_tracing
from jaxavg.backend.programs import holds_users_code
from jaxavg.backend.pytrees import is_ours
from jaxavg.candidates.models import count_subsets
from jaxavg.estimators.base import Estimator
from jaxavg.leastsq.fit import Fit
from jaxavg.leastsq.inputs import Inputs
from jaxavg.leastsq.spec import Spec

_LEAST_COLUMNS = 16
# Past these, the padding of one fit can cost more than a tenth of a compile.
_MOST_COLUMNS, _MOST_NUMBERS = 128, 2**21
_MOST_FITS = 2**12  # binomial or Poisson models, each of which reads every row many times
_BY_MODEL = ("models", "weights", "separated", "k", "scores")
_ESTIMATES = ("coef", "inclusion", "inclusion_se", "se", "lower", "upper")
_BY_COLUMN = (*_ESTIMATES, "aliased", "models", "separated")


@dataclass(frozen=True)
class Padding:
    """From n rows and p columns to `rows` and `columns`."""

    n: int
    p: int
    rows: int
    columns: int

    @classmethod
    def for_call(cls, estimator: Estimator, spec: Spec, n: int) -> Padding | None:
        """None where the data must stay as they are, or padding would not pay."""
        p = spec.p
        # With hardly more rows than columns, estimators take other routes and have other limits.
        if n <= p + 2 or p == 0 or is_tracing():
            return None
        parts = _parts(estimator)
        if holds_users_code(estimator) or not suits(estimator, n, p):
            return None
        over_all = any(getattr(part, "models", None) == "all" for part in parts)
        if over_all and spec.family != "gaussian" and count_subsets(spec) > _MOST_FITS:
            return None
        # A matrix of models is tied to p, and each column would double "all".
        ordered = all(getattr(part, "models", "nested") == "nested" for part in parts)
        columns = _rounded_columns(spec) if ordered and p <= _MOST_COLUMNS else p
        return (
            cls(n, p, rounded_up(n), columns) if rounded_up(n) * columns <= _MOST_NUMBERS else None
        )

    def spec(self, spec: Spec) -> Spec:
        """Each added column is a term of its own, after the others."""
        added = tuple((j,) for j in range(self.p, self.columns))
        return replace(spec, p=self.columns, terms=spec.terms + added)

    def inputs(self, inputs: Inputs) -> Inputs:
        """The last row is repeated, with weight 0: zeros might not be a possible response."""
        X = np.pad(inputs.X, ((0, 0), (0, self.columns - self.p)))
        padded = jax.tree.map(
            lambda a: np.take(a, np.arange(self.rows), 0, mode="clip"), inputs._replace(X=X)
        )
        counts = np.arange(self.rows) < self.n
        return padded._replace(weight=counts * (1.0 if padded.weight is None else padded.weight))

    def estimator(self, estimator: Any) -> Any:
        """With the last entry repeated in each field that has one for each row or column."""
        changes = {}
        for field in fields(estimator):
            value, per = getattr(estimator, field.name), field.metadata.get("per")
            if is_dataclass(value):
                changes[field.name] = self.estimator(value)
            elif per and np.ndim(value):
                size = self.rows if per == "row" else self.columns
                changes[field.name] = np.take(value, np.arange(size), axis=-1, mode="clip")
        return replace(estimator, **changes) if changes else estimator

    def removed_from(self, fit: Fit) -> Fit:
        fit = jax.device_get(fit)
        cut = {
            name: a[..., : self.p] for name in _BY_COLUMN if (a := getattr(fit, name)) is not None
        }
        fit = replace(fit, **cut, fitted=fit.fitted[: self.n], residuals=fit.residuals[: self.n])
        if fit.path is not None:
            fit = replace(fit, path=fit.path._replace(coef=fit.path.coef[:, : self.p]))
        if len(fit.weights) > 1:  # each added column has added a nested model
            m = len(fit.weights) - (self.columns - self.p)
            cut = {name: a[:m] for name in _BY_MODEL if (a := getattr(fit, name)) is not None}
            fit = replace(fit, **cut)
        return jax.device_put(fit)


def _rounded_columns(spec: Spec) -> int:
    """A likelihood reads every column many times, so its columns go up in even steps."""
    if spec.family == "gaussian":
        return rounded_up(spec.p, _LEAST_COLUMNS)
    return spec.p + -spec.p % _LEAST_COLUMNS


def suits(estimator: Estimator, n: int, p: int) -> bool:
    """Whether its fields and sizes suit the real data. If not, it is to say so in real sizes."""
    return all(_fits(part, n, p) for part in _parts(estimator))


def _parts(estimator: Any) -> list[Any]:
    """The estimator, and those in its fields."""
    inner = [value for value in vars(estimator).values() if is_dataclass(value)]
    return [estimator, *(part for value in inner for part in _parts(value))]


def _fits(estimator: Any, n: int, p: int) -> bool:
    lengths = {"row": (n,), "column": (p,)}
    size, gap = (
        getattr(estimator, name, None) if is_ours(type(estimator)) else None
        for name in ("size", "gap")
    )
    return (
        (size or 0) <= p
        and 2 * (gap or 0) + 1 < n
        and all(
            np.shape(getattr(estimator, field.name))[-1:] in ((), lengths[field.metadata["per"]])
            for field in fields(estimator)
            if "per" in field.metadata
        )
    )
