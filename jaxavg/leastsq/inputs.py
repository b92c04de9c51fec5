"""Turn what users pass into float arrays, or say what is wrong with it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxavg.backend.host import LARGE, as_floats
from jaxavg.backend.pytrees import is_traced
from jaxavg.leastsq.families import is_count
from jaxavg.leastsq.status import FitError


def as_real(name: str, values: Any) -> Any:
    """`values` as floats: a JAX array if it is traced or a large one, and else a NumPy array."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        # In JAX, even a reshape of a small array would compile.
        on_device = is_traced(values) or (isinstance(values, jax.Array) and values.size >= LARGE)
        array = jnp.asarray(values) if on_device else np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(float) if on_device else as_floats(np.asarray(array))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a dense array of real numbers ({error}). For text, factors or "
            "missing values, use `regress` on a dataframe."
        ) from None


def as_vector(name: str, values: Any, rows: int) -> Any:
    array = as_real(name, values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.shape != (rows,):
        raise ValueError(
            f"{name} has shape {array.shape}, but X has {rows} rows: pass one value per row."
        )
    return array


def as_data(X: Any, y: Any, sample_weight: Any = None) -> tuple[Any, Any, Any]:
    """X (n, p), y (n,) and the weights (n,) or None, with their shapes checked."""
    X = as_real("X", X)
    X = X[:, None] if X.ndim == 1 else X
    if X.ndim != 2:
        raise ValueError(f"X has shape {X.shape}, but must be (n, p). Use jax.vmap for a batch.")
    if len(X) == 0:
        raise ValueError("X has no rows: pass at least one.")
    weight = None if sample_weight is None else as_vector("sample_weight", sample_weight, len(X))
    return X, as_vector("y", y, len(X)), weight


def check_finite(**arrays: Any) -> None:
    """Raise, naming the argument and the place, if a concrete array is not finite."""
    for name, array in arrays.items():
        bad = np.argwhere(~np.isfinite(array))
        if len(bad):
            place = ", ".join(f"{a} {i}" for a, i in zip(("row", "column"), bad[0], strict=False))
            raise ValueError(
                f"{name} holds {np.asarray(array)[tuple(bad[0])]} in {place}: NaN and infinity "
                "cannot be fitted. Drop or fill such values first."
            )


class Inputs(NamedTuple):
    """The arrays of one call, each with an entry for every row. Any but X and y may be None."""

    X: Any
    y: Any
    weight: Any = None
    offset: Any = None
    trials: Any = None

    @classmethod
    def checked(cls, X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any) -> Inputs:
        X, y, weight = as_data(X, y, sample_weight)
        offset = None if offset is None else as_vector("offset", offset, len(X))
        return cls(
            X, y, weight, offset, None if trials is None else as_vector("trials", trials, len(X))
        )

    def check_values(self, family: str) -> None:
        """Raise, naming the argument and the row, if concrete data cannot be used."""
        X, y, weight, offset, trials = self
        given = {"sample_weight": weight, "offset": offset, "trials": trials}
        check_finite(X=X, y=y, **{name: a for name, a in given.items() if a is not None})
        if weight is not None and np.min(weight) < 0:
            raise ValueError(
                f"sample_weight is negative in row {np.argmin(weight)}: use 0 or more."
            )
        if weight is not None and np.max(weight) == 0:
            raise ValueError(
                "sample_weight is zero in every row: give some rows a positive weight."
            )
        check_response(family, y, trials)


def check_response(
    family: str, y: Any, trials: Any, names: tuple[str, str] = ("y", "trials"), labels: Any = None
) -> None:
    """Raise unless y suits the family. Messages use these `names`, and `labels` for rows."""
    y, (response, total) = np.asarray(y), names

    def refuse(wrong: np.ndarray, name: str, values: np.ndarray, rule: str) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            place = row if labels is None else labels[row]
            raise FitError(
                f"{name} is invalid for family={family!r}: it is {values[row]:g} in row {place}. "
                + rule
            )

    if family == "poisson":
        refuse(
            y < 0, response, y, "A count or a rate cannot be negative: correct or drop such rows."
        )
    if family == "binomial" and trials is None:
        rule = (
            "This is not separation: recode it as 0 or 1, or pass counts of successes with trials=."
        )
        refuse((y != 0) & (y != 1), response, y, rule)
    elif family == "binomial":
        trials = np.asarray(trials)
        refuse(~is_count(trials), total, trials, "Pass the whole number of trials in each row.")
        refuse(
            ~is_count(y), response, y, f"With {total}, it must count successes, and not be a share."
        )
        refuse(
            y > trials + 0.5,
            response,
            y,
            f"That is more successes than {total}: correct such rows.",
        )
        if not trials.any():
            raise FitError(f"{total} is 0 in every row: some rows need a trial.")
