"""Monte Carlo studies: the weighted sums over modes that make up θ̂, with no path stored."""

import math
from typing import TypeAlias

import numpy as np

from fastest._kernels.elementary import (
    SMALL_EXPONENT,
    TINY_EXPONENT,
    coshm1_small,
    coshm1_tiny,
    expm1,
    expm1_small,
    expm1_tiny,
    fma,
)
from fastest._kernels.instructions import widen_loops_above
from fastest._kernels.jit import inlined, lean_kernel, piece, summing
from fastest._kernels.spde.normals import (
    BLOCK,
    GROUPS,
    MODES,
    NORMALS,
    REPLICATES,
    SCRATCH,
    SUMS,
    Axis,
    Start,
    add_normals,
    cleared,
    draw_pairs,
    lanes_for,
)
from fastest._kernels.spde.stream import ENDPOINTS, GROUP, LARGEST_NORMAL, Key
from fastest._types import Floats, Ints

Range: TypeAlias = tuple[int, int]

# Up to this spread, polynomials hold for every normal that the stream can give. It decides what
# the sums in a checkpoint leave out, so it is part of that format.
POLYNOMIAL_SPREAD = SMALL_EXPONENT / LARGEST_NORMAL
_PAIRS, _FEW_GROUPS = GROUP // 2, 24


@inlined
def growth(drift: float, spread: float, noise: float, square: float) -> float:
    """The mean Δu/u of two steps that move log u by drift + noise ± √square; of one if that is 0.

    It is exp(drift + noise)·cosh(√square) − 1. Up to POLYNOMIAL_SPREAD the drift is left out. The
    caller restores it, once for all steps, by expm1(a + b) = expm1(a) + exp(a)·expm1(b).
    """
    if spread <= TINY_EXPONENT / LARGEST_NORMAL:
        return _compound(expm1_tiny(noise), coshm1_tiny(square))
    if spread <= POLYNOMIAL_SPREAD:
        return _compound(expm1_small(noise), coshm1_small(square))
    if spread <= 4 * POLYNOMIAL_SPREAD:
        return _compound(expm1(drift + noise), _doubled(_doubled(coshm1_small(square / 16))))
    middle, gap = drift + noise, math.sqrt(abs(square))
    return (expm1(middle - gap) + expm1(middle + gap)) / 2


@lean_kernel
def ito_sums(
    key: Key,
    replicate: int,
    modes: Range,
    steps: Range,
    short: bool,
    terms: Floats,
    stops: Ints,
    work: Floats,
    out: Floats,
) -> None:
    """Add to out[r, s] the sum of weight·growth over `steps` and those `modes` below stops[s].

    Row r is for `replicate` + r. `terms` has each mode's (weight, drift, spread). `modes` and
    `steps` are half-open ranges, and `steps` starts on a whole block. The lanes run along the path.
    They run across replicates if it is too `short` to fill them, and for a last, partial group.
    """
    count, step = out.shape[0], steps[0]
    while step < steps[1]:
        left = steps[1] - step
        groups = 0 if short else min(left // GROUP, BLOCK)
        axis, parts = GROUPS if groups else REPLICATES, _PAIRS if left >= GROUP else left
        for row in range(0, count, 1 if groups else BLOCK):
            used = groups if groups else min(count - row, BLOCK)
            sums, mode = cleared(work[SUMS, : parts * lanes_for(used)]), modes[0]
            for s in range(stops.size):
                while mode < min(stops[s], modes[1]):
                    if terms[mode, 0] != 0:
                        start = mode, step // GROUP, replicate + row
                        _add_mode(key, start, axis, left, terms[mode], work, sums)
                    mode += 1
                _collect(sums, parts, used, groups > 0, out[row:, s])
        step += GROUP * max(groups, 1)


@lean_kernel
def endpoint_sums(
    key: Key, first: int, weights: Floats, stops: Ints, work: Floats, out: Floats
) -> None:
    """Set out[g, i, s] to the sum of weight·normal over the modes below stops[s].

    That is for replicate i of group `first` + g. The lanes run across groups, or across modes if
    the groups are too few to fill them. Both add in the same order.
    """
    row = 0
    while row < out.shape[0]:
        block = out[row : row + BLOCK - (first + row) % BLOCK]
        if block.shape[0] < min(_FEW_GROUPS, stops[-1]):
            _sum_across_modes(key, first + row, weights, stops, work, out[row])
            row += 1
            continue
        lanes = lanes_for(block.shape[0])
        sums = cleared(work[SUMS, : GROUP * lanes])
        for s in range(stops.size):
            for mode in range(stops[s - 1] if s else 0, stops[s]):
                if weights[mode] != 0:
                    start = mode, first + row, ENDPOINTS
                    add_normals(key, start, GROUPS, weights[mode], work, sums)
            for lane in range(block.shape[0]):
                for i in range(GROUP):
                    block[lane, i, s] = sums[np.uint64(i * lanes + lane)]
        row += block.shape[0]


@piece
def _sum_across_modes(
    key: Key, group: int, weights: Floats, stops: Ints, work: Floats, out: Floats
) -> None:
    sums, s = cleared(work[SUMS, :GROUP]), 0
    for first in range(0, stops[-1], BLOCK):
        lanes = lanes_for(stops[-1] - first)
        normals = cleared(work[NORMALS, : GROUP * lanes])
        add_normals(key, (first, group, ENDPOINTS), MODES, 1.0, work, normals)
        for lane, weight in enumerate(weights[first : min(first + lanes, stops[-1])]):
            for i in range(GROUP):
                sums[i] = fma(weight, normals[np.uint64(i * lanes + lane)], sums[i])
            if first + lane + 1 == stops[s]:
                for i in range(GROUP):
                    out[i, s] = sums[i]
                s += 1


@piece
def _add_mode(
    key: Key, start: Start, axis: Axis, left: int, term: Floats, work: Floats, sums: Floats
) -> None:
    """Add a block's growth, by pairs; or singly, if fewer steps than a group are `left`."""
    weight, drift, spread = term[0], term[1], term[2]
    if left >= GROUP:
        noise, squares = draw_pairs(key, start, axis, spread, work, sums.size)
        weight *= 2
    else:
        noise = cleared(work[NORMALS, : sums.size // left * GROUP])
        add_normals(key, start, axis, spread, work, noise)
        squares = cleared(work[SCRATCH, : sums.size])
    _add_growth(weight, drift, spread, noise, squares, sums)


@piece
def _add_growth(
    weight: float, drift: float, spread: float, noise: Floats, squares: Floats, sums: Floats
) -> None:
    for j in range(sums.size):
        sums[j] = fma(weight, growth(drift, spread, noise[j], squares[j]), sums[j])
    widen_loops_above()


@summing
def _collect(sums: Floats, parts: int, used: int, together: bool, out: Floats) -> None:
    """Add the `used` lanes of each part of a block to `out`: `together`, or each to its own."""
    for first in range(0, sums.size, sums.size // parts):
        part = sums[first : first + used]
        if together:
            total = 0.0
            for lane in range(used):
                total += part[lane]
            out[0] += total
        else:
            for lane in range(used):
                out[lane] += part[lane]


@inlined
def _doubled(coshm1: float) -> float:
    """cosh(2x) − 1, from cosh(x) − 1."""
    return coshm1 * fma(2.0, coshm1, 4.0)


@inlined
def _compound(first: float, second: float) -> float:
    """(1 + first)(1 + second) − 1."""
    return fma(first, second, first + second)
