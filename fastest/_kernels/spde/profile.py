"""The profile likelihood of θ when σ is unknown."""

import math

from fastest._kernels.jit import kernel, piece
from fastest._types import Floats


@kernel
def profile_limits(sums: Floats, deviances: Floats, out: Floats) -> None:
    """The distances below and above θ̂ at which the deviance reaches deviances[j].

    sums[j] is (n, A, B, Σq²Δ, R, σ̂²), named as in `fastest.spde._laws.bilinear`.
    """
    for j in range(sums.shape[0]):
        a, b, variance = sums[j, 1], sums[j, 2], sums[j, 5]
        best = -variance * b / (2 * a)
        limit = _minus_twice_log(sums[j], best) + deviances[j]
        for side in range(2):
            inside, outside = 0.0, (2 * side - 1) * math.sqrt(variance / a)
            while _minus_twice_log(sums[j], best + outside) < limit:
                inside, outside = outside, 2 * outside
            for _ in range(52):
                middle = (inside + outside) / 2
                if _minus_twice_log(sums[j], best + middle) < limit:
                    inside = middle
                else:
                    outside = middle
            out[j, side] = outside


@piece
def _minus_twice_log(sums: Floats, shift: float) -> float:
    """Of the likelihood at θ = shift − P/A and the best σ there, up to a constant."""
    n, a, b, q, r = sums[0], sums[1], sums[2], sums[3], sums[4]
    squares = r + a * shift * shift
    root = math.sqrt(n * n + q * squares)
    return n * math.log(squares / r / (n + root)) + q * squares / (n + root) + b * shift
