import os

import jax
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="run the tests marked slow too")
    parser.addoption(
        "--optimised", action="store_true", help="run the tests so marked, at XLA's defaults"
    )


def pytest_configure(config):
    # The tests compile hundreds of programs and run each briefly, so optimising them is time lost.
    if not config.getoption("--optimised"):
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_backend_optimization_level=0"


def pytest_collection_modifyitems(config, items):
    def wanted(item):
        if config.getoption("--optimised"):
            return item.get_closest_marker("optimised")
        return config.getoption("--all") or not item.get_closest_marker("slow")

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Kept, the compiled programs would use up the memory maps that a process may have."""
    yield
    jax.clear_caches()
