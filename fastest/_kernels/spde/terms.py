"""Each mode's share of a log-likelihood, and its sum over the modes by the chain rule.

A mode's law depends on a few quantities: its RATE λ, the VARIANCE s² of its noise, and perhaps the
variance τ² of its measurement ERROR. For C quantities, `terms` has 1 + C + C² rows: the
log-likelihood, its gradient, and the information matrix. Its other axes are modes and replicates.
"""

import math

from fastest._kernels.jit import inlined, lean_kernel
from fastest._types import Floats

RATE, VARIANCE, ERROR = range(3)
LOG_TWO_PI = math.log(2 * math.pi)


@lean_kernel
def to_modes(offsets: Floats, design: Floats, parameters: Floats, out: Floats) -> None:
    """Set out[c, k] to offsets[c, k] + Σ design[c, k, i]·parameters[i]."""
    for c in range(design.shape[0]):
        for k in range(design.shape[1]):
            out[c, k] = offsets[c, k]
            for i in range(design.shape[2]):
                _add(design[c, k, i], parameters[i], out[c, k])


@lean_kernel
def to_parameters(design: Floats, terms: Floats, out: Floats) -> None:
    """Add the modes' terms to `out`, whose rows are for the parameters of `to_modes`.

    Unlike BLAS, it sums in an order that does not depend on the number of replicates.
    """
    quantities, modes, size = design.shape
    for k in range(modes):
        _add(1.0, terms[0, k], out[0])
        for c in range(quantities):
            for i in range(size):
                if design[c, k, i] == 0:
                    continue
                _add(design[c, k, i], terms[1 + c, k], out[1 + i])
                for d in range(quantities):
                    row = terms[1 + quantities * (1 + c) + d, k]
                    for j in range(size):
                        _add(design[c, k, i] * design[d, k, j], row, out[1 + size * (1 + i) + j])


@inlined
def _add(weight: float, values: Floats, out: Floats) -> None:
    if weight:
        for r in range(out.size):
            out[r] += weight * values[r]
