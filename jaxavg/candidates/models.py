"""The `models` argument: which columns each candidate holds."""

from collections.abc import Callable
from math import comb
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.leastsq.spec import Spec

# "nested", "all", "sampled", a matrix of zeros and ones, or (for `regress`) lists of term names.
type Models = Any

LISTED_TERMS = 12  # up to here, a fit over "all" lists every model
LIKELIHOOD_TERMS = 16  # in a binomial or Poisson "all", which then takes about ten seconds
_LISTED_MODELS, _LISTED_NUMBERS = 2**18, 2**25  # in a list, which then takes about a gigabyte


def freeze(models: Models, may_sample: bool = False) -> Models:
    """Check `models` and make it hashable."""
    if isinstance(models, str):
        if models not in ("nested", "all") and not (may_sample and models == "sampled"):
            raise ValueError(
                f"models must be 'nested', 'all' or a matrix, not {models!r}. "
                "Bayes and Smoothed also take 'sampled'."
            )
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
    count = len(spec.terms)
    if models == "all":
        return columns_of(all_subsets(spec), spec)
    if models == "nested":
        terms = np.tri(count + 1, count, -1, dtype=bool)
    elif names_terms(models) and any(models):
        raise ValueError("models lists term names: use `regress`, or a matrix of zeros and ones.")
    else:
        matrix = np.array(models, dtype=bool)
        terms = terms_of(matrix, spec)
        _refuse_split_groups(matrix, terms, spec)
    _refuse_broken_margins(terms, spec, models == "nested")
    return columns_of(terms, spec)


def all_subsets(spec: Spec) -> np.ndarray:
    """(m, t) the terms of each model in "all", counting in binary with the first term lowest."""
    count = len(spec.terms)
    if spec.max_terms is None or not lists_small_subsets(spec):
        return bits(np.arange(2**count), count)
    subsets = np.zeros((1, count), bool)
    for term in range(count):
        with_room = subsets[subsets.sum(axis=1) < spec.max_terms]
        subsets = np.vstack([subsets, with_room | (np.arange(count) == term)])
    return subsets


def count_subsets(spec: Spec) -> int:
    """How many subsets have at most `max_terms` terms."""
    count = len(spec.terms)
    return (
        2**count
        if spec.max_terms is None
        else sum(comb(count, j) for j in range(spec.max_terms + 1))
    )


def lists_small_subsets(spec: Spec) -> bool:
    """Whether `max_terms` leaves so few subsets that "all" is a list of just those."""
    most = _LISTED_MODELS if spec.family == "gaussian" else 2**LIKELIHOOD_TERMS
    return spec.max_terms is not None and count_subsets(spec) <= min(
        most, _LISTED_NUMBERS // spec.p
    )


def terms_of(matrix: Any, spec: Spec) -> Any:
    """(m, t) the free terms of which each model (m, p), in the user's order, holds any column."""
    if matrix.ndim != 2 or matrix.shape[1] != spec.p:
        shape = f"{matrix.shape[1]} columns" if matrix.ndim == 2 else f"shape {matrix.shape}"
        raise ValueError(
            f"models has {shape}, but X has {spec.p} columns. Give it a row per model, "
            "a column per column of X, and none for the intercept."
        )
    xp = np if isinstance(matrix, np.ndarray) else jnp
    held = xp.pad(xp.cumsum(spec.arrange(matrix != 0), axis=1), ((0, 0), (1, 0)))
    ends = np.cumsum([len(spec.kept), *map(len, spec.terms)])
    return xp.diff(held[:, ends], axis=1) > 0


def _refuse_split_groups(matrix: np.ndarray, terms: np.ndarray, spec: Spec) -> None:
    lacking = columns_of(terms, spec) & ~spec.arrange(matrix) & (spec.term_of >= 0)
    for row, column in np.argwhere(lacking)[:1]:
        raise ValueError(
            f"Row {row} of models splits the group of columns "
            f"{list(spec.terms[spec.term_of[column]])}: take all of them or none."
        )


def _refuse_broken_margins(terms: np.ndarray, spec: Spec, nested: bool) -> None:
    for term, needs, binding in spec.margins:
        if binding and (broken := terms[:, term] & ~terms[:, needs]).any():
            name, needed = spec.term_names[term], spec.term_names[needs]
            where = "The nested order" if nested else f"Model {np.argmax(broken)}"
            remedy = "write it first in the formula" if nested else "add it to that model"
            raise ValueError(
                f"{where} takes {name!r} without {needed!r}, so its fit would depend on a factor's "
                f"reference level. {name!r} needs {needed!r}: {remedy}, or put it in `keep`."
            )


def respects_margins(holds: Callable[[np.ndarray], Any], spec: Spec) -> Any:
    """(...) whether each model holds every term that its terms need, and at most `max_terms`.

    `holds` maps (j,) terms to (..., j) flags, which say whether each model holds them.
    """
    allowed = np.True_
    if spec.max_terms is not None:
        allowed = holds(np.arange(len(spec.terms))).sum(axis=-1) <= spec.max_terms
    if spec.margins:
        term, needs, _ = np.array(spec.margins).T
        allowed &= ~(holds(term) & ~holds(needs)).any(axis=-1)
    return allowed


def needs_of(spec: Spec) -> np.ndarray:
    """(t, t) whether the row's term needs the column's."""
    needs = np.zeros((len(spec.terms),) * 2, bool)
    for term, needed, _ in spec.margins:
        needs[term, needed] = True
    return needs


def sizes(models: Models, spec: Spec) -> list[int]:
    """The numbers of columns that the candidates have."""
    if models != "all":
        return np.unique(model_matrix(models, spec).sum(axis=1)).tolist()
    found = {len(spec.kept)}
    for term in spec.terms:
        found |= {size + len(term) for size in found}
    return sorted(found)


def too_many_to_list(models: Models, spec: Spec) -> bool:
    """Whether the candidates are least-squares fits, and so many that a `Fit` shows only some."""
    many = len(spec.terms) > LISTED_TERMS and not lists_small_subsets(spec)
    return models == "all" and many and spec.family == "gaussian"


def check_limit(models: Models, spec: Spec, limit: int, method: str, alternative: str) -> None:
    """Refuse "all" over more than `limit` terms."""
    if models == "all" and len(spec.terms) > limit and not lists_small_subsets(spec):
        cap = (
            "set"
            if spec.max_terms is None
            else f"leave fewer than {count_subsets(spec):,} models by"
        )
        raise ValueError(
            f"models='all' has a limit of {limit} free terms for {method}, but there are "
            f"{len(spec.terms)}. Move some to `keep`, join them in `groups`, {cap} `max_terms`, "
            f"or use {alternative}."
        )


def bits(index: Any, terms: int | np.ndarray) -> Any:
    """(..., t) whether the models at these places in "all" hold the first t terms, or these."""
    return index[..., None] >> (np.arange(terms) if isinstance(terms, int) else terms) & 1 == 1


def columns_of(terms: Any, spec: Spec) -> Any:
    """(..., p) the columns of the models with these (..., t) terms, kept columns included."""
    xp = np if isinstance(terms, np.ndarray) else jnp
    always = xp.ones((*terms.shape[:-1], 1), bool)
    return xp.concatenate([always, terms], axis=-1)[..., spec.term_of + 1]


def preference(matrix: np.ndarray | Array) -> Any:
    """(m,) each model's place in a tie: fewer columns first, then earlier columns."""
    xp = np if isinstance(matrix, np.ndarray) else jnp
    return xp.argsort(xp.lexsort([*~matrix.T[::-1], matrix.sum(axis=1)]))
