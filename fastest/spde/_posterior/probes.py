"""Where to sample a prior, beyond the nodes of its panels, so that no narrow feature is missed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastest._types import Floats

_ROUND_NUMBERS = (np.arange(100, 1000) * 10.0 ** np.arange(-8.0, 2.0)[:, None]).ravel()
_TOWARDS_ZERO = 2.0 ** -np.arange(0.0, 200.0, 2.0)
_TOWARDS_ONE = 1 + np.outer([-1, 1], 2.0 ** -np.arange(1.0, 44.0)).ravel()
_CHUNK = 2**14
_NARROWEST_SCAN = 1e-9  # Relative to θ, so that steps stay far above the spacing of floats
_MOST_STEPS = 42_000  # Of one scan
_LAST_STEP = 2e-5  # A scan with a shorter step goes all the way down.


class Window(NamedTuple):
    """What a batch of likelihoods can see: its MLEs, the widest sd, the finest scale at θ = 0."""

    least: float
    greatest: float
    sd: float
    finest: float

    @classmethod
    def of(cls, mle: Floats, information: Floats) -> "Window":
        if not (mle.size and information.size):
            return cls(1.0, 1.0, 1.0, 1.0)
        least, sharpest = float(mle.min()), float(information.max())
        finest = 1 / max(math.sqrt(sharpest), -least * sharpest)
        return cls(least, float(mle.max()), float(information.min()) ** -0.5, finest)

    def coarse(self) -> "Window":
        """One that holds it, and is the same for many batches."""
        ways = (math.floor, math.ceil, math.ceil, math.floor)
        pairs = zip(self, ways, strict=True)
        return Window(*(16.0 ** way(math.log2(x) / 4) if x > 0 else 0.0 for x, way in pairs))

    def snapped(self) -> "Window":
        """One that holds it closely, and is the same for neighbouring likelihoods."""
        sd = 2 ** (math.ceil(4 * math.log2(self.sd)) / 4)
        finest = 2 ** (math.floor(4 * math.log2(self.finest)) / 4)
        return Window(self.least // sd * sd, -(-self.greatest // sd) * sd, sd, finest)

    @property
    def step(self) -> float:
        """The longest step of its scan."""
        low, high = self.span(7)
        return 10.0 ** math.ceil(math.log10(max(high - low, _NARROWEST_SCAN * high) / _MOST_STEPS))

    def span(self, sds: float) -> tuple[float, float]:
        return max(self.least - sds * self.sd, 0.0), max(self.greatest, 0.0) + sds * self.sd

    def log_weight(self, low: Floats, high: Floats) -> Floats:
        """Roughly, the log of the most that a likelihood integrates to over each panel."""
        gap = np.maximum(np.maximum(low - max(self.greatest, 0.0), self.least - high), 0.0)
        return np.log(np.minimum(high - low, self.sd)) - (gap / self.sd) ** 2 / 2


def approaches(poles: Floats) -> Floats:
    """Points ever closer to zero and to each pole."""
    return np.concatenate([_TOWARDS_ZERO, np.outer(poles, _TOWARDS_ONE).ravel()])


def scan(window: Window) -> Floats:
    """Where to look for a peak: at round numbers, and closely wherever the likelihood is.

    The steps are powers of ten, since users put peaks at such numbers. They shrink with θ to 1e-5.
    """
    (low, high), step, grids = window.span(7), window.step, [_ROUND_NUMBERS]
    while high > low:
        start = max(low, 3000 * step if step > _LAST_STEP else 0.0)
        grids.append(step * np.arange(start // step, high // step + 1))
        high, step = min(start, high), step / 10
    return np.concatenate(grids)


def closer_scans(window: Window, centres: Floats, sds: Floats) -> Iterator[Floats]:
    """Grids within 6 sds of each centre that the window's scan does not serve well.

    Steps are at most half an sd, and much less where there are few centres or they crowd.
    """
    low, high = window.span(7)
    for start in range(0, centres.size, _CHUNK):
        centre, sd = centres.flat[start : start + _CHUNK], sds.flat[start : start + _CHUNK]
        beyond = (centre + 6 * sd > high) | (np.maximum(centre - 6 * sd, 0.0) < low)
        wanted = (beyond | (sd < 100 * window.step)) & (centre + 6 * sd > 0)
        centre, widths = centre[wanted], np.ldexp(1.0, np.frexp(sd[wanted])[1])
        levels = np.unique(widths)
        for width in levels:
            cells = np.unique(centre[widths == width] // width)
            cells = np.unique(cells[:, None] + np.arange(-6, 7))
            count = max(2**15 // (cells.size * levels.size), 4)
            x = width * (cells[:, None] + np.arange(count) / count)
            yield x[x > 0]
