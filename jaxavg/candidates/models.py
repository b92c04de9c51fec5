"""The `models` argument: which columns each candidate holds."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxavg.leastsq.spec import Spec

# "nested", "all", a matrix of zeros and ones, or (for `regress`) lists of term names.
Models = Any

LISTED_TERMS = 12  # up to here, a fit over "all" lists every model


def freeze(models: Models) -> Models:
    """Check `models` and make it hashable."""
    if isinstance(models, str):
        if models not in ("nested", "all"):
            raise ValueError(f"models must be 'nested', 'all' or a matrix, not {models!r}.")
        return models
    try:
        rows = np.asarray(models).tolist() if hasattr(models, "shape") else list(models)
        frozen = tuple(tuple(row) for row in rows if not isinstance(row, str))
    except TypeError:
        rows, frozen = [], ()
    if not frozen or len(frozen) != len(rows):
        raise ValueError(
            "models must be 'nested', 'all' or a concrete matrix with a row per model."
        )
    if names_terms(frozen):
        return frozen
    for i, row in enumerate(frozen):
        if len(row) != len(frozen[0]):
            raise ValueError(f"Row {i} of models has {len(row)} entries, unlike row 0.")
        for j, entry in enumerate(row):
            if entry not in (0, 1):
                raise ValueError(f"models holds {entry!r} in row {i}, column {j}: use 0 or 1.")
    return tuple(tuple(map(int, row)) for row in frozen)


def names_terms(models: Models) -> bool:
    """Whether frozen `models` lists term names, which only a formula can resolve."""
    return not isinstance(models, str) and all(isinstance(x, str) for row in models for x in row)


def model_matrix(models: Models, spec: Spec) -> np.ndarray:
    """(m, p) booleans in factor order, with the kept columns in every row."""
    terms = len(spec.terms)
    if models == "nested":
        return spec.term_of < np.arange(terms + 1)[:, None]
    if models == "all":
        return columns_of(bits(np.arange(2**terms), terms), spec)
    if names_terms(models) and any(models):
        raise ValueError("models lists term names: use `regress`, or a matrix of zeros and ones.")
    matrix = np.array(models, dtype=bool)
    if matrix.shape[1] != spec.p:
        raise ValueError(
            f"models has {matrix.shape[1]} columns, but X has {spec.p}. "
            "Give it one per column of X, and none for the intercept."
        )
    for term in spec.terms:
        split = np.flatnonzero(matrix[:, term].any(axis=1) != matrix[:, term].all(axis=1))
        if len(split):
            raise ValueError(
                f"Row {split[0]} of models splits the group of columns {list(term)}: "
                "take all of them or none."
            )
    return spec.arrange(matrix) | (spec.term_of < 0)


def sizes(models: Models, spec: Spec) -> list[int]:
    """The numbers of columns that the candidates have."""
    if models != "all":
        return np.unique(model_matrix(models, spec).sum(axis=1)).tolist()
    found = {len(spec.kept)}
    for term in spec.terms:
        found |= {size + len(term) for size in found}
    return sorted(found)


def is_vast(models: Models, spec: Spec) -> bool:
    """Whether the candidates are least-squares fits that are too many to list."""
    return models == "all" and len(spec.terms) > LISTED_TERMS and spec.family == "gaussian"


def check_limit(models: Models, spec: Spec, limit: int, method: str, alternative: str) -> None:
    """Refuse "all" over more than `limit` terms."""
    if models == "all" and len(spec.terms) > limit:
        raise ValueError(
            f"models='all' has a limit of {limit} free terms for {method}, but there are "
            f"{len(spec.terms)}. Move some to `keep`, join them in `groups`, or use {alternative}."
        )


def bits(index: Any, terms: int) -> Any:
    """(..., t) the terms of the models at these places in "all"."""
    return index[..., None] >> np.arange(terms) & 1 == 1


def columns_of(terms: Any, spec: Spec) -> Any:
    """(..., p) the columns of the models with these (..., t) terms, kept columns included."""
    xp = np if isinstance(terms, np.ndarray) else jnp
    always = xp.ones((*terms.shape[:-1], 1), bool)
    return xp.concatenate([always, terms], axis=-1)[..., spec.term_of + 1]


def preference(matrix: Any) -> Any:
    """(m,) each model's place in a tie: fewer columns first, then earlier columns."""
    xp = np if isinstance(matrix, np.ndarray) else jnp
    return xp.argsort(xp.lexsort([*~matrix.T[::-1], matrix.sum(axis=1)]))
