"""Code in a fresh interpreter, with XLA's default flags."""

import os
import subprocess
import sys


def python(code, **env):
    """The words that `code` prints."""
    command = [sys.executable, "-W", "error", "-c", code]
    env = {**os.environ, "XLA_FLAGS": "", **env}
    return subprocess.check_output(command, env=env, text=True, timeout=600).split()
