"""Keep BLAS's threads out of XLA's way."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_callers = 0


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (jaxlib's LAPACK, which must be loaded to be found)

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS and XLA each start a thread per core, and BLAS's spin while XLA's have work to do.

    The limit is the whole process's, so the first caller sets it and the last to leave lifts it.
    """
    global _callers
    with _lock:
        if _callers == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if _callers == 0:
                _limit.close()
