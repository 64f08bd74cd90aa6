"""One BLAS thread while a solver runs.

Its products are too small to share out, NumPy's and SciPy's idle pools spin against each other, and
the order of a threaded sum would make results depend on the machine's load.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_users: list[Any] = []  # The first user's limiter, once for each user.
_lock = threading.Lock()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  The controller sees only the libraries already loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    controller = _controller()
    with _lock:
        _users.append(_users[0] if _users else controller.limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limiter = _users.pop()
            if not _users:
                limiter.restore_original_limits()
