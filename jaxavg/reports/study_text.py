"""Monte Carlo figures as text, each with its standard error."""

import math

import numpy as np
lazy import pandas as pd

from jaxavg.reports.study_frames import Frames
from jaxavg.reports.tables import Report, TextTable

_EXACT = 1e-8  # a smaller standard error, relative to its value, is only rounding
_MOST_PLACES = 7  # decimals. A smaller error is written with an exponent
_MOST_LINES = 1000  # in a printed table
_MOST_COLUMNS = 6  # metrics side by side. More get a line each


def report(frames: Frames) -> Report:
    """A table for each metric. Without a grid, those that are one number share a table."""
    labels, parts = frames.findings.labels, list[TextTable | list[str]]()
    legend = f"mean (standard error) over {frames.findings.reps:,} replications"
    groups = list(labels.by_name(frames.every_row).values())
    numbers = [rows[0] for rows in groups if len(rows) == 1 and not labels.fields]
    if 0 < len(numbers) <= _MOST_COLUMNS:
        text = _text(frames, numbers).T.rename_axis(columns=None)
        parts.append(TextTable.of(text, f"{frames.title(numbers, 'Risk')}: {legend}"))
        groups = [rows for rows in groups if len(rows) > 1]
    elif numbers:
        groups = [numbers, *(rows for rows in groups if len(rows) > 1)]
    for rows in groups:
        caption = f"{frames.title(rows, 'Risk' if rows is numbers else None)}: {legend}"
        table = _table(_text(frames, rows, np.s_[:_MOST_LINES]), len(rows), caption)
        rest = len(rows) * len(labels.cells) - _MOST_LINES
        parts += [table, [f"... and {rest:,} more lines: see `pivot`."]] if rest > 0 else [table]
    return Report.of(*parts)


def latex(frames: Frames, rows: list[int], cells: list[int], digits: int | None) -> str:
    divided = frames.divided(rows)
    is_mixed = 0 < len(divided) < len(frames.findings.labels.by_name(rows))
    notes = [f"Relative to {frames.findings.relative_to}: {', '.join(divided)}."] * is_mixed
    lines = np.add.outer(np.multiply(cells, len(rows)), range(len(rows))).ravel()
    return _table(_text(frames, rows, lines, digits), len(rows)).latex(notes)


def _text(
    frames: Frames, rows: list[int], lines: slice | np.ndarray = np.s_[:], digits: int | None = None
) -> pd.DataFrame:
    value, se, failed = (frames.wide(rows, name).iloc[lines] for name in ("value", "se", "failed"))
    if digits is None and len(frames.findings.labels.by_name(rows)) < len(rows):
        # A vector is easier to read with its points in line, if that costs at most one place.
        found = set(map(_places, value.to_numpy().ravel(), se.to_numpy().ravel(), strict=True))
        places = sorted(own for own in found if own is not None)
        digits = places[-1] if places and places[-1] <= min(places[0] + 1, _MOST_PLACES) else None
    return with_errors(value, se, failed, digits)


def _table(text: pd.DataFrame, per_cell: int, caption: str = "") -> TextTable:
    """Where a cell has several lines, only the first shows its labels."""
    table, fields = TextTable.of(text, caption), text.index.nlevels - 1
    head, *body = table.rows
    body = [[*[""] * fields, *row[fields:]] if i % per_cell else row for i, row in enumerate(body)]
    return table._replace(rows=[head, *body])


def with_errors(
    value: pd.DataFrame, se: pd.DataFrame, failed: pd.DataFrame, digits: int | None = None
) -> pd.DataFrame:
    """Entries such as "1.047 (0.003)", by default to the places that a row's errors warrant."""
    lines = []
    for values, errors, counts in zip(*(x.to_numpy() for x in (value, se, failed)), strict=True):
        pairs = list(zip(values.tolist(), errors.tolist(), strict=True))
        places = _common_places(pairs) if digits is None else digits
        figures = [
            _with_exponents(*pair)
            if digits is None and (_places(*pair) or 0) > _MOST_PLACES
            else f"{pair[0]:z.{places}f} ({pair[1]:.{places}f})"
            for pair in pairs
        ]
        lost = [f" [{count:,} failed]" if count else "" for count in counts]
        lines.append([figure + note for figure, note in zip(figures, lost, strict=True)])
    return pd.DataFrame(lines, value.index, value.columns, object)


def _common_places(pairs: list[tuple[float, float]]) -> int:
    warranted = [_places(value, se) for value, se in pairs]
    return max((own for own in warranted if own is not None and own <= _MOST_PLACES), default=3)


def _places(value: float, se: float) -> int | None:
    """The decimals that show a standard error, if there is one to show."""
    is_noisy = _EXACT * abs(value) < se < math.inf
    return max(0, -math.floor(math.log10(se / 2))) if is_noisy else None


def _with_exponents(value: float, se: float) -> str:
    significant = 2 + int(np.log10(max(abs(value) / se, 1)))
    return f"{value:.{significant}g} ({se:.2g})"
