"""Arrays that begin on a cache line, for kernels that load whole vectors."""

import math

import numpy as np

from fastest._types import Floats

LINE = 64  # Bytes. A vector that straddles two cache lines takes twice as long to load.


def aligned_zeros(*shape: int) -> Floats:
    memory = np.zeros(math.prod(shape) + LINE // 8)
    return memory[-memory.ctypes.data % LINE // 8 :][: math.prod(shape)].reshape(shape)
