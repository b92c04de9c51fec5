"""Risk curves, in a grid of panels."""

from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxavg.reports.figures import COLOURS, DASHES, new_figure, plain

_MARKERS = "s^vDoPX*<"
_MAX_PANELS = 100


def plot_curves(
    table: pd.DataFrame, fields: list[str], named: tuple[str | None, ...], title: str
) -> Figure:
    """Plot one metric's rows of `Study.table`. `named` holds the fields for x, row and col."""
    x, rows, cols = _place(table, fields, *named)
    row_of, col_of = (_panel(table, by) for by in (rows, cols))
    nrows, ncols = row_of.max() + 1, col_of.max() + 1
    if nrows * ncols > _MAX_PANELS:
        raise ValueError(f"That makes over {_MAX_PANELS} panels: plot part of `table` yourself.")
    size = (max(2.7 * ncols, 6), max(2.2 * nrows + 0.6, 3.8))
    figure, axes = new_figure(nrows, ncols, figsize=size, sharex=True, sharey="row")
    for (i, j), panel in table.groupby([row_of, col_of]):
        ax = axes[i, j]
        ax.set_title(plain(", ".join(f"{f} = {panel[f].iloc[0]}" for f in rows + cols)), size=10)
        ax.grid(axis="y", color="0.92")
        lines = _curves(ax, panel, x)
    figure.supxlabel(plain(x), size=11)
    figure.supylabel(plain(title), size=11)
    labels = list(map(plain, table["estimator"].unique()))
    columns = min(len(labels), max(2 * ncols, 4))
    figure.legend(
        lines, labels, loc="outside upper center", ncols=columns, frameon=False, handlelength=3
    )
    return figure


def _place(
    table: pd.DataFrame, fields: list[str], x: str | None, row: str | None, col: str | None
) -> tuple[str, list[str], list[str]]:
    """The field for x, and the lists of fields for rows and columns, with every field placed."""
    named = [name for name in (x, row, col) if name is not None]
    if not set(named) <= set(fields) or len(set(named)) < len(named):
        raise ValueError(f"x, row and col must be different fields of the grid {fields}: {named}.")
    rest = [f for f in fields if f not in named and table[f].nunique(dropna=False) > 1]
    rest.sort(key=lambda field: table[field].nunique())
    x = x or (rest.pop() if rest else fields[0])
    col = rest.pop() if col is None and rest else col
    return x, [f for f in (row, *rest) if f is not None], [] if col is None else [col]


def _panel(table: pd.DataFrame, by: list[str]) -> pd.Series:
    return table.groupby(by, sort=False, dropna=False).ngroup() if by else pd.Series(0, table.index)


def _curves(ax: Axes, panel: pd.DataFrame, x: str) -> list[Line2D]:
    numeric = panel[x].dtype.kind in "if" and panel[x].notna().all()
    styles = zip(cycle(COLOURS), cycle(DASHES), cycle(_MARKERS))
    lines = []
    for (_, curve), (colour, dashes, marker) in zip(
        panel.groupby("estimator", sort=False), styles, strict=False
    ):
        curve = curve.sort_values(x) if numeric else curve
        at = curve[x] if numeric else [plain(label) for label in curve[x]]
        value, margin = curve["value"], 2 * curve["se"]
        ax.fill_between(at, value - margin, value + margin, color=colour, alpha=0.2, linewidth=0)
        lines += ax.plot(at, value, color=colour, ls=dashes, lw=1.4, marker=marker, markersize=3)
    return lines


def plot_dots(tables: dict[str, pd.DataFrame]) -> Figure:
    """A panel for each table of one cell's risks, under its title."""
    figure, axes = new_figure(1, len(tables), sharey=True)
    for ax, (title, table) in zip(axes[0], tables.items(), strict=True):
        places = range(len(table), 0, -1)
        ax.errorbar(table["value"], places, xerr=2 * table["se"], fmt="o", color=COLOURS[0])
        ax.set_yticks(places, list(map(plain, table["estimator"])))
        ax.set_xlabel(plain(title))
        ax.grid(color="0.92")
        ax.margins(0.1)
    return figure
