"""A fit's models from the best down, with their ranks and criteria."""

import numpy as np

from jaxavg.frames.rows import CompleteRows
from jaxavg.leastsq.factor import rank_tolerance
from jaxavg.leastsq.fit import Fit

_BLOCK = 2**20  # numbers in one block of rows


def criteria(fit: Fit) -> np.ndarray:
    """(m,) each model's own criterion, and NaN where the fit has one only for their average."""
    if fit.scores is not None:
        return np.asarray(fit.scores, float)
    is_single = len(fit.weights) == 1 and fit.criterion is not None
    return np.full(len(fit.weights), float(fit.criterion) if is_single else np.nan)


def deltas(fit: Fit) -> np.ndarray:
    """(m,) each model's criterion less the smallest."""
    values = criteria(fit)
    return values - np.fmin.reduce(values)


def best_first(fit: Fit) -> np.ndarray:
    """The places in `fit.models` of those that have weight, or competed with a criterion."""
    weights, values = np.asarray(fit.weights), criteria(fit)
    order = np.lexsort([values, -weights])
    return order[((weights > 0) | np.isfinite(values))[order]]


def ranks(fit: Fit, places: np.ndarray, rows: CompleteRows, intercept: bool) -> np.ndarray:
    """The rank, intercept included, of the models at these places."""
    if fit.k is not None:
        return np.asarray(fit.k)[places].astype(int)
    models = np.asarray(fit.models, bool)[places]
    held = models.any(axis=0)
    r = _triangle(rows, np.flatnonzero(held), intercept)
    norms = np.linalg.norm(r, axis=0)
    r = r / np.where(norms > 0, norms, 1)
    slopes = [np.linalg.matrix_rank(r[:, model], rank_tolerance()) for model in models[:, held]]
    return np.array(slopes, int) + intercept


def _triangle(rows: CompleteRows, columns: np.ndarray, intercept: bool) -> np.ndarray:
    """R of a QR factorisation of these columns, centred, without a copy of X."""
    X, counted = rows.inputs.X, np.flatnonzero(rows.counted)
    origin = X[counted[0], columns] * intercept  # a constant column becomes exactly 0
    r = np.empty((0, intercept + len(columns)))
    for part in np.array_split(counted, 1 + len(counted) * len(columns) // _BLOCK):
        block = np.hstack([np.ones((len(part), int(intercept))), X[np.ix_(part, columns)] - origin])
        r = np.linalg.qr(np.vstack([r, block]), mode="r")
    return r[int(intercept) :, int(intercept) :]
