"""BLAS and XLA each start a thread per core, and BLAS's spin while XLA's have work to do."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (jaxlib's LAPACK, which must be loaded to be found)

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager:
    return _controller().limit(limits=1, user_api="blas")
