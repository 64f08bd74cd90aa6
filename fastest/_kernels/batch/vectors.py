"""Sums of short vectors, whose lengths are multiples of LANES.

A loop that LLVM vectorises spends as long on its start and its remainder as on 50 numbers.
"""

from fastest._kernels.jit import inlined
from fastest._kernels.ode.lanes import LANES, load, store
from fastest._types import Floats, Ints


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
def copy(values: Floats, out: Floats) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(values, i))
