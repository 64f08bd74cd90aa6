"""Bayes estimates, equation (4.13): where the search for the least risk starts."""

import numpy as np

from fastest._kernels.posterior import decision
from fastest._kernels.posterior.distribution import PPF
from fastest._kernels.posterior.panels import HIGH, LOW, SIZE
from fastest._types import Floats
from fastest.spde._posterior import piecewise
from fastest.spde._posterior.batch import Batch
from fastest.spde._posterior.loss import Loss, Tabulated

ESTIMATE, LEAST_RISK = range(2)

_LEVELS = np.concatenate([[1e-9, 0.01], np.arange(1, 12) / 12, [0.99, 1 - 1e-9]])
_MOST_PLACES = 30_000
_TABLE_ERROR = 1e-12  # Of a tabulated loss, relative to its size


def decide(batch: Batch, loss: Loss, *, scaled: bool) -> Floats:
    """The estimates and their risks, shape (n, 2)."""
    if not len(batch):
        return np.empty((0, 2))
    mean, var = batch.mean_and_var().T
    stderr = batch.information**-0.5
    sd = np.minimum(stderr, mean) if batch.prior.discrete else np.sqrt(var)
    unit = 1 / stderr if scaled else np.ones(len(batch))
    finest, widest = (unit * sd).min(), (unit * (mean + sd + stderr)).max()
    tabulated = loss.cover(finest, widest)
    table, convex, corners, _, superquadratic = tabulated
    starts = _starts(mean[:, None], corners if convex else np.zeros(1), unit)
    out = batch.run(decision.decide, starts, 2, table, scaled, chunk=256)
    if not convex:
        best = _search_everywhere(batch, mean, tabulated, unit, scaled)
        # A well further out must be lower by more than the table's error: a loss may be periodic.
        errors = mean - best[:, ESTIMATE]
        margin = _TABLE_ERROR * table[piecewise.locate(table, unit * errors), SIZE]
        further = np.isfinite(errors) & (np.abs(errors) > np.abs(mean - out[:, ESTIMATE]) + sd)
        tied = further & (out[:, LEAST_RISK] <= best[:, LEAST_RISK] + margin)
        out[~tied] = best[~tied]
    if np.isinf(out[:, ESTIMATE]).any():
        raise ValueError("the risk has no minimum: loss must not keep falling as the error grows")
    if np.isinf(out[:, LEAST_RISK]).any() or (superquadratic and batch.prior.reaches_like_a_normal):
        raise ValueError(
            "the risk is infinite, or too large for floats: loss grows at least as fast as "
            "the posterior falls, or where the posterior has mass it is infinite, NaN or too "
            "rough, with hundreds of steps or waves"
        )
    return out


def _starts(places: Floats, corners: Floats, unit: Floats) -> Floats:
    """For each posterior, in order, each β at which a corner of the loss meets a place."""
    beta = places[:, :, None] - corners / unit[:, None, None]
    return np.sort(np.maximum(beta, 0.0).reshape(len(places), -1))


def _search_everywhere(
    batch: Batch, mean: Floats, loss: Tabulated, unit: Floats, scaled: bool
) -> Floats:
    out = np.empty((len(batch), 2))
    size = 2**17 // ((_LEVELS.size + 2 * len(batch.prior.table)) * loss.corners.size) + 1
    for rows in (slice(start, start + size) for start in range(0, len(batch), size)):
        places = _details(batch[rows], loss.grain / unit[rows].max() / 32)
        starts = _starts(np.c_[mean[rows], places], loss.corners, unit[rows])
        chunk = max(starts.shape[1], 256)
        out[rows] = batch[rows].run(decision.decide, starts, 2, loss.table, scaled, chunk=chunk)
    return out


def _details(batch: Batch, spacing: float) -> Floats:
    """Each posterior's quantiles, and the prior's atoms or panels between them, one per `spacing`.

    Panels crowd at every peak, kink and jump.
    """
    quantiles, edges = batch.at(PPF, _LEVELS), batch.prior.table[:, [LOW, HIGH]]
    places = np.union1d(edges, edges.mean(axis=1))
    if spacing:
        places = places[np.diff(places // spacing, prepend=-1) > 0]
    first, last = np.searchsorted(places, quantiles[:, [0, -1]].T).clip(max=places.size - 1)
    first, count = np.maximum(first - 1, 0), (last - first).max() + 2
    if count > _MOST_PLACES:
        raise ValueError(
            f"under a loss that is neither convex nor smooth, the posterior may span "
            f"{_MOST_PLACES:,} of the prior's atoms or details, not {count:,}; use a coarser prior"
        )
    near = places[np.minimum(first[:, None] + np.arange(count), last[:, None])]
    return np.hstack([quantiles, np.clip(near, quantiles[:, :1], quantiles[:, -1:])])
