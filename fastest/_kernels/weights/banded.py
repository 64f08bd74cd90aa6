"""An upper triangular band R in LAPACK's layout: band[j] is column j, down to the diagonal."""

import math

from fastest._kernels.jit import kernel
from fastest._kernels.products import subtract
from fastest._types import Floats, Ints


@kernel
def rotate_in(band: Floats, firsts: Ints, entries: Floats) -> None:
    """Add rows to the QR factor R, by Givens rotations, using up `entries`.

    Row k holds entries[k] from column firsts[k] on, and `firsts` must not decrease. Unlike a
    Cholesky factor, this one does not square the condition of a stiff penalty.
    """
    count, width = band.shape
    for k in range(firsts.size):
        first = firsts[k]
        reach = min(width, count - first)
        for i in range(reach):
            a, b = band[first + i, width - 1], entries[k, i]
            inverse = 1 / math.sqrt(a * a + b * b)
            c, s = a * inverse, b * inverse
            for m in range(i, reach):
                upper, lower = band[first + m, width - 1 - m + i], entries[k, m]
                band[first + m, width - 1 - m + i] = c * upper + s * lower
                entries[k, m] = c * lower - s * upper


@kernel
def solve_forward(band: Floats, sides: Floats, start: int, stop: int) -> None:
    """Turn these rows of `sides` into those of R⁻ᵀ sides; the earlier ones are done already."""
    above = band.shape[1] - 1
    for j in range(start, stop):
        count = min(j, above)
        subtract(sides[j - count :], count, band[j, above - count :], sides[j])
        inverse = 1 / band[j, above]
        for i in range(sides.shape[1]):
            sides[j, i] *= inverse
