"""Spreading a machine's workers over its GPUs. Left alone, all would take the first."""

import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from itertools import count


def least_used(uuids: Sequence[str]) -> int:
    """The index of the first GPU that the fewest of this user's threads and processes hold.

    An executor does not number its workers, so each holds a lock on a file named for its GPU.
    """
    if sys.platform != "win32":
        with suppress(OSError):  # A file system without locks
            for holders in count():
                for index, uuid in enumerate(uuids):
                    if _lock(f"fastest-{os.getuid()}-{uuid}-{holders}.lock"):
                        return index
    return hash((os.getpid(), threading.get_ident())) % len(uuids)


def _lock(name: str) -> bool:
    """Whether it was free. It is held until this thread is gone."""
    import fcntl

    path = os.path.join(tempfile.gettempdir(), name)
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600)
    release = weakref.finalize(threading.current_thread(), os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        release()
        return False
    return True
