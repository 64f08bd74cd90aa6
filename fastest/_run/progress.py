"""A progress bar that stays out of short runs and logs.

tqdm's own `delay` and `disable` would not do. Even a hidden bar starts a thread and fixes the start
method of multiprocessing, and `disable=None` hides it in notebooks.
"""

import sys
import time
from typing import Any

_PATIENCE = 1.0  # Seconds before a bar appears unasked
_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"


class Progress:
    def __init__(self, total: int, wanted: bool | None) -> None:
        if wanted is not None and not isinstance(wanted, bool):
            raise TypeError(f"progress must be True, False or None, not {wanted!r}")
        self._total = total
        self._due = time.monotonic() + (0 if wanted else _PATIENCE)
        self._wanted = _has_audience() if wanted is None else wanted
        self._bar: Any = None

    def reach(self, position: int) -> None:
        if self._bar is not None:
            self._bar.update(position - self._bar.n)
        elif self._wanted and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(total=self._total, initial=position, bar_format=_FORMAT)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _has_audience() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())
