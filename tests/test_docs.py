"""The examples in the README, the docs and the docstrings run."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jaxavg as ja

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}
MODULES = [m.name for m in pkgutil.walk_packages(ja.__path__, "jaxavg.") if "__" not in m.name]
DOCSTRINGS = {
    test.name: test
    for module in MODULES
    for test in doctest.DocTestFinder().find(
        importlib.import_module(module), globs={"__name__": "__main__"}
    )
    if test.examples
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """For whatever an example writes, a cache of programs included."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    configured = jax.config.jax_compilation_cache_dir
    yield
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", configured)


@pytest.mark.slow
@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page):
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "__main__"})


@pytest.mark.slow
@pytest.mark.parametrize("name", DOCSTRINGS)
def test_docstring_examples_hold(name):
    assert not doctest.DocTestRunner().run(DOCSTRINGS[name]).failed


def test_every_public_name_has_an_example():
    assert [
        name
        for name in [*ja.__all__, "Classifier", "Regressor"]
        if ">>>" not in getattr(ja, name).__doc__
    ] == []


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in slugs, (page.name, target, anchor)
