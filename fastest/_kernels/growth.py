"""Growth models that have closed forms."""

import numpy as np

from fastest._kernels.elementary import exp, expm1
from fastest._kernels.jit import kernel
from fastest._types import Floats


@kernel
def logistic(t: Floats, rate: Floats, y0: float, capacity: float, out: Floats) -> None:
    """out[j, k] = y(t[j]; rate[k]). NaN beyond the pole that y0 > K has at negative rt."""
    room = capacity / y0 - 1
    for j in range(len(t)):
        for k in range(len(rate)):
            ratio = 1 + room * exp(min(-rate[k] * t[j], 700.0))
            out[j, k] = capacity / ratio if ratio > 0 else np.nan


@kernel
def trace_back(
    size: Floats, time: Floats, b: Floats, limit: Floats, mortality: float, out: Floats
) -> None:
    """Under dx/dt = b (limit − x): the size at time 0, and the factor that density has gained.

    They go to out[0, k, j] and out[1, k, j], for node k and point j.
    """
    for k in range(len(b)):
        for j in range(len(size)):
            stretch = expm1(min(b[k] * time[j], 700.0))
            out[0, k, j] = size[j] - (limit[k] - size[j]) * stretch
            out[1, k, j] = exp(min((b[k] - mortality) * time[j], 700.0))
