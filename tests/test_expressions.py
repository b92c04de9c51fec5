"""The Python in a formula: gaps, truth values, transforms, and the same values in new rows."""

import math
import pickle
from types import SimpleNamespace

import formulaic.transforms
import jax.numpy as jnp
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from frames import Columns, N, sample
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline, CubicSpline

DATA = sample().assign(a=lambda d: d.u > 4, b=lambda d: d.v > -0.5)
HOLED = DATA.assign(
    u=DATA.u.mask(DATA.index.isin([5, 6, 30])),
    v=DATA.v.mask(DATA.index.isin([10, 30])),
    g=DATA.g.mask(DATA.index == 20),
)
NEW = pd.DataFrame({"u": [3.0, 8.5, 4.0], "v": [0.1, -1, 2], "g": list("qpq")}, [100, 101, 102])


def positive(x):
    return np.where(x > 0, x, 0)


def column(term, data, **names):
    """The term's one column, with NaN in the rows that were dropped."""
    rows = Columns(term, data, pd=pd, positive=positive, **names).rows
    (values,) = rows.inputs.X.T
    return pd.Series(values, np.flatnonzero(rows.used)).reindex(range(len(data)))


def above(x):
    return (x > 0).astype(float).mask(x.isna())


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas],
    ids=["pandas", "nullable", "polars"],
)
@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(u.fillna(1) + (v > 0))", lambda d: d.u.fillna(1) + above(d.v)),
        ("I(v.fillna(1) + (v > 0))", lambda d: d.v + above(d.v)),
        ("I(~(v > 0))", lambda d: 1 - above(d.v)),
        ("I((v > 0) | (u > 0))", lambda d: 1 + 0 * d.u * d.v),
        ("I((v > 0).astype(int))", lambda d: above(d.v)),
        ("I(v.diff() > 0)", lambda d: above(d.v.diff())),
        ("I(np.log(v) > 0)", lambda d: above(np.log(d.v.where(d.v > 0)))),
        ("lag(v > 0, 2)", lambda d: above(d.v).shift(2)),
        ("I(lag(u) * (v > 0))", lambda d: d.u.shift() * above(d.v)),
        ("I((v > 0).rolling(2).sum())", lambda d: above(d.v).rolling(2).sum()),
        ("center(v > 0)", lambda d: above(d.v) - above(d.v).mean()),
        ("I(u * (v > 0).mean())", lambda d: d.u * above(d.v).mean()),
        ("C(lag(v) > 0)", lambda d: above(d.v.shift())),
        ("np.where(lag(v) > 0, 1, 0)", lambda d: above(d.v.shift())),
        ("np.select([v > 0], [1], u.fillna(0) * 0)", lambda d: above(d.v)),
        ("np.digitize(lag(v), [0])", lambda d: above(d.v.shift())),
        ("positive(lag(v))", lambda d: d.v.shift().clip(lower=0)),
        ("positive(u.fillna(0) - v)", lambda d: (d.u.fillna(0) - d.v).clip(lower=0)),
        ("I([max(0, x) for x in v])", lambda d: d.v.clip(lower=0)),
        (
            "I(g.str.startswith('p') * v.fillna(0))",
            lambda d: d.g.map({"p": 1, "q": 0, "r": 0}) * d.v.fillna(0),
        ),
        ("I(lag(g).isin(['p']))", lambda d: d.g.shift().map({"p": 1, "q": 0, "r": 0})),
        ("I(pd.cut(v, [0, 1, 9], labels=False) == 1)", lambda d: above(d.v.where(d.v > 0) - 1)),
        # Expressions that deal with their gaps keep the rows.
        ("I((v > 0).fillna(True))", lambda d: above(d.v).fillna(1)),
        ("I(v.notna() & (v > 0))", lambda d: above(d.v).fillna(0)),
        ("np.where(v.isna(), 0, u * v)", lambda d: d.u * d.v.fillna(0)),
        ("np.where(np.isnan(v), 2, v > 0)", lambda d: above(d.v).fillna(2)),
        ("np.where(lag(v).isna(), 0, lag(v))", lambda d: d.v.shift().fillna(0)),
        (
            "I(v.fillna(v.groupby(h).transform('max')))",
            lambda d: d.v.fillna(d.v.groupby(d.h).transform("max")),
        ),
        ("np.nan_to_num(v)", lambda d: d.v.fillna(0)),
    ],
)
def test_gaps(term, expected, convert):
    assert_allclose(column(term, convert(HOLED)), expected(HOLED))


def test_a_statistic_that_a_gap_spoils_is_refused():
    with pytest.raises(ValueError, match="median gives NaN"):
        Columns("I(v > np.median(v))", HOLED)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(a + b + (g == 'p'))", lambda a, b: a + b + (DATA.g == "p")),
        ("I(a - b)", lambda a, b: a - b),
        ("I(-a)", lambda a, b: -a),
        ("I(a * b + a)", lambda a, b: a * b + a),
        ("I(a + b > 1)", lambda a, b: a * b),
        ("np.add(a, b)", lambda a, b: a + b),
        ("I(a.add(b))", lambda a, b: a + b),
        ("I(a.diff())", lambda a, b: a.diff()),
        ("exp(a)", lambda a, b: np.exp(a)),
        ("I(a ^ b)", lambda a, b: abs(a - b)),
        ("I(a & ~b)", lambda a, b: a * (1 - b)),
        ("I((a * 100).astype('int8') + 100)", lambda a, b: 100 * a + 100),
        ("I((a + 2000).astype('int32') ** 7)", lambda a, b: (a + 2000) ** 7),
    ],
)
def test_arithmetic_on_truth_values_and_short_integers(term, expected):
    assert_allclose(column(term, DATA), expected(1.0 * DATA.a, 1.0 * DATA.b), rtol=1e-14)


@pytest.mark.parametrize(
    "term", ["I(t + t)", "I(t * 2)", "I(u * (t == 1))", "np.where(t == 1, u, 0)"]
)
def test_digits_in_text_are_not_computed_with(term):
    with pytest.raises(ValueError, match=r"make it a column.*\n't' looks numeric"):
        Columns(term, DATA.assign(t=["1", "2"] * 30))


def test_digits_in_text_hide_no_other_mistake():
    with pytest.raises(ValueError, match="no column 'w'"):
        Columns("I(t.astype(int) * w)", DATA.assign(t=["1", "2"] * 30))


def test_new_rows_hold_text_where_the_fit_did():
    with pytest.raises(ValueError, match="the fit had text"):
        Columns("I(t == '1')", DATA.assign(t=["1", "2"] * 30)).on({"t": 1})
    with pytest.raises(ValueError, match="'t' looks numeric"):
        Columns("I(t == 1)", DATA.assign(t=[1, 2] * 30)).on({"t": "1"})


U = HOLED.u
MEANINGS = {
    "log(u)": U.map(math.log),
    "log2(u)": U.map(math.log2),
    "log10(u)": U.map(math.log10),
    "exp(u)": math.e**U,
    "exp2(u)": 2**U,
    "exp10(u)": 10**U,
    "np.sqrt(u)": U**0.5,
    "sqrt(u)": U**0.5,
    "I(u)": U,
    "Q('u')": U,
    "center(u)": U - U.mean(),
    "scale(u)": (U - U.mean()) / U.std(),
    "scale(u, center=1, scale=4)": (U - 1) / 4,
    "standardize(u)": (U - U.mean()) / U.std(ddof=0),
    "lag(u)": U.shift(),
    "lag(u, k=-2)": U.shift(-2),
    "lag(center(u), 2)": U.shift(2) - U.mean(),
}


@pytest.mark.parametrize("term", MEANINGS)
def test_transforms_of_one_column(term):
    assert_allclose(column(term, HOLED), MEANINGS[term])


def test_every_transform_of_formulaics_is_checked():
    checked = {term.split("(")[0].split(".")[0] for term in MEANINGS}
    checked |= {"poly", "bs", "cr", "cs", "cc", "hashed"}  # below
    checked |= {"C", "contr", "Treatment", "Sum", "Helmert", "Diff", "Poly"}  # with the contrasts
    assert checked == {*formulaic.transforms.TRANSFORMS, "sqrt"}


def test_poly():
    powers = np.vander(U.dropna(), 4, increasing=True)
    q, r = np.linalg.qr(powers)
    assert_allclose(Columns("poly(u, 3)", HOLED).X, (q * np.sign(np.diag(r)))[:, 1:])
    assert_allclose(Columns("poly(u, 3, raw=True)", HOLED).X, powers[:, 1:])


@pytest.mark.parametrize("degree", [0, 1, 3])
@pytest.mark.parametrize("inner", [[6, 3], [4, 4, 7]])
def test_bs(degree, inner):
    knots = [U.min()] * (degree + 1) + sorted(inner) + [U.max()] * (degree + 1)
    columns = Columns(f"bs(u, knots={inner}, degree={degree}, extrapolation='extend')", HOLED)
    for x, X in ((U.dropna(), columns.X), ([0, 5, 12], columns.on({"u": [0, 5, 12]}))):
        expected = BSpline.design_matrix(x, knots, degree, extrapolate=True).toarray()
        assert_allclose(X, expected[:, 1:], atol=1e-12)


@pytest.mark.parametrize("term", ["bs(t, df=6)", "bs(-t, df=6)", "bs(t, df=4, degree=1)"])
def test_bs_with_knots_tied_at_an_end_is_continuous_there(term):
    columns = Columns(term, DATA.assign(t=DATA.u.clip(upper=5)))
    assert_allclose(*columns.on({"t": [5, 5 - 1e-9]}), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "ends"), [("cr", "natural"), ("cs", "natural"), ("cc", "periodic")]
)
def test_cubic_splines(name, ends):
    knots = [U.min(), 4, 5, U.max()]
    heights = np.eye(3)[[0, 1, 2, 0]] if name == "cc" else np.eye(4)
    expected = CubicSpline(knots, heights, bc_type=ends)(U.dropna())
    assert_allclose(Columns(f"{name}(u, knots=[4, 5])", HOLED).X, expected, atol=1e-12)
    term = f"{name}(u, df=4, constraints='center')"
    assert_allclose(
        Columns(term, HOLED).X,
        patsy.dmatrix(f"0 + {term}".replace("cs(", "cr("), HOLED.dropna(subset="u")),
        atol=1e-12,
    )


def test_hashed():
    X = Columns("hashed(g, levels=2, hash_func=ord)", HOLED).X
    assert_array_equal(X, np.eye(2)[HOLED.g.dropna().map(ord) % 2])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("poly(a, 2)", "distinct values, 2"),
        ("bs(u, knots=[5, 20])", "between the bounds"),
        ("cc(u, df=2)", "df=3 or more"),
        ("poly(log(a), 1)", "infinite"),
    ],
)
def test_arguments_that_give_a_wrong_basis_are_refused(term, message):
    with pytest.raises(ValueError, match=message):
        Columns(term, DATA)


def test_formulaics_own_functions_in_the_callers_scope():
    @formulaic.transforms.stateful_transform
    def from_first(x, _state):
        return x - _state.setdefault("first", x.iloc[0])

    columns = Columns(
        "C(g, Sum) + from_first(u)", DATA, C=formulaic.transforms.C, from_first=from_first
    )
    assert_allclose(columns.on(NEW), np.c_[[0, 1, 0], [1, 0, 1], NEW.u - DATA.u[0]])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I((u - u.mean()) / np.std(u))", lambda n: (n.u - DATA.u.mean()) / DATA.u.std(ddof=0)),
        ("I(u > u.quantile(0.3))", lambda n: n.u > DATA.u.quantile(0.3)),
        ("I(u - u.sum() / len(u))", lambda n: n.u - DATA.u.mean()),
        ("I(u / u.iloc[0])", lambda n: n.u / DATA.u[0]),
        ("I(center(u) ** 2 + center(u))", lambda n: (c := n.u - DATA.u.mean()) ** 2 + c),
        ("center(center(u) ** 2)", lambda n: (n.u - DATA.u.mean()) ** 2 - DATA.u.var(ddof=0)),
        (
            "np.digitize(u, np.quantile(u, [0.2, 0.6]))",
            lambda n: np.digitize(n.u, DATA.u.quantile([0.2, 0.6])),
        ),
        ("I(g.map(u.groupby(g).mean()))", lambda n: n.g.map(DATA.groupby("g").u.mean())),
        ("I(np.maximum(v, np.zeros(len(v))))", lambda n: n.v.clip(lower=0)),
        ("I(np.vstack([u, v]).min(axis=0))", lambda n: n.v),
        ("I(u.map(lambda u: math.log(u) * power))", lambda n: 2 * np.log(n.u)),
        ("poly(u, 2, raw=True)[:, 1]", lambda n: n.u**2),
        ("C(pd.cut(u, [0, 5, 10]))", lambda n: n.u > 5),
        ("jnp.tanh(v.to_numpy())", lambda n: np.tanh(n.v)),
        ("positive(v)", lambda n: n.v.clip(lower=0)),
        ("lag(u)", lambda n: n.u.shift()),
        ("lag(u, -1)", lambda n: n.u.shift(-1)),
        ("I(u.rolling(2).mean())", lambda n: n.u.rolling(2).mean()),
        ("I(u.groupby(g).diff())", lambda n: [np.nan, np.nan, 1]),
    ],
)
def test_new_rows_get_the_fits_statistics(term, expected):
    columns = Columns(term, DATA, pd=pd, math=math, jnp=jnp, power=2, positive=positive)
    for fitted in (columns, pickle.loads(pickle.dumps(columns))):
        assert_allclose(fitted.on(NEW)[:, 0], expected(NEW))
        assert_allclose(fitted.on(DATA.loc[columns.X.index[::-7]]), columns.X[::-7])


def demeaned(x):
    return x - x.mean()


def winsorised(x):
    return x.clip(*x.quantile([0.1, 0.9]))


@pytest.mark.parametrize("rows", [NEW, NEW.reset_index(drop=True), NEW[1:2]], ids=len)
@pytest.mark.parametrize(
    "term",
    [
        "I(u.rank())",
        "I(u.cumsum())",
        "I(u.ewm(3).mean())",
        "I(u.shift().fillna(0))",
        "I(u - u.groupby(g).transform('mean'))",
        "pd.qcut(u, 4)",
        "pd.get_dummies(g)",
        "I(np.arange(len(u)))",
        "I(u / len(u))",
        "I(u * outside)",
        "demeaned(u)",
        "scale(demeaned(u) ** 2)",
        "winsorised(u)",
    ],
)
def test_what_depends_on_other_rows_is_known_only_in_the_fits_rows(term, rows):
    columns = Columns(
        term, DATA, pd=pd, outside=np.arange(N), **{f.__name__: f for f in (demeaned, winsorised)}
    )
    assert_allclose(columns.on(DATA[::-3]), columns.X[::-3])
    with pytest.raises(ValueError, match=r"other rows|Cannot evaluate"):
        columns.on(rows)


def test_a_vector_from_outside_is_not_reused_for_as_many_new_rows():
    with pytest.raises(ValueError, match="other rows"):
        Columns("u + I(outside)", DATA, outside=np.arange(N)).on(DATA.assign(u=0))
    with pytest.raises(ValueError, match="other rows"):
        Columns("I(u * outside)", DATA, outside=DATA.v[:50]).on(DATA.assign(u=0))


def test_the_callers_values_stay_as_they_were_fitted():
    knots, rates, options = [4.0], {"p": 1, "q": 2, "r": 3}, SimpleNamespace(power=2)
    right = "I(u - knots[0]) + I(g.map(rates)) + I(u ** options.power) + np.digitize(u, knots)"
    columns = Columns(right, DATA, knots=knots, rates=rates, options=options)
    before = columns.on(NEW)
    knots[0], rates["q"], options.power = 8.0, 9, 3
    assert_array_equal(columns.on(NEW), before)


def test_a_function_that_has_changed_is_refused():
    options = {"cap": 5}
    columns = Columns("capped(u)", DATA, capped=lambda x: x.clip(upper=options["cap"]))
    assert_array_equal(columns.on(NEW)[:, 0], [3, 5, 4])
    options["cap"] = 6
    assert_allclose(columns.on(DATA), columns.X)
    with pytest.raises(ValueError, match="has changed"):
        columns.on(NEW[:1])
