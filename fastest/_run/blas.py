"""Keeping BLAS serial: its threads would compete with ours, and their number changes rounding."""

import os
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[Any]:
    """Enter this in the calling thread and in each worker: some limits are a thread's own.

    Others are the whole process's. A library that is serial already is therefore left alone, or
    the last thread to leave would put back the limit that it found.
    """
    if not wanted:
        return nullcontext()
    with _lock:
        blas = _libraries(len(sys.modules))
        threaded = [library.filepath for library in blas.lib_controllers if library.num_threads > 1]
        return blas.select(filepath=threaded).limit(limits=1) if threaded else nullcontext()


@lru_cache(maxsize=1)
def _libraries(imported_modules: int) -> Any:
    """The search takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController().select(user_api="blas")
