"""NumPy archives that are written whole or not at all, and in which any damage shows."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

_DIGEST = 64  # hexadecimal digits of SHA-256


def stage(path: Path, **arrays: Any) -> Path:
    """Write an .npz file whose zip comment is the hash of all before it. Rename it afterwards."""
    try:
        with path.open("w+b") as file:
            np.savez(file, allow_pickle=False, **arrays)
            file.seek(-2, os.SEEK_END)  # a zip file ends with the length of its comment
            file.write(_DIGEST.to_bytes(2, "little"))
            file.seek(0)
            file.write(hashlib.file_digest(file, "sha256").hexdigest().encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        path.unlink(missing_ok=True)
        raise
    return path


def read(path: Path) -> dict[str, np.ndarray] | None:
    """The arrays in such a file, or None if it is damaged."""
    content = path.read_bytes()
    if hashlib.sha256(memoryview(content)[:-_DIGEST]).hexdigest().encode() != content[-_DIGEST:]:
        return None
    return dict(np.load(io.BytesIO(content)))
