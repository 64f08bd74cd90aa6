"""The modes of a measured field, under multiplicative noise."""

from fastest._kernels.jit import lean_kernel
from fastest._types import Floats

_OVERSHOOT = 2.0  # A mode may fall this far below the floor in its last step.


@lean_kernel
def copy_above_floor(modes: Floats, floor: Floats, out: Floats) -> None:
    """Copy each column of `modes` to a row of `out`, until it is due to meet the floor.

    That is judged from its two samples before: cutting where it has met the floor would drop steps
    for being steep, and so bias θ̂. Times at which the floor is NaN are passed over.
    """
    for k in range(out.shape[0]):
        before = last = 0.0
        for i in range(floor.size):
            size = abs(modes[i, k])
            if floor[i] != floor[i]:
                continue
            expected = last / before * last if before else size
            if expected < floor[i] or size < floor[i] / _OVERSHOOT:
                break
            out[k, i], before, last = modes[i, k], last, size
