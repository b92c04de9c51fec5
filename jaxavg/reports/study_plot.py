"""Risk curves in a grid of panels, and dots for one cell or for the entries of a vector."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxavg.montecarlo.metrics import split_entry
from jaxavg.reports.figures import COLOURS, DASHES, new_figure, plain

ENTRY = "metric"  # the column of `Study.table` that tells a vector's entries apart

_MARKERS = "s^vDoPX*<"
_MAX_PANELS = 100
_ACROSS = 5  # panels side by side, before one field's go on to another line
_MAX_TICKS, _MAX_STRIPES = 10, 40  # entries that are each numbered; that are set apart by shading
_CURVES_WIDTH, _ENTRIES_WIDTH = 2.7, 6.0  # inches, of a panel


def plot_curves(
    table: pd.DataFrame,
    fields: list[str],
    named: tuple[str | None, ...],
    title: str,
    ax: Axes | None,
) -> Figure:
    """Plot one metric's rows of `Study.table`. `named` holds the fields for x, row and col."""
    x, rows, cols = _place(table, [*fields, ENTRY], *named)
    unplaced = [field for field in fields if field not in (x, *rows, *cols)]
    moving = [field for field in unplaced if table[field].nunique(dropna=False) > 1]
    xlabel = _name(x) + (plain(f" (with {', '.join(moving)})") if moving else "")
    row_of, col_of = (_panel(table, by) for by in (rows, cols))
    count = table.groupby([row_of, col_of]).ngroups
    _require_room(count, ax, f"Fix some of {rows + cols} with `where`, or name one entry.")
    if ax is not None:
        _draw_alone(ax, table, x, xlabel, title)
        return ax.get_figure(root=True)  # type: ignore[return-value]

    width = _ENTRIES_WIDTH if x == ENTRY and table[x].nunique() > _ACROSS else _CURVES_WIDTH
    across = round(_ACROSS * _CURVES_WIDTH / width)
    is_wrapped = (not rows and count > across) or (row_of.max() + 1) * (
        col_of.max() + 1
    ) > 2 * count
    if is_wrapped:
        row_of, col_of = divmod(_panel(table, rows + cols), across)
    nrows, ncols = row_of.max() + 1, col_of.max() + 1
    size = (max(width * ncols, 6), max(2.2 * nrows + 0.6, 3.8))
    figure, axes = new_figure(nrows, ncols, figsize=size, sharex=True, sharey=is_wrapped or "row")
    for (i, j), panel in table.groupby([row_of, col_of]):
        axes[i, j].set_title(", ".join(_caption(f, panel[f].iloc[0]) for f in rows + cols), size=10)
        handles = _draw(axes[i, j], panel, x)
    _remove_empty(axes)
    figure.supxlabel(xlabel, size=11)
    figure.supylabel(plain(title), size=11)
    _legend_above(figure, handles, table, columns=max(2 * ncols, 4))
    return figure


def plot_cell(tables: dict[str, pd.DataFrame], ax: Axes | None) -> Figure:
    """A panel for each table of one cell's risks, under its title."""
    are_vectors = [table[ENTRY].nunique() > 1 for table in tables.values()]
    _require_room(len(tables), ax, "Name one of them in `metric`.")
    if ax is not None:
        ((title, table),) = tables.items()
        if any(are_vectors):
            _draw_alone(ax, table, ENTRY, _name(ENTRY), title)
        else:
            _dots(ax, table, title)
        return ax.get_figure(root=True)  # type: ignore[return-value]

    ncols = min(len(tables), 2 if any(are_vectors) else 4)
    nrows = -(-len(tables) // ncols)
    size = {"figsize": (_ENTRIES_WIDTH * ncols, 0.8 + 2.8 * nrows)} if any(are_vectors) else {}
    figure, axes = new_figure(nrows, ncols, sharey=not any(are_vectors), **size)
    for panel, (title, table), is_vector in zip(
        axes.flat, tables.items(), are_vectors, strict=False
    ):
        if is_vector:
            handles = _draw(panel, table, ENTRY)
            panel.set(xlabel=_name(ENTRY), ylabel=plain(title))
        else:
            _dots(panel, table, title)
    _remove_empty(axes)
    if any(are_vectors):
        _legend_above(figure, handles, table, columns=4 * ncols)
    return figure


def _require_room(panels: int, ax: Axes | None, remedy: str) -> None:
    if ax is not None and not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    if panels > (_MAX_PANELS if ax is None else 1):
        room = f"the limit is {_MAX_PANELS}" if ax is None else "`ax` holds one"
        raise ValueError(f"That makes {panels:,} panels, and {room}. {remedy}")


def _place(
    table: pd.DataFrame, fields: list[str], x: str | None, row: str | None, col: str | None
) -> tuple[str, list[str], list[str]]:
    """The field for x, and the lists of fields for rows and columns, with every field placed."""
    named = [name for name in (x, row, col) if name is not None]
    if not set(named) <= set(fields) or len(set(named)) < len(named):
        raise ValueError(f"x, row and col must be different fields among {fields}: {named}.")
    rest = [f for f in fields if f not in named and table[f].nunique(dropna=False) > 1]
    rest.sort(key=lambda field: table[field].nunique())
    x = x or (rest.pop() if rest else next((f for f in fields if f not in named), fields[0]))
    # In a list of cells, a field may move with x, and then needs no panels.
    rest = [f for f in rest if table.groupby(x, sort=False)[f].nunique(dropna=False).max() > 1]
    col = rest.pop() if col is None and rest else col
    return x, [f for f in (row, *rest) if f is not None], [] if col is None else [col]


def _panel(table: pd.DataFrame, by: list[str]) -> pd.Series:
    return table.groupby(by, sort=False, dropna=False).ngroup() if by else pd.Series(0, table.index)


def _name(field: str) -> str:
    return "entry" if field == ENTRY else plain(field)


def _caption(field: str, label: object) -> str:
    shown = float(f"{label:.10g}") if isinstance(label, float) else label
    return plain(shown if field == ENTRY else f"{field} = {shown}")


def _remove_empty(axes: np.ndarray) -> None:
    for (i, j), panel in np.ndenumerate(axes):
        if not panel.has_data():
            panel.remove()
            axes[max(i - 1, 0), j].xaxis.set_tick_params(labelbottom=True)


def _labels(table: pd.DataFrame) -> list[str]:
    return list(map(plain, table["estimator"].unique()))


def _legend_above(figure: Figure, handles: list[Artist], table: pd.DataFrame, columns: int) -> None:
    options: dict[str, Any] = {"ncols": min(len(handles), columns), "frameon": False}
    figure.legend(handles, _labels(table), loc="outside upper center", handlelength=3, **options)


def _draw_alone(ax: Axes, table: pd.DataFrame, x: str, xlabel: str, title: str) -> None:
    ax.legend(_draw(ax, table, x), _labels(table), frameon=False, handlelength=3)
    ax.set(xlabel=xlabel, ylabel=plain(title))


def _draw(ax: Axes, panel: pd.DataFrame, x: str) -> list[Artist]:
    """Returns what stands for each estimator in a legend."""
    ax.grid(axis="y", color="0.92")
    return _entries(ax, panel) if x == ENTRY else _curves(ax, panel, x)


def _styled(panel: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str, Any, str]]:
    """Each estimator's rows, with its colour, dashes and marker."""
    rows = (own for _, own in panel.groupby("estimator", sort=False, dropna=False))
    return zip(rows, cycle(COLOURS), cycle(DASHES), cycle(_MARKERS))


def _curves(ax: Axes, panel: pd.DataFrame, x: str) -> list[Artist]:
    numeric = panel[x].dtype.kind in "if" and panel[x].notna().all()
    lines: list[Artist] = []
    for curve, colour, dashes, marker in _styled(panel):
        curve = curve.sort_values(x) if numeric else curve
        at = curve[x] if numeric else [plain(label) for label in curve[x]]
        value, margin = curve["value"], 2 * curve["se"]
        ax.fill_between(at, value - margin, value + margin, color=colour, alpha=0.2, linewidth=0)
        style = {"color": colour, "ls": dashes, "lw": 1.4, "marker": marker, "markersize": 3}
        lines += ax.plot(at, value, label=plain(curve["estimator"].iloc[0]), **style)
    return lines


def _entries(ax: Axes, panel: pd.DataFrame) -> list[Artist]:
    """The estimators stand side by side at each entry. Nothing lies between entries: no lines."""
    names, estimators = panel[ENTRY].unique(), len(_labels(panel))
    stems, numbers = zip(*map(split_entry, names), strict=True)
    is_vector = len(set(stems)) == 1 and None not in numbers
    at, dots = np.array(numbers if is_vector else range(len(names))), list[Artist]()
    for place, (own, colour, _, marker) in enumerate(_styled(panel)):
        beside = at + 0.7 * (place - (estimators - 1) / 2) / estimators
        ax.vlines(beside, own["value"] - 2 * own["se"], own["value"] + 2 * own["se"], colour, lw=1)
        style: dict[str, Any] = {"color": colour, "ls": "", "marker": marker, "markersize": 3.5}
        dots += ax.plot(beside, own["value"], label=plain(own["estimator"].iloc[0]), **style)
    if not is_vector:
        ax.set_xticks(at, list(map(plain, names)), rotation=45, ha="right")
    elif len(at) > _MAX_TICKS:
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    else:
        ax.set_xticks(at)
    if len(at) <= _MAX_STRIPES:
        for shaded in at[1::2]:
            ax.axvspan(shaded - 0.5, shaded + 0.5, color="0.96", linewidth=0, zorder=0)
    ax.set_xlim(at.min() - 0.6, at.max() + 0.6)
    return dots


def _dots(ax: Axes, table: pd.DataFrame, title: str) -> None:
    places = range(len(table), 0, -1)
    ax.errorbar(table["value"], places, xerr=2 * table["se"], fmt="o", color=COLOURS[0])
    ax.set_yticks(places, _labels(table))
    ax.set_xlabel(plain(title))
    ax.grid(color="0.92")
    ax.margins(0.1)
