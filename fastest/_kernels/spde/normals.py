"""Blocks of the stream's normals, drawn in vector lanes.

Lane j of a block is the group that lies j along `axis` from `start` = (mode, group, replicate).
Along GROUPS, a block must not cross a multiple of 2³². Short loops beat one long one, whose chain
of dependent steps would stall the CPU. The pieces return views, so are for lean kernels only.
"""

import math
from typing import TypeAlias

import numpy as np

from fastest._kernels.elementary import finish_log, fma, quarter_sin, split_log
from fastest._kernels.instructions import as_bits, as_float, widen_loops_above
from fastest._kernels.jit import inlined, piece
from fastest._kernels.memory import aligned_zeros
from fastest._kernels.spde.stream import (
    GROUP,
    Key,
    Word,
    group_bits,
    normal_pair,
    turns_of_mean,
    uniform,
)
from fastest._types import Floats

Start: TypeAlias = tuple[int, int, int]
Axis: TypeAlias = np.integer

BLOCK = 256  # Groups in a block, whose buffers should stay in the first-level cache
VECTOR = 8
MODES, GROUPS, REPLICATES = np.arange(3)  # Numba would compile a piece anew for each plain int.
_BITS, SCRATCH, NORMALS, SUMS = np.arange(4)


def workspace() -> Floats:
    """Rows for a block, each aligned to a cache line. A draw overwrites the first two."""
    return aligned_zeros(4, GROUP * BLOCK)


@inlined
def lanes_for(count: int) -> int:
    """The lanes to draw when `count` more are wanted: whole vectors, and at most a block."""
    return min((count + VECTOR - 1) & -VECTOR, BLOCK)


@piece
def cleared(values: Floats) -> Floats:
    for j in range(values.size):
        values[j] = 0.0
    return values


@piece
def add_normals(
    key: Key, start: Start, axis: Axis, weight: float, work: Floats, out: Floats
) -> None:
    """Add to out[i·lanes + j] the normal of step i in lane j, times `weight`."""
    pairs = out.size // 2
    wholes, logs, angles = _begin(key, start, axis, work, pairs)
    first, second = out[:pairs], out[pairs:]
    for j in range(pairs):
        logs[j] = -finish_log(wholes[j], logs[j])
    for j in range(pairs):
        one, other = normal_pair(logs[j], as_bits(angles[j]))
        first[j], second[j] = fma(weight, one, first[j]), fma(weight, other, second[j])
    widen_loops_above()


@piece
def draw_pairs(
    key: Key, start: Start, axis: Axis, spread: float, work: Floats, pairs: int
) -> tuple[Floats, Floats]:
    """The m and d² of each pair of steps, m ± d = spread·normal. They need only one sine."""
    wholes, radii, angles = _begin(key, start, axis, work, pairs)
    for j in range(pairs):
        radii[j] = -spread * spread * finish_log(wholes[j], radii[j])  # m² + d²
        angles[j] = turns_of_mean(as_bits(angles[j]))
    for j in range(pairs):
        mean = math.sqrt(radii[j]) * quarter_sin(angles[j])
        angles[j], radii[j] = mean, fma(-mean, mean, radii[j])
    widen_loops_above()
    return angles, radii


@piece
def _begin(
    key: Key, start: Start, axis: Axis, work: Floats, pairs: int
) -> tuple[Floats, Floats, Floats]:
    """The two results of `split_log` for each pair's uniform, and the bits of its angle."""
    bits, wholes = work[_BITS, : 2 * pairs], work[SCRATCH, :pairs]
    mode, group, replicate = Word(start[0]), Word(start[1]), Word(start[2])
    if axis == GROUPS:
        _bits_along(key, mode, group, replicate, bits)
    else:
        _bits_across(key, mode, group, replicate, axis == MODES, bits)
    for j in range(pairs):
        wholes[j], bits[j] = split_log(uniform(as_bits(bits[j])))
    widen_loops_above()
    return wholes, bits[:pairs], bits[pairs:]


@piece
def _bits_along(key: Key, mode: Word, group: Word, replicate: Word, bits: Floats) -> None:
    high = group >> Word(32) << Word(32)  # Shows the compiler that only one word varies.
    for j in range(bits.size // GROUP):
        _store(group_bits(key, mode, high | np.uint32(group), replicate), bits, j)
        group += Word(1)
    widen_loops_above()


@piece
def _bits_across(
    key: Key, mode: Word, group: Word, replicate: Word, modes: bool, bits: Floats
) -> None:
    for j in range(bits.size // GROUP):
        _store(group_bits(key, mode, group, replicate), bits, j)
        mode, replicate = mode + Word(modes), replicate + Word(not modes)
    widen_loops_above()


@inlined
def _store(words: tuple[Word, ...], bits: Floats, lane: int) -> None:
    for row in range(GROUP):
        bits[Word(row * (bits.size // GROUP) + lane)] = as_float(words[row])
