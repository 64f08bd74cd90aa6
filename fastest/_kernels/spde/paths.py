"""Paths in logs: drawn from the stream, or taken from observed values."""

import math

import numpy as np

from fastest._kernels.elementary import exp, fma, log_of_normal
from fastest._kernels.instructions import widen_loops_above
from fastest._kernels.jit import lean_kernel, piece
from fastest._kernels.spde.normals import (
    BLOCK,
    GROUPS,
    MODES,
    NORMALS,
    add_normals,
    cleared,
    lanes_for,
)
from fastest._kernels.spde.stream import GROUP, Key
from fastest._types import Floats, Ints

_FEW_STEPS = 8 * GROUP  # Up to here the lanes run across modes.


@lean_kernel
def draw_paths(
    key: Key,
    replicate: int,
    first_mode: int,
    drift: Floats,
    spread: Floats,
    work: Floats,
    out: Floats,
) -> None:
    """Continue each row from out[k, 0] by steps of drift[k] + spread[k]·normal: equation (2.4).

    Row k is mode `first_mode` + k.
    """
    modes, steps = out.shape[0], out.shape[1] - 1
    if steps > _FEW_STEPS:
        for k in range(modes):
            _draw_path(key, first_mode + k, replicate, drift[k], spread[k], work, out[k])
        return
    for row in range(0, modes, BLOCK):
        lanes, paths = lanes_for(modes - row), out[row : row + BLOCK]
        drifts, spreads = drift[row:], spread[row:]
        for step in range(steps):
            if step % GROUP == 0:
                normals = cleared(work[NORMALS, : GROUP * lanes])
                start = first_mode + row, step // GROUP, replicate
                add_normals(key, start, MODES, 1.0, work, normals)
            noise = normals[step % GROUP * lanes :]
            for k in range(paths.shape[0]):
                paths[k, step + 1] = paths[k, step] + fma(spreads[k], noise[k], drifts[k])


@piece
def _draw_path(
    key: Key, mode: int, replicate: int, drift: float, spread: float, work: Floats, path: Floats
) -> None:
    steps, origin, walk = path.size - 1, path[0], 0.0
    for first in range(0, steps, GROUP * BLOCK):
        block = path[first + 1 : first + 1 + GROUP * BLOCK]
        lanes = lanes_for(-(-block.size // GROUP))
        normals = cleared(work[NORMALS, : GROUP * lanes])
        add_normals(key, (mode, first // GROUP, replicate), GROUPS, 1.0, work, normals)
        for lane in range(lanes):
            within = 0.0  # Summing within the group first lets groups overlap in the CPU.
            for i in range(GROUP):
                within += normals[np.uint64(i * lanes + lane)]
                if lane * GROUP + i < block.size:
                    block[lane * GROUP + i] = walk + within
            walk += within
        for i in range(block.size):
            block[i] = fma(spread, block[i], fma(drift, np.int32(i) + (first + 1.0), origin))


@lean_kernel
def take_logs(u: Floats, smallest: float, out: Floats, counts: Ints) -> None:
    """Set out to log|u|, or −inf where |u| < smallest; NaN stays.

    counts[k] is how many of row k's other values are positive, negative and infinite.
    """
    for k in range(u.shape[0]):
        positive, negative, infinite = 0, 0, 0
        for i in range(u.shape[1]):
            value = u[k, i]
            size = abs(value)
            rest = -math.inf if size < smallest else size
            out[k, i] = log_of_normal(size) if size >= smallest else rest
            positive += value >= smallest
            negative += value <= -smallest
            infinite += size == math.inf
        counts[k, 0], counts[k, 1], counts[k, 2] = positive, negative, infinite


@lean_kernel
def undo_logs(log_abs: Floats, sign: Floats, out: Floats) -> None:
    for k in range(out.shape[0]):
        factor = sign[k]
        for i in range(out.shape[1]):
            out[k, i] = factor * exp(log_abs[k, i])
    widen_loops_above()


@lean_kernel
def draw_steps(
    key: Key, replicate: int, first_mode: int, coefficients: Floats, work: Floats, out: Floats
) -> None:
    """Continue each out[r, k] from its first entry by x ← a·x + b + c·normal.

    That is for mode `first_mode` + k of `replicate` + r, whose (a, b, c) is coefficients[:, r, k].
    """
    for r in range(out.shape[0]):
        for k in range(out.shape[1]):
            a, b, c = coefficients[0, r, k], coefficients[1, r, k], coefficients[2, r, k]
            x = out[r, k, 0]
            for first in range(0, out.shape[2] - 1, GROUP * BLOCK):
                block = out[r, k, first + 1 : first + 1 + GROUP * BLOCK]
                lanes = lanes_for(-(-block.size // GROUP))
                normals = cleared(work[NORMALS, : GROUP * lanes])
                start = first_mode + k, first // GROUP, replicate + r
                add_normals(key, start, GROUPS, c, work, normals)
                for i in range(block.size):
                    block[i] = x = fma(a, x, b + normals[np.uint64(i % GROUP * lanes + i // GROUP)])


@lean_kernel
def thin(
    t: Floats, falls: Floats, spreads: Floats, smallest: float, finest: float, out: Floats
) -> None:
    """Set to NaN each log|u| in `out` that rounding would spoil.

    A sample stays if it is unlikely to lie below `smallest`, and if the noise in u since the last
    one that stayed is likely to exceed `finest`. Both are predicted from that last one alone: a
    choice that looked any further would bias θ̂.
    """
    for k in range(out.shape[0]):
        last, when = math.nan, 0.0
        for i in range(t.size):
            value, noise = out[k, i], spreads[k] * math.sqrt(t[i] - when)
            if not math.isfinite(value):
                continue
            size = math.exp(last - falls[k] * (t[i] - when) - 2 * noise)
            first = math.isnan(last) and math.exp(value) >= smallest
            if first or (size >= smallest and size * noise > finest):
                last, when = value, t[i]
            else:
                out[k, i] = math.nan
