"""Sampled subsets against the sum over every subset."""

import jax
import numpy as np
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose
from selection_cases import awkward_cases, tangled

import jaxavg as ja

P = 7
BAYES = ja.Bayes("sampled")
fit = jax.jit(ja.fit, static_argnames=("keep", "groups", "max_terms"))


def check(found, expected):
    assert found.ok and found.inclusion_se.max() <= 0.005
    assert np.all(abs(found.inclusion - expected.inclusion) < 5 * found.inclusion_se + 1e-4)
    assert np.all(abs(np.r_[found.intercept, found.coef] - expected.mean) <= 0.05 * expected.sd)
    assert_allclose(np.r_[found.intercept_se, found.se], expected.sd, rtol=0.15)


@pytest.mark.parametrize("name", [name for name in awkward_cases(P) if name != "constant y"])
def test_matches_the_posterior_on_awkward_data(name):
    X, y = awkward_cases(P)[name]
    found, expected = fit(BAYES, X, y, seed=0), ref.posterior(X, y, ref.all_subsets(P), 40)
    check(found, expected)
    listed = np.asarray(found.models @ 2 ** np.arange(P))[found.weights > 0]
    assert len(set(listed)) == len(listed)
    assert_allclose(found.weights[found.weights > 0], expected.weights[listed], rtol=0.02)
    assert expected.weights[listed].sum() > 0.95


def test_the_seed_sets_the_draws_and_bad_data_end_the_chains():
    X, y = awkward_cases(P)["plain"]
    first, again, other = (fit(BAYES, X, y, seed=seed).inclusion for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert fit(BAYES, X, y * np.nan, seed=1).status == ja.Status.NOT_FINITE


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain", "every dummy", "few distinct rows", "near twin"])
def test_keep_groups_weights_and_a_cap(name):
    X, y = awkward_cases(13)[name]
    groups, weight = (0, 1, 2, 2, 2, 2, 2, 3, 4, 5, 5, 6, 7), 1.0 * (np.arange(40) % 7)
    terms = ref.all_subsets(7)[ref.all_subsets(7).sum(axis=1) <= 3]
    every = np.insert(terms, 3, True, axis=1)[:, groups]
    found = fit(BAYES, X, y, keep=(7,), groups=groups, sample_weight=weight, max_terms=3)
    check(found, ref.posterior(X, y, every, 34, 0.5, terms.sum(axis=1), (7,), weight))


@pytest.mark.slow
def test_interactions_need_their_margins_and_errors_are_unconditional():
    X, y = ref.random_data(2, 80, 4)
    data = pd.DataFrame(X, columns=list("abcd")).assign(y=y + 0.25 * X[:, 2] * X[:, 3])
    exact, sampled = (
        ja.regress(ja.Smoothed(models), "y ~ a + b * c * d", data) for models in ("all", "sampled")
    )
    gap = np.abs(sampled.fit.inclusion - exact.fit.inclusion)
    assert np.all(gap < 5 * sampled.fit.inclusion_se + 1e-4)
    ours, theirs = (result.tidy(kind="unconditional") for result in (sampled, exact))
    assert_allclose(ours["se"], theirs["se"], rtol=0.05)
    assert_allclose((ours["lower"] + ours["upper"]) / 2, sampled.coef)


@pytest.mark.slow
def test_the_smallest_exact_model_wins_smoothed_weights():
    for name, expected in [("exact fit", [0, 0, 1, 0, 0, -1, 0]), ("constant y", [0] * P)]:
        found = fit(ja.Smoothed("sampled"), *awkward_cases(P)[name])
        assert_allclose(np.c_[found.coef, found.inclusion].T, [expected, np.abs(expected)], 0, 1e-9)


@pytest.mark.slow
@pytest.mark.optimised
def test_twenty_terms_with_twins():
    X, y = tangled(3, 100, 20)
    X[:, 17], X[:, 11] = X[:, 4], X[:, 2] + 0.01 * X[:, 11]
    y = y + 2 * X[:, 4] + 2 * X[:, 2]
    found, exact = (ja.fit(ja.Bayes(models, prior=0.2), X, y) for models in ("sampled", "all"))
    assert found.inclusion_se.max() <= 0.005
    assert np.all(abs(found.inclusion - exact.inclusion) < 5 * found.inclusion_se + 1e-4)
    assert_allclose(found.se, exact.se, rtol=0.1)


@pytest.mark.slow
def test_errors_are_as_large_as_inclusion_se_says():
    X, y = awkward_cases(P)["plain"]
    fits = jax.vmap(lambda seed: ja.fit(ja.Bayes("sampled", draws=4000), X, y, seed=seed))(
        np.arange(100)
    )
    errors = fits.inclusion - ref.posterior(X, y, ref.all_subsets(P), 40).inclusion
    ratios = np.sqrt(np.mean(errors**2, axis=0) / np.mean(fits.inclusion_se**2, axis=0))
    assert_allclose(ratios, 1, atol=4 / 200**0.5)


@pytest.mark.slow
def test_chains_that_cannot_meet_fail():
    """Two sets of four columns each give y, and no column helps without the other three."""
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=3000), 100 * rng.normal(size=(2, 3000, 4))
    X = np.column_stack(noise - noise.mean(axis=2, keepdims=True)) + signal[:, None]
    y = signal + 0.1 * rng.normal(size=3000)
    with pytest.raises(ja.FitError, match=r"disagree.* Raise `draws`"):
        ja.fit(ja.Bayes("sampled", prior=1e-6, draws=5000), X, y)


def test_what_cannot_be_sampled_is_refused():
    X, y = ref.random_data(0, 300, 201)
    with pytest.raises(ValueError, match="limit of 200 free terms"):
        ja.fit(BAYES, X, y)
    with pytest.raises(ValueError, match="does not apply to family='poisson'"):
        ja.fit(ja.Smoothed("sampled"), X[:, :3], y**2, family="poisson")
    with pytest.raises(ValueError, match="Bayes and Smoothed also take 'sampled'"):
        ja.MMA("sampled")
    with pytest.raises(ja.DerivativeError, match="Use models='all'"):
        jax.make_jaxpr(jax.grad(lambda y: ja.fit(BAYES, X[:, :3], y).coef[0]))(y)
