"""A progress bar that stays out of short runs and logs."""

import sys
import threading
from functools import cache
from typing import Any

_PATIENCE = 1.0  # Seconds before a bar appears unasked
_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


def progress_bar(total: int, wanted: bool | None) -> Any:
    """With None, it shows after a while, on a terminal or in a notebook."""
    if wanted is not None and not isinstance(wanted, bool):
        raise TypeError(f"progress must be True, False or None, not {wanted!r}")
    return _bar_type()(
        total=total,
        bar_format=_FORMAT,
        miniters=1,
        delay=0 if wanted else _PATIENCE,
        disable=not (_has_audience() if wanted is None else wanted),
    )


@cache
def _bar_type() -> Any:
    from tqdm import tqdm  # Here, so that a single fit does not wait for it

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # Or even a hidden bar would leave a thread running.

    Bar.set_lock(threading.RLock())  # tqdm's own would fix the start method of multiprocessing.
    return Bar


def _has_audience() -> bool:
    """A notebook is no terminal, so tqdm's `disable=None` would hide the bar there."""
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
