"""Chunks of work on this machine's threads."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

from fastest import _checks


def thread_count(workers: int | None) -> int:
    """The checked `workers` argument: by default, the cores that this process may use."""
    if workers is not None:
        return _checks.count("workers", workers)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(
    work: Callable[[int, int], object], total: int, chunk: int, workers: int | None = None
) -> None:
    """Call `work(start, stop)` on each chunk of `range(total)`; it stores its own results.

    The chunks do not depend on `workers`. The calling thread takes part, so that it sees Ctrl-C
    after at most one chunk.
    """
    starts = iter(range(0, total, chunk))
    helpers = min(thread_count(workers), -(-total // chunk)) - 1
    if helpers < 1:
        for start in starts:
            work(start, min(start + chunk, total))
        return
    finished = threading.Event()

    def drain() -> None:
        try:
            while not finished.is_set() and (start := next(starts, None)) is not None:
                work(start, min(start + chunk, total))
        finally:
            finished.set()

    # A pool for each call, because a shared one would not survive a fork.
    with ThreadPoolExecutor(helpers) as pool:
        futures = [pool.submit(drain) for _ in range(helpers)]
        drain()
    for future in futures:
        future.result()


class _BlasLimit:
    """The limit is the whole process's, so the first user sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.limiter: Any = None

    def enter(self) -> None:
        with self.lock:
            if not self.users:
                self.limiter = _blas_libraries(len(sys.modules)).limit(limits=1)
            self.users += 1

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limiter.restore_original_limits()

    def after_fork(self) -> None:
        """The other users' threads did not come along."""
        if self.users:
            self.limiter.restore_original_limits()
        self.lock, self.users = threading.Lock(), 0


_blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas_limit.after_fork)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS serial: its threads would compete with ours, and their number changes rounding."""
    _blas_limit.enter()
    try:
        yield
    finally:
        _blas_limit.leave()


@lru_cache(maxsize=1)
def _blas_libraries(imported_modules: int) -> Any:
    """The search takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController().select(user_api="blas")
