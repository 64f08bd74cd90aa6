"""Tables that a loop would make again and again."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from fastest.spde._elementwise import Elementwise

Made = TypeVar("Made")

KEPT: dict[Hashable, tuple[Any, list[tuple[Any, bytes]]]] = {}
_MOST_KEPT, _MOST_BYTES = 32, 2**21


def remembered(
    key: Hashable, make: Callable[[], Made], function: Elementwise | None = None
) -> Made:
    """What `make` returns: an object with a `table`, decided by `key` and by values of `function`.

    The function is asked again for all of them, so no earlier call can change a result.
    """
    made, calls = KEPT.get(key, (None, []))
    if made is not None and all(function and function(x).tobytes() == y for x, y in calls):
        return made
    calls = []
    if function:
        function.calls = calls
    made = make()
    if function:
        function.calls = None
    if len(KEPT) >= _MOST_KEPT:
        KEPT.clear()
    if made.table.nbytes + sum(2 * x.nbytes for x, _ in calls) <= _MOST_BYTES:
        KEPT[key] = made, calls
    return made
