# mypy: allow-untyped-decorators
"""The study kernels on CUDA. The stream and a step's arithmetic are the CPU's own functions.

A team of neighbouring threads shares one row of `out`, and adds up in a fixed order.
"""

import warnings
from typing import Any

import numpy as np
from numba import cuda, float64

from fastest._kernels.spde.stream import ENDPOINTS, GROUP, Key, group_normals
from fastest._kernels.spde.study import growth
from fastest._types import Floats, Ints

THREADS = 128  # In a block
_GROUPS_PER_THREAD = 16


def absence() -> str | None:
    """Why no kernel can run here, or None."""
    try:
        cuda.current_context()
    except Exception as error:  # Its class depends on which layer of the driver is missing.
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
    return None


def launch(kernel: Any, groups: int, *arguments: Any, out: Floats) -> None:
    """Fill `out`, each of whose rows draws about this many groups."""
    team = min(THREADS, 1 << (groups // _GROUPS_PER_THREAD).bit_length())
    inputs = [cuda.to_device(a) if isinstance(a, np.ndarray) else a for a in arguments]
    result = cuda.device_array_like(out)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="(?s).*Grid size")  # Small studies are fine.
        kernel[-(-len(out) * team // THREADS), THREADS](team, *inputs, result)
    result.copy_to_host(out)


@cuda.jit
def ito_sums(
    team: int,
    key: Key,
    first: int,
    per_replicate: int,
    tiles: Ints,
    terms: Floats,
    stops: Ints,
    out: Floats,
) -> None:
    """As on the CPU. Row r is tile `first` + r of the study, whose bounds repeat as in `tiles`."""
    row, member = divmod(cuda.grid(1), team)
    replicate, tile = (first + row) // per_replicate, tiles[row % tiles.shape[0]]
    first_mode, last_mode, first_step, last_step = tile[0], tile[1], tile[2], tile[3]
    groups = (last_step - first_step + GROUP - 1) // GROUP
    modes_ahead, groups_ahead = divmod(team, groups)
    mode, group, total = first_mode + member // groups, member % groups, 0.0
    for s in range(stops.size):
        while row < out.shape[0] and mode < min(stops[s], last_mode):
            weight, drift, spread = terms[mode, 0], terms[mode, 1], terms[mode, 2]
            normals = group_normals(key, mode, first_step // GROUP + group, replicate)
            for i in range(GROUP):
                if weight != 0 and first_step + group * GROUP + i < last_step:
                    total += weight * growth(drift, spread, spread * normals[i], 0.0)
            mode, group = mode + modes_ahead, group + groups_ahead
            if group >= groups:
                mode, group = mode + 1, group - groups
        together = _team_total(total, team)
        if member == 0 and row < out.shape[0]:
            out[row, s] = together


@cuda.jit
def endpoint_sums(
    team: int, key: Key, first: int, weights: Floats, stops: Ints, out: Floats
) -> None:
    """As on the CPU, with out[g, i] for replicate i of group `first` + g."""
    row, member = divmod(cuda.grid(1), team)
    totals = cuda.local.array(GROUP, float64)
    for i in range(GROUP):
        totals[i] = 0.0
    mode = member
    for s in range(stops.size):
        while row < out.shape[0] and mode < stops[s]:
            normals = group_normals(key, mode, first + row, ENDPOINTS)
            for i in range(GROUP):
                totals[i] += weights[mode] * normals[i]
            mode += team
        for i in range(GROUP):
            together = _team_total(totals[i], team)
            if member == 0 and row < out.shape[0]:
                out[row, i, s] = together


@cuda.jit(device=True)
def _team_total(value: float, team: int) -> float:
    """The team's sum, for its first member. Every thread of the block must call this."""
    values = cuda.shared.array(THREADS, float64)
    thread, half = cuda.threadIdx.x, team // 2
    values[thread] = value
    while half:
        cuda.syncthreads()
        if thread & (team - 1) < half:
            values[thread] += values[thread + half]
        half //= 2
    cuda.syncthreads()
    return values[thread]
