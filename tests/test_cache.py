"""Compiled programs on disk may cost time, and never a result."""

import stat
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fresh import python

SECRET = 0.123456789012345
CODE = f"""
import jax, numpy as np, jaxavg as ja
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
folder = ja.use_cache()
X, private = np.random.default_rng(0).normal(size=(2, 30, 2)) + {SECRET}
X[0, 0] = private[0, 0] = {SECRET}
fit = ja.fit(lambda X, y: (X * private).T @ y, X, X[:, 1])
print(folder, sum(hits), float(np.asarray(fit.coef)[0]))
"""


def run(home, **env):
    return python(CODE, XDG_CACHE_HOME=str(home), JAX_COMPILATION_CACHE_DIR="", **env)


def entries(home):
    return sorted(home.glob("jaxavg/*-cache"))


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """A cache that two processes wrote at once, and their result."""
    home = tmp_path_factory.mktemp("home")
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(run, [home, home])
    assert first[::2] == second[::2] == [str(home / "jaxavg"), first[2]]
    return home, first[2]


@pytest.mark.slow
def test_the_cache_is_private_and_holds_no_data(filled):
    home, _ = filled
    assert stat.S_IMODE((home / "jaxavg").stat().st_mode) == 0o700
    programs = b"".join(zstd.decompress(entry.read_bytes()) for entry in entries(home))
    assert programs and np.float64(SECRET).tobytes() not in programs


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["flipped", "cut short"])
def test_a_damaged_entry_is_replaced(filled, damage):
    home, result = filled
    for entry in entries(home):
        content = bytearray(entry.read_bytes())
        content[len(content) // 2] ^= 1
        entry.write_bytes(content if damage == "flipped" else content[:100])
        if damage == "cut short":  # by a kill, which leaves no checksum
            (entry.parent / "jaxavg-checksums" / entry.name).unlink()
    assert run(home)[1:] == ["0", result]
    _, hits, again = run(home)
    assert int(hits) > 0 and again == result


def test_a_configured_cache_wins_and_an_unfit_folder_is_only_warned_of(tmp_path):
    (tmp_path / "shared").mkdir(0o755)
    (tmp_path / "shared" / "notes.txt").touch()
    code = f"""
import jax, pytest, jaxavg as ja
for unfit in ("shared", "shared/notes.txt/below"):
    with pytest.warns(UserWarning, match="will not be kept"):
        print(ja.use_cache("{tmp_path}/" + unfit))
jax.config.update("jax_compilation_cache_dir", "theirs")
print(ja.use_cache())
"""
    assert python(code, JAX_COMPILATION_CACHE_DIR="") == ["None", "None", "theirs"]
    assert stat.S_IMODE((tmp_path / "shared").stat().st_mode) == 0o755
