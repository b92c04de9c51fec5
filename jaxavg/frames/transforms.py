"""The functions that a formula knows: formulaic's, mended where they miss their meaning."""

import builtins
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.transforms.hashed import md5_to_int

from jaxavg.frames.limits import check_size, check_width
from jaxavg.frames.table import on_levels

DECLARED = "jaxavg"  # the key of a `Declaration` in the `attrs` of a transform's result


class Declaration(NamedTuple):
    """How a transform asks for its result to be coded."""

    spans_intercept: bool
    contrasts: Contrasts = TreatmentContrasts()
    all_levels: bool = False  # whether levels that no row has still count


def C(
    data: Any,
    contrasts: Any = None,
    *,
    levels: Iterable[Any] | None = None,
    spans_intercept: bool = True,
) -> pd.Series:
    """`data` as a factor. `contrasts` is one of formulaic's, or a matrix with a row per level."""
    if contrasts is None or isinstance(contrasts, type):
        contrasts = (contrasts or TreatmentContrasts)()
    elif not isinstance(contrasts, Contrasts):
        contrasts = CustomContrasts(contrasts)
    column = pd.Series(data)
    if levels is None:
        column = column.astype("category")
    else:
        column = pd.Series(on_levels("it", column, list(levels)), column.index)
    # A matrix is used as it is, so it cannot stand in for the intercept.
    spans_intercept &= not isinstance(contrasts, CustomContrasts)
    column.attrs = {DECLARED: Declaration(spans_intercept, contrasts, levels is not None)}
    return column


def hashed(
    data: Any,
    levels: int,
    contrasts: Any = None,
    *,
    hash_func: Callable[[str], int] = md5_to_int,
    spans_intercept: bool = False,
) -> pd.Series:
    """A factor of each value's hash, modulo `levels`. Formulaic's ignores `hash_func`."""
    check_width("hashed", levels)
    buckets = pd.Series(data).map(lambda value: hash_func(str(value)) % levels, na_action="ignore")
    return C(buckets, contrasts, levels=range(levels), spans_intercept=spans_intercept)


def exp10(x: Any) -> Any:
    """10**x. Formulaic's is x**10."""
    return 10.0**x


def offset(*arguments: Any, **options: Any) -> NoReturn:
    """The parser has taken out every offset() that is in its place."""
    raise ValueError(
        "offset() takes one argument, and is a term of its own: y ~ x + offset(2 * a)."
    )


def lag(data: Any, offset: int = 1, *, k: int | None = None) -> Any:
    """The value `offset` rows earlier. Formulaic's manual calls that `k`."""
    table = pd.DataFrame(data) if np.ndim(data) > 1 else pd.Series(data)
    return table.shift(offset if k is None else k)


@dataclass(frozen=True)
class _Learning:
    """One of formulaic's transforms with state, which it takes from the rows that have no gap."""

    name: str
    __is_stateful_transform__ = True

    def __call__(self, data: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        transform, x = TRANSFORMS[self.name], np.asarray(pd.DataFrame(data).astype(float))
        if np.isinf(x).any():
            raise ValueError(f"{self.name} got an infinite value. Drop such rows, or use NaN.")
        known, x = ~np.isnan(x).any(axis=1), x.reshape(np.shape(data))
        if not _state:
            given = inspect.signature(transform).bind(x, *args, **options).arguments
            width = max(given.get("df") or 0, given.get("degree", 0))
            check_width(self.name, width)
            check_size(len(x), width, 1)
            transform(x[known], *args, _state=_state, **options)
            self._mend(_state, x[known], given.get("degree", 3))
        return transform(x, *args, _state=_state, **options)

    def _mend(self, state: dict[str, Any], x: np.ndarray, degree: int) -> None:
        """Correct or refuse the states from which formulaic builds a wrong basis."""
        if self.name == "bs":
            lower, upper, knots = state["lower_bound"], state["upper_bound"], sorted(state["knots"])
            if knots[0] < lower or knots[-1] > upper:
                raise ValueError(f"the knots must lie between the bounds, {lower} and {upper}.")
            # With many ties a quantile may fall on a bound, where the spline would then jump.
            inner = [knot for knot in knots if lower < knot < upper]
            state["knots"] = [lower] * (degree + 1) + inner + [upper] * (degree + 1)
        if state.get("cyclic") and len(state["knots"]) < 4:
            raise ValueError("a cyclic spline needs df=3 or more, or two inner knots.")
        if "alpha" in state and len(state["alpha"]) >= (distinct := len(np.unique(x))):
            raise ValueError(f"the degree must be below the number of distinct values, {distinct}.")


_STATEFUL = ("center", "scale", "standardize", "poly", "bs", "cr", "cs", "cc")
_TRANSFORMS = TRANSFORMS | {name: _Learning(name) for name in _STATEFUL}
_TRANSFORMS |= {"C": C, "factor": C, "hashed": hashed, "lag": lag, "offset": offset}
_TRANSFORMS |= {"exp10": exp10, "sqrt": np.sqrt}


def look_up(name: str, caller: Mapping[str, Any], is_called: bool) -> Any:
    """What a name that is no column means: the caller's own, else a transform or a builtin.

    A number of the caller's, such as `scale`, does not hide the function of that name.
    """
    own = caller.get(name)
    if name in caller and (callable(own) or not is_called) and own is not TRANSFORMS.get(name, ...):
        return own
    return _TRANSFORMS[name] if name in _TRANSFORMS else vars(builtins)[name]


def is_row_by_row(function: Any) -> bool:
    """Whether a function is sure to read nothing but one row of its arguments, and its state."""
    if isinstance(function, np.ufunc):
        return function.signature is None and function is getattr(np, function.__name__, None)
    known = (C, exp10, abs, np.where, TRANSFORMS["I"])
    return isinstance(function, _Learning) or any(function is other for other in known)


def unwrapped(result: Any) -> Any:
    """A result in formulaic's wrapper as a pandas object. A matrix keeps it, for its names."""
    if not isinstance(result, FactorValues):
        return result
    metadata, values = result.__formulaic_metadata__, result.__wrapped__
    if metadata.encoder is not None:
        raise ValueError("a function has its own encoder. Put C() in the formula, around the call.")
    if metadata.kind.value == "categorical":
        return C(values)
    if isinstance(values, dict):
        values = pd.DataFrame(values)
        values.attrs = {DECLARED: Declaration(metadata.spans_intercept)}
    return result if isinstance(values, np.ndarray) else values
