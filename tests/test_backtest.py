"""A backtest against a loop over `regress` and `predict`."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from compiles import count_compiles
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja

N, FIRST = 36, 28
OLS = {"OLS": ja.OLS()}


def series(seed=0):
    rng = np.random.default_rng(seed)
    index = pd.period_range("2000Q1", periods=N, freq="Q")
    data = pd.DataFrame(rng.normal(size=(N, 3)), index, list("abe"))
    y = np.convolve(data.a + data.pop("e"), [1, 0.6, 0.3])[:N]
    return data.assign(y=y, g=np.tile(["u", "v"], N // 2), w=rng.exponential(size=N))


def loop(estimator, formula, data, horizon=1, width=N, **options):
    forecasts = []
    for t in range(FIRST, N):
        start = max(0, t - horizon + 1 - width)
        result = ja.regress(estimator, formula, data[start : t - horizon + 1], **options)
        rows = data[start if "lag" in formula or "shift" in formula else t : t + 1]
        try:
            forecasts.append(result.predict(rows).iloc[-1])
        except ValueError:
            forecasts.append(np.nan)
    return forecasts


def quiet_backtest(*arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return ja.backtest(*arguments, first=FIRST, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + b + g", {}),
        ("y ~ lag(y, 2) + a + lag(b, k=3)", {"horizon": 2, "width": 15}),
        ("y ~ I(y.shift(3).rolling(2).mean()) + I(a > a.median()) + b", {"horizon": 3}),
        ("scale(y) ~ bs(a, df=3)", {"width": 20, "sample_weight": "w"}),
    ],
)
def test_equals_a_loop_with_gaps_in_the_data(formula, options):
    data = series()
    data.iloc[[5, 30], 0], data.iloc[[9, 35], 2] = np.nan, np.nan
    result = quiet_backtest(OLS, formula, data, **options)
    assert result.forecasts.index.equals(data.index[FIRST:])
    assert_allclose(result.forecasts["OLS"], loop(ja.OLS(), formula, data, **options))
    assert result.forecasts["OLS"].notna().sum() >= 5
    assert result.table["rows"][0] == result.forecasts["OLS"][:-1].notna().sum()


@pytest.mark.parametrize(
    ("estimator", "formula"),
    [
        (ja.OLS(), "y ~ bs(a, df=3, extrapolation='clip')"),
        (ja.OLS(), "y ~ a + I(b > 2 * b.mean()) + g"),
        pytest.param(ja.Lasso(), "y ~ scale(a) + b + g", marks=pytest.mark.slow),
    ],
)
def test_no_later_row_changes_an_earlier_forecast(estimator, formula):
    data = series()
    changed = pd.concat([data[:32], series(1)[32:].assign(b=50.0, g=list("aauv"))])
    changed.iloc[31, 2] = 100  # the response of a row is later than its forecast
    before, after = (quiet_backtest({0: estimator}, formula, d) for d in (data, changed))
    assert_array_equal(before.forecasts[:4], after.forecasts[:4])
    assert np.all(before.forecasts[4:] != after.forecasts[4:])


def test_a_late_level_gives_nan_and_is_counted():
    data = series().assign(g=["u"] * 15 + ["v"] * 16 + ["late"] * 5)
    with pytest.warns(UserWarning, match="1 of 8 rows.* lacks a level"):
        result = ja.backtest(OLS, "y ~ a + g", pl.from_pandas(data), first=FIRST)
    assert_allclose(result.forecasts["OLS"], loop(ja.OLS(), "y ~ a + g", data))
    assert result.forecasts.index[result.forecasts["OLS"].isna()].tolist() == [31]
    assert result.table[["rows", "failed"]].values.tolist() == [[7, 1]]
    assert "[1 failed]" in repr(result)


@ja.estimator
class Ridge:
    def estimate(self, data):
        return jnp.linalg.solve(data.gram + data.n / 10 * jnp.eye(data.p), data.cross)


@ja.estimator
class CountsItsRows:
    def estimate(self, data):
        return jnp.linalg.solve(data.gram + len(data.y) / 10 * jnp.eye(data.p), data.cross)


def ridge(X, y):
    return jnp.linalg.solve(X.T @ X + len(y) / 10 * jnp.eye(X.shape[1]), X.T @ y)


@pytest.mark.slow
def test_users_code_sees_no_padding_and_compiles_once_if_it_reads_no_rows():
    data = series()[: FIRST + 2]
    with count_compiles() as compiles:
        ja.backtest({0: Ridge()}, "y ~ a + b", series(), first=10)
    assert len(compiles) <= 2
    estimators = {"padded": Ridge(), "counting": CountsItsRows(), "plain": ridge}
    forecasts = ja.backtest(estimators, "y ~ a + b", data, first=FIRST).forecasts
    for t in (FIRST, FIRST + 1):
        rows = data[["a", "b", "y"]].to_numpy()
        mean = rows[:t].mean(axis=0)
        X, y = np.split(rows[:t] - mean, [2], axis=1)
        coef = np.linalg.solve(X.T @ X + t / 10 * np.eye(2), X.T @ y[:, 0])
        assert_allclose(forecasts.iloc[t - FIRST], mean[2] + (rows[t] - mean)[:2] @ coef)


@pytest.mark.slow
def test_counts_with_an_offset_terms_by_name_and_a_cap():
    data = series().assign(y=lambda d: np.round(np.exp(d.y / 2) * d.w * 3))
    estimator = ja.Smoothed([["a"], ["b"], ["a", "b"]])
    options = {"family": "poisson", "keep": "g", "max_terms": 1}
    expected = loop(estimator, "y ~ a + b + g + offset(log(w))", data, **options)
    for formula in ("y ~ a + b + g", "y ~ a + center(b) + g"):
        estimator = ja.Smoothed([[1, 0, 0], [0, 1, 0], [1, 1, 0]])
        result = quiet_backtest({0: estimator}, formula, data, offset=np.log(data.w), **options)
        assert_allclose(result.forecasts[0], expected, rtol=1e-6)


def test_errors_are_newey_and_wests_and_labels_stay_text():
    rng = np.random.default_rng(0)
    forecasts = pd.DataFrame(rng.normal(size=(100, 2)).cumsum(0), columns=["<b>", "$a$"])
    result = ja.Backtest(forecasts, pd.Series(np.zeros(100)), forecasts.map(lambda _: ""), 3)
    losses = [*(forecasts**2).to_numpy().T, forecasts["$a$"] ** 2 - forecasts["<b>"] ** 2]
    table = pd.concat([result.table, result.compare("$a$", "<b>")])
    for loss, value, se in zip(losses, table["value"], table["se"], strict=True):
        mean = sm.OLS(np.asarray(loss), np.ones(100)).fit(cov_type="HAC", cov_kwds={"maxlags": 6})
        assert_allclose([value, se], [mean.params[0], mean.bse[0]])
    assert "<b>" not in result._repr_html_()
    assert result.plot().legends[0].texts[2].get_text() == r"\$a\$"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"first": 2, "horizon": 2}, "first=2 leaves fewer than two rows"),
        ("y ~ a", {"first": N}, "below the number of rows, 36"),
        ("y ~ a", {"first": 9, "width": 1}, "width must be an integer of at least 2"),
        ("y ~ a + b + g", {"first": 3}, "3 rows in the window for row 2000Q4.* Raise `first`"),
        ("y ~ lag(y)", {"first": 9, "horizon": 2}, "not yet known at horizon=2"),
        ("y ~ a.rank()", {"first": 9}, "changes as later rows arrive"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        ja.backtest(OLS, formula, series(), **options)


def test_dates_must_be_in_order():
    with pytest.raises(ValueError, match="sort_index"):
        ja.backtest(OLS, "y ~ a", series()[::-1], first=FIRST)
