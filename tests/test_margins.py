"""Interactions respect their margins, so no result depends on a factor's reference level."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from frames import sample
from numpy.testing import assert_allclose

import jaxavg as ja

DATA = sample().assign(
    y=lambda d: d.y + 0.8 * d.v * (d.g == "q") + 0.6 * (d.g == "r") * (d.h == "t")
)
# Each formula, and what each of its terms needs.
NEEDS = {
    "v*g + g:h + h": {"v:g": {"v", "g"}, "g:h": {"g", "h"}},
    "0 + h + g + v:g + v:h": {"g": {"h"}, "v:g": {"g"}, "v:h": {"h", "v:g"}},
}


def relevelled():
    return DATA.assign(g=pd.Categorical(DATA.g, list("qrp")), h=pd.Categorical(DATA.h, list("ts")))


def brute_force(right, terms):
    """BIC's weight and the fitted values of each admissible model, fitted as its own formula."""
    fits, start = {}, "0" if right.startswith("0") else "1"
    for chosen in itertools.product([False, True], repeat=len(terms)):
        held = list(itertools.compress(terms, chosen))
        if all(NEEDS[right].get(term, set()) <= set(held) for term in held):
            fit = (
                smf.ols(f"y ~ {' + '.join([start, *held])}", DATA).fit()
                if held or start == "1"
                else None
            )
            fits[tuple(held)] = (fit.fittedvalues, fit.model.rank) if fit else (0 * DATA.y, 0)
    n = len(DATA)
    bic = pd.Series(
        [n * np.log(np.mean((DATA.y - f) ** 2)) + k * np.log(n) for f, k in fits.values()]
    )
    weights = np.exp((bic.min() - bic) / 2)
    return dict(zip(fits, weights / weights.sum(), strict=True)), [f for f, _ in fits.values()]


@pytest.mark.optimised
@pytest.mark.parametrize("right", NEEDS)
def test_all_subsets_are_those_with_their_margins(right):
    for data in (DATA, relevelled()):
        result = ja.regress(ja.Smoothed("all", criterion="bic"), f"y ~ {right}", data)
        weights, fitted = brute_force(right, result.encoding.formula.labels)
        models = result.models(None)
        assert dict(zip(map(tuple, models.terms), models.weight, strict=True)) == pytest.approx(
            weights
        )
        assert len(result.fit.models) == 2 ** len(result.spec.terms)
        assert_allclose(result.fitted, list(weights.values()) @ np.array(fitted), atol=1e-10)


@pytest.mark.parametrize(
    "estimator", [pytest.param(ja.MMA("all"), marks=pytest.mark.slow), ja.Stepwise()]
)
def test_the_reference_level_does_not_matter(estimator):
    right = "v*g + g:h + h"
    first, second = (ja.regress(estimator, f"y ~ {right}", data) for data in (DATA, relevelled()))
    assert_allclose(first.fitted, second.fitted, atol=1e-8)
    for terms in first.models(None).terms:
        assert all(NEEDS[right].get(term, set()) <= set(terms) for term in terms)


@pytest.mark.parametrize(
    ("models", "right", "term", "needs"),
    [
        ("nested", "v:g + v", "v:g", "v"),
        ([["g"]], "0 + h + g", "g", "h"),
        ([["g:h"], ["g:k"]], "g:h + g:k", "g:k", "g:h"),
    ],
)
def test_a_model_whose_coding_lacks_its_margin_is_refused(models, right, term, needs):
    with pytest.raises(ValueError, match=f"'{term}'.*'{needs}'"):
        ja.regress(ja.Select(models), f"y ~ {right}", DATA)
