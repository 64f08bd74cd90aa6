"""Keeping BLAS serial: its threads would compete with ours, and their number changes rounding."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import TypeAlias

from threadpoolctl import LibController, ThreadpoolController

_Limits: TypeAlias = list[tuple[LibController, int]]

_lock = threading.RLock()
_holders = 0
_found_in_process: _Limits = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[None]:
    """Enter this in the calling thread and in each worker: some limits are a thread's own.

    Others are the whole process's, and are put back only by the last to leave.
    """
    return _serial() if wanted else nullcontext()


@contextmanager
def _serial() -> Iterator[None]:
    global _holders
    found_in_thread: _Limits = []
    try:
        with _lock:
            _holders += 1
            for library in _libraries(len(sys.modules)):
                if (threads := library.num_threads or 1) > 1:
                    found = found_in_thread if _is_per_thread(library) else _found_in_process
                    found.append((library, threads))
                    _set_threads(library, 1)
        yield
    finally:
        with _lock:
            _holders -= 1
            while found_in_thread:
                _set_threads(*found_in_thread.pop())
            while _found_in_process and not _holders:
                _set_threads(*_found_in_process.pop())


def _is_per_thread(library: LibController) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


def _set_threads(library: LibController, count: int) -> None:
    # Recent threadpoolctl lets only the thread that last set OpenBLAS's limit change it.
    give_up_control = getattr(library, "clear_controlling_thread", lambda force: None)
    give_up_control(force=True)
    library.set_num_threads(count)
    give_up_control(force=True)


@lru_cache(maxsize=1)
def _libraries(imported_modules: int) -> list[LibController]:
    """The search takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
