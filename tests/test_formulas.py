"""From a formula to terms, columns and margins."""

import itertools

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from frames import Columns, N, sample
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxavg.frames import encoding, limits
from jaxavg.frames.formula import Formula

DATA = sample()
GRID = pd.DataFrame(list(itertools.product("pqr", "st", "ABC", range(5))), columns=list("ghkr"))
GRID[["y", "u", "v"]] = np.random.default_rng(0).normal(size=(len(GRID), 3))
TERMS = st.lists(st.sampled_from("ghkuv"), min_size=1, max_size=3, unique=True)
FORMULAS = st.builds(
    lambda start, terms: start + " + ".join(map(":".join, terms)),
    st.sampled_from(["", "0 + "]),
    st.lists(TERMS, min_size=1, max_size=4, unique_by=frozenset),
)


def labels(right):
    return " + ".join(Formula.parse(f"y ~ {right}", list(DATA)).labels)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("u*g*h - u:g:h", "u + g + u:g + h + u:h + g:h"),
        ("(u + v + g)**2", "u + v + g + u:v + u:g + v:g"),
        ("(u + v)^5", "u + v + u:v"),
        ("g/(u + v)", "g + g:u + g:v"),
        ("u %in% g", "g + g:u"),
        ("(1 + u):g + g:u", "g + u:g"),
        (". - k - u", "v + g + h"),
        ("log(`u`) + log( u ) + {v*2}", "log(`u`) + v * 2"),
        ("""I(g == "a) `b`")""", "I(g == 'a) `b`')"),
    ],
)
def test_terms(right, expected):
    assert labels(right) == expected


@pytest.mark.parametrize(
    ("right", "remedy"),
    [
        ("u + u**3", r"I\(u\*\*3\)"),
        ("log(u)^2", r"I\(log\(u\)\*\*2\)"),
        ("v + u*u", r"I\(u\*\*2\)"),
        ("u:u", r"I\(u\*\*2\)"),
        ("u**0.5", r"I\(u\*\*0.5\)"),
        ("(u + v)**1.5", "For a power"),
        ("u**(1/2)", r"I\(u\*\*\.\.\.\)"),
        ("u^-1", "Cannot parse"),
        ("2**u", r"I\(2\*\*x\)"),
        ("2:u", r"I\(2 \* x\)"),
        ("log(u ^ 3)", r"\*\*"),
        ("I((u > 3) ^ 2)", r"\*\*"),
        ("I(u.astype(int) ^ 2)", r"\*\*"),
        ("log(u, v)", "takes 1 argument"),
    ],
)
def test_mistyped_arithmetic_is_refused(right, remedy):
    with pytest.raises(ValueError, match=remedy):
        Columns(right, DATA)


@pytest.mark.parametrize(
    "names",
    [
        ("p/e", "p-e"),
        ("net pay", "net pay 2"),
        ("a b", "a_b"),
        ("\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"),
        ("x²", "x2"),
        ("class", "o"),
        ("mum's age", "dad's age"),
        ("1", "0"),
        ("scale", "np"),
        ("pop", "pop.size"),
    ],
)
def test_similar_names_stay_apart(names):
    a, b = (f"`{name}`" for name in names)
    renamed = DATA.rename(columns=dict(zip("uv", names, strict=True)))
    ours = Columns(f"scale({a}) + scale({b}) + I(log({a}) * {b}) + {a}:{b}", renamed)
    expected = Columns("scale(u) + scale(v) + I(log(u) * v) + u:v", DATA).X
    assert_allclose(ours.X, expected)
    assert_allclose(ours.on(renamed[:3]), expected[:3])
    assert ours.encoding.names[:2] == [f"scale({a})", f"scale({b})"]


def test_unquoted_names_that_python_would_misread():
    renamed = DATA.assign(pop=1.0).rename(columns={"u": "pop.size", "v": "\N{MICRO SIGN}"})
    assert_allclose(Columns("I(pop.size * \N{MICRO SIGN})", renamed).X.iloc[:, 0], DATA.u * DATA.v)


@pytest.mark.parametrize("name", ["log(u)", "u:v", "g[T.q]"])
def test_a_column_named_like_a_term_is_not_taken_for_it(name):
    with pytest.raises(ValueError, match="both be called"):
        Columns(f"log(u) + u:v + g + `{name}`", DATA.assign(**{name: DATA.v**2}))


@settings(max_examples=60)
@given(FORMULAS)
def test_columns_are_formulaics(right):
    assume(not any(set("ghk") <= set(term) for term in right.split("+")))  # many codings are right
    expected = formulaic.model_matrix(right, GRID).drop(columns="Intercept", errors="ignore")
    X = Columns(right, GRID).X
    assert sorted(X) == sorted(expected)
    assert_allclose(X, expected[X.columns])


def projection(X):
    return X @ np.linalg.pinv(X, rtol=1e-9)


@settings(max_examples=40)
@given(FORMULAS)
def test_a_model_that_has_its_binding_margins_is_the_model_that_it_names(right):
    columns = Columns(right, GRID)
    formula, margins = columns.encoding.formula, columns.encoding.margins
    start = np.ones((len(GRID), int(formula.intercept)))
    for chosen in itertools.product([False, True], repeat=len(formula.terms)):
        places = np.flatnonzero(chosen)
        own = np.c_[start, columns.rows.inputs.X[:, np.isin(columns.encoding.term_of, places)]]
        named = " + ".join([str(int(formula.intercept)), *(formula.labels[i] for i in places)])
        same = np.allclose(projection(own), projection(patsy.dmatrix(named, GRID)))
        assert same == all(chosen[m.needs] for m in margins if m.binding and chosen[m.term])


@given(FORMULAS)
def test_a_term_needs_every_term_that_it_contains(right):
    coded = Columns(right, GRID).encoding
    needs = np.eye(len(coded.formula.terms))
    for margin in coded.margins:
        needs[margin.term, margin.needs] = 1
    reached = np.linalg.matrix_power(needs, 4) > 0
    for (i, term), (j, other) in itertools.product(enumerate(coded.formula.terms), repeat=2):
        assert reached[i, j] or not set(other) <= set(term)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("u*v + I(u*v)", {("u:v", "u", False), ("u:v", "v", False)}),
        ("u*g", {("u:g", "u", True), ("u:g", "g", False)}),
        ("0 + h + g", {("g", "h", True)}),
        ("g:h + g:k", {("g:k", "g:h", True)}),
        ("0 + bs(u, df=4, include_intercept=True) + g", {("g", "bs", True)}),
    ],
)
def test_margins(right, expected):
    coded = Columns(right, GRID).encoding
    name = [label.split("(")[0] for label in coded.formula.labels]
    assert {(name[m.term], name[m.needs], m.binding) for m in coded.margins} == expected


@pytest.mark.parametrize(
    "contrast",
    ["Treatment('q')", "Sum", "Helmert", "Diff", "Poly", "Poly([1, 2, 9])", "[[1], [0], [-1]]"],
)
def test_contrasts_are_patsys(contrast):
    expected = patsy.dmatrix(f"C(g, {contrast})", DATA)[:, 1:]
    assert_allclose(Columns(f"C(g, {contrast})", DATA).X, expected, atol=1e-12)


def test_a_matrix_of_contrasts_does_not_stand_in_for_the_intercept():
    assert list(Columns("0 + C(g, {'trend': [-1, 0, 1]}) + h", DATA).X)[1:] == ["h[s]", "h[t]"]


def test_levels_that_no_fitted_row_has_are_refused_in_new_rows():
    empty_cell = Columns("g*h", DATA[(DATA.g != "q") | (DATA.h != "t")])
    assert np.isfinite(empty_cell.on({"g": ["q", "p"], "h": ["s", "t"]})).all()
    with pytest.raises(ValueError, match="Row 1 has levels of 'g:h'"):
        empty_cell.on({"g": ["q", "q"], "h": ["s", "t"]})
    for fitted in (
        Columns("C(g, levels=['p', 'q', 'r'])", DATA[DATA.g != "r"]),
        Columns("g", DATA, {"sample_weight": DATA.g != "r"}),
    ):
        with pytest.raises(ValueError, match="no fitted row"):
            fitted.on({"g": "r"})


WIDE = pd.DataFrame(np.ones((4, 400))).add_prefix("x").assign(y=range(4))


def test_a_high_power_costs_only_its_terms():
    X = Columns(f"({' + '.join(WIDE.columns[:9])})**30", WIDE).X
    assert X.shape == (4, 2**9 - 1)


@pytest.mark.parametrize(
    "right", [".**2", ".**400", ".:.:.", "*".join(WIDE.columns[:40]), "((.**2)**2)**2"]
)
def test_too_many_interactions_are_refused(right):
    with pytest.raises(ValueError, match="limit of 5,000 interactions"):
        Columns(right, WIDE)


@pytest.mark.parametrize(
    "right",
    [
        "C(i)",
        "C(i, Helmert)",
        "C(i % 70):C(i // 70)",
        "C(i % 1500) + C(i // 5)",
        "hashed(i, levels=10**9)",
        "bs(i, df=10**6)",
        "poly(i, 5000)",
        ":".join(f"C(i % {m} > 0)" for m in range(2, 40)),
    ],
)
def test_too_many_columns_are_refused(right):
    with pytest.raises(ValueError, match="limit of 2,000 columns"):
        Columns(right, pd.DataFrame({"i": range(7000), "y": np.sin(range(7000))}))


def test_too_many_numbers_are_refused_and_new_rows_come_in_parts(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NUMBERS", 10 * N)
    monkeypatch.setattr(encoding, "_NUMBERS_AT_ONCE", 200)
    for right in ("C(u)", "bs(u, df=20)"):
        with pytest.raises(ValueError, match="limit of 600 numbers"):
            Columns(right, DATA)
    columns = Columns("g*h*k", DATA)
    assert_allclose(columns.on(DATA), columns.X)
