"""Sobol streams: their law, their standard errors, and cells that share a program."""

from functools import partial

import jax
import numpy as np
import pytest
from compiles import count_compiles
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxavg as ja
from jaxavg.dgps import bartlett, sobol
from jaxavg.montecarlo import derivative
from jaxavg.montecarlo.chunks import sum_by_stream
from jaxavg.montecarlo.experiment import Experiment
from jaxavg.montecarlo.metrics import as_metric
from jaxavg.montecarlo.padding import padded
from jaxavg.montecarlo.replication import trace_replication
from jaxavg.montecarlo.tally import Tally

KEY = jax.random.key(0)


@pytest.mark.parametrize(("dimensions", "bits"), [(sobol.DIMENSIONS, 7), (30, 20)])
def test_the_direction_numbers_are_scipys(dimensions, bits):
    """They are read from a private file. In Gray code, point 2^(b + 1) - 1 is direction b."""
    theirs = stats.qmc.Sobol(dimensions, scramble=False)
    for b, digits in enumerate(sobol.direction_numbers(dimensions)[:bits]):
        ours = (digits[:, None] >> np.arange(32) & 1) @ 0.5 ** np.arange(1, 33)
        theirs.fast_forward(2 ** (b + 1) - 1 - theirs.num_generated)
        assert_array_equal(ours, theirs.random(1)[0])


def test_a_scrambled_stream_stays_even():
    indices = 5 + sobol.STREAMS * np.arange(256, 512)
    normals = jax.vmap(lambda i: sobol.normals(sobol.Point(KEY, i), 40))
    uniform = special.ndtr(jax.jit(normals)(indices))
    assert_array_equal(np.sort(uniform * 256 // 1, axis=0).T, np.tile(np.arange(256), (40, 1)))
    assert len(np.unique(uniform[:, :2] * 16 // 1, axis=0)) == 256


def test_a_replication_has_exactly_the_law_of_bartletts_factor():
    """Over seeds, at one index. With n = 4 the rejection sampler refuses many first proposals."""

    def factor(key):
        return bartlett.sobol_factor(jax.random.fold_in(key, 70), sobol.Point(key, 70), 4, 2, 2, 2)

    factors = np.array(jax.jit(jax.vmap(factor))(jax.random.split(KEY, 20_000)))
    diagonal = stats.chi2.cdf(factors.diagonal(0, 1, 2) ** 2, [4, 3, 2, 1])
    uniform = np.hstack([diagonal, special.ndtr(factors[:, *np.triu_indices(4, 1)])])
    assert not np.tril(factors, -1).any()
    assert np.all(stats.kstest(uniform, "uniform").pvalue > 1e-3)
    assert_allclose(np.corrcoef(uniform.T), np.eye(10), atol=4 / 20_000**0.5)


SIZES = {"n": [12, 40, 90], "r2": [0.3, 0.8]}
HANSEN = ja.HansenDGP(n=12, alpha=1.0, r2=0.3)
PADDED = {"MMA": ja.MMA("nested"), "S-BIC": ja.Smoothed("nested", criterion="bic"), "OLS": ja.OLS()}


@pytest.mark.slow
def test_cells_of_several_sizes_share_a_program_and_it_never_shows():
    estimators = {**PADDED, "Cp": ja.Select("nested", criterion="cp")}
    options = {"metrics": ["in_sample", "prediction"], "reps": 1024, "keep_draws": True}
    with count_compiles() as names:
        study = ja.simulate(HANSEN, estimators, grid=SIZES, **options)
    assert sum("kernel" in name for name in names) == 1
    alone = ja.simulate(HANSEN, estimators, **options)
    assert_allclose(study.draws.loc[12, 0.3], alone.draws, rtol=1e-9)
    assert_array_equal(study.replay(99, n=12, r2=0.3).y, alone.replay(99).y)
    for (n, r2), row in study.table.query("estimator == 'OLS'").groupby(["n", "r2"]):
        dgp = ja.HansenDGP(n, 1.0, r2)
        exact = [dgp.model_risks(np.ones((1, dgp.width - 1), bool), m)[0] for m in row["metric"]]
        assert np.all(abs(row["value"] - exact) < 4 * row["se"])


@pytest.mark.parametrize(
    ("estimator", "metric", "kind", "widths"),
    [
        (ja.Select("nested", criterion="cv"), "coef", "threefry2x32", None),
        (ja.OLS(), lambda fit, sample: sample.n, "threefry2x32", None),
        (ja.OLS(), "size", "threefry2x32", [7, 10]),
        (ja.OLS(), "coef", "philox4x32", [7, 10]),
        (ja.OLS(), "coef", "threefry2x32", [10, 10]),
    ],
    ids=["reads rows", "a user's code", "counts zeros", "another key", "padded"],
)
def test_nothing_is_padded_where_that_could_show(estimator, metric, kind, widths):
    dgps = [ja.HansenDGP(n, 1.0, 0.3, m=7 if widths is None else None) for n in (12, 40)]
    dgps += [ja.HansenDGP(13, 1.0, 0.3, m=dgps[0].m)]
    cells = [Experiment.of(dgp, [estimator], [as_metric(metric)], (), None) for dgp in dgps]
    found = padded(cells, 100, jax.random.key(0, impl=kind))
    assert (found[0].sizes is None) == (widths is None)
    assert [cell.dgp.width for cell in found[:2]] == (widths or [7, 7])


EXAMPLE, PAIR = ja.LinearDGP(n=20, beta=[0.3]), {"AIC": ja.Select("nested"), "OLS": ja.OLS()}


def risk_of_aic(beta, n=20):
    """By quadrature over x'x and the slope's error, given which the RSS decides."""
    squares, error = np.linspace(0.05, 120, 1200)[:, None], np.linspace(-9, 9, 721)
    density = stats.chi2.pdf(squares, n) * stats.norm.pdf(error)
    kept = stats.chi2.cdf((beta * squares**0.5 + error) ** 2 / np.expm1(2 / n), n - 1)
    return np.average(kept * error**2 / squares + (1 - kept) * beta**2, weights=density)


def exact():
    """A mean, a ratio, a difference and a derivative."""
    aic, ols = risk_of_aic(0.3), 1 / 18
    return np.array([aic, aic / ols, aic - ols, (risk_of_aic(0.3001) - risk_of_aic(0.2999)) / 2e-4])


def estimates(slope=True, **options):
    """The values of those, and their standard errors."""
    plain = ja.simulate(EXAMPLE, PAIR, metrics="coef", **options)
    relative = ja.simulate(EXAMPLE, PAIR, metrics="coef", relative_to="OLS", **options)
    tables = [plain.table, relative.table, plain.compare("AIC", "OLS")]
    if slope:
        tables.append(ja.sensitivity(EXAMPLE, PAIR["AIC"], metric="coef", **options))
    return np.array([[table[column][0] for table in tables] for column in ("value", "se")])


def over_seeds(reps, sampling):
    """(2, 4, seeds) what `estimates` gives for 1,000 seeds, which this computes in one call."""
    streams = sobol.STREAMS if sampling == "auto" else reps

    def sums(key, beta):
        dgp = ja.LinearDGP(n=20, beta=beta)
        experiment = Experiment.of(dgp, PAIR.values(), [as_metric("coef")], (), None, sampling)
        terms = trace_replication(derivative.terms, experiment, key)
        aic, ols = sum_by_stream(terms, key, reps, streams, 1000)
        halves = aic._replace(moments=aic.moments.reshape(-1, 2, 5).sum(axis=0))
        return aic.corrected(derivative.score_weights(halves)[np.arange(streams) % 2]), ols.loss

    def with_slopes(seed):
        return jax.jvp(partial(sums, jax.random.key(seed)), [EXAMPLE.beta], [np.ones(1)])

    (aic, ols), (slope, _) = jax.device_get(jax.lax.map(with_slopes, np.arange(1000)))
    count = np.bincount(np.arange(reps) % streams)[:, None]
    pair, slopes = (Tally.between_streams(count, a.T, ols.T) for a in (aic, slope))
    return np.stack([pair.difference(0), pair.ratio(), pair.difference(1), slopes.difference(0)], 1)


def coverage(reps, sampling="auto"):
    value, se = found = over_seeds(reps, sampling)
    assert_allclose(found[..., 7], estimates(reps=reps, sampling=sampling, seed=7))
    return np.mean(abs(value - exact()[:, None]) < 2 * se, axis=1)


def test_both_samplings_give_the_exact_values_and_streams_give_smaller_errors():
    even, random = (estimates(False, reps=30_000, sampling=each) for each in ("auto", "random"))
    for value, se in (even, random):
        assert np.all(abs(value - exact()[:3]) < 4 * se)
    assert np.all(even[1] < random[1] / 1.5)


@pytest.mark.slow
def test_two_standard_errors_cover_the_truth():
    found = coverage(reps=3000)
    assert np.all((found >= 0.92) & (found <= 0.98)), found


@pytest.mark.slow
def test_with_few_replications_they_cover_as_those_of_independent_draws_do():
    assert_allclose(coverage(reps=100), coverage(reps=100, sampling="random"), atol=0.03)


@pytest.mark.parametrize("slope", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_random_sampling_gives_the_numbers_of_release_0_1(slope):
    found = estimates(slope, reps=200, seed=3, sampling="random")
    released = [
        [0.081365446533, 1.520355688, 0.027848070846, 0.19970844326],
        [0.0049027141488, 0.12663629625, 0.0042287407885, 0.025600077842],
    ]
    assert_allclose(found, np.array(released)[:, : 3 + slope], rtol=1e-9)


@pytest.mark.slow
def test_each_estimator_has_its_own_control_variate():
    dgp, key = ja.LinearDGP(n=50, beta=1 / np.arange(1, 9)), jax.random.key(0)
    nested, listed = ja.Select("nested"), ja.Select(np.tri(9, 8, -1))
    smoothed, ols = (ja.sensitivity(dgp, each, reps=8192)[:8] for each in (nested, listed))
    assert np.all(abs(smoothed["value"] - ols["value"]) < 4 * np.hypot(smoothed["se"], ols["se"]))
    assert smoothed["se"].mean() < ols["se"].mean()
    together = jax.jacrev(ja.risk)(dgp, {"nested": nested, "listed": listed}, key, reps=8192)
    assert_allclose(together["nested"].beta, smoothed["value"], rtol=1e-8)
    assert_allclose(together["listed"].beta, ols["value"], rtol=1e-8)
