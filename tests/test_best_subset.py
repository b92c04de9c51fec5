"""Best subset past 30 terms, where a model's code takes two words."""

from unittest.mock import patch

import jax
import numpy as np
import pytest
import reference as ref
from numpy.testing import assert_allclose
from selection_cases import answers, cases

import jaxavg as ja
from jaxavg.candidates import branch_and_bound

BIC = ja.Select("all", criterion="bic")


def by_leaps(p, max_terms=None):
    """The data, and the columns and the value of the least BIC."""
    case, leaps = cases()[f"terms{p}"], answers()[f"terms{p}"]["leaps"]
    scores = ref.information("bic", np.array(leaps["rss"]), np.arange(2, p + 2), 150)
    scores = scores[:max_terms]
    return case["X"], case["y"], leaps["columns"][scores.argmin()], scores.min()


@pytest.mark.parametrize("p", [33, *(pytest.param(p, marks=pytest.mark.slow) for p in (36, 41))])
def test_matches_leaps_in_two_orders(p):
    X, y, columns, least = by_leaps(p)
    for order in (np.arange(p), np.arange(p)[::-1]):
        fit = ja.fit(BIC, X[:, order], y)
        assert sorted(order[np.asarray(fit.coef) != 0]) == columns
        assert_allclose(fit.criterion, least)


@pytest.mark.slow
def test_ties_go_to_earlier_columns_in_either_word_in_float32():
    X, y, columns, _ = by_leaps(33)
    twins = [columns[0], columns[-1]]
    order = [*np.delete(np.arange(33), twins), *twins, *twins]
    with jax.enable_x64(False):
        fit = ja.fit(BIC, X[:, order], y)
    assert fit.coef.dtype == np.float32
    assert np.flatnonzero(fit.inclusion).tolist() == sorted(map(order.index, columns))


@pytest.mark.slow
def test_a_cap_on_the_terms_and_a_search_that_is_cut_short():
    X, y, columns, _ = by_leaps(41, max_terms=6)
    assert (
        np.flatnonzero(ja.fit(BIC, X, y, max_terms=6).coef).tolist() == columns != by_leaps(41)[2]
    )
    with (
        patch.object(branch_and_bound, "_MAX_VISITS", 2),
        pytest.raises(ja.FitError, match="gave up"),
    ):
        ja.fit(BIC, X[:, :31], y)


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match="limit of 30 free terms for best subset with so few rows"):
        ja.fit(BIC, *ref.random_data(0, 33, 31))
