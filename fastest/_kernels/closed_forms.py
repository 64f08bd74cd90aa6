"""Models that have a formula. Each fills out[k, j], for node k and point j."""

import numpy as np
from numpy.typing import NDArray

from fastest._kernels.elementary import exp, expm1
from fastest._kernels.jit import inlined, kernel
from fastest._types import Floats

_LARGEST_EXPONENT = 700.0  # Its exponential is finite, so that a product with 0 is 0.


@kernel
def debye(f: Floats, tau: Floats, out: NDArray[np.complex128]) -> None:
    for k in range(len(tau)):
        for j in range(len(f)):
            phase = 2 * np.pi * f[j] * tau[k]
            real = 1 / (1 + phase * phase)
            out[k, j] = complex(real, -phase * real)


@kernel
def logistic(t: Floats, rate: Floats, y0: float, capacity: float, out: Floats) -> None:
    """NaN beyond the pole that y0 > K has at negative rt."""
    room = capacity / y0 - 1
    for k in range(len(rate)):
        for j in range(len(t)):
            ratio = 1 + room * exp(min(-rate[k] * t[j], _LARGEST_EXPONENT))
            out[k, j] = capacity / ratio if ratio > 0 else np.nan


@kernel
def sinko_streifer(
    points: Floats, nodes: Floats, x: Floats, u0: Floats, mortality: float, out: Floats
) -> bool:
    """For rows (size, time) and (b, limit), under dx/dt = b (limit − x). False if a time is < 0."""
    size, time = points[0], points[1]
    for j in range(len(time)):
        if time[j] < 0:
            return False
    for k in range(len(out)):
        b, limit, row = nodes[0, k], nodes[1, k], out[k]
        for j in range(len(row)):  # Apart, so that the first and last loops vectorise.
            row[j] = size[j] - (limit - size[j]) * expm1(min(b * time[j], _LARGEST_EXPONENT))
        for j in range(len(row)):
            row[j] = _interpolated(row[j], x, u0) if x[0] <= row[j] <= x[-1] else 0.0
        for j in range(len(row)):
            row[j] *= exp(min((b - mortality) * time[j], _LARGEST_EXPONENT))
    return True


@inlined
def _interpolated(place: float, x: Floats, u0: Floats) -> float:
    cells = len(x) - 1
    i = min(int((place - x[0]) * (cells / (x[-1] - x[0]))), cells - 1)
    if not x[i] <= place <= x[i + 1]:  # The grid is uneven.
        i = 0
        while cells > 1:
            half = cells // 2
            i, cells = i + half * (x[i + half] <= place), cells - half
    share = (place - x[i]) / (x[i + 1] - x[i])
    return (1 - share) * u0[i] + share * u0[i + 1]
