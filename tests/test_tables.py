"""One table as text, HTML and LaTeX."""

import pickle

import pandas as pd

from jaxavg.reports.tables import Report, TextTable

INDEX = pd.MultiIndex.from_tuples([(50, 0.1 * 3), (400, 2.0)], names=["n", "r2"])
FRAME = pd.DataFrame({"<b>": ["1.5 (0.1)", "12.5 (0.1)"], "地区": ["a_b", "$"]}, INDEX)


def test_text_lines_up():
    assert TextTable.of(FRAME, "Risk").text().splitlines() == [
        "Risk",
        "n    r2          <b>  地区",
        "50   0.3   1.5 (0.1)   a_b",
        "400  2.0  12.5 (0.1)     $",
    ]


def test_words_in_the_last_column_wrap_under_themselves():
    lines = TextTable([["weight", "model"], ["1", "term + " * 20]], left=[1]).text().splitlines()
    assert len(lines) == 3 and max(map(len, lines)) <= 88
    assert lines[2].startswith(" " * 8) and lines[2][8] != " "


def test_latex():
    assert TextTable.of(FRAME).latex().splitlines() == [
        r"\begin{tabular}{llrr}",
        r"\toprule",
        r"n & r2 & \textless{}b\textgreater{} & 地区 \\",
        r"\midrule",
        r"50 & 0.3 & 1.5 (0.1) & a\_b \\",
        r"400 & 2.0 & 12.5 (0.1) & \$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_html_escapes_captions_entries_and_paragraphs():
    report = Report.of(["a <i>note</i>"], TextTable.of(FRAME, "<u>"))
    page = pickle.loads(pickle.dumps(report))._repr_html_()
    assert all(f"<{tag}>" not in page and f"&lt;{tag}&gt;" in page for tag in "biu")
    assert page.count("<tr>") == 3 and repr(report).startswith("a <i>note</i>\n\n<u>\nn ")
