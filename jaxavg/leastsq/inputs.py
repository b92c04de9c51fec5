"""Turn what users pass into float arrays, or say what is wrong with it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxavg.backend.host import LARGE, as_floats
from jaxavg.backend.pytrees import is_traced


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


def check_values(X: Any, y: Any, weight: Any) -> None:
    """Raise if concrete data cannot be used."""
    check_finite(X=X, y=y)
    if weight is None:
        return
    check_finite(sample_weight=weight)
    if np.min(weight) < 0:
        raise ValueError(f"sample_weight is negative in row {np.argmin(weight)}: use 0 or more.")
    if np.max(weight) == 0:
        raise ValueError("sample_weight is zero in every row: give some rows a positive weight.")
