"""Bayes estimates, equation (4.13): a scan of the risk, then the roots of its derivative."""

import numpy as np

from fastest._kernels.posterior.distribution import MODE, PPF
from fastest._kernels.posterior.expectations import DERIVATIVE, RIM, RISK, risks
from fastest._kernels.posterior.panels import LOW, STEP
from fastest._types import Bools, Floats, Ints
from fastest.spde._batch import Batch
from fastest.spde._loss import Loss
from fastest.spde._piecewise import EPSILON

ESTIMATE, LEAST_RISK = range(2)

_LEVELS = np.concatenate([[1e-4, 0.01], np.arange(1, 12) / 12, [0.99, 1 - 1e-4]])
_MOST_ATOMS, _MOST_JUMPS = 512, 8


def decide(batch: Batch, loss: Loss, *, scaled: bool) -> Floats:
    """The estimates and their risks, shape (n, 2)."""
    out, size = np.empty((len(batch), 2)), 2**8 if batch.prior.discrete else 2**11
    for start in range(0, len(batch), size):
        out[start : start + size] = _Search(batch[start : start + size], loss, scaled).run()
    return out


class _Search:
    def __init__(self, batch: Batch, loss: Loss, scaled: bool) -> None:
        self.batch, self.loss, self.scaled = batch, loss, scaled
        self.mean, var = batch.mean_and_var().T
        stderr = batch.information**-0.5
        self.sd = np.minimum(stderr, self.mean) if batch.prior.discrete else np.sqrt(var)
        self.unit = 1 / stderr if scaled else np.ones(len(batch))
        loss.cover((self.unit * self.sd).min(), (self.unit * (self.mean + self.sd + stderr)).max())

    def run(self) -> Floats:
        beta, found = self._enclose(self._candidates())
        estimate, least = self._best(beta, found)
        slopes = found[..., DERIVATIVE]
        rows, columns = np.nonzero((slopes[:, :-1] < 0) & (slopes[:, 1:] > 0))
        if rows.size:
            roots = self._roots(rows, beta[rows, columns], beta[rows, columns + 1])
            at_roots = self._risks(rows, roots[:, None])[:, 0]
            # A root is located better than its risk can show, so it wins a tie. Of the roots in
            # one row the best is written last.
            k = np.argsort(-at_roots[:, RISK], kind="stable")
            k = k[at_roots[k, RISK] - 1e-10 * np.abs(at_roots[k, RISK]) <= least[rows[k], RISK]]
            estimate[rows[k]], least[rows[k]] = roots[k], at_roots[k]
        if _overflows(least).any() or (
            self.batch.prior.reaches_like_a_normal and self.loss.outgrows_normal_tails()
        ):
            raise ValueError(
                "the risk is infinite, or too large for floats: loss grows at least as fast as "
                "the posterior falls, or is infinite or NaN where the posterior has mass"
            )
        return np.column_stack([estimate, least[:, RISK]])

    def _risks(self, rows: Ints | slice, beta: Floats) -> Floats:
        out, batch = np.empty((*beta.shape, 3)), self.batch[rows]
        return batch.run(risks, out, self.loss.table, self.scaled, points=beta, chunk=512)

    def _candidates(self) -> Floats:
        """For each posterior, values of β in order, with several in each of its peaks."""
        batch = self.batch
        beta = np.column_stack([self.mean, batch.at(PPF, _LEVELS), batch.at(MODE, [0.0])])
        if not batch.prior.discrete:
            return np.sort(beta)
        # The risk has a corner wherever an atom meets a corner of the loss. Look between them too.
        atoms, steps = batch.prior.table[:, LOW], self.loss.table[:, STEP]
        first, last = np.searchsorted(atoms, [beta.min(1), beta.max(1)]).clip(max=atoms.size - 1)
        count = min((last - first).max() + 1, _MOST_ATOMS if steps.any() else _LEVELS.size)
        near = atoms[np.linspace(first, last, count, axis=1).round().astype(int)]
        largest = np.argsort(-np.abs(steps))[: min(np.count_nonzero(steps), _MOST_JUMPS)]
        jumps = np.append(self.loss.table[largest, LOW], 0.0) / self.unit[:, None]
        corners = (near[:, :, None] - jumps[:, None, :]).reshape(len(batch), -1)
        beta = np.sort(np.hstack([beta, corners.clip(min=0.0)]))
        return np.sort(np.hstack([beta, (beta[:, 1:] + beta[:, :-1]) / 2]))

    def _enclose(self, beta: Floats) -> tuple[Floats, Floats]:
        """Add a β at each end, ever further out, until the risk no longer falls outward."""
        found = self._risks(slice(None), beta)
        step = np.maximum(self.sd, 4 * np.spacing(beta[:, -1]))
        while (self.unit * beta[:, -1] < self.loss.reach).all():
            outward = found[:, [0, -1], DERIVATIVE] * [-1, 1] < 0
            outward[np.all(_overflows(found), axis=1) & (step < 1e3 * self.sd)] = True
            outward[:, 0] &= beta[:, 0] > 0
            rows = np.flatnonzero(outward.any(axis=1))
            if not rows.size:
                return beta, found
            ends = np.maximum(beta[:, [0, -1]] + outward * step[:, None] * [-1, 1], 0.0)
            at_ends = found[:, [0, -1]]
            at_ends[rows] = self._risks(rows, ends[rows])
            beta = np.hstack([ends[:, :1], beta, ends[:, 1:]])
            found = np.hstack([at_ends[:, :1], found, at_ends[:, 1:]])
            step = 3 * step
        raise ValueError("the risk has no minimum: loss must not keep falling as the error grows")

    def _best(self, beta: Floats, found: Floats) -> tuple[Floats, Floats]:
        """In each row, the β of least risk, and what was found there. Ties go to the middle."""
        risk = np.nan_to_num(found[..., RISK], nan=np.inf)
        least = risk.min(axis=1, keepdims=True)
        tied = risk <= least + 1e-14 * np.abs(least)
        offsets = np.where(tied, np.abs(beta - self.mean[:, None]), np.inf)
        best = np.arange(len(beta)), offsets.argmin(axis=1)
        return beta[best], found[best]

    def _roots(self, rows: Ints, low: Floats, high: Floats) -> Floats:
        from scipy.optimize.elementwise import find_root

        def derivative(x: Floats, k: Ints) -> Floats:
            return self._risks(k, x[:, None])[:, 0, DERIVATIVE]

        tolerances = {"xatol": 1e-11 * self.sd.min(), "xrtol": 2 * EPSILON, "fatol": 0.0}
        with np.errstate(all="ignore"):
            return find_root(derivative, (low, high), args=(rows,), tolerances=tolerances).x


def _overflows(found: Floats) -> Bools:
    """Whether a risk has a share from where the loss is capped or the density underflows."""
    return ~(found[..., RIM] <= 1e-9 * np.abs(found[..., RISK]) + 1e-200)
