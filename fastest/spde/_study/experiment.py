"""The two studies of the paper's model: the law of θ̂ in closed form, and the tasks that draw it.

In both, A·θ̂ is an offset plus a weighted sum of draws, where A = T Σ μ²/q². A task returns
that sum for the modes below each of its `stops`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastest._kernels.spde.normals import BLOCK, VECTOR, workspace
from fastest._kernels.spde.stream import GROUP, INDEX_LIMIT, Key
from fastest._kernels.spde.study import POLYNOMIAL_SPREAD, endpoint_sums, ito_sums
from fastest._run import Arrays
from fastest._types import Floats, Ints
from fastest.spde._model import Model
from fastest.spde._simulate import Grid

_DRAWS_PER_CHUNK = 2**21  # A few milliseconds
_MOST_DRAWS_PER_CALL = 2**25  # Ctrl-C waits for this many.
_VALUES_PER_CHUNK = 2**17
_STEPS_PER_TILE = 2**19 * GROUP  # Whole blocks of lanes
_SHORT_PATH = 48 * GROUP
_FASTEST_GROWTH = 200.0


@dataclass(frozen=True)
class Moments:
    """Of A·θ̂, for each leading set of modes: the part that is not drawn, bias and variance."""

    offset: Floats
    bias: Floats
    variance: Floats


@dataclass(frozen=True)
class ExactTask:
    """Draws each w_k(T), for equation (3.3). An item is a replicate."""

    key: Key
    weights: Floats
    stops: Ints
    tiles = 1

    @property
    def draws(self) -> int:
        """For each item."""
        return self.weights.size

    @property
    def chunk(self) -> int:
        return _replicates_per_chunk(self.draws, self.stops.size, per_lane=GROUP)

    def __call__(self, start: int, stop: int) -> Arrays:
        return {"sums": self.sums(start, stop, partial(endpoint_sums, work=workspace()))}

    def sums(self, start: int, stop: int, kernel: Callable[..., None]) -> Floats:
        """By the CPU's or the GPU's `endpoint_sums`, which draw whole groups of replicates."""
        first, skipped = divmod(start, GROUP)
        out = np.empty((-(-stop // GROUP) - first, GROUP, self.stops.size))
        kernel(self.key, first, self.weights, self.stops, out=out)
        return out.reshape(-1, self.stops.size)[skipped : skipped + stop - start]


@dataclass(frozen=True)
class ItoTask:
    """Draws every step. An item is one tile of a replicate's modes and steps.

    Tiles keep kernel calls short, and let threads share one long replicate. They depend on the
    model and the grid alone, and so does the order of summation.
    """

    key: Key
    terms: Floats
    stops: Ints
    steps: int

    @property
    def draws(self) -> int:
        """For each item, on average."""
        return self._modes * self.steps // self.tiles

    @property
    def chunk(self) -> int:
        if self._short:
            return _replicates_per_chunk(self.draws, self.stops.size, per_lane=1)
        if self.tiles > 1:
            return 1
        return max(1, min(_DRAWS_PER_CHUNK // self.draws, _VALUES_PER_CHUNK // self.stops.size))

    @property
    def tiles(self) -> int:
        return -(-self._modes // self._modes_per_tile) * self._tiles_along

    def __call__(self, start: int, stop: int) -> Arrays:
        replicate, tile = divmod(start, self.tiles)
        modes, steps = self.bounds(tile)
        sums = np.zeros((stop - start, self.stops.size))
        place = self.key, replicate, modes, steps
        ito_sums(*place, self._short, self.terms, self.stops, workspace(), sums)
        return {"sums": sums}

    def bounds(self, tile: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The modes and the steps of this tile of a replicate, as half-open ranges."""
        band, stretch = divmod(tile, self._tiles_along)
        mode, step = band * self._modes_per_tile, stretch * _STEPS_PER_TILE
        modes = mode, min(mode + self._modes_per_tile, self._modes)
        return modes, (step, min(step + _STEPS_PER_TILE, self.steps))

    @property
    def _modes(self) -> int:
        return len(self.terms)

    @property
    def _short(self) -> bool:
        return self.steps <= _SHORT_PATH and self._modes * self.steps <= _MOST_DRAWS_PER_CALL

    @property
    def _modes_per_tile(self) -> int:
        return self._modes if self._short else max(1, _STEPS_PER_TILE // self.steps)

    @property
    def _tiles_along(self) -> int:
        return -(-self.steps // _STEPS_PER_TILE)


def total_weight(model: Model, T: float) -> Floats:
    """A, for each leading set of modes."""
    return T * (model._weights() * model.mu).cumsum()


def exact_experiment(
    model: Model, theta: float, sigma: float, T: float, key: Key, stops: Ints
) -> tuple[ExactTask, Moments]:
    weights, a = -sigma * math.sqrt(T) * model._weights() * model._q, total_weight(model, T)
    law = Moments(offset=theta * a, bias=np.zeros(a.size), variance=sigma**2 * a)
    return ExactTask(key, weights, stops), law


def ito_experiment(
    model: Model, theta: float, sigma: float, grid: Grid, key: Key, stops: Ints
) -> tuple[ItoTask, Moments]:
    if grid.steps >= INDEX_LIMIT:
        raise ValueError(f"T/dt must be below {INDEX_LIMIT:.1e}; use a larger `dt`")
    drift, spread = grid.log_step(model, model._rates(theta), sigma)
    weights, used = -model._weights(), model._weights() != 0
    decay = np.where(used, -model._rates(theta) * grid.dt, 0.0)  # log E(u_next/u)
    if decay.max() > _FASTEST_GROWTH:
        raise ValueError(
            f"mode {decay.argmax() + 1} grows by exp({decay.max():.3g}) in one step, which "
            "overflows the Itô sum; use a smaller `dt` or `method='exact'`"
        )
    # The part of the drift that `growth` leaves out
    outside = np.where(used & (spread <= POLYNOMIAL_SPREAD), drift, 0.0)
    terms = np.column_stack([weights * np.exp(outside), drift, spread])
    scale = weights * grid.steps
    with np.errstate(over="ignore"):
        # Each step's Δu/u is lognormal, less 1.
        variance = np.exp(np.where(used, 2 * decay + spread**2, 0.0)) * -np.expm1(-(spread**2))
        law = Moments(
            offset=(scale * (np.expm1(outside) + model.nu * grid.dt)).cumsum(),
            bias=(scale * (np.expm1(decay) - decay)).cumsum(),
            variance=(scale * weights * variance).cumsum(),
        )
    return ItoTask(key, terms, stops, grid.steps), law


def _replicates_per_chunk(draws: int, values: int, per_lane: int) -> int:
    """For kernels whose lanes are replicates: whole vectors, and whole blocks if time allows."""
    lanes = min(_MOST_DRAWS_PER_CALL // (draws * per_lane), BLOCK)
    lanes = max(lanes, _DRAWS_PER_CHUNK // (draws * per_lane))
    lanes = min(lanes, _VALUES_PER_CHUNK // (values * per_lane))
    whole = BLOCK if lanes >= BLOCK else VECTOR
    return max(1, lanes // whole) * whole * per_lane
