"""Monte Carlo figures as text, each with its standard error."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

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


def with_errors(value: pd.DataFrame, se: pd.DataFrame, failed: pd.DataFrame) -> pd.DataFrame:
    """Entries such as "1.047 (0.003)", to as many places as the standard errors warrant."""
    text = value.astype(object)
    for i, errors in enumerate(se.to_numpy()):
        noisy = errors[errors > 1e-8 * np.abs(value.iloc[i].to_numpy())]
        places = max(0, -math.floor(math.log10(noisy.min() / 2))) if len(noisy) else 3
        for j, error in enumerate(errors):
            lost = f" [{failed.iat[i, j]:,} failed]" if failed.iat[i, j] else ""
            text.iat[i, j] = f"{value.iat[i, j]:.{places}f} ({error:.{places}f}){lost}"
    return text


def latex(text: pd.DataFrame) -> str:
    def line(entries: Any) -> str:
        return " & ".join(str(entry).translate(_LATEX) for entry in entries) + r" \\"

    names = ["" if name is None else name for name in text.index.names]
    labels = text.index.to_frame().itertuples(index=False)
    rows = (line([*label, *row]) for label, row in zip(labels, text.to_numpy(), strict=True))
    opening = rf"\begin{{tabular}}{{{'l' * len(names)}{'r' * text.shape[1]}}}"
    head = [opening, r"\toprule", line([*names, *text.columns]), r"\midrule"]
    return "\n".join([*head, *rows, r"\bottomrule", r"\end{tabular}", ""])
