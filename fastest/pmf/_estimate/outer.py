"""The outer loop over all that is not linear.

That is the weights that the noise implies, the phase, the nuisance parameters, and among several
sets the ratios of their scales and the levels of their noise. Each round fits the measure under the
present `Conditions`, and then improves them all at once.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastest._types import Floats, Values
from fastest.pmf._estimate.conditions import LEAST_NOISE, Conditions, Unknowns
from fastest.pmf._estimate.estimator import Estimator, Mixtures
from fastest.pmf._estimate.levels import noise_levels, scatter
from fastest.pmf._estimate.linear import LinearFit, NoMixtureError, estimator_for, linear_fit
from fastest.pmf._estimate.phase import phase_change
from fastest.pmf._estimate.projection import Quadratic, quadratic
from fastest.pmf._problem.likelihood import deviance_change
from fastest.pmf._problem.problem import Problem

ROUNDS = 50
# Changes of the weights, relative, and of the phase, in radians: at which they are final, and at
# which they still count as converged when the rounds have run out.
SETTLED, _ACCEPTED = 1e-6, 1e-3
# The same for the fall that a step of the unknowns promises, as a share of the objective.
_SETTLED_FALL, _ACCEPTED_FALL = 1e-8, 1e-6
_EXACT = 1e-10  # Of the data's length. The search for atoms neglects a smaller residual.
# A smoothing weight or the sets' levels could jump for ever, as atoms come and go. So they are kept
# from this change on, or from this round.
NEARLY_SETTLED, TUNING_ROUNDS = 0.01, 5
# A step shows the curvature near the minimum if it promised less than this share of the objective,
# and the weights changed by less than this share of its length in standard deviations.
_LOCAL, _CLEAN = 0.02, 0.1
# A step that makes the fit worse is cut to a share within these limits, so many times.
_LEAST_SHARE, _MOST_SHARE, _TRIALS = 0.05, 0.3, 7
_GROWTH = 2.0  # After a step that needed no cut, the next may be this many times as long.


class Settled(NamedTuple):
    fit: LinearFit
    conditions: Conditions
    model: Quadratic | None  # Of the objective, if there are unknowns or several sets.


@dataclass
class Loop:
    """Settles the conditions of one curve. Unless `tuning`, the sets' levels are kept as given."""

    problem: Problem
    values: Sequence[Values]
    usual: Estimator | None = None
    tuning: bool = True
    earlier: Mixtures | None = None  # Whose smoothing is kept
    _secants: list[tuple[Floats, Floats]] = field(default_factory=list)
    _evaluations: int = 0
    _radius: float = np.inf

    def __post_init__(self) -> None:
        self._unknowns = Unknowns(self.problem)

    def settle(
        self, conditions: Conditions, rounds: int = ROUNDS, least_fall: float = _SETTLED_FALL
    ) -> Settled:
        if self.problem.smoothing is not None:  # The penalty itself follows the fit.
            least_fall = max(least_fall, _ACCEPTED_FALL)
        now = self._fit(conditions)
        for done in range(rounds):
            conditions, change = self._reweighed(now)
            step, fall = self._step(now)
            if (change <= SETTLED and fall <= least_fall) or done == rounds - 1:
                break
            if done >= TUNING_ROUNDS or (change < NEARLY_SETTLED and fall < NEARLY_SETTLED**2):
                self.tuning, self.earlier = False, self.earlier or now.fit.mixtures
            after = None
            if fall > least_fall:
                after = self._moved(now, conditions, step, is_reweighed=change > SETTLED)
            if after is None and change <= SETTLED:  # At a kink, or at the limit of precision
                fall = 0.0
                break
            after = after or self._fit(conditions)
            if fall < _LOCAL:
                self._note_curvature(now, after, change)
            now = after
        proven = now.fit.mixtures.converged | (now.fit.squares <= _rounding(now.fit))
        converged = proven & (change <= _ACCEPTED and fall <= _ACCEPTED_FALL)
        evaluations = np.array([self._evaluations])
        mixtures = now.fit.mixtures._replace(evaluations=evaluations, converged=converged)
        return now._replace(fit=now.fit._replace(mixtures=mixtures))

    def _fit(self, conditions: Conditions) -> Settled:
        problem, values = self.problem, conditions.real(self.problem, self.values)
        same = len(problem.sets) == 1 and not len(self._unknowns) and conditions.means[0] is None
        estimator = self.usual if same else None
        estimator = estimator or estimator_for(problem)(conditions.least_squares(problem, values))
        self.usual = estimator if same else None
        fit, least_squares = linear_fit(estimator, values, self.earlier), estimator.least_squares
        self._evaluations += fit.mixtures.evaluations[0]
        if least_squares.problem is not problem:
            self._evaluations += len(least_squares.nodes)
            self.problem = least_squares.problem  # Its sample serves until the values move again.
        needed = len(self._unknowns) or len(problem.sets) > 1
        return Settled(fit, conditions, quadratic(fit, self._unknowns) if needed else None)

    def _note_curvature(self, now: Settled, after: Settled, change: float) -> None:
        """Keep a step for the Hessian, unless the weights' `change` blurs what it shows."""
        if now.model and after.model:
            step = self._unknowns.of(after.conditions) - self._unknowns.of(now.conditions)
            if change**2 * noise_variance(now.fit) < _CLEAN**2 * (step @ now.model.hessian @ step):
                self._secants.append((step, after.model.gradient - now.model.gradient))

    def _reweighed(self, now: Settled) -> tuple[Conditions, float]:
        """The phases, weights and levels that a fit implies, and how much they differ."""
        fit, old, changes = now.fit, now.conditions, [0.0]
        phases, means, levels = old.phases.copy(), list(old.means), old.levels
        for k, (data, _, whitener, _) in enumerate(fit.least_squares.blocks):
            values, mean = fit.curves[k][0], fit.means[k][0]
            if self.problem.phased[k]:
                phases[k] += phase_change(whitener, self.values[k][0], mean, phases[k])
                changes.append(abs(phases[k] - old.phases[k]))
            if data.noise.follows_mean:
                means[k], drift = data.noise.next_mean(values, means[k], mean)
                changes.append(drift)
        if self.tuning and now.model and len(levels) > 1:
            scatters = [
                scatter(fit, k, means[k], now.model.leverages[k]) for k in range(len(means))
            ]
            levels = noise_levels(scatters, [data.noise.level for data in self.problem.sets])
            changes.append(np.abs(levels / old.levels - 1).max())
        return old._replace(phases=phases, means=means, levels=levels), max(changes)

    def _step(self, now: Settled) -> tuple[Floats, float]:
        """That of the unknowns, and the share of the objective that it promises to gain."""
        if not (now.model and len(self._unknowns)):
            return np.empty(0), 0.0
        model, fit = now.model.corrected(self._secants), now.fit
        step, fall = model.step(self._unknowns.of(now.conditions), self._unknowns)
        return step, fall / fit.squares[0] if fall > _rounding(fit) else 0.0

    def _moved(
        self, now: Settled, conditions: Conditions, step: Floats, is_reweighed: bool
    ) -> Settled | None:
        """The fit after as much of the step as improves it. That sets the trust radius."""
        assert now.model is not None
        vector = self._unknowns.of(conditions)
        step = step * min(self._radius / np.abs(step).max(), 1.0)
        for cuts in range(_TRIALS):
            share = _MOST_SHARE
            with suppress(NoMixtureError):
                after = self._fit(self._unknowns.moved(conditions, vector + step))
                if self._is_better(after, now, is_reweighed):
                    length = np.abs(step).max()
                    self._radius = length if cuts else max(self._radius, _GROWTH * length)
                    return after
                assert after.model is not None  # It knows best where the slope that it met begins.
                gradient, hessian, _ = after.model
                share = 1 - float(gradient @ step / (step @ hessian @ step))
            step = step * min(max(share, _LEAST_SHARE), _MOST_SHARE)
            if -now.model.gradient @ step < _ACCEPTED_FALL * now.fit.squares[0]:
                break  # So little could be gained that the gradient's error may be all there is.
        return None

    def _is_better(self, after: Settled, now: Settled, is_reweighed: bool) -> bool:
        # Under the earlier levels, even a step of no length would be a loss.
        rise = float(deviance_changes(now.fit, after.fit) @ after.conditions.levels**-2.0)
        if rise <= max(penalty_of(now.fit) - penalty_of(after.fit), 0.0):
            return True
        # New weights and a new penalty also change the deviance a little.
        shifting = self.problem.smoothing is not None or is_reweighed
        return (
            shifting
            and rise < noise_variance(now.fit)
            and self._step(after)[1] < self._step(now)[1]
        )


def deviance_changes(fit: LinearFit, other: LinearFit) -> Floats:
    """For each set, how much worse the other fit is, in the units of its whitened squares."""
    changes = []
    for k, rows in enumerate(fit.least_squares.blocks):
        if rows.data.noise.follows_mean:
            values, means = fit.curves[k][0], (fit.means[k][0], other.means[k][0])
            changes.append(deviance_change(rows.data, values, *means))
        else:
            changes.append(squares_of(other, k) - squares_of(fit, k))
    return np.array(changes)


def _rounding(fit: LinearFit) -> float:
    """Squares that the errors of computing the model can explain."""
    size = np.linalg.norm(fit.least_squares.weigh(fit.curves))
    return float((_EXACT + fit.least_squares.model_error) * size) ** 2


def squares_of(fit: LinearFit, k: int) -> float:
    return float(fit.residuals[k][0] @ fit.residuals[k][0])


def penalty_of(fit: LinearFit) -> float:
    return float(np.sum(fit.mixtures.penalties * fit.units**2))


def noise_variance(fit: LinearFit) -> float:
    """Of the whitened noise. That of exact data is what rounding leaves."""
    least_squares = fit.least_squares
    size = np.linalg.norm(least_squares.weigh(fit.curves))
    squares = max(fit.squares[0], (LEAST_NOISE * size) ** 2)
    return (least_squares.sigma or 0.0) ** 2 or float(squares / max(least_squares.freedom, 1))
