"""Bands are factors and rows of totals are refused, with few false alarms."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from frames import Columns, N, sample

DATA = sample().assign(y=lambda d: 40 + 9 * d.y)


@pytest.mark.parametrize(
    "levels",
    [
        ["0", "1", "2", "3", "4", "5+"],
        ["<18", "18", "19", ">19"],
        ["≤5%", "6-9%", "≥10%"],
        ["<$25,000", "$25,000+"],
        ["2.5", "5", "10", "control"],
        ["none", "1", "2"],
        ["01", "02", "03"],
    ],
)
def test_bands_are_factors(levels):
    assert Columns("band", DATA.assign(band=np.resize(levels, N))).X.shape[1] == len(levels) - 1


@pytest.mark.parametrize(
    ("levels", "example"),
    [
        (["1", "2", "NA"], "NA"),
        (["1", "2", "3+", "missing"], "missing"),
        (["1", "2", "1,000"], "1,000"),
        (["1", "2", "3 "], "3 "),
        ([*map(str, range(11)), "11+"], r"11\+"),
    ],
)
def test_numbers_with_markers_or_formats_are_not(levels, example):
    with pytest.raises(ValueError, match=f"'band' looks numeric.*'{example}'"):
        Columns("band", DATA.assign(band=np.resize(levels, N)))


@pytest.mark.parametrize("code", [-99, -999, 9999, 999.9])
def test_a_code_for_missing_values_is_pointed_out(code):
    with pytest.warns(UserWarning, match=rf"'u' holds {code}.*na_values=\[{code}\]"):
        Columns("I(u**2)", DATA.assign(u=DATA.u.mask(DATA.h == "s", code)))


@pytest.mark.filterwarnings("error")
def test_nines_among_their_like_or_as_a_level_pass():
    Columns("price + C(code)", DATA.assign(price=np.linspace(5, 999, N), code=[1, 2, -99] * 20))


def with_total(data, place, **labels):
    total = data.sum(numeric_only=True).to_frame().T.assign(**labels)
    return pd.concat([data[:place], total, data[place:]], ignore_index=True)


@pytest.mark.parametrize("place", [0, 17, N])
@pytest.mark.parametrize("digits", [0, 1, 9])
@pytest.mark.parametrize("right", ["u", "v + log(u)"])
def test_a_row_of_totals_is_refused(place, digits, right):
    with pytest.raises(ValueError, match=f"Row {place} holds totals of 'y' and"):
        Columns(right, with_total(DATA, place).round(digits))


def test_a_small_tables_last_row_of_totals_is_refused_unless_it_is_allowed():
    data = {"y": [3, 5, 2, 4, 14], "u": [1, 2, 1, 3, 7]}
    with pytest.raises(ValueError, match=r"Row 4 holds totals.*allow_totals=True"):
        Columns("u", data)
    assert len(Columns("u", data, {"allow_totals": True}).X) == 5


@pytest.mark.parametrize("label", ["TOTAL", "Grand total", "Insgesamt", "合计"])
def test_a_label_gives_away_a_total_in_one_column(label):
    data = with_total(DATA, 3, g="p", k=label).round(-1)
    for frame in (data, pl.from_pandas(data), data.set_index("k")):
        with pytest.raises(ValueError, match="holds totals of 'y'"):
            Columns("g", frame)


@pytest.mark.parametrize("grand", [False, True])
def test_subtotals_are_refused(grand):
    parts = [with_total(rows, N, k=f"{g} subtotal") for g, rows in DATA.groupby("g")]
    parts += [with_total(DATA, 0, k="Total")[:1]] * grand
    with pytest.raises(ValueError, match="holds totals of 'y' and 'u'"):
        Columns("u", pd.concat(parts, ignore_index=True).round(1))


def test_a_firm_called_total_and_a_total_that_is_dropped_anyway_pass():
    assert len(Columns("u", DATA.assign(k=DATA.k.mask(DATA.y == DATA.y.max(), "Total"))).X) == N
    assert len(Columns("u + g", with_total(DATA, N, k="Total")).X) == N


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.normal(size=size).round(1),
        lambda rng, size: rng.poisson(0.5, size),
        lambda rng, size: rng.pareto(1, size) * rng.pareto(1, (size[0], 1)),
    ],
)
def test_ordinary_rows_are_not_taken_for_totals(draw):
    rng = np.random.default_rng(0)
    for n in [6, 12, 50] * 30:
        data = pd.DataFrame(draw(rng, (n, 4)), columns=list("yabc"))
        assert len(Columns("a + b + c", data).X) == n
