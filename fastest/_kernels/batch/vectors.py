"""Sums of short vectors, whose lengths are multiples of LANES.

A loop that LLVM vectorises spends as long on its start and its remainder as on 50 numbers.
"""

import numpy as np

from fastest._kernels.jit import inlined, piece
from fastest._kernels.lanes import LANES, broadcast, greatest, load, maximum, minimum, store, total
from fastest._kernels.memory import LINE
from fastest._types import Floats, Ints


@piece
def zeros(count: int, length: int) -> Floats:
    """`aligned_zeros`, within a kernel."""
    memory = np.zeros(count * length + LINE // 8)
    start = -np.int64(memory.ctypes.data) % LINE // 8
    return memory[start : start + count * length].reshape(count, length)


@inlined
def combine(
    rows: Floats, index: Ints, amounts: Floats, count: int, base: Floats, out: Floats
) -> None:
    """out = base + Σ amounts[k] rows[index[k]], over the first `count` amounts."""
    i = 0
    while i + 3 * LANES <= out.size:  # Three sums at once hide the latency of each.
        a, b, c = load(base, i), load(base, i + LANES), load(base, i + 2 * LANES)
        for k in range(count):
            a = a + amounts[k] * load(rows, (index[k], i))
            b = b + amounts[k] * load(rows, (index[k], i + LANES))
            c = c + amounts[k] * load(rows, (index[k], i + 2 * LANES))
        store(out, i, a)
        store(out, i + LANES, b)
        store(out, i + 2 * LANES, c)
        i += 3 * LANES
    while i < out.size:
        a = load(base, i)
        for k in range(count):
            a = a + amounts[k] * load(rows, (index[k], i))
        store(out, i, a)
        i += LANES


@inlined
def add(a: Floats, factor: float, b: Floats, out: Floats) -> None:
    """out = a + factor · b."""
    for i in range(0, out.size, LANES):
        store(out, i, load(a, i) + factor * load(b, i))


@inlined
def multiply(a: Floats, b: Floats, out: Floats) -> None:
    for i in range(0, b.size, LANES):
        store(out, i, load(a, i) * load(b, i))


@inlined
def rotate(a: Floats, b: Floats, cosine: float, sine: float) -> None:
    for i in range(0, a.size, LANES):
        x, y = load(a, i), load(b, i)
        store(a, i, cosine * x + sine * y)
        store(b, i, cosine * y - sine * x)


@inlined
def inner(a: Floats, b: Floats) -> float:
    products = broadcast(0.0)
    for i in range(0, a.size, LANES):
        products = products + load(a, i) * load(b, i)
    return total(products)


@inlined
def extremes(values: Floats) -> tuple[float, float]:
    least = most = load(values, 0)
    for i in range(LANES, values.size, LANES):
        least, most = minimum(least, load(values, i)), maximum(most, load(values, i))
    return -greatest(0.0 - least), greatest(most)


@inlined
def copy(values: Floats, out: Floats) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(values, i))
