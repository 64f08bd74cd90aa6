"""Blocks of the stream's normals, drawn in vector lanes."""

import numpy as np
from numpy.typing import NDArray

from fastest._kernels.elementary import finish_log, split_log
from fastest._kernels.jit import inlined, piece
from fastest._kernels.spde.stream import GROUP, Key, Word, group_bits, normal_pair, uniform
from fastest._types import Floats

LANES = 256  # Groups in a block, whose buffers should stay in the first-level cache
MODES, GROUPS, REPLICATES = np.arange(3)  # Numba would compile `draw` anew for each plain int.


@inlined
def lanes_for(count: int) -> int:
    """The lanes to draw when `count` more are wanted: whole vectors, and at most a block."""
    return min((count + 7) & -8, LANES)


@inlined
def buffers(lanes: int) -> tuple[NDArray[Word], Floats]:
    """The `bits` and `normals` that `draw` needs."""
    return np.empty(GROUP * lanes, np.uint64), np.empty(GROUP * lanes)


@piece
def draw(
    key: Key, start: tuple[int, int, int], axis: np.integer, bits: NDArray[Word], normals: Floats
) -> None:
    """Set normals[i·lanes + j] to step i of the group that lies j along `axis` from `start`.

    `start` is (mode, group, replicate). Along GROUPS, a block must not cross a multiple of 2³².
    Short loops beat one long one, whose chain of dependent steps would stall the CPU.
    """
    mode, group, replicate = Word(start[0]), Word(start[1]), Word(start[2])
    lanes = bits.size // GROUP
    if axis == GROUPS:
        high = group >> Word(32) << Word(32)  # Shows the compiler that only one word varies.
        for j in range(lanes):
            _store(group_bits(key, mode, high | np.uint32(group + Word(j)), replicate), bits, j)
    else:
        by_mode, by_replicate = Word(axis == MODES), Word(axis == REPLICATES)
        for j in range(lanes):
            _store(group_bits(key, mode, group, replicate), bits, j)
            mode, replicate = mode + by_mode, replicate + by_replicate
    pairs = normals.size // 2
    radii, angles = bits[:pairs], bits[pairs:]
    first, second = normals[:pairs], normals[pairs:]
    for j in range(pairs):
        first[j], second[j] = split_log(uniform(radii[j]))
    for j in range(pairs):
        first[j] = -finish_log(first[j], second[j])
    for j in range(pairs):
        first[j], second[j] = normal_pair(first[j], angles[j])


@inlined
def _store(words: tuple[Word, ...], bits: NDArray[Word], lane: int) -> None:
    for row in range(GROUP):
        bits[Word(row * (bits.size // GROUP) + lane)] = words[row]
