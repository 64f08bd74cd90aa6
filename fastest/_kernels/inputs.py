"""Where an ODE's input peaks."""

import numpy as np

from fastest._kernels.jit import kernel
from fastest._kernels.rhs import sample
from fastest._types import Floats, Ints


@kernel
def find_peaks(
    rhs: int, times: Floats, y: Floats, theta: Floats, peaks: Floats, counts: Ints
) -> None:
    """peaks[k, :counts[k]] = when node k's slopes at y rise and fall, or the reverse."""
    slopes, changes = np.empty((len(y), len(times))), np.empty((1, len(times) - 1))[0]
    for k in range(len(theta)):
        sample(rhs, times, y, theta[k], slopes)
        for i in range(len(y)):
            weight, row = np.exp(i / len(y)), slopes[i]  # Unequal, so that no transfer cancels
            for j in range(len(changes)):
                change = row[j + 1] - row[j]
                is_real = abs(change) > 1e-13 * abs(row[j])  # Neither rounding nor NaN
                changes[j] = (changes[j] if i else 0.0) + (weight * change if is_real else 0.0)
        count, last, was_rising = 0, -1, False
        for j in range(len(changes)):
            if changes[j] != 0:
                if last >= 0 and (changes[j] > 0) != was_rising:
                    peaks[k, count] = times[(last + 1 + j) // 2]
                    count += 1
                last, was_rising = j, changes[j] > 0
        counts[k] = count
