"""The points that a search compared."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxavg.reports.figures import COLOURS, new_figure, plain

_ENTRIES = 8  # that get a panel, at most: the last ones, which in a minimax are the DGP's
_ACROSS = 3


def plot_search(history: pd.DataFrame, point: dict[str, float], risk: float | None) -> Figure:
    """Each point with two standard errors. `risk` is the result's, and None for a crossing."""
    history = history[history["failed"] == 0]
    marks = dict(list(point.items())[-_ENTRIES:])
    if risk is not None:
        marks["round"] = history["round"].max()
    figure, axes = new_figure(-(-len(marks) // _ACROSS), min(len(marks), _ACROSS), sharey=True)
    is_last = history["round"] == history["round"].max()
    groups = {"earlier rounds": (~is_last, "0.7"), "last round": (is_last, COLOURS[0])}
    level = 0.0 if risk is None else risk
    for panel, (name, mark) in zip(axes.flat, marks.items(), strict=False):
        for label, (among, colour) in groups.items():
            x, y, se = history.loc[among, [name, "value", "se"]].to_numpy().T
            panel.errorbar(x, y, 2 * se, fmt=".", color=colour, linewidth=0.8, label=label)
        panel.axhline(level, color="0.85", linewidth=0.8, zorder=0)
        panel.plot(mark, level, "*", color=COLOURS[4], markersize=11, zorder=3, label="result")
        panel.set_xlabel(plain(name))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=name == "round", min_n_ticks=1))
    for panel in axes[:, 0]:
        panel.set_ylabel("risk of a less that of b" if risk is None else "risk")
    for unused in np.ravel(axes)[len(marks) :]:
        unused.remove()
    handles = axes[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
    return figure
