"""The dataframe front end: formulas, missing rows, misread frames, reports and plots."""

import copy
import io
import pickle
from decimal import Decimal
from functools import partial

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

import jaxavg as ja
from jaxavg.backend.pytrees import per_row
from jaxavg.reports.naming import describe

N = 80
FORMULA = "y ~ a + g + b"  # four columns. Most tests share this shape, and so one compilation.
DECIMAL = pd.ArrowDtype(pa.decimal128(30, 20))


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "a": rng.normal(size=N),
            "g": rng.choice(["north", "south", "west"], N),
            "b": rng.uniform(1, 5, N),
        }
    )
    frame["y"] = 1 + frame.a + 0.5 * (frame.g == "south") + 0.1 * frame.b + rng.normal(size=N)
    return frame


def ols(formula, data, **options):
    return ja.regress(ja.OLS(), formula, data, **options)


def same_coef(result, reference):
    assert sorted(result.coef.index) == sorted(reference.params.index)
    assert_allclose(result.coef, reference.params[result.coef.index], rtol=1e-9, atol=1e-11)


def matrix(data):
    return np.column_stack([data.a, data.g == "south", data.g == "west", data.b])


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "y ~ 0 + g + a",
        "y ~ a:g + g + a",
        "np.log(b) ~ a + I(a ** 2) + a:y + center(y)",
        "y ~ a + C(g, Sum) + b",
        "y ~ 1",
    ],
)
def test_matches_statsmodels(data, formula):
    result, reference = ols(formula, data), smf.ols(formula, data).fit()
    same_coef(result, reference)
    assert_allclose(result.predict(data[:N:2]), reference.predict(data[:N:2]), rtol=1e-9)
    assert_allclose(result.residuals, reference.resid, atol=1e-10)


def test_terms_stay_in_order_and_enter_whole(data):
    result = ja.regress(ja.MMA("nested"), FORMULA, data)
    assert list(result.coef.index) == ["Intercept", "a", "g[T.south]", "g[T.west]", "b"]
    direct = ja.fit(ja.MMA("nested"), matrix(data), data.y, groups=[0, 1, 1, 2])
    assert_allclose(result.fit.weights, direct.weights)
    assert np.sum(result.fit.models, axis=1).tolist() == [0, 1, 3, 4]
    assert list(ols("y ~ a:b + g + a", data).coef.index)[1:3] == ["a:b", "g[T.south]"]


def test_models_by_term_name_and_kept_terms(data):
    by_name = ja.regress(ja.JMA([[], ["a"], ["g", "a"]]), FORMULA, data, keep="b")
    rows = [[0, 0, 0, 1], [1, 0, 0, 1], [1, 1, 1, 1]]
    assert_array_equal(by_name.fit.models, rows)
    by_term = ja.regress(ja.JMA([[0, 0, 0], [1, 0, 0], [1, 1, 0]]), FORMULA, data, keep=["b"])
    assert_allclose(by_term.coef, by_name.coef)
    models = by_name.models()
    assert models["weight"].is_monotonic_decreasing and models["weight"].sum() == pytest.approx(1)
    assert models.loc[1, "terms"] == ["a", "b"] and models.loc[1, "k"] == 3
    assert models[["criterion", "delta"]].isna().all(axis=None) and "delta" not in by_name.summary()


def test_term_names_ignore_spacing_and_order(data):
    result = ols("y ~ a + I(a ** 2) + a:b + log(b)", data, keep=["I(a**2)", "b : a", "Intercept"])
    assert result.spec.kept == (0, 1, 2)  # an interaction keeps its margin


@pytest.mark.parametrize(
    "estimator", [ja.Lasso(0.1), pytest.param(ja.LQA(0.1), marks=pytest.mark.slow)]
)
def test_penalised_fits_take_columns_singly(data, estimator):
    result = ja.regress(estimator, FORMULA, data, keep="a")
    direct = ja.fit(estimator, matrix(data), data.y, keep=[0])
    assert_allclose(result.coef[1:], direct.coef)
    assert np.count_nonzero(result.coef[["g[T.south]", "g[T.west]"]]) == 1
    assert result.models().k.tolist() == [np.count_nonzero(result.coef)]
    assert "g{[}T.west{]} & 0 \\\\\nb & " in result.to_latex()


def test_callers_functions_and_variables(data):
    knot = 3
    C = "shadows a transform"  # noqa: F841

    def hinge(x, at):
        return np.maximum(x - at, 0)

    result = ja.regress(ja.OLS(), "y ~ a + C(g) + hinge(b, knot)", data)
    assert_allclose(result.coef, ols(FORMULA, data.assign(b=hinge(data.b, knot))).coef)
    assert_allclose(result.predict(data), result.fitted)


def test_integer_powers_do_not_overflow(data):
    data["k"] = (data.b * 25).astype("int8")
    expected = ols(FORMULA, data.assign(b=data.k.astype(float) ** 10)).fitted
    assert_allclose(ols("y ~ a + g + I(k ** 10)", data).fitted, expected)


@pytest.mark.parametrize("response", ["y", "center(y)", "Q('y')"])
def test_dot_leaves_out_the_response(data, response):
    assert_allclose(ols(f"{response} ~ .", data).coef[1:], ols(FORMULA, data).coef[1:])


def test_weights(data):
    data["w"] = np.linspace(0.5, 3, N)
    reference = smf.wls(FORMULA, data, weights=data.w).fit()
    for weight in (data.w, data.w.tolist()):
        same_coef(ols(FORMULA, data, sample_weight=weight), reference)
    same_coef(ols("y ~ .", data, sample_weight="w"), reference)
    with pytest.raises(ValueError, match="another order"):
        ols(FORMULA, data, sample_weight=data.w[::-1])
    with pytest.raises(ValueError, match="'a' is negative in row 1"):
        ols(FORMULA, data, sample_weight="a")


def test_a_binomial_response_of_truth_values_or_text(data):
    data["y"], family, kind = data.y > 1.5, "binomial", sm.families.Binomial()
    reference = smf.glm(FORMULA, data.astype({"y": float}), family=kind).fit(tol=1e-13)
    result = ols(FORMULA, data, family=family)
    same_coef(result, reference)
    assert_allclose(result.predict(data), reference.fittedvalues, rtol=1e-9)
    assert family in result.summary()
    result = ols(FORMULA, data.assign(y=np.where(data.y, "won", "lost")), family=family)
    same_coef(result, reference)
    assert "y is 1 for 'won', and 0 for 'lost'." in result.summary()


@pytest.mark.parametrize(
    "index",
    [
        np.arange(N + 4),
        np.zeros(N + 4, int),
        pd.date_range("2020-01-01", periods=N + 4)[::-1],
        pd.MultiIndex.from_arrays([np.arange(N + 4) % 3, np.arange(N + 4) % 2]),
    ],
)
def test_missing_rows_are_dropped_once_and_counted(data, index):
    data["w"] = 1.0
    holes = pd.DataFrame(
        {"a": [np.nan, 0, 0, 0], "g": ["only here", None, "west", "west"], "b": [1, 1, -1, 1]}
    ).assign(y=9.0, w=[1, 1, 1, np.nan])
    holed = pd.concat([data[:7], holes, data[7:]]).set_axis(index)
    formula = "y ~ center(a) + C(g) + log(b)"
    result = ja.regress(ja.MMA("nested"), formula, holed, sample_weight="w")
    expected = ja.regress(ja.MMA("nested"), formula, data, sample_weight="w")
    assert (result.nobs, result.dropped) == (N, 4)
    assert_allclose(result.fitted, expected.fitted)
    assert result.fitted.index.equals(holed.index.delete([7, 8, 9, 10]))
    assert "4 rows dropped for missing values in center(a) (1), C(g) (1)" in result.summary()


def test_missing_inputs_of_transforms(data):
    holed = pd.concat([data[:1].assign(a=np.nan), data], ignore_index=True)
    assert ols("y ~ I(a > 0) + g + b", holed).dropped == 1
    assert ols("y ~ I(a.fillna(0)) + g + b", holed[:N]).dropped == 0
    lagged = ols("y ~ lag(a) + g + b", pd.concat([data[:1], holed], ignore_index=True))
    assert list(lagged.fitted.index[:2]) == [1, 3]


def test_splines_remember_their_knots(data):
    result = ols("y ~ bs(b, df=4)", data)
    assert_allclose(result.fitted, smf.ols("y ~ bs(b, df=4)", data).fit().fittedvalues)
    assert_allclose(result.predict(data[:1]), result.fitted[:1])


@pytest.mark.slow
def test_folds_follow_the_rows_that_are_dropped(data):
    holed = pd.concat([data[:1].assign(a=np.nan), data], ignore_index=True)
    folds, grid = np.arange(N + 1) // 27, [0, 0.05, 10]
    result = ja.regress(ja.Lasso(grid, folds=folds), FORMULA, holed)
    expected = ja.regress(ja.Lasso(grid, folds=folds[1:]), FORMULA, data)
    assert_allclose(result.fit.path.score, expected.fit.path.score)
    assert "chosen lam" in "".join(texts(result.plot()))


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.assign(b=d.b.map(Decimal)),
        lambda d: d.astype({"g": pd.CategoricalDtype(["north", "unused", "south", "west"])}),
        lambda d: d.assign(b=d.b.map(lambda x: Decimal(x) if x > 3 else x)),
        lambda d: d.astype({"b": "double[pyarrow]"}).astype({"b": DECIMAL}),
        lambda d: d.assign(g=pd.arrays.ArrowExtensionArray(pa.array(d.g).dictionary_encode())),
        lambda d: pl.from_pandas(d).cast({"a": pl.Decimal(30, 20), "y": pl.Decimal(30, 20)}),
        lambda d: d.to_dict("list"),
        lambda d: pl.from_pandas(d),
        lambda d: pl.from_pandas(d).cast({"g": pl.Categorical}),
        lambda d: pl.from_pandas(d).cast({"g": pl.Enum(["north", "south", "west"])}),
    ],
)
def test_kinds_of_frame_and_type(data, convert):
    holed = pd.concat([data, data[:1].assign(a=np.nan), data[:1].assign(g=None)])
    result, expected = ols("y ~ .", convert(holed)), ols(FORMULA, data)
    pd.testing.assert_series_equal(result.coef, expected.coef)
    assert_allclose(result.predict(convert(holed)), [*expected.fitted, np.nan, np.nan])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_names_stay_intact(data, frame):
    names = {"a": "años de estudio", "g": "地区", "b": "Sepal.Length", "y": "wage: $"}
    renamed = frame(data.rename(columns=names).to_dict("list"))
    for right in (".", "`años de estudio` + 地区 + Sepal.Length"):
        result = ols(f"`wage: $` ~ {right}", renamed, keep="años de estudio")
        assert_allclose(result.coef, ols(FORMULA, data).coef)
        assert list(result.tidy().index[1:3]) == ["años de estudio", "地区[T.south]"]
        assert "地区[T.west]" in result.summary()
    logged = ols("`wage: $` ~ `años de estudio` + 地区 + log(`Sepal.Length`)", renamed)
    assert_allclose(logged.coef, ols("y ~ a + g + log(b)", data).coef)


@pytest.mark.parametrize("formula", [FORMULA, "y ~ log(b)", "y ~ I(b == 1)", "b ~ a", "y ~ ."])
@pytest.mark.parametrize(
    "spell", ["{},5", "{}%", " {}", "1,00{}", "1 00{}", "${}.50", "{} €", "({})", "{}-", "EUR {}"]
)
def test_numbers_read_as_text(data, formula, spell):
    data["b"] = [spell.format(i % 4) for i in range(N)]
    with pytest.raises(ValueError, match="'b' looks numeric") as error:
        ols(formula, data)
    assert repr(spell.format(0)) in str(error.value)


@pytest.mark.parametrize("placeholder", ["n/a", "-", "#DIV/0!", "?", " "])
@pytest.mark.parametrize("rows", [1, N - 10])
def test_placeholders(data, placeholder, rows):
    for name, values in (("b", ["0", "1"]), ("g", ["north", "south"])):
        column = [placeholder] * rows + [values[i % 2] for i in range(N - rows)]
        with pytest.raises(ValueError, match=f"'{name}'") as error:
            ols(FORMULA, data.assign(**{name: column}))
        assert repr(placeholder) in str(error.value)


def test_c_makes_a_factor_on_purpose(data):
    expected = ols(FORMULA, data).coef
    for levels in (["1,5", "2,5", "3,5"], [1, 2, 3]):
        recoded = data.assign(g=data.g.map(dict(zip(sorted(set(data.g)), levels, strict=True))))
        result = ols("y ~ a + C(g) + b", recoded)
        assert_allclose(result.coef, expected)
        assert result.coef.index[2] == f"C(g)[T.{levels[1]}]"
    bands = data.g.map({"north": "18-29", "south": "30-64", "west": "65+"})
    assert_allclose(ols(FORMULA, data.assign(g=bands)).coef, expected)


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (lambda d: d.to_csv(index=False, sep=";"), "no column 'y'.*sep=';'"),
        (lambda d: "Wages,,,\n" + d.to_csv(index=False), "no column 'y'.*skiprows"),
        (lambda d: d.to_csv(index=False, decimal=","), "'y' looks numeric"),
        (lambda d: d.to_csv(index=False).replace(",", ", "), "' y'.*str.strip"),
        (lambda d: d.to_csv(index=False).replace("west", "west ", 1), "'g' holds both"),
        (lambda d: d.to_csv(), "'Unnamed: 0'.*index_col"),
        (lambda d: d.to_csv(index=False) + f"{d.a.sum()},Total,0,{d.y.sum()}", "totals of 'y'"),
        (lambda d: d.assign(b="2024-01-31").to_csv(index=False), "'b' holds dates"),
        (lambda d: d.assign(b=d.b.map("{:.2f} kg".format)).to_csv(index=False), "'b' holds .* kg"),
        (lambda d: d.assign(b=np.nan).to_csv(index=False), "'b' is missing in 80 of 80"),
    ],
)
def test_misread_exports(data, export, message):
    with pytest.raises(ValueError, match=message):
        ols("y ~ .", pd.read_csv(io.StringIO(export(data))))


def test_a_row_that_adds_up_can_be_allowed(data):
    data.loc[N] = data.sum(numeric_only=True).to_dict() | {"g": "west"}
    with pytest.raises(ValueError, match="allow_totals=True"):
        ols(FORMULA, data)
    same_coef(ols(FORMULA, data, allow_totals=True), smf.ols(FORMULA, data).fit())


def test_shifted_columns_are_pointed_out(data):
    header, rows = data[["y", "a", "b"]].to_csv(index=False).split("\n", 1)
    with pytest.warns(UserWarning, match="'b', is empty.*index_col=False"):
        ols("y ~ 1", pd.read_csv(io.StringIO(header + "\n" + rows.replace("\n", ",\n"))))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a + bb", {}, "no column 'bb'. Did you mean 'b'"),
        ("y ~ log(bb)", {}, "no column 'bb'"),
        ("y ~ . - bb", {}, "no column 'bb'"),
        ("y ~ a", {"sample_weight": "ww"}, "no column 'ww'"),
        ("y ~ a", {"sample_weight": [1, 2]}, "sample_weight has shape"),
        ("y ~ a", {"keep": ["b"]}, "keep names 'b'"),
        ("y ~ a", {"keep": [0]}, "keep takes the names"),
        ("y ~ lgo(a)", {}, "no function 'lgo'"),
        ("y ~ a + y", {}, "'y' is also a term"),
        ("y ~ log(b - b)", {}, r"'log\(b - b\)' is infinite in row 0"),
        ("y ~ C(g, levels=['north', 'south'])", {}, "level 'west'"),
        ("g ~ a", {}, "'g' must hold numbers"),
        ("y + b ~ a", {}, "one response"),
        ("a + b", {}, "one response"),
        ("y ~ a | g", {}, "fixed effects"),
        ("y ~ a +", {}, "Cannot parse"),
    ],
)
@pytest.mark.filterwarnings("ignore:Data has categories", "ignore:Constructing a Categorical")
def test_errors_name_the_cause(data, formula, options, message):
    with pytest.raises(ValueError, match=message):
        ols(formula, data, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(a=np.inf), "'a' is infinite"),
        (lambda d: d.assign(a=pd.Timestamp("2020")), "'a' holds datetime"),
        (lambda d: d.set_axis(["a", "g", "a", "y"], axis=1), "several columns named 'a'"),
        (lambda d: d[:0], "no rows"),
        (lambda d: "wages.csv", "must be a pandas or polars DataFrame"),
    ],
)
def test_unusable_frames(data, change, message):
    with pytest.raises(ValueError, match=message):
        ols("y ~ .", change(data))


def test_predict(data):
    result = ols("y ~ scale(a) + g + log(b)", data)
    assert_allclose(result.predict(data[["b", "g", "a"]]), result.fitted)
    for row in (data[5:6], data.iloc[5], data.iloc[5].to_dict()):
        assert_allclose(result.predict(row), result.fitted[5:6])
    new = data[:3].assign(a=[0, np.nan, 0]).set_axis(["p", "q", "p"])
    assert result.predict(new).isna().to_dict() == {"p": False, "q": True}
    assert result.predict({"a": 0, "g": None, "b": None}).isna().all()
    with pytest.raises(ValueError, match="'g' holds the level 'east'"):
        result.predict(data.assign(g="east"))
    with pytest.raises(ValueError, match="no column 'b'"):
        result.predict(data.drop(columns="b"))
    with pytest.raises(ValueError, match="'b' looks numeric"):
        result.predict(data.assign(b="1,5"))


def test_result_outlives_its_frame_and_pickles(data):
    result = ols("y ~ center(a) + C(g) + np.log(b)", data)
    original, expected = data.copy(), smf.ols("y ~ a + g + np.log(b)", data).fit()
    data.loc[:, "y"] = 0.0
    loaded = pickle.loads(pickle.dumps(result))
    assert_allclose(loaded.predict(original), expected.fittedvalues)
    assert_allclose(loaded.residuals, expected.resid)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_holds_only_the_formulas_columns(data, frame, duplicate):
    import numpy

    secret = np.float64(0.123456789)
    data = data.assign(ward=[f"ward {i % 8}" for i in range(N)], income=secret)
    formula = (
        "y ~ I(a - data.a.mean()) + pd.cut(b, [0, 2, 4, 9]) + I(b.map(lambda x: numpy.log(x)))"
    )
    result = ja.regress(ja.OLS(), formula, frame(data))
    intervals, other = result.confint(cluster="ward"), duplicate(result)
    stored = pickle.dumps(vars(other))
    assert b"ward" not in stored and secret.tobytes() not in stored and numpy
    assert_allclose(other.predict(data.assign(a=0)), result.predict(data.assign(a=0)))
    assert_allclose(other.confint(cluster=data.ward), intervals)
    assert other.summary() == result.summary()
    with pytest.raises(ValueError, match=r"copied result.*cluster=data\['ward'\]"):
        other.confint(cluster="ward")


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def test_users_text_stays_text(data):
    names = {"a": "<b>x</b>", "b": r"a$\b$", "g": "_g"}
    result = ja.regress(ja.MMA("nested"), "y ~ .", data.rename(columns=names))
    page = result._repr_html_()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page and "mathjax_ignore" in page
    for kind in (None, "weights", "inclusion", "coef"):
        assert result.plot(kind)._repr_png_().startswith(b"\x89PNG")  # as math, \b would raise
    path = ja.regress(ja.Lasso([0, 0.05, 10], tune="bic"), "y ~ .", data.rename(columns=names))
    legend = "".join(texts(path.plot().axes[0].get_legend()))
    assert "_g[T.south]" in legend and r"a\$\b\$" in legend


def test_summary(data):
    result = ja.regress(ja.MMA("nested"), FORMULA, data)
    summary = result.summary()
    assert repr(summary) == str(summary) and summary._repr_html_() == result._repr_html_()
    assert all(word in summary for word in ("MMA('nested')", "80 rows", "HC3", "95%", "weight"))
    assert f"{result.coef['a']:.4f}" in summary
    assert list(result.tidy()) == ["estimate", "inclusion", "se", "lower", "upper"]
    with pytest.raises(ValueError, match="no path"):
        result.plot("path")


def test_summary_names_aliased_columns(data):
    result = ols(FORMULA, data.assign(b=3.0 * (data.g == "west")), keep="b")
    assert "aliased (a combination of other columns, to rounding): g[T.west]." in result.summary()
    assert result.inclusion.tolist() == [1, 1, 1, 0, 1]
    assert result.models().loc[0, "terms"] == ["a", "g", "b"]
    assert [bar.get_width() for bar in result.plot("inclusion").axes[0].patches] == [1, 1, 1]
    assert "aliased" not in ols(FORMULA, data).summary() + ols("y ~ 1", data).summary()
    assert "No column for one:" in ols(f"{FORMULA} + one", data.assign(one="level")).summary()


def test_summary_says_which_r_squared_it_shows(data):
    weights = np.linspace(1, 3, N)
    reference = smf.wls("y ~ 0 + a + b", data, weights=weights).fit()
    centred = 1 - reference.ssr / reference.centered_tss
    expected = f"; uncentred R-squared {reference.rsquared:.3f}; centred R-squared {centred:.3f}"
    assert expected in ols("y ~ 0 + a + b", data, sample_weight=weights).summary()
    expected = f"rows; centred R-squared {smf.ols(FORMULA, data).fit().rsquared:.3f}"
    assert expected in ols(FORMULA, data).summary()


@pytest.mark.slow
def test_summary_names_the_separated_models_that_have_weight(data):
    data["y"] = (data.y > 1.5) & (data.g != "west")
    with pytest.warns(UserWarning, match="separation"):
        result = ja.regress(ja.Select([["a"], ["g"], ["a", "g"]]), FORMULA, data, family="binomial")
    assert "by Firth's method: a + g (1.000)." in " ".join(result.summary().split())


@ja.estimator
class Equal:
    """Equal weights, on the rows that are not held out."""

    models: tuple
    held_out: np.ndarray | None = per_row(default=None)
    power: float = 1.0

    def estimate(self, data):
        if self.held_out is not None:
            return data.fit(Equal(self.models), weight=1 - self.held_out)
        candidates = data.candidates(self.models)
        return candidates.average(candidates.valid / candidates.valid.sum())


@ja.estimator
class Mean:
    parts: tuple

    def estimate(self, data):
        return sum(data.fit(part).coef for part in self.parts) / len(self.parts)


def test_a_users_estimator_takes_terms_and_rows_as_ours_do(data):
    holed, held_out = pd.concat([data[:1].assign(a=np.nan), data]), np.arange(N + 1) % 4 == 1
    estimator = Mean((Equal([["a"], ["g", "a"]], held_out), Equal(np.array([[0, 1, 1]]))))
    result = ja.regress(estimator, FORMULA, holed)
    fits = [("a", data[~held_out[1:]]), ("a + g", data[~held_out[1:]]), ("g + b", data)]
    slopes = pd.DataFrame([smf.ols(f"y ~ {right}", rows).fit().params for right, rows in fits])
    assert_allclose(result.coef[1:], ([0.25, 0.25, 0.5] @ slopes.fillna(0))[result.coef.index[1:]])
    assert result.estimator is estimator
    assert "Mean([Equal(2 models, held_out=81 values), Equal(1 model)])" in result.summary()


def first_two(X, y):
    return jnp.zeros(X.shape[1]).at[:2].set(jnp.linalg.lstsq(X[:, :2], y)[0])


def test_a_function_that_splits_a_term_is_reported_by_column(data):
    result = ja.regress(first_two, FORMULA, data)
    assert result.models().loc[0, "terms"] == ["a", "g[T.south]"]
    assert result.summary().startswith("first_two\n")


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (ja.Select("all"), "Select('all', criterion='aic')"),
        (ja.Lasso([0.1, 1], folds=5), "Lasso(lam=2 values, folds=5)"),
        (ja.MMA("nested", penalty=jnp.asarray(3.0)), "MMA('nested', penalty=3)"),
        (
            ja.Averaged("all", penalty=ja.continuous(first_two)),
            "Averaged('all', penalty=first_two)",
        ),
        (Equal("nested", power=2), "Equal('nested', power=2)"),
        (Mean(ja.OLS()), "Mean(OLS())"),
        (Mean({"a": 1, "b": [1, 2]}), "Mean(2 values)"),
        (ja.continuous(partial(first_two)), "first_two"),
    ],
)
def test_estimators_are_described_by_their_call(estimator, expected):
    assert describe(estimator) == expected
