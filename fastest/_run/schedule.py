"""Feeding parcels to an executor: how large they are, and how many are under way."""

import heapq
import os
import time
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

from fastest._run.blas import one_blas_thread
from fastest._run.parcels import Done, Items, Parcel, Task, forget, work_remotely
from fastest._types import TINY

# Ctrl-C waits for this process's parcels; a cluster's must outweigh its scheduler's cost.
_LOCAL_SECONDS, _REMOTE_SECONDS = 0.04, 0.7
_OVERRUN = 4  # A parcel is cut short at this multiple of those.
_PARCEL_BYTES = 2**22
_MOST_GROWTH = 8  # Of a parcel over the last, whose time may have been a poor guide
_WIDEST_WINDOW = 20_000  # Parcels under way
_WAITING_WINDOWS = 4  # Results behind a slow parcel must wait, and their memory must stay bounded.
# A parcel's time away over its time at work. Below the first it hardly queued, so there are more
# workers than the window feeds; above the second there are fewer.
_PROMPT, _QUEUED = 2, 4
_POLL_SECONDS = 0.25  # With a timeout, Ctrl-C gets through on Windows too.


class Schedule:
    """Computes ranges of a job's items, and yields their results in order."""

    def __init__(
        self,
        task: Task,
        chunk: int,
        items: Items | None,
        uses_blas: bool,
        workers: int,
        executor: Executor | None,
    ) -> None:
        self._task, self._chunk, self._items, self._uses_blas = task, chunk, items, uses_blas
        self._workers, self._executor = workers, executor
        self._name = os.urandom(16).hex()
        self._seconds = _LOCAL_SECONDS if executor is None else _REMOTE_SECONDS
        self._chunks = 1
        self._window = 2 * workers

    def compute(self, start: int, stop: int) -> Generator[Done, None, None]:
        if self._executor is not None:
            with one_blas_thread(self._uses_blas):  # Its workers may be threads of this process.
                yield from self._feed(self._executor, start, stop)
        elif self._workers > 1 and stop - start > self._chunk:
            # A pool for each call, because a shared one would not survive a fork.
            with one_blas_thread(self._uses_blas), ThreadPoolExecutor(self._workers) as pool:
                yield from self._feed(pool, start, stop)
        else:
            while start < stop:
                parcel = self._next_parcel(start, stop)
                done, seconds = parcel.work(self._task)
                self._resize(parcel, done, seconds)
                yield done
                start = done.stop

    def _feed(self, executor: Executor, start: int, stop: int) -> Generator[Done, None, None]:
        pending: dict[Future[Any], tuple[Parcel, float]] = {}
        early: dict[int, Done] = {}
        unsent = [(start, stop)]  # A heap of ranges
        try:
            while start < stop:
                while unsent and len(pending) < self._window:
                    if len(early) >= _WAITING_WINDOWS * self._window and unsent[0][0] > max(early):
                        break
                    first, last = heapq.heappop(unsent)
                    parcel = self._next_parcel(first, last)
                    pending[self._submit(executor, parcel)] = parcel, time.perf_counter()
                    _put_back(unsent, parcel.stop, last)
                for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
                    parcel, sent = pending.pop(future)
                    if (result := future.result()) is None:
                        pending[self._submit(executor, parcel, self._task)] = parcel, sent
                        continue
                    done, seconds = result
                    self._resize(parcel, done, seconds)
                    self._rewindow(seconds, time.perf_counter() - sent)
                    early[done.start] = done
                    _put_back(unsent, done.stop, parcel.stop)
                while start in early:
                    done = early.pop(start)
                    yield done
                    start = done.stop
        finally:
            for future in pending:
                future.cancel()
            forget(self._name)

    def _submit(self, executor: Executor, parcel: Parcel, task: Task | None = None) -> Future[Any]:
        if self._executor is None:
            return executor.submit(parcel.work, self._task)
        return executor.submit(work_remotely, parcel, self._name, task)

    def _next_parcel(self, start: int, stop: int) -> Parcel:
        # Parcels shrink towards the end, so that the workers finish together.
        first, left = start // self._chunk, (stop - start) // self._chunk
        chunks = max(1, min(self._chunks, left // self._window))
        stop = min((first + chunks) * self._chunk, stop)
        items = None if self._items is None else self._items[start:stop]
        return Parcel(start, stop, self._chunk, items, self._uses_blas, _OVERRUN * self._seconds)

    def _resize(self, parcel: Parcel, done: Done, seconds: float) -> None:
        size = sum(array.nbytes for array in done.arrays.values())
        size += 0 if parcel.items is None else parcel.items[: done.stop - done.start].nbytes
        growth = min(self._seconds / (seconds + TINY), _PARCEL_BYTES / (size + 1), _MOST_GROWTH)
        self._chunks = max(1, int(growth * (done.stop - done.start) / self._chunk))

    def _rewindow(self, working: float, away: float) -> None:
        """An executor does not say how many workers it has; parcels that hardly queue show more."""
        if self._executor is not None:
            change = 1 if away < _PROMPT * working else -1 if away > _QUEUED * working else 0
            self._window = min(max(self._window + change, 2 * self._workers), _WIDEST_WINDOW)


def _put_back(unsent: list[tuple[int, int]], start: int, stop: int) -> None:
    if start < stop:
        heapq.heappush(unsent, (start, stop))
