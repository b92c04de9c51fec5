"""Tables and reports as text, HTML and LaTeX. Whatever an entry holds is shown as it is."""

import html
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from typing import NamedTuple

lazy import pandas as pd

_LINE = 88  # letters in a line of prose
_NOTE = 36  # the fewest in a line of notes under a narrow table

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # they could extend a \\ before
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\n": " ",
    }
)


class TextTable(NamedTuple):
    """A table whose entries are already text."""

    rows: Sequence[Sequence[str]]  # the header first
    left: Collection[int]  # the columns of words, set flush left; numbers are flush right
    caption: str = ""  # a line above the text and the HTML
    footer: int = 0  # how many of the last rows are set apart

    @classmethod
    def of(cls, frame: pd.DataFrame, caption: str = "") -> TextTable:
        """From a frame of text. Each level of its index becomes a column on the left."""
        names = ["" if name is None else name for name in frame.index.names]
        labels = frame.index.to_frame().itertuples(index=False)
        body = [[*label, *row] for label, row in zip(labels, frame.to_numpy(), strict=True)]
        rows = [list(map(_label, row)) for row in [[*names, *frame.columns], *body]]
        return cls(rows, range(len(names)), caption)

    def text(self) -> str:
        """Aligned columns. Words in the last column wrap."""
        widths, lines = self._widths, [self.caption] if self.caption else []
        for row in self.rows:
            pads = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
            cells = [c + pads[j] if j in self.left else pads[j] + c for j, c in enumerate(row)]
            if len(row) - 1 in self.left:
                cells[-1] = _wrap(row[-1], indent=sum(width + 2 for width in widths[:-1]))
            lines.append("  ".join(cells).rstrip())
        if self.footer:
            lines.insert(-self.footer, "")
        return "\n".join(lines)

    def html(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            cells = zip(self._sides, map(html.escape, row), strict=True)
            return "".join(f'<{tag} style="text-align:{s}">{c}</{tag}>' for s, c in cells)

        caption = f"<p>{html.escape(self.caption)}</p>" if self.caption else ""
        head = f"<thead><tr>{line('th', self.rows[0])}</tr></thead>"
        rows = [f"<tr>{line('td', row)}</tr>\n" for row in self.rows[1:]]
        if self.footer:
            rows.insert(-self.footer, '</tbody><tbody style="border-top:1px solid">\n')
        body = "".join(rows)
        return f'{caption}<table style="margin:0 0 1em 0">{head}\n<tbody>\n{body}</tbody></table>'

    def latex(self, notes: Sequence[str] = ()) -> str:
        """A `tabular` for the booktabs package. The `notes` under it wrap to about its width."""
        head, *body = (" & ".join(c.translate(_LATEX) for c in row) + r" \\" for row in self.rows)
        if self.footer:
            body.insert(-self.footer, r"\midrule")
        width = max(_NOTE, sum(self._widths) + 2 * len(self._sides))
        small = rf"\multicolumn{{{len(self._sides)}}}{{l}}{{\footnotesize "
        below = [
            small + line.translate(_LATEX) + r"} \\" for n in notes for line in _lines(n, width)
        ]
        opening = rf"\begin{{tabular}}{{{''.join(side[0] for side in self._sides)}}}"
        lines = [opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", *below]
        return "\n".join([*lines, r"\end{tabular}"]) + "\n"

    @property
    def _widths(self) -> list[int]:
        return [max(map(_width, column)) for column in zip(*self.rows, strict=True)]

    @property
    def _sides(self) -> list[str]:
        return ["left" if j in self.left else "right" for j in range(len(self.rows[0]))]


class Report(str):
    """Text that shows without quotes at a prompt, and as tables in a notebook."""

    parts: tuple[TextTable | list[str], ...]

    @classmethod
    def of(cls, *parts: TextTable | list[str]) -> Report:
        """From tables and paragraphs, each paragraph a list of lines."""
        texts = [p.text() if isinstance(p, TextTable) else "\n".join(map(_wrap, p)) for p in parts]
        report = cls("\n\n".join(texts))
        report.parts = parts
        return report

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        blocks = [
            part.html()
            if isinstance(part, TextTable)
            else f"<p>{'<br>'.join(map(html.escape, part))}</p>"
            for part in self.parts
        ]
        # The classes stop MathJax from typesetting what lies between dollar signs.
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *blocks, "</div>"])


def _label(value: object) -> str:
    """`value` as text, without the rounding noise of a grid such as 0.1 * 3."""
    return str(float(f"{value:.10g}") if isinstance(value, float) else value)


def _wrap(text: str, indent: int = 2) -> str:
    return ("\n" + " " * indent).join(_lines(text, _LINE - indent))


def _lines(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)


def _width(text: str) -> int:
    """Cells on a terminal: two for a Chinese character, and none for a combining accent."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(bool(unicodedata.combining(letter)) for letter in text)
