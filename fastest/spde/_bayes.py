"""Bayes estimates, equation (4.13): where the search for the least risk starts."""

import numpy as np

from fastest._kernels.posterior import decision
from fastest._kernels.posterior.distribution import PPF
from fastest._kernels.posterior.panels import HIGH, LOW
from fastest._types import Floats
from fastest.spde._batch import Batch
from fastest.spde._loss import Loss

ESTIMATE, LEAST_RISK = range(2)

_LEVELS = np.concatenate([[1e-9, 0.01], np.arange(1, 12) / 12, [0.99, 1 - 1e-9]])
_MOST_PLACES = 30_000


def decide(batch: Batch, loss: Loss, *, scaled: bool) -> Floats:
    """The estimates and their risks, shape (n, 2)."""
    if not len(batch):
        return np.empty((0, 2))
    mean, var = batch.mean_and_var().T
    stderr = batch.information**-0.5
    sd = np.minimum(stderr, mean) if batch.prior.discrete else np.sqrt(var)
    unit = 1 / stderr if scaled else np.ones(len(batch))
    finest, widest = (unit * sd).min(), (unit * (mean + sd + stderr)).max()
    table, convex, corners, fierce = loss.cover(finest, widest)
    places = 1 if convex else _LEVELS.size + 2 * len(batch.prior.table)
    out, size = np.empty((len(batch), 2)), 2**17 // (places * corners.size) + 1
    for rows in (slice(start, start + size) for start in range(0, len(batch), size)):
        near = mean[rows, None] if convex else np.c_[mean[rows], _details(batch[rows])]
        # The search starts from each β at which a corner of the loss meets one of these places.
        beta = near[:, :, None] - corners / unit[rows, None, None]
        beta = np.sort(np.maximum(beta, 0.0).reshape(len(near), -1))
        chunk = max(beta.shape[1], 256)
        out[rows] = batch[rows].run(decision.decide, beta, 2, table, scaled, chunk=chunk)
    if np.isinf(out[:, ESTIMATE]).any():
        raise ValueError("the risk has no minimum: loss must not keep falling as the error grows")
    if np.isinf(out[:, LEAST_RISK]).any() or (fierce and batch.prior.reaches_like_a_normal):
        raise ValueError(
            "the risk is infinite, or too large for floats: loss grows at least as fast as "
            "the posterior falls, or where the posterior has mass it is infinite, NaN or too "
            "rough, with hundreds of steps or waves"
        )
    return out


def _details(batch: Batch) -> Floats:
    """Each posterior's quantiles, and the prior's atoms or panels between them.

    Panels crowd at every peak, kink and jump.
    """
    quantiles, edges = batch.at(PPF, _LEVELS), batch.prior.table[:, [LOW, HIGH]]
    places = np.union1d(edges, edges.mean(axis=1))
    first, last = np.searchsorted(places, quantiles[:, [0, -1]].T).clip(max=places.size - 1)
    first, count = np.maximum(first - 1, 0), (last - first).max() + 2
    if count > _MOST_PLACES:
        raise ValueError(
            f"under a loss that is not convex, the posterior may span {_MOST_PLACES:,} of the "
            f"prior's atoms or details, not {count:,}; use a coarser or a smoother prior"
        )
    near = places[np.minimum(first[:, None] + np.arange(count), last[:, None])]
    return np.hstack([quantiles, np.clip(near, quantiles[:, :1], quantiles[:, -1:])])
