"""Plots of a regression."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxavg.backend.arguments import require_choice
from jaxavg.reports.figures import new_figure, plain
from jaxavg.reports.naming import Naming, describe
from jaxavg.reports.ranking import best_first

if TYPE_CHECKING:
    from jaxavg.reports.regression import Regression

_MODELS, _NAMES, _LINES = 12, 40, 10  # the most that a reader can tell apart


def plot(result: Regression, kind: str | None) -> Figure:
    kinds = {"weights": _weights, "inclusion": _inclusion, "path": _path, "coef": _coef}
    kind = _default(result) if kind is None else kind
    require_choice("kind", kind, kinds)
    figure = kinds[kind](result)
    figure.suptitle(
        plain(f"{describe(result.estimator)}: {result.encoding.formula.response.label}")
    )
    return figure


def _default(result: Regression) -> str:
    if _has_path(result):
        return "path"
    if np.count_nonzero(np.asarray(result.fit.weights)) == 1:
        return "coef"
    return "inclusion" if str(getattr(result.estimator, "models", "")) == "all" else "weights"


def _has_path(result: Regression) -> bool:
    return result.fit.path is not None and len(result.fit.path.lam) > 1


def _weights(result: Regression) -> Figure:
    fit, naming = result.fit, Naming.of(result.encoding, result.fit)
    models, weights = np.asarray(fit.models), np.asarray(fit.weights)
    leading = [place for place in best_first(fit)[:_MODELS] if weights[place] > 0]
    share = weights[leading].sum()
    rest = f" (these {len(leading)} models hold {share:.0%})" if share < 0.995 else ""
    return _bars(map(naming.brief, models[leading]), weights[leading], f"weight{rest}")


def _inclusion(result: Regression) -> Figure:
    inclusion = result.inclusion.iloc[int(result.spec.intercept) :]
    labels = Naming.of(result.encoding, result.fit).labels
    by_term = inclusion.groupby(labels, sort=False).max()  # an aliased column has 0
    names, shares = by_term.index, by_term.to_numpy()
    shown, note = _largest(shares)
    return _bars(names[shown], shares[shown], f"total weight of the models that hold it{note}")


def _coef(result: Regression) -> Figure:
    table = result.tidy(0.95, kind="full").iloc[int(result.spec.intercept) :]
    shown, note = _largest(np.abs(table["estimate"].to_numpy()) * _deviations(result))
    table = table.iloc[shown]
    figure, axes = _labelled_rows(table.index)
    places = np.arange(len(table))
    axes.axvline(0, color="0.8", linewidth=1)
    if table["lower"].notna().any():
        label = "95% interval of the full model"
        axes.hlines(places, table["lower"], table["upper"], color="0.6", label=label)
    for chosen, face, label in ((True, "C0", "estimate"), (False, "white", "left out")):
        which = (table["inclusion"].to_numpy() > 0) == chosen
        if which.any():
            axes.plot(table["estimate"][which], places[which], "oC0", mfc=face, label=label)
    axes.set_xlabel(f"coefficient{note}")
    if len(table):
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _path(result: Regression) -> Figure:
    if result.fit.path is None or not _has_path(result):
        raise ValueError("This fit has no path: use Lasso or LQA with a grid, or with lam=None.")
    lam, coef, _, score = (np.asarray(part) for part in result.fit.path[:4])
    order = np.argsort(lam)
    lam, effects, score = lam[order], coef[order] * _deviations(result), score[order]
    figure, axes = new_figure(2, 1, sharex=True, height_ratios=(3, 1), figsize=(7.5, 5.5))
    top, bottom = axes[:, 0]
    chosen = float(result.fit.lam)
    at_choice = np.abs(effects[np.argmin(np.abs(lam - chosen))])
    ranked = np.lexsort([-np.abs(effects).max(axis=0), -at_choice])
    top.plot(lam, effects[:, ranked[_LINES:]], color="0.8", linewidth=0.8)
    for j in ranked[:_LINES]:
        top.plot(lam, effects[:, j], label=_label(result.encoding.names[j]))
    top.set_ylabel("coefficient \N{MULTIPLICATION SIGN} s.d. of its column")
    bottom.plot(lam, score, color="0.2")
    bottom.set(xlabel="lam", ylabel=plain(getattr(result.estimator, "tune", "score")).upper())
    for panel in (top, bottom):
        panel.axvline(chosen, color="0.3", linestyle=":", label=f"chosen lam, {chosen:.3g}")
    if lam[0] > 0 and lam[-1] > 10 * lam[0]:
        bottom.set_xscale("log")
    top.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def _deviations(result: Regression) -> np.ndarray:
    """(p,) standard deviations, in blocks because `X.std` would copy X."""
    X = result.rows.inputs.X
    mean = X.mean(axis=0)
    blocks = np.array_split(X, 1 + X.size // 2**20)
    return np.sqrt(np.sum([np.sum((block - mean) ** 2, axis=0) for block in blocks], 0) / len(X))


def _largest(sizes: np.ndarray) -> tuple[np.ndarray, str]:
    """The places of as many as fit on a page, in their own order, and a note if some do not."""
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_NAMES])
    return shown, f" (the leading {_NAMES} of {len(sizes):,})" * (len(sizes) > _NAMES)


def _bars(labels: Iterable[str], shares: np.ndarray, meaning: str) -> Figure:
    figure, axes = _labelled_rows(labels)
    axes.bar_label(axes.barh(np.arange(len(shares)), shares, height=0.7), fmt="%.2f", padding=3)
    axes.set(xlabel=meaning, xlim=(0, 1.1 * shares.max(initial=0.01)))
    return figure


def _labelled_rows(names: Iterable[str]) -> tuple[Figure, Axes]:
    labels = [_label(name) for name in names]
    lines = 1 + max((label.count("\n") for label in labels), default=0)
    figure, axes = new_figure(figsize=(7.5, 1.4 + (0.1 + 0.17 * lines) * max(3, len(labels))))
    axes[0, 0].set_yticks(np.arange(len(labels)), labels)
    axes[0, 0].set_ylim(max(1, len(labels)) - 0.4, -0.6)
    return figure, axes[0, 0]


def _label(text: str) -> str:
    return plain(textwrap.fill(text, 44, max_lines=3, placeholder=" ..."))
