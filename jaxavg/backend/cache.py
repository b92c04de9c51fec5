"""Compiled programs on disk, in JAX's persistent cache."""

import atexit
import warnings
import zlib
from compression import zstd
from contextlib import suppress
from os import PathLike
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache
lazy import platformdirs

_MAX_BYTES = 2**28  # about a thousand programs, and still quick to check
_WORTH_KEEPING = 0.05  # seconds of compiling
_CHECKSUMS = "jaxavg-checksums"

_ours: set[str] = set()  # the folders that `use_cache` has set


def use_cache(folder: str | PathLike[str] | None = None) -> Path | None:
    """Keep compiled programs on disk, for this process and later ones.

    The cache is JAX's, so it also takes every other program that this process compiles. It is
    private to you, and past 256 MB it drops the least recently used. Delete the folder to clear it.

    Args:
        folder: by default, `jaxavg` in your cache directory. If you have configured JAX's cache
            yourself, that one stays in use.

    Returns:
        The folder in use, or None, with a warning, if it cannot be written.

    >>> import jaxavg as ja
    >>> ja.use_cache("programs").is_dir()
    True
    """
    configured = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
    if configured and configured not in _ours:
        return Path(configured)
    path = Path(platformdirs.user_cache_dir("jaxavg") if folder is None else folder)
    path = path.expanduser().absolute()
    try:
        _make_private(path)
        _drop_damaged(path)
    except OSError as error:
        warnings.warn(f"Compiled programs will not be kept in {path}: {error}", stacklevel=2)
        return None
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", str(path))
    jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _WORTH_KEEPING)
    _ours.add(str(path))
    return path


def _make_private(path: Path) -> None:
    """Whoever can write to the cache can run code in this process."""
    path.mkdir(0o700, parents=True, exist_ok=True)
    if (mode := path.stat().st_mode) & 0o077:
        if any(path.iterdir()) and not (path / _CHECKSUMS).is_dir():
            raise PermissionError("it holds other files and is not private. Name an empty folder.")
        path.chmod(mode & 0o700)
    (path / _CHECKSUMS).mkdir(exist_ok=True)
    (path / _CHECKSUMS).touch()  # raises if it is read-only


def _drop_damaged(path: Path) -> None:
    """JAX would run a program with a flipped bit, and never replaces one that was cut short."""
    entries = {entry.name: entry for entry in path.glob(f"*-{'[0-9a-f]' * 64}-cache")}
    for name, entry in entries.items():
        with suppress(FileNotFoundError):  # another process has just evicted it
            content, record = entry.read_bytes(), path / _CHECKSUMS / name
            checksum = zlib.crc32(content).to_bytes(4)
            if not record.exists() and _is_whole(content):
                record.write_bytes(checksum)
            elif not record.exists() or record.read_bytes() != checksum:
                entry.unlink()
    for record in (path / _CHECKSUMS).iterdir():
        if not (path / record.name).exists():
            record.unlink(missing_ok=True)


def _is_whole(content: bytes) -> bool:
    try:
        return bool(zstd.decompress(content))
    except zstd.ZstdError:
        return False


@atexit.register
def _record_checksums() -> None:
    for folder in _ours:
        with suppress(OSError):
            _drop_damaged(Path(folder))
