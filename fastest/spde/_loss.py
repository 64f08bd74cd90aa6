"""Bayes estimates: tabulating a loss, and minimising the risk."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastest._kernels.posterior.distribution import MODE, PPF
from fastest._kernels.posterior.expectations import DERIVATIVE, HUGE, RIM, RISK, risks
from fastest._kernels.posterior.panels import LOW, TERMS
from fastest._types import Floats
from fastest.spde import _piecewise
from fastest.spde._batch import Batch
from fastest.spde._elementwise import Elementwise

ESTIMATE, LEAST_RISK = range(2)

_LEVELS = np.concatenate([[1e-4, 0.01], np.arange(1, 12) / 12, [0.99, 1 - 1e-4]])
_ROWS = 2**11
_BUDGET = 2**13


class Decider:
    """Maps a batch to its estimates and their risks, shape (n, 2)."""

    def __init__(self, loss: Callable[..., Any], *, scaled: bool) -> None:
        if not callable(loss):
            raise TypeError(f"loss must be a function of the error, such as np.abs, not {loss!r}")
        self.loss, self.scaled = Elementwise("loss", loss), bool(scaled)
        self.table = self.steps = np.empty(0)
        self.finest, self.reach = math.inf, 0.0

    def __call__(self, batch: Batch) -> Floats:
        out = np.empty((len(batch), 2))
        for start in range(0, len(batch), _ROWS):
            out[start : start + _ROWS] = self._decide(batch[start : start + _ROWS])
        return out

    def _decide(self, batch: Batch) -> Floats:
        mean, var = batch.mean_and_var().T
        sd = np.sqrt(var) if not batch.prior.discrete else np.minimum(batch.information**-0.5, mean)
        unit = np.sqrt(batch.information) if self.scaled else np.ones(len(batch))
        self._cover((unit * sd).min(), (unit * (mean + sd + batch.information**-0.5)).max())
        beta = np.column_stack([mean, batch.at(PPF, _LEVELS), batch.at(MODE, [0.0])])
        beta = self._with_corners(batch, np.sort(beta, axis=1), unit)
        beta, found = self._enclose(batch, beta, sd)
        rows, candidates = self._stationary_points(batch, beta, found[..., DERIVATIVE], sd)
        estimate, least = _best(beta, found, mean)
        if rows.size:
            at_roots = self._risks(batch[rows], candidates[:, None])[:, 0]
            # A root is located better than its risk can show, so it wins a tie.
            for k in _in_turns(rows):
                margin = 1e-10 * np.abs(at_roots[k, RISK])
                k = k[at_roots[k, RISK] - margin <= least[rows[k], RISK]]
                estimate[rows[k]], least[rows[k]] = candidates[k], at_roots[k]
        if not (least[:, RIM] <= 1e-9 * np.abs(least[:, RISK]) + 1e-200).all():
            raise ValueError(
                "the risk is infinite, or too large for floats: loss grows as fast as the "
                "posterior falls, or is infinite or NaN where the posterior has mass"
            )
        return np.column_stack([estimate, least[:, RISK]])

    def _cover(self, finest: float, widest: float) -> None:
        """Make sure that the table resolves errors of size `finest`, and reaches far enough."""
        if finest < self.finest or 1e6 * widest > self.reach:
            self.finest = min(self.finest, 2.0 ** math.floor(math.log2(finest / 2)))
            self.reach = max(self.reach, 2.0 ** math.ceil(math.log2(max(1e7 * widest, 1e12))))
            self.table, self.steps = _tabulate(self.loss, self.finest, self.reach)

    def _risks(self, batch: Batch, beta: Floats) -> Floats:
        out = np.empty((*beta.shape, 3))
        return batch.run(risks, out, self.table, self.steps, self.scaled, points=beta, chunk=512)

    def _with_corners(self, batch: Batch, beta: Floats, unit: Floats) -> Floats:
        """Under a discrete prior the risk jumps wherever the loss does: add a β between jumps."""
        if not batch.prior.discrete:
            return beta
        atoms = batch.prior.table[:, LOW]
        first, last = np.searchsorted(atoms, beta[:, [0, -1]]).clip(max=atoms.size - 1).T
        count = min((last - first).max() + 1, 256)
        near = atoms[np.linspace(first, last, count, axis=1).round().astype(int)]
        largest = np.argsort(-np.abs(self.steps))[: min(np.count_nonzero(self.steps), 8)]
        jumps = np.append(self.table[largest, LOW], 0.0) / unit[:, None]
        corners = (near[:, :, None] - jumps[:, None, :]).reshape(len(batch), -1)
        corners = np.sort(np.maximum(np.hstack([beta, corners]), 0.0), axis=1)
        return np.sort(np.hstack([corners, (corners[:, 1:] + corners[:, :-1]) / 2]), axis=1)

    def _enclose(self, batch: Batch, beta: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Add a β at each end, ever further out, until the risk no longer falls outward."""
        found = self._risks(batch, beta)
        step = np.maximum(sd, 4 * np.spacing(beta[:, -1]))
        for _ in range(60):
            outward = found[:, [0, -1], DERIVATIVE] * [-1, 1] < 0
            lost = np.all(found[..., RIM] > 1e-9 * np.abs(found[..., RISK]), axis=1)
            outward[lost & (step < 1e3 * sd)] = True
            outward[:, 0] &= beta[:, 0] > 0
            rows = np.flatnonzero(outward.any(axis=1))
            if not rows.size:
                return beta, found
            ends = np.maximum(beta[:, [0, -1]] + outward * step[:, None] * [-1, 1], 0.0)
            at_ends = found[:, [0, -1]]
            at_ends[rows] = self._risks(batch[rows], ends[rows])
            beta = np.hstack([ends[:, :1], beta, ends[:, 1:]])
            found = np.hstack([at_ends[:, :1], found, at_ends[:, 1:]])
            step = 3 * step
            if (ends[:, 1] > self.reach / (np.sqrt(batch.information) if self.scaled else 1)).any():
                break
        raise ValueError("the risk has no minimum: loss must not keep falling as the error grows")

    def _stationary_points(
        self, batch: Batch, beta: Floats, slopes: Floats, sd: Floats
    ) -> tuple[Any, Floats]:
        """A local minimum in each interval over which the risk turns upward, and its row."""
        from scipy.optimize.elementwise import find_root

        rows, columns = np.nonzero((slopes[:, :-1] < 0) & (slopes[:, 1:] > 0))
        if not rows.size:
            return rows, np.empty(0)

        def derivative(x: Floats, k: Any) -> Floats:
            return self._risks(batch[k], x[:, None])[:, 0, DERIVATIVE]

        tolerances = {"xatol": 1e-11 * sd.min(), "xrtol": 2 * _piecewise.EPSILON, "fatol": 0.0}
        bracket = beta[rows, columns], beta[rows, columns + 1]
        with np.errstate(all="ignore"):
            return rows, find_root(derivative, bracket, args=(rows,), tolerances=tolerances).x


def _best(beta: Floats, found: Floats, mean: Floats) -> tuple[Floats, Floats]:
    """In each row, the β of least risk, and what was found there. Ties go to the most central."""
    risk = np.nan_to_num(found[..., RISK], nan=np.inf)
    least = risk.min(axis=1, keepdims=True)
    tied = risk <= least + 1e-14 * np.abs(least)
    best = np.arange(len(beta)), np.where(tied, np.abs(beta - mean[:, None]), np.inf).argmin(axis=1)
    return beta[best], found[best]


def _in_turns(rows: Any) -> list[Any]:
    """Positions in the ordered `rows`, in groups within which no row repeats."""
    turn = np.arange(rows.size) - np.searchsorted(rows, rows)
    return [np.flatnonzero(turn == k) for k in range(turn.max() + 1)]


def _tabulate(loss: Elementwise, finest: float, reach: float) -> tuple[Floats, Floats]:
    """The loss on [−reach, reach], and its jump at the start of each panel."""

    def capped(x: Floats) -> Floats:
        values = loss(x.ravel()).reshape(x.shape)
        return np.where(values < HUGE, np.maximum(values, -HUGE), HUGE)

    floor = _error_floor(capped, finest)

    def attempt(low: Floats, high: Floats) -> _piecewise.Attempt:
        x = _piecewise.sample_points(low, high)
        values = capped(x)
        middle, rest = _piecewise.align(low, high, x, values)
        misfit = np.abs(_piecewise.misfits(rest)).max(axis=1)
        sizes = np.abs(values)
        smallest, largest = sizes.min(axis=1), sizes.max(axis=1)
        fitted = misfit <= floor + 1e-12 * smallest + 1e-14 * np.minimum(largest, 1e3 * smallest)
        rows = _piecewise.interpolate(low, high, middle, rest)
        rough = ~fitted & (misfit > 1e-3 * (values.max(axis=1) - values.min(axis=1)))
        _piecewise.flatten(rows, rough, middle[rough])
        # Neither the approach to the cap nor the last of the way to zero can affect a risk.
        tiny = np.maximum(-low, high) < 1e-14 * finest
        beyond = (smallest > 1e-10 * HUGE) & (largest == HUGE)
        return _piecewise.Attempt(rows, misfit, fitted | tiny | beyond, 1e-6 * largest)

    rungs = 2.0 ** np.arange(math.log2(finest), math.log2(reach) + 1)
    edges = np.concatenate([-rungs[::-1], [0.0], rungs])
    table = _piecewise.refine(attempt, edges, budget=_BUDGET, poles=np.zeros(1))
    starts = table[:, TERMS:] @ (-1.0) ** np.arange(table.shape[1] - TERMS)
    steps = np.append(0.0, starts[1:] - table[:-1, TERMS:].sum(axis=1))
    steps[np.abs(steps) <= 30 * floor + 1e-10 * np.abs(starts)] = 0.0
    return table, steps


def _error_floor(loss: Callable[[Floats], Floats], finest: float) -> float:
    """The error to allow where the loss is near zero, which is at least its formula's rounding."""
    x = finest * 2.0 ** np.arange(2.0, -70.0, -1.0)
    values = loss(np.concatenate([[0.0], x, -x]))
    changes = np.abs(values[1:] - values[0]).reshape(2, -1)
    sides = changes[:, 0][changes[:, 0] > 0]
    typical = min(sides.min() if sides.size else 0.0, 1e200)
    # A formula such as exp(x) − 1 moves in steps of one rounding unit, and then not at all.
    quantum = changes[changes > 0].min(initial=np.inf)
    quantum = quantum if quantum < 1e-12 and (changes[:, -1] == 0).any() else 0.0
    if quantum > 1e-3 * typical > 0:
        raise ValueError(
            f"loss is lost to rounding for errors of the posterior's size, about {2 * finest:.1g}; "
            "write it with np.expm1 or np.log1p, or pass scaled=True"
        )
    return max(1e-12 * typical, 2 * quantum)
