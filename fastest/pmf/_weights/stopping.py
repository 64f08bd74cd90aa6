"""Only the main thread sees Ctrl-C, and one curve may take a long time on another."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar

from fastest._run import in_threads

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


def heed() -> None:
    """Give this curve up if its batch has been stopped."""
    if (stop := _stop.get()) and stop.is_set():
        raise CancelledError


def for_each(work: Callable[[int], None], count: int, workers: int | None) -> None:
    """Call `work` on each index, on threads. An exception in one ends the others at `heed`."""
    stop = threading.Event()

    def heeding(index: int, _: int) -> None:
        token = _stop.set(stop)
        try:
            heed()
            work(index)
        except CancelledError:
            pass
        except BaseException:
            stop.set()
            raise
        finally:
            _stop.reset(token)

    try:
        in_threads(heeding, count, 1, workers)
    finally:
        stop.set()
