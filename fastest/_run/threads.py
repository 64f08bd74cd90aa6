"""Chunks of work on this machine's threads."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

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
        try:
            futures = [pool.submit(drain) for _ in range(helpers)]
            drain()
        finally:  # Ctrl-C may come while the helpers start, and the pool waits for them.
            finished.set()
    for future in futures:
        future.result()
