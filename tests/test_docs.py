"""The examples in the README, the docs and the docstrings run."""

import doctest
import re
from pathlib import Path

import pytest

from jaxavg import _fit as fitting
from jaxavg.solvers import simplex

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("module", [fitting, simplex])
def test_docstring_examples_hold(module):
    result = doctest.testmod(module)
    assert result.attempted > 0 == result.failed


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
