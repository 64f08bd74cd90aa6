"""The columns of the relaxation models."""

from fastest._kernels.elementary import exp
from fastest._kernels.jit import kernel
from fastest._types import Floats

_LEAST_EXPONENT = -300.0  # Beyond this, products of two values would be subnormal, and slow.


@kernel
def exponentials(t: Floats, lifetimes: Floats, out: Floats) -> None:
    """out[k, i] = exp(−t[i] / lifetimes[k]), or 0 if that is below 1e-130."""
    for k in range(lifetimes.size):
        rate = -1 / lifetimes[k]
        for i in range(t.size):
            x = rate * t[i]
            # A vector computes both branches, so neither may be slow.
            vanishes = x < _LEAST_EXPONENT
            out[k, i] = 0.0 if vanishes else exp(_LEAST_EXPONENT if vanishes else x)
