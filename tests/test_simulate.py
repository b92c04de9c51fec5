"""DGPs, metrics, the engine and `Study`."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import reference as ref
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxavg as ja
from jaxavg.dgps.bartlett import chi_square

HANSEN = ja.HansenDGP(n=30, alpha=1.0, r2=0.5, m=5)
LINEAR = ja.LinearDGP(n=20, beta=[1, 0.3, 0], sigma=2, rho=0.6, intercept=1.5)
PAIR = {"MMA": ja.MMA("nested"), "AIC": ja.Select("nested")}
GRID = {"r2": [0.2, 0.7]}


def simulate(*args, **options):
    return ja.simulate(*args, progress=False, **options)


def assert_within_error(value, se, expected):
    assert np.all(np.abs(np.asarray(value) - expected) < 4 * np.asarray(se)), (value, se, expected)


@pytest.fixture(scope="module")
def study():
    metrics = ["prediction", "in_sample"]
    return simulate(HANSEN, PAIR, grid=GRID, metrics=metrics, reps=250, keep_draws=True, chunk=100)


def test_chi_squares_have_their_distribution():
    df = np.array([1, 2, 3, 40, 10**7])
    draws = jax.vmap(lambda key: chi_square(key, df))(jax.random.split(jax.random.key(0), 20_000))
    assert np.all(stats.kstest(stats.chi2.cdf(draws, df), "uniform").pvalue > 1e-3)


@pytest.mark.parametrize("alpha", [0.01, 0.5, 1.5, 8])
def test_the_tail_has_the_variance_of_every_omitted_regressor(alpha):
    sample = ja.HansenDGP(n=3, alpha=alpha, r2=0.5, m=2).draw(jax.random.key(0))
    assert_allclose(
        sample.population.omitted, 2 * alpha * special.zeta(2 * alpha + 1, 3), rtol=1e-12
    )


@ja.dgp
class RawHansen:
    """Hansen's design, row by row, with the tail drawn on its own."""

    r2: float

    def draw(self, key):
        c = jnp.sqrt(2 * self.r2 / (1 - self.r2))
        theta, rows = c * np.arange(1, 6) ** -1.5, jax.random.normal(key, (30, 6))
        mean = theta[0] + rows[:, :4] @ theta[1:] + c * special.zeta(3, 6) ** 0.5 * rows[:, 4]
        return ja.Sample(rows[:, :4], mean + rows[:, 5], mean, theta[1:], theta[0])


@pytest.mark.slow
def test_bartlett_draws_and_raw_rows_give_the_same_risks():
    estimators = {**PAIR, "CV": ja.Select("nested", criterion="cv")}
    options = {"reps": 30_000, "metrics": ["in_sample", "coef"]}
    fast = simulate(HANSEN, estimators, **options).table
    raw = simulate(RawHansen(0.5), estimators, seed=1, **options).table
    assert_within_error(fast["value"], np.hypot(fast["se"], raw["se"]), raw["value"])


@pytest.mark.parametrize(
    ("dgp", "k", "variance"),
    [
        (LINEAR, 4, 4),
        pytest.param(
            ja.LinearDGP(n=20, beta=[1, 2], cov=[[4, 1], [1, 1]], df=10),
            2,
            10 / 8,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["rho", "cov and student"],
)
def test_ols_has_its_known_risks(dgp, k, variance):
    table = simulate(dgp, {"OLS": ja.OLS()}, reps=20_000, metrics=["in_sample", "prediction"]).table
    p = len(dgp.beta)
    prediction = p / (19 - p) if dgp.intercept is None else 1.05 * 18 / (18 - p) - 1
    assert_within_error(table["value"], table["se"], variance * np.array([k / 20, prediction]))


@pytest.mark.slow
def test_a_seed_gives_the_draws_of_the_first_release():
    """Stored checkpoints rest on them. The values are from release 0.1.0."""
    key = jax.random.fold_in(jax.random.key(0), 3)
    dgps = HANSEN, LINEAR, ja.LinearDGP(n=20, beta=[1, 2], df=10), ja.LogisticDGP(20, [1, 0])
    found = [
        sample.y @ sample.X[:, 0] for sample in jax.device_get([dgp.draw(key) for dgp in dgps])
    ]
    assert_allclose(
        found, [13.4406382528, 11.076254096, 12.9765681942, -0.661921988078], rtol=1e-10
    )


def test_drawn_rows_have_the_stated_law():
    dgp = ja.LinearDGP(n=50_000, beta=LINEAR.beta, sigma=2, rho=0.6, intercept=1.5)
    sample = jax.device_get(dgp.draw(jax.random.key(0)))
    assert_allclose(sample.mean, 1.5 + sample.X @ dgp.beta, atol=1e-10)
    columns = np.column_stack([sample.X, (sample.y - sample.mean) / 2])
    expected = [[1, 0.6, 0.36, 0], [0.6, 1, 0.6, 0], [0.36, 0.6, 1, 0], [0, 0, 0, 1]]
    assert_allclose(columns.T @ columns / 50_000, expected, atol=0.025)
    sample = ja.HansenDGP(50_000, 0.5, 0.5, 3, heteroskedastic=True).draw(jax.random.key(0))
    sample = jax.device_get(sample)
    assert stats.kstest((sample.y - sample.mean) / sample.X[:, 0], "norm").pvalue > 1e-3
    omitted = sample.mean - sample.intercept - sample.X @ sample.coef
    assert stats.kstest(omitted / special.zeta(2, 4) ** 0.5, "norm").pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.optimised
def test_logistic_metrics_match_new_rows():
    dgp = ja.LogisticDGP(n=60, beta=[1.5, -0.5], rho=0.5, intercept=0.3)
    study = simulate(dgp, {"ML": ja.OLS()}, reps=1, metrics=["kl", "prediction"])
    sample = study.replay(0)
    fit = ja.fit(ja.OLS(), sample.X, sample.y, family="binomial")
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 400_000)
    true, fitted = special.expit(0.3 + X @ dgp.beta), np.asarray(fit.predict(X))
    losses = [
        special.rel_entr(true, fitted) + special.rel_entr(1 - true, 1 - fitted),
        (true - fitted) ** 2,
    ]
    assert_within_error(np.mean(losses, 1), stats.sem(losses, 1), study.table["value"])


def test_the_table_summarises_the_draws_and_replay_gives_their_data(study):
    assert list(study.table) == ["r2", "estimator", "metric", "value", "se", "reps", "failed"]
    by_cell = study.draws["in_sample"].groupby("r2")
    assert_allclose(study.pivot("in_sample"), by_cell.mean())
    assert_allclose(study.pivot("in_sample", "se"), by_cell.agg(ref.stream_error))
    draws = study.draws.loc[0.7, "prediction"]
    paired = study.compare("MMA", "AIC").query("r2 == 0.7 and metric == 'prediction'")
    difference = draws["MMA"] - draws["AIC"]
    assert_allclose(paired[["value", "se"]], [[difference.mean(), ref.stream_error(difference)]])

    sample = study.replay(207, r2=0.7)
    fit = ja.fit(PAIR["MMA"], sample.X, sample.y)
    kept = study.draws.loc[(0.7, 207), ("in_sample", "MMA")]
    assert_allclose(np.mean((fit.fitted - sample.mean) ** 2), kept)


@pytest.mark.optimised
def test_results_depend_on_the_seed_and_the_index_alone(study):
    more = {"reads rows": lambda X, y: X.T @ y, "AIC": PAIR["AIC"]}
    wider = simulate(HANSEN, more, grid={"r2": [0.7, 0.1, 0.2]}, reps=250, chunk=7)
    expected = study.pivot()["AIC"]
    assert_allclose(wider.pivot().loc[[0.2, 0.7], "AIC"], expected, rtol=1e-11)
    risks = ja.risk(ja.HansenDGP(30, 1.0, 0.7, 5), more, jax.random.key(0), reps=250, chunk=60)
    assert_allclose([risks[label] for label in more], wider.pivot().loc[0.7], rtol=1e-11)


def test_relative_risk_is_a_ratio_of_means_with_a_paired_error(study):
    options = {
        "grid": GRID,
        "metrics": study.metrics,
        "reps": 250,
        "keep_draws": True,
        "chunk": 100,
    }
    relative = simulate(HANSEN, PAIR, relative_to="AIC", **options)
    a, b = study.draws.loc[0.2, "prediction"].T.to_numpy()
    ratio = a.mean() / b.mean()
    assert_allclose(relative.pivot().loc[0.2], [ratio, 1])
    error = ref.stream_error(a - ratio * b) / b.mean()
    assert_allclose(relative.pivot(values="se").loc[0.2], [error, 0], atol=1e-9)


@pytest.mark.slow
def test_the_best_model_is_simulated_where_there_is_no_formula():
    singles = {i: ja.Select([model]) for i, model in enumerate(ref.nested(3)[1:])}
    aic, options = {"AIC": PAIR["AIC"]}, {"reps": 500, "keep": [0]}
    risks = simulate(LINEAR, singles | aic, **options).pivot().iloc[0]
    relative = simulate(LINEAR, aic, relative_to="best_model", **options).pivot().iloc[0]
    assert_allclose(relative, risks["AIC"] / risks[list(singles)].min())


def test_a_failed_replication_is_counted_and_leaves_the_others_alone():
    def fragile(X, y):
        return jnp.linalg.solve(X.T @ X, X.T @ y) * jnp.where(y[0] > 3, jnp.nan, 1)

    def first(fit, sample):
        return sample.y[0] - sample.y.mean()

    estimators = {"fragile": fragile, "OLS": ja.OLS()}
    with pytest.warns(UserWarning, match="'fragile' failed in .* NaN"):
        study = simulate(
            LINEAR,
            estimators,
            reps=300,
            metrics=["coef", first],
            relative_to="OLS",
            keep_draws=True,
        )
    failed = study.draws["first", "OLS"] > 3
    assert failed.any()
    assert_array_equal(study.draws["coef", "fragile"].isna(), failed)
    assert_array_equal(study.pivot("coef", "failed"), [[failed.sum(), 0]])
    assert_allclose(study.pivot("coef"), 1)
    assert f"[{failed.sum()} failed]" in repr(study)


@pytest.mark.slow
def test_splits_of_real_data_survive_lost_rank_and_leverage_one():
    X, y = ref.wage1()
    study = simulate(ja.SplitDGP(X, y, 100), {"JMA": ja.JMA("nested")}, reps=200, keep_draws=True)
    assert study.table["failed"].sum() == 0
    samples = map(study.replay, range(200))
    i, sample = next((i, s) for i, s in enumerate(samples) if np.any(s.X.astype(bool).sum(0) == 1))
    assert len(np.unique(np.r_[sample.X, sample.X_new], axis=0)) == len(np.unique(X, axis=0))
    error = ja.fit(ja.JMA("nested"), sample.X, sample.y).predict(sample.X_new) - sample.mean_new
    assert_allclose(study.draws.loc[i], np.mean(error**2))


@pytest.mark.slow
def test_a_subclass_may_fit_an_intercept_that_it_does_not_generate():
    @ja.dgp
    class Fitted(ja.LinearDGP):
        fit_intercept = True

    study = simulate(Fitted(20, [1, 0]), {"OLS": ja.OLS()}, reps=1, metrics=["coef"])
    fit = ja.fit(ja.OLS(), study.replay(0).X, study.replay(0).y)
    assert_allclose(
        study.table["value"], np.sum((fit.coef - np.array([1, 0])) ** 2) + fit.intercept**2
    )


def test_a_users_fields_may_be_indices():
    @ja.dgp
    class Clustered:
        cluster: jax.Array
        columns: tuple[int, ...]

        def draw(self, key):
            draws = jax.random.normal(key, (8, 3))
            return ja.Sample(draws[:, self.columns], draws[self.cluster, 2], mean=jnp.zeros(8))

    dgp = Clustered(np.arange(8) // 2, (0, 1))
    assert ja.risk(dgp, ja.OLS(), jax.random.key(0), reps=3, metric="in_sample") > 0


@pytest.mark.slow
def test_labelled_vectors_of_different_lengths_and_fewer_rows_than_columns():
    grid = {"beta": {"short": [1, 0], "long": [1, 0, 0, 0, 0]}}
    dgp, metrics = (
        ja.LinearDGP(n=4, beta=[1], sigma=1e-6),
        ["correct_zeros", "incorrect_zeros", "true_model", "size"],
    )
    study = simulate(dgp, {"one": ja.Select("nested", size=1)}, grid=grid, metrics=metrics, reps=20)
    assert list(study.table["beta"].unique()) == ["short", "long"]
    assert_array_equal(study.table["value"], [1, 0, 1, 1, 4, 0, 1, 1])


def test_users_text_stays_text():
    options = {"grid": {"r2": {"[low]": 0.2, "$": 0.7}}, "metrics": ["prediction", "in_sample"]}
    first, second = (
        simulate(
            HANSEN, dict(zip(labels, PAIR.values(), strict=True)), reps=100, chunk=100, **options
        )
        for labels in (["<b>x</b>", "a$b$_&%"], ["_hidden", r"$\oops$"])
    )
    assert "<b>" not in first._repr_html_()
    latex = first.to_latex()
    assert r"\textless{}b\textgreater{}x" in latex
    assert r"a\$b\$\_\&\%" in latex
    assert "\n{[}low{]} & " in latex
    figure = second.plot()
    figure.savefig(io.BytesIO())
    assert len(figure.legends[0].get_texts()) == 2


def test_plot_and_latex_show_the_table(study):
    (ax,) = study.plot(metric="in_sample").axes
    assert_allclose([line.get_ydata() for line in ax.lines], study.pivot("in_sample").T)
    value, se = study.table.loc[0, ["value", "se"]]
    assert f"0.2 & {value:.3f} ({se:.3f})" in study.to_latex("prediction")
    pd.testing.assert_index_equal(study.pivot().index, pd.Index([0.2, 0.7], name="r2"))


BAD = {
    "r2 must be": lambda: ja.HansenDGP(n=50, alpha=1, r2=1),
    "r2 must be at least 0": lambda: simulate(HANSEN, PAIR, reps=5, grid={"r2": [0.5, 1]}),
    "n must be an integer": lambda: ja.HansenDGP(n=50.5, alpha=1, r2=0.5),
    "sigma must be": lambda: ja.LinearDGP(n=50, beta=[1], sigma=-1),
    "rho must be": lambda: ja.LinearDGP(n=50, beta=[1], rho=1),
    "cov must be positive definite": lambda: ja.LinearDGP(n=50, beta=[1, 1], cov=np.ones((2, 2))),
    "train is 3": lambda: ja.SplitDGP([1, 2, 3], [1, 2, 3], 3),
    "sampling must be one of": lambda: simulate(HANSEN, PAIR, reps=5, sampling="sobol"),
    "reps must be": lambda: simulate(HANSEN, PAIR, reps=0),
    "metric must be one of .* not 'mse'": lambda: simulate(HANSEN, PAIR, reps=5, metrics=["mse"]),
    "grid names 'R2'": lambda: simulate(HANSEN, PAIR, reps=5, grid={"R2": [0.5]}),
    "relative_to must be": lambda: simulate(HANSEN, PAIR, reps=5, relative_to="OLS"),
    "those of 'MMA' and 'all' differ": lambda: simulate(
        HANSEN, {**PAIR, "all": ja.MMA("all")}, reps=5, relative_to="best_model"
    ),
    "needs `X_new`": lambda: simulate(RawHansen(0.5), PAIR, reps=5),
    "needs a method draw": lambda: ja.dgp(type("Empty", (), {})),
    "groups has 2 labels": lambda: simulate(HANSEN, PAIR, reps=5, groups=[0, 1]),
    "cannot run under jit": jax.jit(lambda: simulate(HANSEN, PAIR, reps=5)),
    "an empty dict": lambda: ja.risk(HANSEN, {}, jax.random.key(0), reps=5),
    "key must be": lambda: ja.risk(HANSEN, ja.OLS(), 0, reps=5),
    "1 to 100,000": lambda: simulate(
        HANSEN, PAIR, reps=5, grid=dict.fromkeys(["n", "m"], range(10**9))
    ),
    "limit of .* keep_draws": lambda: simulate(HANSEN, PAIR, reps=10**9, keep_draws=True),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_names_its_cause(message):
    with pytest.raises(ValueError, match=message):
        BAD[message]()
