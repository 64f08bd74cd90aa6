"""Signs that a fit should not be believed."""

import math
from typing import NamedTuple

import numpy as np

from fastest._kernels.fit.residuals import BREAK, REPEAT, STEP, diagnose_all
from fastest._kernels.fit.residuals import EXACT as EXACT
from fastest._kernels.fit.residuals import TOLERATED as TOLERATED
from fastest._types import TINY, Bools, Floats, Ints

DECISIVE = 0.1  # Of the mass, or of the signal.
_FAINT = 0.02  # Of the typical column's greatest value.
_PLAIN = 10.0  # A signal of this many σ is seen, however faint its columns.


class Diagnosis(NamedTuple):
    """An entry for each curve, and for `outliers` a row over the points that are seen."""

    misfit: Floats
    symptom: Ints
    outliers: Bools


def diagnosis(
    residuals: Floats, data: Floats, ways: Ints, level: float | None, freedom: Floats
) -> Diagnosis:
    """From rows of whitened residuals and data. A `level` of None is unknown."""
    rows = np.ascontiguousarray(residuals), np.ascontiguousarray(data)
    return Diagnosis(*diagnose_all(*rows, ways, level or 0.0, freedom))


def walks(coordinates: list[Floats], seen: Bools, is_complex: bool = False) -> Ints:
    """Through the values that are `seen`, with each regressor in turn running fastest.

    `coordinates` has the regressors and then the observed quantity, as a model gives them. The
    two parts of complex values lie side by side, and count as two quantities.
    """
    t = coordinates[0]
    if seen.ndim == 1 and len(coordinates) == 2 and (t[1:] > t[:-1]).all():
        ways = np.full((1, 2, np.count_nonzero(seen)), STEP, np.int64)
        ways[0, 0], ways[0, 1, 0] = np.arange(ways.shape[2]), BREAK
    else:
        keys = np.array([np.broadcast_to(key, seen.shape)[seen] for key in coordinates])
        ways = np.array([_walk(keys, fastest) for fastest in range(len(keys) - 1)], np.int64)
    if is_complex:
        ways[:, 0] *= 2
        ways = np.concatenate([ways, ways + np.array([[1], [0]])], axis=2)
    return ways


def _walk(keys: Floats, fastest: int) -> tuple[Ints, Ints]:
    order = np.lexsort([keys[fastest], *np.delete(keys, fastest, axis=0)])
    changes = np.diff(keys[:, order]) != 0
    links = np.select([changes[-1], changes.any(axis=0)], [BREAK, STEP], REPEAT)
    return order, np.append(BREAK, links)


def faint(
    columns: Floats, amplitudes: Floats, sizes: Ints, sigma: Floats, peaks: Floats | None = None
) -> Bools:
    """Which whitened columns all but vanish; none of a curve's, if they make a plain signal.

    Each curve has `sizes` of them in turn, and its own `sigma`. Columns that are only coordinates
    need the `peaks` of their values.
    """
    peaks = np.abs(columns).max(axis=1) if peaks is None else peaks
    starts = sizes.cumsum() - sizes
    logs, signals = np.log(np.maximum(peaks, TINY)), amplitudes * peaks + TINY
    # In logs, or a trace of one huge column would make all the others faint.
    usual = np.add.reduceat(signals * logs, starts) / np.add.reduceat(signals, starts)
    low = logs < math.log(_FAINT) + usual.repeat(sizes)
    for k in np.flatnonzero(np.logical_or.reduceat(low, starts)):
        own = slice(starts[k], starts[k] + sizes[k])
        low[own] &= np.linalg.norm((amplitudes[own] * low[own]) @ columns[own]) <= _PLAIN * sigma[k]
    return low
