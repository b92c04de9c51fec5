"""g-prior averaging against BMS's table, and against a posterior computed model by model."""

from functools import cache
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose
from selection_cases import awkward_cases

import jaxavg as ja
from jaxavg.candidates import models, streamed

fit = jax.jit(ja.fit, static_argnames=("intercept", "keep", "groups", "max_terms"))


@pytest.mark.optimised
def test_gives_the_table_that_bms_publishes_for_the_attitude_data():
    data = pd.read_csv(Path(__file__).parent / "data" / "attitude.csv", comment="#")
    table = ja.regress(ja.Bayes("all"), "rating ~ .", data).tidy(kind="own")[1:]
    inclusion = [0.9996351, 0.1737658, 0.4056392, 0.1665853, 0.1535886, 0.2129325]
    mean = [0.684449094, -0.011854183, 0.096481513, 0.010567022, 0.001034563, -0.026686161]
    sd = [0.13038429, 0.06143387, 0.15135419, 0.08355244, 0.05465097, 0.09133894]
    assert_allclose(table["inclusion"], inclusion, rtol=0, atol=5e-8)
    assert_allclose(table["estimate"], mean, rtol=0, atol=5e-10)
    assert_allclose(table["se"], sd, rtol=0, atol=5e-9)


def check(found, expected):
    assert_allclose(found.inclusion, expected.inclusion, atol=1e-8)
    assert_allclose(np.r_[found.intercept, found.coef], expected.mean, 1e-6, 1e-9)
    assert_allclose(found.se, expected.sd[1:], 1e-6, 1e-9)
    # The intercept's variance is a sum of covariances, which for near twins are huge and cancel.
    rounding = np.finfo(float).eps * expected.largest_covariance
    assert_allclose(found.intercept_se**2, expected.sd[0] ** 2, 1e-6, rounding)


@cache
def in_blocks(**options):
    """The route for many terms, with its sizes turned down."""

    def run(*arguments):
        with (
            patch.object(models, "LISTED_TERMS", 1),
            patch.multiple(streamed, _LEVELS=2, _ROOTS=1),
        ):
            return ja.fit(*arguments, **options)

    return jax.jit(run)


@pytest.mark.parametrize("name", [name for name in awkward_cases(6) if name != "constant y"])
def test_blocks_give_the_posterior_on_awkward_data(name):
    X, y = awkward_cases(6)[name]
    estimator = ja.Bayes("all", g=12, prior=0.3)
    if name == "few distinct rows":
        estimator = ja.Bayes("all", g=1e4, prior=0.8)
    expected = ref.posterior(X, y, ref.all_subsets(6), estimator.g, estimator.prior)
    check(in_blocks()(estimator, X, y), expected)


def test_a_constant_response_leaves_the_smallest_model_heaviest():
    found = in_blocks()(ja.Bayes("all", g=12, prior=0.3), *awkward_cases(6)["constant y"])
    assert not found.models[0].any()
    assert_allclose(
        np.r_[found.intercept, found.coef, found.se], np.r_[3, np.zeros(12)], atol=1e-12
    )


@pytest.mark.parametrize(
    ("kind", "intercept"),
    [
        ("nested", True),
        pytest.param("listed", False, marks=pytest.mark.slow),
        pytest.param("blocks", True, marks=pytest.mark.slow),
    ],
)
def test_keep_groups_and_weights(kind, intercept):
    X, y = ref.random_data(1, 14, 8)
    X[:, 5] = X[:, 3] - X[:, 4]
    weight = np.random.default_rng(0).exponential(size=14) * (np.arange(14) != 2)
    options = {"keep": (1, 6), "groups": (0, 1, 2, 3, 3, 3, 4, 5), "intercept": intercept}
    terms = ref.nested(4) if kind == "nested" else ref.all_subsets(4)[:: 1 + 2 * (kind == "listed")]
    every = np.column_stack([terms, np.ones(len(terms), bool)])[:, [0, 4, 1, 2, 2, 2, 4, 3]]
    estimator = ja.Bayes({"listed": every, "blocks": "all"}.get(kind, kind), g="bric", prior=0.6)
    with patch.object(models, "LISTED_TERMS", 1 if kind == "blocks" else 12):
        found = ja.fit(estimator, X, y, sample_weight=weight, **options)
    expected = ref.posterior(X, y, every, 16, 0.6, terms.sum(1), (1, 6), weight, intercept)
    check(found, expected)
    assert_allclose(np.sort(found.weights)[-5:], np.sort(expected.weights)[-5:])


@pytest.mark.slow
def test_derivatives_match_finite_differences():
    X, y = ref.random_data(6, 20, 2)
    direction = np.random.default_rng(0).normal(size=(20, 2))

    def value(t):
        estimator = ja.Bayes("all", g=9 + t, prior=0.4 + t)
        with patch.object(models, "LISTED_TERMS", 1):
            moved = (X + t * direction)[:, [0, 1, 0, 1]]
            found = ja.fit(estimator, moved, y + t * direction[:, 1] ** 2)
        total = jnp.sum(found.coef + 2 * found.se + 3 * found.inclusion) + found.intercept_se
        return total, total

    slopes, values = jax.jit(jax.vmap(jax.grad(value, has_aux=True)))(np.array([0, 1e-6, -1e-6]))
    assert_allclose(slopes[0], (values[1] - values[2]) / 2e-6, rtol=1e-6)


@pytest.mark.slow
def test_a_study_needs_no_rows():
    dgp = ja.LinearDGP(n=10**9, beta=[1.0, 0.0, 0.0])
    study = ja.simulate(
        dgp, {"Bayes": ja.Bayes("all"), "WALS": ja.WALS()}, metrics="coef", reps=2000
    )
    bayes, wals = study.table["value"] * 10**9
    assert abs(bayes - 1) < 0.2 and 2 < wals < 2.6  # least squares has 3


@pytest.mark.slow
def test_unconditional_errors_sum_over_more_models_than_a_fit_lists():
    X, y = ref.random_data(5, 40, 13)
    every = ref.all_subsets(13)
    coefs, k, rss, breads = ref.fits(X, y + 1e7 * X[:, 0], every[1::2])  # with column 0
    w = np.exp(-ref.information("aic", rss, k, 40) / 2)
    w /= w.sum()
    variance = w @ (breads * (rss / (40 - k))[:, None] + (coefs - w @ coefs) ** 2)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y + 1e7 * X[:, 0])
    result = ja.regress(ja.Intervals(ja.Smoothed("all"), kind="unconditional"), "y ~ .", frame)
    assert result.fit.weights.sum() < 0.9
    assert_allclose(result.fit.se, variance[1:] ** 0.5, rtol=1e-6)
    assert_allclose(result.tidy()["se"], variance**0.5, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"g": "hyper"}, "'unit', 'bric'"),
        ({"g": 0}, "g must be above 0"),
        ({"prior": 1}, "prior must be between 0 and 1"),
        ({"draws": 100}, "draws is for models='sampled'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ja.Bayes("all", **options)
