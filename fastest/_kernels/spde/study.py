"""Monte Carlo studies: the weighted sums over modes that make up θ̂, with no path stored."""

import numpy as np

from fastest._kernels.elementary import SMALL, TINY, expm1, expm1_small, expm1_tiny, fma
from fastest._kernels.jit import inlined, kernel, piece, summing
from fastest._kernels.spde.normals import GROUPS, LANES, REPLICATES, buffers, draw, lanes_for
from fastest._kernels.spde.stream import ENDPOINTS, GROUP, LARGEST_NORMAL, Key
from fastest._types import Floats, Ints

# Up to this spread, a polynomial holds for every normal that the stream can give.
POLYNOMIAL_SPREAD = SMALL / LARGEST_NORMAL


@inlined
def growth(drift: float, spread: float, normal: float) -> float:
    """One step's Δu/u, where log u moves by drift + spread·normal.

    Up to POLYNOMIAL_SPREAD the drift is left out. The caller restores it, once for all steps,
    by expm1(a + b) = expm1(a) + exp(a)·expm1(b).
    """
    if spread <= TINY / LARGEST_NORMAL:
        return expm1_tiny(spread * normal)
    if spread <= POLYNOMIAL_SPREAD:
        return expm1_small(spread * normal)
    return expm1(fma(spread, normal, drift))


@kernel
def ito_sums(
    key: Key,
    replicate: int,
    modes: tuple[int, int],
    steps: tuple[int, int],
    short: bool,
    terms: Floats,
    stops: Ints,
    out: Floats,
) -> None:
    """Add to out[r, s] the sum of weight·growth over `steps` and those `modes` below stops[s].

    Row r is for `replicate` + r. `terms` has each mode's (weight, drift, spread). `modes` and
    `steps` are half-open ranges, and `steps` starts on a whole block. The lanes run along the
    path or, if that is too `short` to fill them, across replicates.
    """
    count = out.shape[0]
    across, along = (LANES, GROUP) if short else (1, GROUP * LANES)
    (all_bits, all_normals), all_sums = buffers(LANES), np.empty(GROUP * LANES)
    for row in range(0, count, across):
        for step in range(steps[0], steps[1], along):
            left = min(steps[1] - step, along)
            size = GROUP * lanes_for(count - row if short else -(-left // GROUP))
            bits, normals, sums = all_bits[:size], all_normals[:size], all_sums[:size]
            sums.fill(0.0)
            mode = modes[0]
            for s in range(stops.size):
                while mode < min(stops[s], modes[1]):
                    weight, drift, spread = terms[mode, 0], terms[mode, 1], terms[mode, 2]
                    if weight != 0:
                        start = mode, step // GROUP, replicate + row
                        draw(key, start, REPLICATES if short else GROUPS, bits, normals)
                        _add_growth(weight, drift, spread, normals, sums)
                    mode += 1
                if short:
                    _add_by_lane(sums, left, out, row, s)
                else:
                    out[row, s] += _sum_of_steps(sums, left)


@kernel
def endpoint_sums(key: Key, replicate: int, weights: Floats, stops: Ints, out: Floats) -> None:
    """Set out[r, s] to the sum of weight·normal over the modes below stops[s].

    Row r is for `replicate` + r, and `replicate` is a multiple of GROUP.
    """
    row, count = 0, out.shape[0]
    while row < count:
        group = (replicate + row) // GROUP
        wanted = min(-(-(count - row) // GROUP), LANES - group % LANES)
        lanes = lanes_for(wanted)
        bits, normals = buffers(lanes)
        sums = np.zeros(normals.size)
        for s in range(stops.size):
            for mode in range(stops[s - 1] if s else 0, stops[s]):
                weight = weights[mode]
                if weight != 0:
                    draw(key, (mode, group, ENDPOINTS), GROUPS, bits, normals)
                    for j in range(sums.size):
                        sums[j] = fma(weight, normals[j], sums[j])
            for step in range(GROUP):
                for lane in range(min(wanted, (count - row - step + GROUP - 1) // GROUP)):
                    out[row + lane * GROUP + step, s] = sums[step * lanes + lane]
        row += wanted * GROUP


@piece
def _add_growth(weight: float, drift: float, spread: float, normals: Floats, sums: Floats) -> None:
    for j in range(sums.size):
        sums[j] = fma(weight, growth(drift, spread, normals[j]), sums[j])


@piece
def _add_by_lane(sums: Floats, steps: int, out: Floats, row: int, column: int) -> None:
    lanes = sums.size // GROUP
    for step in range(steps):
        for lane in range(min(lanes, out.shape[0] - row)):
            out[row + lane, column] += sums[step * lanes + lane]


@summing
def _sum_of_steps(sums: Floats, steps: int) -> float:
    """The sum over a block's first `steps` steps."""
    lanes, total = sums.size // GROUP, 0.0
    for step in range(GROUP):
        part = sums[step * lanes :]
        for lane in range((steps - step + GROUP - 1) // GROUP):
            total += part[lane]
    return total
