"""Leaving out the samples of log|u| that rounding or aliasing would spoil.

Each choice rests only on the path up to that sample, so that it does not bias θ̂.
"""

from dataclasses import replace

import numpy as np

from fastest._kernels.spde.paths import thin
from fastest.spde._estimate.likelihood import Likelihood
from fastest.spde._laws.bilinear import LogSums
from fastest.spde._model import Model
from fastest.spde._paths import Paths

# A rounded sample is used if it is likely to be 5 units of the last place, and its noise 2. Its
# rounding then adds at most 4% to the variance of an increment.
_SMALLEST, _FINEST = 5.0, 2.0
_PILOT_UNITS = 10.0  # The first rough fit uses the samples of at least so many units.
_MOST_PILOTS, _SAME_SHARE = 5, 0.99  # It is repeated until it keeps this share of its samples.
# A grid's highest mode lies halfway between a mode and its alias. So if the mode is this many times
# that one, the alias is about a thousandth of it.
_CLEAR_OF_HIGHEST = 30.0


def without_aliased(model: Model, paths: Paths) -> Paths:
    """A field's modes, each from when the modes beyond its grid have died away beside it."""
    if (highest := paths._origin.highest) is None:
        return paths
    count = len(model.mu)
    logs = paths.log_abs[:count]
    with np.errstate(divide="ignore"):
        clear = np.logical_or.accumulate(logs > np.log(_CLEAR_OF_HIGHEST * highest), axis=1)
    kept = np.where(clear, logs, np.nan)
    if np.isfinite(kept).sum(axis=1).max() < 2 <= np.isfinite(logs).sum(axis=1).max():
        raise ValueError(
            "the grid does not resolve this field: its highest modes stay nearly as large as its "
            "lowest, and those beyond it alias onto them. Use a finer grid or a longer record, or "
            "pass `check=False` if the field has no higher modes"
        )
    return Paths._from_logs(paths.t, kept, paths.sign[:count], paths._origin)


def without_rounded(model: Model, paths: Paths) -> Paths:
    """For a model of log|u|, paths without the samples whose rounding would bias the estimate."""
    unit, count = paths._origin.resolution, len(model.mu)
    if not (unit and model._in_logs):
        return paths
    logs, q = paths.log_abs[:count], None if model.q is None else model._q
    pilot = replace(model, q=q, error=0.0, relative=False)
    kept = np.where(logs >= np.log(_PILOT_UNITS * unit), logs, np.nan)
    for _ in range(_MOST_PILOTS):  # Rounding inflates the first estimates of the noise.
        likelihood = Likelihood(pilot, LogSums.of(paths.t, kept[None]))
        if not likelihood.fit.converged.all():
            break
        rates, variances = likelihood.local(likelihood.maximum[0].x)[0][..., 0]
        before, kept = np.isfinite(kept).sum(), logs.copy()
        falls, spreads = rates + variances / 2, np.sqrt(variances)
        thin(paths.t, falls, spreads, _SMALLEST * unit, _FINEST * unit, kept)
        if np.isfinite(kept).sum() >= _SAME_SHARE * before:
            break
    if np.isfinite(kept).sum(axis=1).max() < 2 <= np.isfinite(logs).sum(axis=1).max():
        raise ValueError(
            f"the values are rounded to {unit:g}, which hides the model's noise; allow for that "
            f"with `error={unit / 12**0.5:.2g}`" + " and `relative=False`" * model.relative
        )
    return Paths._from_logs(paths.t, kept, paths.sign[:count], paths._origin)
