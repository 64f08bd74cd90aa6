"""Tables that a loop would make again and again."""

from collections.abc import Callable, Hashable
from typing import Any

from fastest.spde._posterior.elementwise import Calls, Elementwise

KEPT: dict[Hashable, tuple[Any, Calls]] = {}
_MOST_KEPT, _MOST_BYTES = 32, 2**21


def remembered(key: Hashable, make: Callable[[], Any], function: Elementwise | None = None) -> Any:
    """What `make` returns: an object with a `table`, decided by `key` and by values of `function`.

    The function is asked again for all of them, so no earlier call can change a result.
    """
    made, calls = KEPT.get(key, (None, []))
    if made is not None and (function is None or function.repeats(calls)):
        return made
    made, calls = (make(), []) if function is None else function.record(make)
    if made.table.nbytes + sum(2 * x.nbytes for x, _ in calls) <= _MOST_BYTES:
        if len(KEPT) >= _MOST_KEPT:
            KEPT.clear()  # Unlike dropping the oldest, this is atomic.
        KEPT[key] = made, calls
    return made
