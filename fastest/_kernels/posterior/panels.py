"""Piecewise polynomials: a table with one row for each panel, in order.

A row's polynomial is in t, which runs from −1 at LOW to 1 at HIGH, constant term first. A prior's
logarithm adds POWER·log(|θ − ORIGIN|/(HIGH − LOW)), where ORIGIN is LOW or HIGH; without a power,
ORIGIN is 0. A panel of no width is an atom. FIT_ERROR is the error of a fit that did not converge.
"""

import math

from fastest._kernels.elementary import fma
from fastest._kernels.jit import inlined, lean_kernel
from fastest._types import Floats

DEGREE = 16
LOW, HIGH, ORIGIN, POWER, FIT_ERROR = range(5)
# For priors: the row of the panel's Gauss–Jacobi rule; bounds on the polynomial's range, on its
# third derivative in θ and on the log of the mass; the greatest such up to and from this panel.
RULE, RANGE_BOUND, THIRD_BOUND, CEILING, CEILING_BELOW, CEILING_ABOVE = range(5, 11)
# For losses: the jump at the panel's start, and a bound on the absolute value.
STEP, SIZE = range(5, 7)
TERMS = 11
COLUMNS = TERMS + DEGREE + 1


@inlined
def locate(table: Floats, x: float) -> int:
    """The last panel that starts at or before x, or else the first."""
    first, size = 0, table.shape[0]
    while size > 1:
        half = size >> 1
        first += half * (table[first + half, LOW] <= x)
        size -= half
    return first


@inlined
def stretch(panel: Floats) -> float:
    """dt/dx."""
    return 2.0 / (panel[HIGH] - panel[LOW])


@inlined
def polynomial(panel: Floats, t: float) -> float:
    """Horner's rule in t⁴, on cubics that do not wait for each other."""
    square, value = t * t, panel[TERMS + DEGREE]
    for j in range(TERMS + DEGREE - 4, TERMS - 1, -4):
        low, high = fma(panel[j + 1], t, panel[j]), fma(panel[j + 3], t, panel[j + 2])
        value = fma(value, square * square, fma(high, square, low))
    return value


@inlined
def value_at(panel: Floats, x: float) -> float:
    value = polynomial(panel, fma(x - panel[LOW], stretch(panel), -1.0))
    if panel[POWER] != 0:
        value += panel[POWER] * math.log(abs(x - panel[ORIGIN]) * stretch(panel) / 2)
    return value


@lean_kernel
def evaluate(table: Floats, x: Floats, out: Floats) -> None:
    """The tabulated function, at points that lie in its panels."""
    for i in range(x.size):
        out[i] = value_at(table[locate(table, x[i])], x[i])
