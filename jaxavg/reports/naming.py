"""What reports call an estimator, and the models that it weighs."""

import dataclasses
import functools
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxavg.backend.pytrees import is_ours
from jaxavg.estimators.intervals import Intervals
from jaxavg.frames.encoding import Encoding
from jaxavg.frames.misread import listing
from jaxavg.leastsq.fit import Fit

_CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC", "qaic": "QAIC", "cp": "Cp", "cv": "CV"}


class Naming(NamedTuple):
    """Models go by their terms, or by their columns if the fit takes those singly."""

    labels: np.ndarray  # (p,) the name under which each column enters
    intercept: bool

    @classmethod
    def of(cls, encoding: Encoding, fit: Fit) -> Naming:
        models, same_term = np.asarray(fit.models), np.diff(encoding.term_of) == 0
        singly = fit.lam is not None or np.any(np.diff(models)[:, same_term])
        terms = [encoding.formula.labels[place] for place in encoding.term_of]
        labels = np.array(encoding.names if singly else terms, object)
        return cls(labels, encoding.formula.intercept)

    def terms(self, model: np.ndarray) -> list[str]:
        """The names of what a row of `Fit.models` holds."""
        return list(dict.fromkeys(self.labels[np.flatnonzero(model)]))

    def brief(self, model: np.ndarray) -> str:
        """A model's terms, by what it lacks if that is much shorter."""
        held, absent = self.terms(model), self.terms(model == 0)
        if not held:
            return "intercept only" if self.intercept else "no terms"
        if len(held) > 3 and not absent:
            return "every term"
        if len(held) > 3 and model[: np.count_nonzero(model)].all():
            return f"every term up to {held[-1]}"
        if len(held) > max(3, 2 * len(absent)):
            return f"every term but {', '.join(absent)}"
        return " + ".join(held)


def criterion_name(estimator: Any) -> str:
    """What a table calls `Fit.criterion`: with its usual name, if it has one."""
    if isinstance(estimator, Intervals):
        return criterion_name(estimator.estimator)
    is_usual = all(getattr(estimator, name, None) is None for name in ("penalty", "size"))
    rule = getattr(estimator, "criterion", "") if is_ours(type(estimator)) and is_usual else ""
    return f"Criterion ({_CRITERIA[rule]})" if rule in _CRITERIA else "Criterion"


def describe(value: Any, entry: str = "value") -> str:
    """The call that made an estimator, less the arguments that are at their defaults.

    An array is given by its length, in units of `entry`.
    """
    if isinstance(value, functools.partial):
        return describe(value.func)
    if callable(value) and is_ours(type(value)) and hasattr(value, "function"):
        return describe(value.function)  # it was declared continuous
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return f"{type(value).__name__}({', '.join(_arguments(value))})"
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, str) or not isinstance(value, Sized):
        return f"{value:g}" if isinstance(value, float) else repr(value)
    if isinstance(value, list | tuple) and any(map(_is_code, value)):
        return f"[{listing(map(describe, value))}]"
    return f"{len(value):,} {entry}" + "s" * (len(value) != 1)


def _is_code(value: object) -> bool:
    return callable(value) or dataclasses.is_dataclass(value)


def _arguments(estimator: Any) -> Iterator[str]:
    for field in dataclasses.fields(estimator):
        value, default = getattr(estimator, field.name), field.default
        is_default = value is default or (
            np.isscalar(value) and np.isscalar(default) and value == default
        )
        if field.init and field.repr and (field.name == "criterion" or not is_default):
            text = describe(value, "model" if field.name == "models" else "value")
            is_required = default is field.default_factory is dataclasses.MISSING
            yield text if is_required and not field.kw_only else f"{field.name}={text}"
