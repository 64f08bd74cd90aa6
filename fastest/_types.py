"""Names for the types that recur in signatures, and for the limits of floating point."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Values: TypeAlias = NDArray[Any]  # Real or complex, as the data decide when the program runs
Rng: TypeAlias = (
    int
    | Sequence[int]
    | np.random.SeedSequence
    | np.random.BitGenerator
    | np.random.Generator
    | None
)

EPS = float(np.finfo(np.float64).eps)
TINY = 1e-300  # Keeps a divisor or a logarithm's argument from 0, and is too small to matter.
