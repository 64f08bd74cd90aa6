"""Binary search for many keys at once."""

import numpy as np

from fastest._kernels.jit import kernel
from fastest._types import Floats, Ints

_TOGETHER = 64


@kernel
def count_at_most(table: Floats, keys: Floats, out: Ints) -> None:
    """Raise out[j] from 0 to the number of sorted entries that are at most keys[j].

    Searches advance in step and without branches, so that their waits for memory overlap.
    """
    for start in range(0, len(keys), _TOGETHER):
        some, found = keys[start : start + _TOGETHER], out[start : start + _TOGETHER]
        left = len(table) + 1  # How many answers are still possible
        while left > 1:
            half = left // 2
            for j in range(len(some)):
                found[j] += half * (table[np.uint64(found[j] + half - 1)] <= some[j])
            left -= half
