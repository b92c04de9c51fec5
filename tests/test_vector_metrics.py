"""Metrics with an entry per column or model, grids over estimators, and summaries of draws."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiles import count_compiles
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxavg as ja
from jaxavg.montecarlo.summaries import summary

simulate = partial(ja.simulate, progress=False)

N, BETA, RHO, REPS = 25, np.array([0.8, 0.35, 0.0]), 0.6, 4000
DGP = ja.LinearDGP(n=N, beta=BETA, rho=RHO)
AFTER_AIC = ja.Intervals(ja.Select("nested", penalty=2.0), kind="naive", level=0.9)
NAIVE = {"AIC": AFTER_AIC, "OLS": ja.Intervals(ja.OLS(), kind="naive", level=0.9)}
VECTORS = ["bias", "squared_error", "inclusion", "coverage", "length", "rejection"]


def own(fit, sample):
    return {"total": jnp.sum(fit.coef), "ends": fit.coef[::2]}


@pytest.fixture(scope="module")
def study():
    grid = {"sigma": [1.0, 1.5], "AIC.penalty": [2.0, 5.0]}
    options = {"relative_to": "OLS", "keep_draws": True}
    return simulate(DGP, NAIVE, grid=grid, metrics=[*VECTORS, own], reps=REPS, **options)


def by_hand(sigma, penalty, reps=3000):
    """Each metric's (reps, 3) draws after nested selection, from raw rows."""
    rng, found = np.random.default_rng(3), []
    root = np.linalg.cholesky(RHO ** abs(np.subtract.outer(range(3), range(3))))
    critical = stats.t.ppf(0.95, N - np.arange(4))
    for _ in range(reps):
        X = rng.normal(size=(N, 3)) @ root.T
        y = X @ BETA + sigma * rng.normal(size=N)
        fits = [np.linalg.lstsq(X[:, :k], y)[0] for k in range(4)]
        rss = np.array([np.sum((y - X[:, :k] @ b) ** 2) for k, b in enumerate(fits)])
        k = np.argmin(N * np.log(rss) + penalty * np.arange(4))
        se = np.sqrt(rss[k] / (N - k) * np.diag(np.linalg.inv(X[:, :k].T @ X[:, :k])))
        b, half = (np.pad(part, (0, 3 - k)) for part in (fits[k], critical[k] * se))
        error = b - BETA
        found.append([error, error**2, b != 0, abs(error) <= half, 2 * half, abs(b) > half])
    return dict(zip(VECTORS, np.swapaxes(found, 0, 1), strict=True))


@pytest.fixture(scope="module")
def loop():
    return by_hand(sigma=1.5, penalty=5.0)


def last_cell(table):
    return table[(table["sigma"] == 1.5) & (table["AIC.penalty"] == 5)].query("estimator == 'AIC'")


@pytest.mark.parametrize("metric", VECTORS)
def test_means_match_a_loop_on_raw_rows(study, loop, metric):
    rows = [f"{metric}[{j}]" for j in range(3)]
    ours = study.draws.loc[(1.5, 5.0)].xs("AIC", axis=1, level="estimator")[rows].to_numpy()
    margin = 4 * np.hypot(stats.sem(ours), stats.sem(loop[metric]))
    assert np.all(abs(ours.mean(axis=0) - loop[metric].mean(axis=0)) <= margin)


@pytest.mark.parametrize("statistic", ["sd", "median", 0.9])
def test_summaries_match_the_loop_and_numpy(study, loop, statistic):
    def compute(x):
        share = 0.5 if statistic == "median" else statistic
        return x.std(axis=0, ddof=1) if statistic == "sd" else np.quantile(x, share, axis=0)

    table = study.summarise("bias", statistic)
    assert list(table) == list(study.table)
    ours, rng = last_cell(table), np.random.default_rng(0)
    draws = study.draws.loc[(1.5, 5.0)].xs("AIC", axis=1, level="estimator").filter(like="bias")
    assert_allclose(ours["value"], compute(draws.to_numpy()), atol=1e-12)
    their_se = np.std([compute(rng.choice(loop["bias"], 3000)) for _ in range(100)], axis=0)
    gap = abs(ours["value"] - compute(loop["bias"]))
    assert np.all(gap <= 4 * np.hypot(ours["se"], their_se) + 1e-12)


def test_the_naive_interval_of_ols_covers_at_its_level(study):
    value, se = (study.pivot("coverage", column)["OLS"] for column in ("value", "se"))
    assert np.all(abs(value - 0.9) < 4 * se)
    size = study.pivot("rejection[2]")["OLS"]
    assert_allclose(size, 1 - study.pivot("coverage[2]")["OLS"])


def test_rows_are_named_by_entry_and_key(study):
    assert study.metrics[:4] == ["bias[0]", "bias[1]", "bias[2]", "squared_error[0]"]
    assert study.metrics[-3:] == ["total", "ends[0]", "ends[1]"]
    draws = study.draws
    assert_allclose(draws["ends[0]"], draws["bias[0]"] + BETA[0])
    assert_allclose(
        draws["total"], sum(draws[f"bias[{j}]"] for j in range(3)) + BETA.sum(), atol=1e-12
    )
    assert study.pivot("own").index.names == ["sigma", "AIC.penalty", "metric"]
    assert_array_equal(study.pivot("bias").xs("bias[1]", level="metric"), study.pivot("bias[1]"))


def test_relative_to_divides_only_what_has_a_scale(study):
    means = study.draws.groupby(["sigma", "AIC.penalty"]).mean()
    for row in study.metrics:
        is_divided = not row.startswith(("bias", "inclusion", "coverage", "rejection"))
        expected = means[row].div(means[row]["OLS"], axis=0) if is_divided else means[row]
        assert_allclose(study.pivot(row), expected, rtol=1e-8, atol=1e-12)
    assert "length, relative to OLS:" in str(study)
    assert "\ncoverage: mean" in str(study)


def test_one_entry_is_compared_and_is_a_risk(study):
    covered = study.pivot("coverage[1]")
    gap = study.compare("AIC", "OLS", "coverage[1]")
    assert_allclose(gap["value"], covered["AIC"] - covered["OLS"])
    risk = ja.risk(DGP, AFTER_AIC, jax.random.key(0), reps=REPS, metric="coverage[1]")
    assert_allclose(risk, covered["AIC"].iloc[0])


def test_coverage_has_no_derivative_in_the_coefficients():
    with pytest.raises(ja.DerivativeError, match=r"Coverage jumps.*steps"):
        jax.eval_shape(
            jax.grad(partial(ja.risk, reps=10, metric="coverage[1]")),
            *(DGP, AFTER_AIC, jax.random.key(0)),
        )


@ja.continuous
def own_length(fit, sample):
    return fit.upper[1] - fit.lower[1]


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["coverage[1]", own_length])
def test_sensitivity_of_an_entry_matches_differences(metric):
    find = partial(ja.sensitivity, DGP, AFTER_AIC, reps=100_000, metric=metric)
    score = find(steps={"beta": 0.05}).set_index("parameter").loc["sigma"]
    wider, narrower = (
        simulate(replace(DGP, sigma=s), {"": AFTER_AIC}, reps=100_000, metrics=metric).table.iloc[0]
        for s in (1.05, 0.95)
    )
    assert score["method"] == "score"
    margin = 4 * np.hypot(score["se"], np.hypot(wider["se"], narrower["se"]) / 0.1)
    assert abs(score["value"] - (wider["value"] - narrower["value"]) / 0.1) < margin


def test_replay_needs_only_the_fields_of_the_dgp(study):
    sample = study.replay(5, sigma=1.5)
    error = np.linalg.lstsq(sample.X, sample.y)[0][0] - BETA[0]
    assert_allclose(study.draws.loc[(1.5, 5.0, 5), ("bias[0]", "OLS")], error)
    with pytest.raises(ValueError, match=r"replay\(0, sigma=1.0\)"):
        study.replay(5, **{"AIC.penalty": 2.0})


def test_a_list_of_cells_shares_one_program_and_the_best_model_divides_only_risks():
    estimators = {"S.1": ja.Smoothed("nested", penalty=2.0), "S": ja.Select("nested")}
    cells = [{"S.1.penalty": 1e4}, {"S.1.penalty": 0.0, "sigma": 2.0}, {"beta": [1, 1, 1]}]
    options = {"metrics": ["weights", "coef"], "relative_to": "best_model", "keep_draws": True}
    with count_compiles() as compiled:
        found = simulate(DGP, estimators, grid=cells, reps=200, **options)
    assert sum("kernel" in name for name in compiled) == 1
    assert found.pivot("coef").index.tolist() == [
        (1e4, 1.0, "[0.8, 0.35, 0.0]"),
        (0.0, 2.0, "[0.8, 0.35, 0.0]"),
        (2.0, 1.0, "[1, 1, 1]"),
    ]
    weights = found.pivot("weights").to_numpy().reshape(3, 4, 2)
    assert_allclose(weights.sum(axis=1), 1)
    assert_allclose(weights[0, :, 0], [1, 0, 0, 0], atol=1e-12)
    assert weights[1, :, 0].argmax() == 3
    # The empty model, whose loss is the sum of squares of beta, is far from the best.
    assert found.pivot("coef")["S.1"].iloc[0] > 3
    assert found.draws.shape == (600, 10)
    figure = found.plot(metric="coef")
    assert (len(figure.axes), figure.get_supxlabel()) == (1, "S.1.penalty (with sigma, beta)")


@ja.estimator
class Sometimes:
    """It has no interval for column 0 where that estimate is above the truth."""

    def estimate(self, data):
        coef = jnp.linalg.solve(data.gram, data.cross)
        half = jnp.array([jnp.where(coef[0] > BETA[0], np.nan, 9.0), np.inf, 0.0])
        return ja.Fit(coef, lower=coef - half, upper=coef + half)


def test_a_missing_interval_is_a_failure_of_its_entry_alone():
    with pytest.warns(UserWarning, match="failed in"):
        found = simulate(DGP, {"": Sometimes()}, metrics="coverage", reps=200, keep_draws=True)
    assert found.table["value"].tolist() == [1, 1, 0]
    assert 70 < found.table["failed"][0] < 130
    assert found.table["failed"][1:].tolist() == [0, 0]
    assert found.summarise("coverage", "median")["failed"].equals(found.table["failed"])


def test_a_failed_fit_is_no_answer_to_a_yes_or_no_metric():
    def fails_if_positive(X, y):
        return jnp.where(y[:1] > 0, np.nan, 1.0)

    with pytest.warns(UserWarning, match="failed in"):
        dgp, estimators = ja.LinearDGP(n=5, beta=[1]), {"": fails_if_positive}
        found = simulate(dgp, estimators, metrics=lambda fit, _: fit.coef[0] > 0, reps=100)
    assert found.table["value"][0] == 1


def test_errors_of_summaries_on_independent_draws_are_the_textbook_ones():
    draws = np.random.default_rng(1).normal(size=(5000, 100))
    draws[::50] = np.nan
    tail = stats.norm.pdf(stats.norm.ppf(0.9))
    for statistic, unit in {"sd": 0.5**0.5, "median": (np.pi / 2) ** 0.5, 0.9: 0.3 / tail}.items():
        _, se, count = summary(statistic, draws, has_streams=False)
        assert_allclose(se.mean(), unit / 4900**0.5, rtol=0.05)
        assert np.all(count == 4900)


def test_summaries_of_too_few_or_equal_draws():
    draws = np.array([[1, np.nan, 2], [1, np.nan, np.inf], [1, np.nan, np.nan]])
    assert_array_equal(summary("sd", draws, True), [[0, np.nan, np.nan]] * 2 + [[3, 0, 1]])
    assert_array_equal(summary(0.5, draws, False)[:2], [[1, np.nan, 2], [0, np.nan, np.nan]])
    assert np.isnan(summary(0.999, np.arange(100.0)[:, None], False)[1])


@pytest.mark.slow
def test_errors_of_summaries_under_sobol_streams_match_the_spread_over_seeds():
    options = {"metrics": ["bias[0]", "coef"], "keep_draws": True}
    estimators = {"AIC": ja.Select("nested"), "OLS": ja.OLS()}
    studies = [simulate(DGP, estimators, reps=2048, seed=seed, **options) for seed in range(200)]
    for statistic in ("sd", "median", 0.1, 0.95):
        tables = [each.summarise(each.metrics, statistic) for each in studies]
        value, se = (np.array([table[name] for table in tables]) for name in ("value", "se"))
        # The spread over 200 seeds is itself uncertain by 5%.
        assert_allclose(np.sqrt(np.mean(se**2, axis=0)), value.std(axis=0, ddof=1), rtol=0.2)


def run(estimators=None, dgp=DGP, **options):
    return simulate(dgp, estimators or {"OLS": ja.OLS()}, reps=10**9, **options)


AIC = {"AIC": ja.Select("nested")}
BAD = {
    "'OLS': 'coverage' needs intervals.*Intervals": lambda: run(metrics="coverage"),
    "'WALS': 'length.0.' needs .*kind='own'": lambda: run({"WALS": ja.WALS()}, metrics="length[0]"),
    "no 'bias.3.'.* from 0 to 2": lambda: run(metrics="bias[3]"),
    "'coef' is one number": lambda: run(metrics="coef[0]"),
    r"must be one of .* not 'bias\[-1\]'": lambda: run(metrics="bias[-1]"),
    "more than one row named 'bias.1.'": lambda: run(metrics=["bias", "bias[1]"]),
    "'OLS': 'weights' needs one list": lambda: run(AIC | {"OLS": ja.OLS()}, metrics="weights"),
    "needs fixed candidates": lambda: run({"f": lambda X, y: X.T @ y}, metrics="weights"),
    "3 entries in the cell .* 2 entries in .* 'bias.0.'": lambda: run(
        metrics="bias", grid={"beta": [[1, 1, 1], [1, 1]]}
    ),
    "entries in the cell {'n': 50}": lambda: run(
        dgp=ja.HansenDGP(50, 1.0, 0.5), metrics="squared_error", grid={"n": [50, 150]}
    ),
    "'OLS': .* 1 entries for this estimator, and 4": lambda: run(
        AIC | {"OLS": ja.OLS()}, metrics=lambda fit, _: fit.weights
    ),
    "Flatten a matrix": lambda: run(metrics=lambda _, sample: sample.X),
    "not None": lambda: run(metrics=lambda fit, _: {"se": fit.se}),
    "the metric gives 3. Name one entry": lambda: ja.risk(
        DGP, ja.OLS(), jax.random.key(0), reps=5, metric="bias"
    ),
    "candidates have no intervals": lambda: run(NAIVE, metrics="length", relative_to="best_model"),
    "those of 'AIC' differ between cells": lambda: run(
        AIC, grid={"AIC.models": ["nested", "all"]}, relative_to="best_model"
    ),
    r"one of the labels \['OLS'\]": lambda: run(grid={"MMA.penalty": [1]}),
    "as in 'AIC.penalty'": lambda: run(AIC, grid={"penalty": [1]}),
    "fields there are .*'level', 'models'": lambda: run(NAIVE, grid={"AIC.lam": [1]}),
    "field of your own class": lambda: run({"f": lambda X, y: X.T @ y}, grid={"f.rows": [1]}),
    "one field twice": lambda: run(NAIVE, grid=[{"AIC.penalty": 1, "AIC.estimator.penalty": 2}]),
    "penalty must be": lambda: run(AIC, grid={"AIC.penalty": [2, -1]}),
    "repeats the cell": lambda: run(grid=[{"sigma": 1}, {"rho": RHO}]),
    "or a list of cells": lambda: run(grid=["sigma"]),
    "grid has 0 cells": lambda: run(grid=[]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_before_the_run(message):
    with count_compiles() as compiled, pytest.raises(ValueError, match=message):
        BAD[message]()
    assert not any("kernel" in name for name in compiled)
