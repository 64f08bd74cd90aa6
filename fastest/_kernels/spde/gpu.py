# mypy: allow-untyped-decorators
"""The study kernels on CUDA. The stream and a step's arithmetic are the CPU's own functions.

A team of neighbouring threads shares one row of the result, and adds up in a fixed order. A team of
several blocks gives a row of `out` for each, and `launch` adds these.
"""

from importlib.util import find_spec
from typing import Any

import numpy as np
from numba import config, cuda, float64

from fastest._kernels.spde.gpu_choice import least_used
from fastest._kernels.spde.stream import ENDPOINTS, GROUP, Key, group_normals
from fastest._kernels.spde.study import growth
from fastest._types import Floats, Ints

THREADS = 128  # In a block
_LEAST_GROUPS_PER_THREAD = 16  # Or adding up would cost more than drawing
_MOST_GROUPS_PER_THREAD = 1024  # So that a full launch has thousands of blocks
_MOST_SUMS_PER_TEAM = 2**12  # Each of its blocks returns all of a row's sums.
_LEAST_BLOCKS = 1 if config.ENABLE_CUDASIM else 128  # Numba warns of fewer; spare ones do nothing.


def absence() -> str | None:
    """Why no kernel can run in this thread, or None. A thread without a GPU is given one."""
    try:
        if len(cuda.gpus) > 1 and cuda.gpus.current is None:
            cuda.select_device(least_used([gpu.uuid for gpu in cuda.gpus]))
        cuda.current_context()
    except Exception as error:  # Its class depends on which layer of the driver is missing.
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
    if not config.ENABLE_CUDASIM and not find_spec("numba_cuda"):
        return "The GPU and its driver are here, but the extra is not."
    return None


def current() -> int:
    """The number of this thread's GPU."""
    return 0 if config.ENABLE_CUDASIM else int(cuda.gpus.current.id)


def team_size(groups: int, sums: int) -> int:
    """Threads for a row that draws this many groups. No other row affects its rounding."""
    within_block = min(THREADS, 1 << (groups // _LEAST_GROUPS_PER_THREAD).bit_length())
    blocks = min(groups // (THREADS * _MOST_GROUPS_PER_THREAD), _MOST_SUMS_PER_TEAM // sums)
    return within_block << blocks.bit_length()


def launch(kernel: Any, groups: int, *arguments: Any, out: Floats) -> None:
    """Fill `out`, each of whose rows draws about this many groups."""
    team = team_size(groups, out.shape[-1])
    parts = np.empty((len(out), -(-team // THREADS), *out.shape[1:]))
    rows = parts.reshape(-1, *out.shape[1:])
    inputs = [cuda.to_device(a) if isinstance(a, np.ndarray) else a for a in arguments]
    result = cuda.device_array_like(rows)
    kernel[max(-(-len(out) * team // THREADS), _LEAST_BLOCKS), THREADS](team, *inputs, result)
    result.copy_to_host(rows)
    parts.sum(axis=1, out=out)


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
    part, place = divmod(cuda.grid(1), min(team, THREADS))
    replicate, tile = (first + row) // per_replicate, tiles[row % tiles.shape[0]]
    first_mode, last_mode, first_step, last_step = tile[0], tile[1], tile[2], tile[3]
    groups = (last_step - first_step + GROUP - 1) // GROUP
    modes_ahead, groups_ahead = divmod(team, groups)
    mode, group, total = first_mode + member // groups, member % groups, 0.0
    for s in range(stops.size):
        while part < out.shape[0] and mode < min(stops[s], last_mode):
            weight, drift, spread = terms[mode, 0], terms[mode, 1], terms[mode, 2]
            normals = group_normals(key, mode, first_step // GROUP + group, replicate)
            for i in range(GROUP):
                if weight != 0 and first_step + group * GROUP + i < last_step:
                    total += weight * growth(drift, spread, spread * normals[i], 0.0)
            mode, group = mode + modes_ahead, group + groups_ahead
            if group >= groups:
                mode, group = mode + 1, group - groups
        together = _team_total(total, min(team, THREADS))
        if place == 0 and part < out.shape[0]:
            out[part, s] = together


@cuda.jit
def endpoint_sums(
    team: int, key: Key, first: int, weights: Floats, stops: Ints, out: Floats
) -> None:
    """As on the CPU, with out[g, i] for replicate i of group `first` + g."""
    row, member = divmod(cuda.grid(1), team)
    part, place = divmod(cuda.grid(1), min(team, THREADS))
    totals = cuda.local.array(GROUP, float64)
    for i in range(GROUP):
        totals[i] = 0.0
    mode = member
    for s in range(stops.size):
        while part < out.shape[0] and mode < stops[s]:
            normals = group_normals(key, mode, first + row, ENDPOINTS)
            for i in range(GROUP):
                totals[i] += weights[mode] * normals[i]
            mode += team
        for i in range(GROUP):
            together = _team_total(totals[i], min(team, THREADS))
            if place == 0 and part < out.shape[0]:
                out[part, i, s] = together


@cuda.jit(device=True)
def _team_total(value: float, team: int) -> float:
    """The sum of a team within a block, for its first member. Every thread must call this."""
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
