"""Searches find the exact answers where there are some, and what a fine grid finds elsewhere."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from compiles import count_compiles
from scipy.integrate import quad
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import norm

import jaxavg as ja
from jaxavg.montecarlo.search import surface

pytestmark = pytest.mark.filterwarnings("error")

# With one column, sqrt(N) times the OLS estimate is normal with mean t and variance 1.
N = 10_000
MEAN = ja.LinearDGP(n=N, beta=[0.0])
T_UP_TO_8 = {"beta": (0, 8 / N**0.5)}
AIC = ja.Select("all", criterion="cp", sigma2=1.0, penalty=2.0)
REPS = 8192


def pretest_risk(t, c=2**0.5):
    below, above = -c - t, c - t
    dropped = norm.cdf(above) - norm.cdf(below)
    return 1 + (t**2 - 1) * dropped + above * norm.pdf(above) - below * norm.pdf(below)


def oracle_risk(t):
    return t**2 / (1 + t**2)


@ja.continuous
def regret(fit, sample):
    return N * (fit.coef[0] - sample.coef[0]) ** 2 - oracle_risk(N**0.5 * sample.coef[0])


def t_of(optimum):
    return N**0.5 * optimum.dgp.beta[0]


def on_a_grid(dgp, estimator, grid, **options):
    table = ja.simulate(dgp, {"e": estimator}, grid=grid, seed=1, **options).table
    return table["value"].to_numpy(), table["se"].to_numpy()


@ja.dgp
class Hills:
    """The truth is the height of a landscape: a broad hill at 0, and a peak or a slope."""

    x: jax.Array
    peak: float = 0.0
    slope: float = 0.0
    cliff: float = np.inf  # past which the first coordinate makes a replication fail

    def __post_init__(self):
        if self.x[0] * self.x[1] < -50:
            raise ValueError("x is off the map.")

    def draw(self, key):
        narrow = jnp.exp(-2 * jnp.sum((self.x - jnp.array([3.0, -2.0])) ** 2))
        height = jnp.exp(-self.x @ self.x / 2) + self.peak * narrow + self.slope * self.x[0]
        y = height + jax.random.normal(key, (4,)) / 5
        return ja.Sample(jnp.ones((4, 1)), jnp.where(self.x[0] > self.cliff, jnp.nan, y))

    fit_intercept = False


def height(fit, sample):
    return sample.y.mean()


def climb(over, seed=0, **fields):
    dgp = Hills(np.zeros(2), **fields)
    return ja.worst_case(dgp, ja.OLS(), over=over, metric=height, reps=1024, seed=seed)


def test_the_worst_case_of_aic_is_the_exact_one():
    most = -minimize_scalar(lambda t: -pretest_risk(t), bounds=(1, 3)).fun
    for seed in range(2):
        with count_compiles() as compiled:
            worst = ja.worst_case(MEAN, AIC, over=T_UP_TO_8, metric="coef", reps=REPS, seed=seed)
        assert pretest_risk(t_of(worst)) > 0.995 * most
        assert abs(N * worst.value - pretest_risk(t_of(worst))) < 4 * N * worst.se < 0.05
        assert worst.settled and worst.estimator is AIC
    assert compiled == []


def aic_meets_ols(over, seed=0):
    return ja.crossing(MEAN, AIC, ja.OLS(), over=over, metric="coef", reps=REPS, seed=seed)


def test_crossings_scatter_about_the_exact_one_as_their_errors_say():
    """At t = 8 the two estimators agree in every replication."""
    exact = brentq(lambda t: pretest_risk(t) - 1, 0, 2) / N**0.5
    found = [aic_meets_ols(T_UP_TO_8, seed) for seed in range(24)]
    errors = np.array([(each.value - exact) / each.se for each in found])
    assert abs(errors).max() < 4 and 0.6 < np.sqrt(np.mean(errors**2)) < 1.5
    assert found[0].se < exact / 100 and found[0].dgp.beta[0] == found[0].value
    assert len(found[0].plot().axes) == 1


def test_a_crossing_is_found_in_a_range_that_is_nearly_all_plateau():
    even = aic_meets_ols({"beta[0]": (-20, 0)})
    assert pretest_risk(t_of(even)) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("bounds", "remedy"),
    [((0.01, 0.03), "Widen"), ((0.1, 0.2), "Widen"), ((-0.02, 0.02), "more than once")],
)
def test_a_crossing_needs_ends_of_two_signs(bounds, remedy):
    with pytest.raises(ValueError, match=rf"range of beta\[0\] do not differ in sign.*{remedy}"):
        aic_meets_ols({"beta": bounds})


@pytest.fixture(scope="module")
def summit():
    return climb({"x": (-5, 5)}, peak=2.0)


def test_a_narrow_peak_beats_the_hill_that_the_search_starts_on(summit):
    np.testing.assert_allclose(summit.dgp.x, [3, -2], atol=0.05)
    assert abs(summit.value - 2) < 4 * summit.se + 0.01
    assert summit.se == pytest.approx(0.1 / 1024**0.5, rel=0.4)


def test_equal_bounds_fix_an_entry_and_others_hold():
    worst = climb({"x": ([1, 0.5], [None, 0.5])})
    assert worst.dgp.x.tolist() == [1, 0.5] and worst.point == {"x[0]": 1}


def test_the_seed_decides_the_optimum(summit):
    again, other = climb({"x": (-5, 5)}, peak=2.0), climb({"x": (-5, 5)}, 1, peak=2.0)
    assert (summit.value, summit.se, summit.point) == (again.value, again.se, again.point)
    pd.testing.assert_frame_equal(summit.history, again.history)
    assert summit.value != other.value


def test_the_result_is_not_among_the_figures_that_chose_it(summit):
    assert list(summit.history) == ["round", "x[0]", "x[1]", "value", "se", "failed"]
    assert summit.value not in summit.history["value"].tolist()
    assert repr(summit).startswith("Worst case: ") and "x[1] = " in repr(summit)
    assert [panel.get_xlabel() for panel in summit.plot().axes] == ["x[0]", "x[1]", "round"]


def test_a_failed_replication_never_wins():
    with pytest.warns(UserWarning, match="failed at .* points tried") as caught:
        worst = climb({"x": (-5, 5)}, slope=1.0, cliff=2.0)
    assert 1.8 < worst.dgp.x[0] <= 2 and np.isfinite(worst.value)
    assert caught[0].filename == __file__
    with pytest.raises(ValueError, match="undefined at all the best points"):
        climb({"x": (3, 5)}, cliff=2.0)


def test_a_search_that_has_not_settled_says_so():
    with pytest.warns(UserWarning, match="not settled"):
        worst = climb({"x[0]": (0, None)}, slope=1.0)
    assert not worst.settled and "not settled" in repr(worst)


def test_a_flat_risk_is_pointed_out():
    with pytest.warns(UserWarning, match=r"\['x\[0\]', 'x\[1\]'\] may have no effect"):
        climb({"x": (40, 50)})


def test_a_box_with_invalid_dgps_between_its_bounds_is_refused():
    with pytest.raises(ValueError, match=r"invalid Hills.*off the map"):
        climb({"x": (-10, 10)})


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ({"gamma": (0, 1)}, "'gamma', but LinearDGP has only"),
        ({"n": (10, 20)}, r"\['n'\] is not a real parameter"),
        ({"rho": (0.5, 0)}, r"\['rho'\] is reversed"),
        ({"rho": (np.nan, 0)}, r"\['rho'\] is reversed or NaN"),
        ({"beta": ([0, 0, 0], 1)}, r"\['beta'\] has a bound of shape \(3,\)"),
        ({"beta[2]": (0, 1)}, "out of range"),
        ({"rho": 0.5}, "must be a pair"),
        ({"rho": ("low", 1)}, "must hold numbers"),
        ({"rho": (0.5, 0.5)}, "nothing to search"),
        ({"rho": (0, 1)}, "invalid LinearDGP.*rho"),
        ({"sigma": (-1, 1)}, "invalid LinearDGP.*sigma"),
        ({"sigma": (None, 1)}, "invalid LinearDGP.*sigma"),
        ({"df": (None, None)}, "give df a value"),
        ({}, "must be a dict"),
    ],
)
def test_bad_bounds_are_named(over, message):
    with pytest.raises(ValueError, match=message):
        ja.worst_case(ja.LinearDGP(n=20, beta=[0, 0]), ja.OLS(), over=over)


def test_other_bad_arguments_are_named():
    two, penalty = ja.LinearDGP(n=20, beta=[0, 0]), {"penalty": (0, 4)}
    with pytest.raises(ValueError, match=r"\['criterion'\] is not a real parameter of Select"):
        ja.tune(two, AIC, over={"criterion": (0, 1)})
    with pytest.raises(ValueError, match=r"against\['rho'\] is reversed"):
        ja.tune(two, AIC, over=penalty, against={"rho": (0.5, 0)})
    with pytest.raises(ValueError, match="nothing to move in a function"):
        ja.tune(two, lambda X, y: X.T @ y, over=penalty)
    with pytest.raises(ValueError, match="one number with two finite bounds"):
        ja.crossing(two, AIC, ja.OLS(), over={"beta": (0, 1)})
    with pytest.raises(ValueError, match="not a label"):
        ja.tune(two, AIC, over=penalty, relative_to="OLS")
    with pytest.raises(ValueError, match="does not divide"):
        ja.tune(two, AIC, over=penalty, relative_to=ja.OLS(), metric="bias[0]")
    with pytest.raises(ValueError, match="Name one entry"):
        ja.tune(two, AIC, over=penalty, metric="bias")
    with pytest.raises(ValueError, match="reps"):
        ja.tune(two, AIC, over=penalty, reps=0)
    with pytest.raises(ValueError, match="cannot run under jit"):
        jax.jit(lambda dgp: ja.worst_case(dgp, AIC, over={"rho": (0, 0.5)}))(two)


@ja.estimator
class Shrunk:
    layers: dict

    @ja.continuous
    def estimate(self, data):
        return self.layers["scale"] * data.cross / jnp.diag(data.gram) + self.layers["shift"]


@pytest.mark.slow
def test_a_users_weights_are_tuned_without_bounds():
    """At a known truth, the best rule ignores the data."""
    start = Shrunk({"scale": np.ones(2), "shift": np.zeros(2)})
    dgp = ja.LinearDGP(n=10, beta=[3.0, -0.5])
    best = ja.tune(dgp, start, over={"layers": (None, None)}, reps=1024).estimator
    np.testing.assert_allclose(best.layers["scale"], 0, atol=0.02)
    np.testing.assert_allclose(best.layers["shift"], dgp.beta, atol=0.05)


@ja.estimator
class FalselyContinuous:
    thresholds: jax.Array

    @ja.continuous
    def estimate(self, data):
        coef = data.cross / jnp.diag(data.gram)
        return jnp.where(abs(coef) > self.thresholds, coef, 0)


@pytest.mark.slow
def test_a_derivative_that_is_always_zero_gives_way_to_differences():
    """Its starts alone would hardly find the best corner in eight dimensions."""
    dgp = ja.LinearDGP(n=30, beta=[0.4, 0] * 4)
    start, box = FalselyContinuous(np.full(8, 0.3)), {"thresholds": (0.2, 0.4)}
    best = ja.tune(dgp, start, over=box, reps=4096).estimator
    np.testing.assert_allclose(best.thresholds, [0.2, 0.4] * 4, atol=0.01)


@pytest.mark.slow
def test_the_minimax_pretest_is_magnus_s():
    best = ja.tune(MEAN, AIC, over={"penalty": (0, 9)}, against=T_UP_TO_8, metric=regret, reps=REPS)
    c, t = best.estimator.penalty**0.5, np.linspace(0, 8, 801)
    assert np.max(pretest_risk(t, c) - oracle_risk(t)) < 1.03 * 0.6958
    there = pretest_risk(t_of(best), c) - oracle_risk(t_of(best))
    assert there > 0.97 * 0.6958 and abs(best.value - there) < 4 * best.se
    assert list(best.point) == ["penalty", "beta[0]"] and best.settled


@pytest.mark.slow
def test_the_maximum_regret_of_laplace_wals():
    def exact(t):
        def squared_error(x):
            ratio = np.exp(2 * np.log(2) * x + norm.logcdf(-x - c) - norm.logcdf(x - c))
            return (x - c * (1 - ratio) / (1 + ratio) - t) ** 2 * norm.pdf(x - t)

        c = np.log(2)
        return quad(squared_error, t - 9, t + 9)[0] - oracle_risk(t)

    worst = ja.worst_case(MEAN, ja.WALS(sigma2=1.0), over=T_UP_TO_8, metric=regret)
    assert exact(t_of(worst)) == pytest.approx(0.5127, rel=0.003)
    assert abs(worst.value - exact(t_of(worst))) < 4 * worst.se < 0.03 * 0.5127


@pytest.mark.slow
def test_a_search_in_many_dimensions_beats_random_points():
    dgp, aic = ja.LinearDGP(n=100, beta=np.zeros(4), rho=0.5), ja.Select("nested")
    worst = ja.worst_case(dgp, aic, over={"beta": (-1, 1)}, reps=REPS)
    betas = [worst.dgp.beta, *np.random.default_rng(0).uniform(-0.5, 0.5, (191, 4))]
    risks, se = on_a_grid(dgp, aic, {"beta": dict(enumerate(betas))}, reps=REPS)
    assert risks[0] > risks[1:].max() - 2 * se[0]
    assert abs(worst.value - risks[0]) < 4 * np.hypot(worst.se, se[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "field", "upper"),
    [(ja.Select("nested"), "penalty", 8), (ja.Lasso(), "lam", 1)],
)
def test_tuning_matches_a_fine_grid(estimator, field, upper):
    dgp = ja.LinearDGP(n=40, beta=[1, 0.3, 0], rho=0.3)
    best = ja.tune(dgp, estimator, over={field: (0, upper)}, relative_to=ja.OLS(), reps=2048)
    values = [best.point[field], *np.linspace(0, upper, 63)]
    grid = {f"e.{field}": dict(enumerate(values))}
    risks, _ = on_a_grid(dgp, best.estimator, grid, reps=2048)
    assert risks[0] < 1.005 * risks.min() and best.value < 1


@pytest.mark.slow
def test_the_worst_coverage_is_the_dip_that_a_grid_finds():
    dgp = ja.LinearDGP(n=50, beta=[1, 0], rho=0.8)
    naive, metric = ja.Intervals(ja.Select("nested"), kind="naive"), "coverage[0]"
    worst = ja.worst_case(dgp, naive, over={"beta[1]": (0, 3)}, metric=metric, reps=REPS)
    betas = [worst.dgp.beta, *([1, b] for b in np.linspace(0, 1, 31))]
    coverage, se = on_a_grid(
        dgp, naive, {"beta": dict(enumerate(betas))}, metrics=metric, reps=REPS
    )
    assert np.ptp(coverage) > 0.1 and coverage[0] < coverage.min() + 2 * se[0]
    assert abs(worst.value - coverage[0]) < 4 * np.hypot(worst.se, se[0])


@ja.dgp
class WrongDensity:
    """Its `log_prob` has the wrong sign, so the score points downhill."""

    mean: jax.Array
    fit_intercept = False

    def draw(self, key):
        y = self.mean + jax.random.normal(key, (2,))
        return ja.Sample(jnp.ones((2, 1)), y)

    def log_prob(self, sample):
        return jnp.sum((sample.y - self.mean) ** 2) / 2


@pytest.mark.slow
def test_a_wrong_derivative_is_checked_once_and_gives_way_to_differences(monkeypatch):
    def near_one(fit, sample):
        return jnp.all(abs(sample.y - 1) < 1)

    checks, check = [], surface.check
    monkeypatch.setattr(surface, "check", lambda *given: check(*checks.append(0) or given))
    dgp = WrongDensity(np.array([0.0, 2.0]))
    worst = ja.worst_case(dgp, ja.OLS(), over={"mean": (-4, 4)}, metric=near_one, reps=REPS)
    chance = np.prod(norm.cdf(2 - worst.dgp.mean) - norm.cdf(-worst.dgp.mean))
    assert chance > 0.97 * (norm.cdf(1) - norm.cdf(-1)) ** 2 and len(checks) == 1
    # The starts alone come near, so see that the climbers went up too.
    assert len(worst.history.query("round == 1 and value > 0.43")) >= 16


@pytest.mark.slow
def test_a_crossing_in_the_estimators_parameter():
    dgp = replace(MEAN, beta=[0.9 / N**0.5])
    even = ja.crossing(dgp, AIC, ja.OLS(), over={"penalty": (1, 30)}, metric="coef", reps=REPS)
    exact = brentq(lambda c: pretest_risk(0.9, c) - 1, 1, 5) ** 2
    assert abs(even.value - exact) < 4 * even.se and even.estimator.penalty == even.value
