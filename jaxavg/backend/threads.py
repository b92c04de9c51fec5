"""Threads that compile and run programs, and BLAS's, which must keep out of their way."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import OpenBLASController, ThreadpoolController
lazy from scipy.linalg import lapack

from jaxavg.backend.options import DrawSettings

_lock = threading.Lock()
_limit = ExitStack()
_callers = 0


@cache
def _controller() -> ThreadpoolController:
    lapack.ilaver()  # loads the library that jaxlib will call, so that it can be found
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS and XLA each start a thread per core, and BLAS's spin while XLA's have work to do.

    The limit is the whole process's, so the first caller sets it and the last to leave lifts it.
    threadpoolctl ignores every other thread until the one that last changed it gives up control.
    """
    global _callers
    with _lock:
        if _callers == 0:
            _limit.callback(_controller().limit(limits=1, user_api="blas").restore_original_limits)
            OpenBLASController.clear_controlling_thread()
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if _callers == 0:
                _limit.close()
                OpenBLASController.clear_controlling_thread()


@contextmanager
def workers(count: int) -> Iterator[Callable[..., Future]]:
    """A pool's `submit`. Jobs run under the caller's settings, and an error drops those waiting.

    A single worker is the caller itself, so that its jobs and its own work keep their order.
    """
    if count == 1:
        yield _at_once
        return
    pool, settings = ThreadPoolExecutor(count), DrawSettings.current()
    try:
        yield lambda job, *arguments: pool.submit(settings.applied()(job), *arguments)
    finally:
        pool.shutdown(cancel_futures=True)


def _at_once(job: Callable, *arguments: object) -> Future:
    future: Future = Future()
    future.set_result(job(*arguments))
    return future
