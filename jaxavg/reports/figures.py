"""What every plot needs: a figure that displays itself, and labels that stay text."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# Okabe and Ito's colours, with dashes so that the lines also differ in grey print.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#000000", "#56B4E9", "#888888"]
DASHES = [(0, (4, 2)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (2, 1)), "-"]


class _Figure(Figure):
    """Pyplot does not track it, so it is freed like any object and a notebook shows it once."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(nrows: int = 1, ncols: int = 1, **options: Any) -> tuple[Figure, np.ndarray]:
    """A figure and its (nrows, ncols) axes. `options` are `figsize` and those of `subplots`."""
    size = options.pop("figsize", (1.5 + 3.5 * ncols, 1 + 2.6 * nrows))
    figure = _Figure(figsize=size, layout="constrained")
    axes = figure.subplots(nrows, ncols, squeeze=False, **options)
    for panel in axes.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plain(text: Any) -> str:
    """`text` as a label that matplotlib neither typesets as math nor leaves out of a legend."""
    label = str(text).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label
