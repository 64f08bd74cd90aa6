"""Curves on threads. Only the main one sees Ctrl-C, and a curve may take long on another."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager
from contextvars import ContextVar
from importlib import import_module

from fastest._run import in_threads, one_blas_thread

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


def serial_blas() -> AbstractContextManager[None]:
    """NumPy's and SciPy's threads would wait on each other, and slow small steps many times."""
    import_module("scipy.linalg")  # It brings its own BLAS, which must be loaded to be limited.
    return one_blas_thread()


def raise_if_stopped() -> None:
    """Give this curve up if its batch has been stopped."""
    if (stop := _stop.get()) and stop.is_set():
        raise CancelledError


def for_each(work: Callable[[int], None], count: int, workers: int | None) -> None:
    """Call `work` on each index, on threads. An exception in one stops the others."""
    stop = threading.Event()

    def stoppable(index: int, _: int) -> None:
        token = _stop.set(stop)
        try:
            raise_if_stopped()
            work(index)
        except CancelledError:
            pass
        except BaseException:
            stop.set()
            raise
        finally:
            _stop.reset(token)

    try:
        in_threads(stoppable, count, 1, workers)
    finally:
        stop.set()
