"""Each folder imports only from those above it, and only a few know the machinery."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from fresh import python

PACKAGE = Path(__file__).parent.parent / "jaxavg"
FOLDERS = [
    "backend",
    "leastsq",
    "solvers",
    "candidates",
    "estimators",
    "dgps",
    "montecarlo",
    "frames",
    "reports",
]
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text("utf-8")
    for path in PACKAGE.rglob("*.py")
}


def level(module):
    """The folders in order, then the verbs, then the studies."""
    folder = [*module.split("."), "__init__"][1]
    if folder in FOLDERS:
        return FOLDERS.index(folder)
    return len(FOLDERS) + (folder in ("studies", "__main__"))


def imports(node):
    """The package's modules that it imports, those for annotations aside."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return set()
    names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    if isinstance(node, ast.ImportFrom):
        names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    found = {"jaxavg.__init__" if name == "jaxavg" else name for name in names} & FILES.keys()
    return found.union(*map(imports, ast.iter_child_nodes(node)))


GRAPH = {module: imports(ast.parse(source)) for module, source in FILES.items()}


def test_data_flows_one_way():
    assert "jaxavg.estimators.compiled" in GRAPH["jaxavg._fit"]
    assert [(a, b) for a in GRAPH for b in GRAPH[a] if level(b) > level(a)] == []
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(FILES)  # raises on a circle


@pytest.mark.parametrize(
    ("folder", "pattern"),
    [
        ("backend", r"XLA|xla_|LAPACK|jax\.(extend|core|_src|interpreters)|default_backend"),
        ("solvers", r"(import|from) jaxopt|import_module\(.jaxopt"),
    ],
)
def test_one_folder_knows(folder, pattern):
    assert {m.split(".")[1] for m, source in FILES.items() if re.search(pattern, source)} == {
        folder
    }


def test_help_works_without_scikit_learn():
    code = """
import sys
sys.modules["sklearn"] = None
import pydoc, jaxavg
print("regress(" in pydoc.render_doc(jaxavg, renderer=pydoc.plaintext))
"""
    assert python(code) == ["True"]
