"""Recognise a frame that was misread from a spreadsheet, and say how to read it."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NoReturn

import pandas as pd

_BANDS = 10  # the most levels that are a factor although they look like numbers, as "1", "2", "3+"
_MARKS = r"(?:[^\w<>]|[A-Z]{3}\b|R\$|US\$|kr\b|Rs\b|zł|Kč|元|円)*"  # signs, currencies, brackets
_NUMBER = re.compile(rf"[<>]?{_MARKS}\d(?:[\d.,'\u2019\u066b\u066c\s]|[eE][-+]?\d)*{_MARKS}")
_DATE = re.compile(r"\s*\d{1,4}([-/.])\w{1,3}\1\d{1,4}(?:[ T].*)?")
_PLACEHOLDER = re.compile(r"(?i)\s*(?:[-\u2013\u2014.?*]*|n[./]a\.?|nan|null|#[A-Z/0]+[!?]?)\s*")
_NO_NUMBER = re.compile(r"None|<NA>|(?i:na|n\.?d\.?|missing)")  # beside words, these may be levels
_PLAIN = re.compile(r"[-+]?\d+(?:\.\d+)?")
_OPEN_BAND = re.compile(r"[<>\u2264\u2265].*\S|\S.*\+")
UNNAMED = re.compile(r"Unnamed: \d+|\s*")  # what pandas and polars call a column with no header


def explain_absence(name: str, columns: Sequence[str]) -> str:
    """Why the data may have no column `name`."""
    start = f"The data have no column {name!r}."
    for column in columns:
        separators = [s for s in ";\t,|" if name in (part.strip('" ') for part in column.split(s))]
        if separators and name != column.strip('" '):
            return f"{start} They have {column!r}: read the file with sep={separators[0]!r}."
    folded = {_fold(column): column for column in columns}
    for match in difflib.get_close_matches(_fold(name), folded, n=1):
        column = folded[match]
        if column != column.strip():
            return f"{start} They have {column!r}: use data.rename(columns=str.strip)."
        quoting = "" if column.isidentifier() else " In a formula, put it between backticks."
        return f"{start} Did you mean {column!r}?{quoting}"
    hint = ""
    if len(columns) == 1 or any(UNNAMED.fullmatch(c) or _NUMBER.fullmatch(c) for c in columns):
        hint = " If those are not the file's headers, read it with skiprows=, header= or sep=."
    return f"{start} They have {listing(map(repr, columns), 10) or 'none'}.{hint}"


def refuse_text(name: str, column: pd.Series) -> NoReturn:
    """Raise for a column that must be numeric and is not."""
    example = column.dropna().iloc[0]
    raise ValueError(
        explain_numerals(name, column)
        or f"{name!r} must hold numbers, but holds {example!r} (type {column.dtype}). Recode it: "
        f"I({quoted(name)} == {example!r}) gives 0 or 1. For a response with two outcomes, pass "
        "family='binomial'."
    )


def explain_numerals(name: str, column: pd.Series, factor: bool = False) -> str:
    """What to do if most of a column's text, placeholders aside, looks like numbers; else "".

    Where it may be a `factor`, a few plain numbers, bands and words pass.
    """
    counts = _counts(column)
    filled = counts[[not _PLACEHOLDER.fullmatch(text) for text in counts.index]]
    numerals = filled[[bool(_NUMBER.fullmatch(text)) for text in filled.index]]
    if 2 * numerals.sum() <= filled.sum() and 2 * len(numerals) <= len(filled):
        return ""
    unreadable = counts.index[pd.to_numeric(counts.index, errors="coerce").isna()]
    misread = [text for text in counts.index if _is_misread(text)]
    if factor and len(counts) <= _BANDS and not misread:
        return ""
    example = [*misread, *unreadable, *counts.index][0]
    return (
        f"{name!r} looks numeric but holds text, such as {example!r}. Read the file with "
        "decimal=, thousands= or na_values=, or strip signs and spaces and use pandas.to_numeric."
    )


def check_factor(name: str, column: pd.Series) -> None:
    """Raise unless a column that nobody declared a factor is plausibly one."""
    held = pd.api.types.infer_dtype(column, skipna=True)
    if held not in ("string", "mixed", "mixed-integer", "empty"):
        raise ValueError(
            f"{name!r} holds {held} values, which are neither real numbers nor text. "
            f"Convert it to a number, such as days since a date.{_on_purpose(name)}"
        )
    counts = _counts(column)
    levels = list(counts.index)
    if levels and all(_DATE.fullmatch(text) for text in levels):
        raise ValueError(
            f"{name!r} holds dates as text, such as {levels[0]!r}. Use pandas.to_datetime, and "
            f"then a number such as days since a date.{_on_purpose(name)}"
        )
    if numerals := explain_numerals(name, column, factor=True):
        raise ValueError(numerals + _on_purpose(name))
    spellings: dict[str, str] = {}
    for text in levels:
        if _PLACEHOLDER.fullmatch(text):
            raise ValueError(
                f"{name!r} holds {text!r}, which looks like a missing value. "
                f"Read the file with na_values=[{text!r}].{_on_purpose(name)}"
            )
        if (first := spellings.setdefault(_fold(text), text)) != text:
            raise ValueError(
                f"{name!r} holds both {first!r} and {text!r}. Give them one spelling, with "
                f".str.strip() or .str.lower().{_on_purpose(name)}"
            )
    if len(levels) > max(_BANDS, counts.sum() / 2):
        raise ValueError(
            f"{name!r} holds {len(levels)} different texts in {counts.sum()} rows, such as "
            f"{levels[0]!r}. Convert it to numbers, or leave it out.{_on_purpose(name)}"
        )


def listing(names: Iterable[str], most: int = 6) -> str:
    names = list(names)
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def quoted(name: str) -> str:
    """A column's name, or a call, as a formula spells it."""
    return name if name.isidentifier() or re.fullmatch(r"[\w.]+\(.*\)", name) else f"`{name}`"


def _is_misread(text: str) -> bool:
    """Whether it marks a missing number, or is a formatted one such as "1,5" or " 3"."""
    if _PLACEHOLDER.fullmatch(text) or _NO_NUMBER.fullmatch(text.strip()):
        return True
    return bool(_NUMBER.fullmatch(text)) and not (
        _PLAIN.fullmatch(text) or _OPEN_BAND.fullmatch(text)
    )


def _on_purpose(name: str) -> str:
    return f" For a dummy per value, write C({quoted(name)})."


def _counts(column: pd.Series) -> pd.Series:
    counts = column.value_counts(sort=False)
    return counts.set_axis(pd.Index(map(str, counts.index), dtype=object))


def _fold(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\N{ZERO WIDTH SPACE}", "")
    return " ".join(text.split()).casefold()
