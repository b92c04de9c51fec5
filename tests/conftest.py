import os

import jax
import pytest
from hypothesis import settings

# The tests compile hundreds of programs and run each briefly, so optimising them is time lost.
FLAGS = " --xla_backend_optimization_level=0"
if jax.__version_info__ < (0, 11):
    FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + FLAGS
os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Kept, the compiled programs would use up the memory maps that a process may have."""
    yield
    jax.clear_caches()
