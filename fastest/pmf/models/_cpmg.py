"""A train of spin echoes whose refocusing pulses fall short of 180°."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.echoes import echo_train
from fastest._kernels.lanes import LANES
from fastest._store import Stored
from fastest._types import Floats, Ints
from fastest.pmf.models._arguments import OFF_GRID, flat_call
from fastest.pmf.models._forward import Regressors
from fastest.pmf.models._model import Range
from fastest.pmf.models._relaxation import Relaxation

_ANGLES = (50.0, 180.0)  # An angle above 180° gives the same echoes as one as far below.
_MOST_ECHOES = 10**6  # Far more than any instrument records


def cpmg(t1: float, *, spacing: float | None = None) -> "Cpmg":
    """The size of the echoes of a CPMG train, stimulated echoes included: the extended phase graph.

    The pulses refocus by `angle` degrees, after one that excites by half of that. At 180° the model
    is exp(−t/T₂). A fit has the defaults of `decay`, and finds the angle from 50° to 180°.

    Parameters
    ----------
    t1 : float
        The longitudinal relaxation time, in the units of t.
    spacing : float, optional
        The time TE between echoes. By default it is the least gap in t, so it is needed only if t
        holds no two echoes in a row.

    Returns
    -------
    callable
        `model(t, t2, *, angle=180)`, for t among TE, 2 TE, …

    Examples
    --------
    >>> from fastest import pmf
    >>> pmf.models.cpmg(t1=1.0)([0.01, 0.02, 0.03], 0.08, angle=120).round(3)
    array([0.573, 0.663, 0.514])
    """
    gap = None if spacing is None else _checks.positive("spacing", spacing)
    return Cpmg(_checks.positive("t1", t1), gap)


@dataclass(frozen=True, repr=False)
class Cpmg(Stored, Relaxation, kind="pmf.models.cpmg"):
    """What `cpmg` returns."""

    t1: float
    spacing: float | None

    starts_at_origin = True

    def __call__(self, t: ArrayLike, t2: ArrayLike, *, angle: float = 180.0) -> Floats:
        (times,), (lifetimes,), shape = flat_call({"t": t}, {"t2": t2})
        _checks.require("t2", lifetimes, lifetimes > 0, "positive")
        radians = math.radians(_checks.number("angle", angle))
        echoes, spacing = _echoes(times.tobytes(), self.spacing)
        count, blocks = int(echoes.max()), -(-len(lifetimes) // LANES)
        _checks.fits_in_memory("the echoes", 8.0 * count * blocks * LANES, "use fewer nodes")
        decay, train = np.ones((blocks, LANES)), np.empty((count, blocks, LANES))
        decay.flat[: len(lifetimes)] = np.exp(-spacing / lifetimes)
        echo_train(math.exp(-spacing / self.t1), decay, radians, train)
        return train.reshape(count, -1)[echoes - 1, : len(lifetimes)].reshape(shape)[()]

    def mimicked_terms(self, t: Regressors) -> tuple[float, ...]:
        return (1.0,)  # Nearly, whatever the angle

    @property
    def nuisance(self) -> Mapping[str, Range]:
        return {"angle": _ANGLES}

    @property
    def natural_limits(self) -> Mapping[str, float]:
        return {"angle": _ANGLES[1]}

    def __repr__(self) -> str:
        spacing = "" if self.spacing is None else f", spacing={self.spacing:g}"
        return f"cpmg(t1={self.t1:g}{spacing})"


@lru_cache(maxsize=4)  # A fit calls the model hundreds of times with the same t.
def _echoes(packed_times: bytes, spacing: float | None) -> tuple[Ints, float]:
    """Each time's number in the train, from 1, and TE."""
    if not (times := np.frombuffer(packed_times)).size:
        raise ValueError("t must not be empty")
    _checks.require("t", times, times > 0, "positive, as the first echo comes at TE")
    spacing = spacing or _spacing(np.unique(times))
    echoes = np.rint(times / spacing).clip(1, _MOST_ECHOES)
    is_echo = np.abs(times / spacing - echoes) <= OFF_GRID
    _checks.require("t", times, is_echo, f"among TE, 2 TE, … (TE is taken as {spacing:g})")
    return echoes.astype(np.int64), spacing


def _spacing(times: Floats) -> float:
    """TE from sorted times. They may be rounded, so the least gap only serves to count echoes."""
    gaps = np.diff(times, prepend=0)
    spacing = gaps[gaps < (1 + 4 * OFF_GRID) * gaps.min()].mean()
    return float(times[-1] / np.rint(gaps / spacing).sum())
