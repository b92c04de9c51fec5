"""From the `models` argument to the kind of `Candidates` that fits them."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxavg.backend.in_trace import shared
from jaxavg.backend.pytrees import is_traced
from jaxavg.candidates.base import Candidates
from jaxavg.candidates.likelihood import Likelihood
from jaxavg.candidates.listed import Listed
from jaxavg.candidates.models import (
    LIKELIHOOD_TERMS,
    Models,
    all_subsets,
    check_limit,
    columns_of,
    freeze,
    lists_small_subsets,
    model_matrix,
    respects_margins,
    terms_of,
)
from jaxavg.candidates.nested import Nested
from jaxavg.candidates.subsets import Subsets
from jaxavg.leastsq.problem import Problem
from jaxavg.leastsq.spec import Spec


def candidates_of(problem: Problem, models: Models) -> Candidates:
    """Fit the candidates that `models` names, in the problem's family."""
    if is_traced(models):
        return _computed(problem, jnp.asarray(models))
    return _named(problem, freeze(models))


@shared  # estimators on the same models fit them once
def _named(problem: Problem, models: Models) -> Candidates:
    spec = problem.spec
    if models == "all" and spec.family == "gaussian" and not lists_small_subsets(spec):
        return Subsets(problem)
    if models == "nested":
        problem.factor  # noqa: B018  (data that are too wide are refused before the matrix is made)
        kind = Nested if spec.family == "gaussian" else Likelihood
        # Model j ends with term j, which must not be padding. Model 0 has no free term.
        admissible = jnp.append(True, problem.real_terms) & _few_enough(
            np.arange(len(spec.terms) + 1), spec
        )
        return kind(problem, model_matrix(models, spec), admissible)
    if models == "all":
        check_limit(
            models, spec, LIKELIHOOD_TERMS, f"family={spec.family!r}", "'nested' or Stepwise"
        )
        terms = all_subsets(spec)
        return listed(
            problem, columns_of(terms, spec), respects_margins(lambda which: terms[:, which], spec)
        )
    matrix = model_matrix(models, spec)
    first = np.unique(np.packbits(matrix, axis=1), axis=0, return_index=True)[1]
    counts = terms_of(spec.restore(matrix), spec).sum(axis=1)
    return listed(
        problem, matrix, np.isin(np.arange(len(matrix)), first) & _few_enough(counts, spec)
    )


def _few_enough(counts: np.ndarray, spec: Spec) -> np.ndarray:
    return counts <= (np.inf if spec.max_terms is None else spec.max_terms)


def _computed(problem: Problem, matrix: Array) -> Candidates:
    """A traced matrix cannot be refused, so a group enters if any of its columns is flagged."""
    spec = problem.spec
    terms = terms_of(matrix, spec)
    repeats = jnp.any(jnp.tril(jnp.all(terms[:, None] == terms, axis=-1), -1), axis=1)
    admissible = ~repeats & respects_margins(lambda which: terms[:, which], spec)
    return listed(problem, columns_of(terms, spec), admissible)


def listed(problem: Problem, matrix: Any, admissible: Any = np.True_) -> Listed:
    """The rows of `matrix`, which is in factor order."""
    kind = Listed if problem.spec.family == "gaussian" else Likelihood
    return kind(problem, matrix, admissible)
