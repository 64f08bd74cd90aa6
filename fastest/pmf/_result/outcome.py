"""A problem, its curves and their estimates: all that a result consists of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastest._store import LeftOut, State
from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._estimate.conditions import LEAST_NOISE, Conditions, reference_set
from fastest.pmf._estimate.curves import Curves, early_columns
from fastest.pmf._estimate.estimates import Estimates
from fastest.pmf._estimate.phase import in_phase
from fastest.pmf._problem.data import since
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.sample import slices
from fastest.pmf.models._forward import Regressors

# As shares of the data's length, changes in that of the residuals: one that is rounding error, and
# one that a model's solver can explain, at SciPy's default tolerance.
_SAME, _ALIKE = 1e-11, 1e-3


@dataclass(frozen=True, eq=False)
class Outcome:
    """Methods that speak of "the curve" mean the first.

    With a `mask`, the curves are those inside it, in C order. Without one they came as a list.
    """

    shared: Problem
    curves: Curves
    estimates: Estimates
    mask: Bools | None = None

    def __len__(self) -> int:
        return len(self.curves)

    def take(self, index: Ints | slice, atoms: slice | None = None) -> "Outcome":
        return Outcome(self.shared, self.curves.take(index), self.estimates.take(index, atoms))

    def label(self, k: int) -> str:
        """The index of curve k, for a message."""
        if self.mask is None:
            return str(k)
        return ", ".join(map(str, np.unravel_index(np.flatnonzero(self.mask)[k], self.mask.shape)))

    def name(self, k: int) -> str:
        """`label`, as it stands after the word "curve"."""
        return f"({label})" if "," in (label := self.label(k)) else label

    @cached_property
    def problem(self) -> Problem:
        """That of the curve."""
        return self.curves.problem_of(0, self.shared).at(self.estimates.nuisance[0])

    @cached_property
    def values(self) -> list[Values]:
        """Each set's flat values as they were fitted: real, once a phase is taken out."""
        sets = zip(self.shared.split(self.curves.values), self.shared.phased, strict=True)
        return [
            in_phase(values, self.estimates.phase[:, k, None]) if phased else values
            for k, (values, phased) in enumerate(sets)
        ]

    @cached_property
    def coefficients(self) -> list[Floats]:
        """Each set's, for its free terms."""
        parts = slices(data.baseline.count for data in self.shared.sets)
        return [self.estimates.coefficients[:, part] for part in parts]

    def ends_on_limit(self, j: int) -> Bools:
        """For each curve, whether its range stopped the j-th nuisance parameter."""
        one = self.shared.nuisance[j]
        natural = self.shared.sets[one.sets[0]].model.natural_limits.get(one.name)
        limits = [end for end in (one.low, one.high) if one.free and end != natural]
        return np.isin(self.estimates.nuisance[:, j], limits)

    def conditions(self, means: Sequence[Values]) -> Conditions:
        """Those under which the curve was fitted, given the `means` that it has."""
        problem, found = self.problem, self.estimates
        levels = [
            data.noise.level or sigma
            for data, sigma in zip(problem.sets, found.sigma[0], strict=True)
        ]
        floors = [LEAST_NOISE * np.sqrt(np.nanmean(np.abs(own[0]) ** 2)) for own in self.values]
        return Conditions(
            found.nuisance[0],
            found.scale[0] / found.scale[0, reference_set(problem)],
            np.maximum(levels, floors) if len(levels) > 1 else np.ones(1),
            found.phase[0],
            [
                mean.ravel() if data.noise.follows_mean else None
                for data, mean in zip(problem.sets, means, strict=True)
            ],
        )

    def predict(self, k: int, t: Regressors | None = None) -> Values:
        """The curve's fit for set k, as the model is now. It is NaN before `t0`."""
        found, data, coefficients = self.estimates, self.problem.sets[k], self.coefficients[k][0]
        times = data.times if t is None else since(t, data.t0)
        if t is None:
            baseline = data.baseline.values(coefficients).reshape(data.seen.shape)
        else:
            baseline = data.baseline.elsewhere(data.model, times, coefficients)
        atoms = slice(found.sizes[0])
        amplitudes = found.scale[0, k] * found.weights[atoms]
        mean = self.problem.forwards[k].predict(times, found.nodes[atoms], amplitudes) + baseline
        return mean if data.t0 is None else np.where(np.less(times, 0), np.nan, mean)

    def means(self) -> list[Values]:
        return [self.predict(k) for k in range(len(self.shared.sets))]

    def checked_means(self) -> list[Values]:
        """`means`, unless the model has changed. If they fit as they did, that shows it has not."""
        means = self.means()
        if self.shared.has_user_code and (drift := self.drift(means)) > _SAME:
            known = self.shared.fingerprint
            same = self.shared.has_model(known) if known else drift <= _ALIKE
            _require(same, "model")
        return means

    def drift(self, means: Sequence[Values]) -> float:
        """How far the residuals from these means are from their recorded length."""
        drifts = []
        for values, mean, rss in zip(self.values, means, self.estimates.rss[0], strict=True):
            seen = ~np.isnan(values[0])
            residuals, size = (values[0] - mean.ravel())[seen], np.linalg.norm(values[0][seen])
            drifts.append(abs(np.linalg.norm(residuals) - np.sqrt(rss)) / (size or 1.0))
        return float(np.nan_to_num(np.max(drifts), nan=np.inf))

    def require_same_functions(self, sampled: bool = False) -> None:
        """Before the model and the moments are used again.

        If the box was `sampled` with the fitted model, the model is needed at few other nodes, and
        its check need not cost a whole scan.
        """
        problem, fitted = self.shared, np.flatnonzero(self.estimates.sizes)
        if not (problem.has_user_code and fitted.size):
            return
        if known := problem.fingerprint:
            _require(problem.has_moments(known), "moments")
        if known and not (sampled or problem.is_scanned):
            _require(problem.has_model(known), "model")
        else:
            self.take(fitted[:1]).checked_means()

    def with_models(self, model: Callable[..., Any] | Sequence[Callable[..., Any]]) -> "Outcome":
        """One model stands for all that were left out. A list has one for each set."""
        stored = [data.function for data in self.shared.sets]
        if callable(model):
            left_out = [isinstance(one, LeftOut) or len(stored) == 1 for one in stored]
            functions = [model if out else one for one, out in zip(stored, left_out, strict=True)]
        elif len(functions := list(model)) != len(stored):
            raise ValueError(f"model must be one function, or one for each of {len(stored)} sets")
        other = replace(self, shared=self.shared.with_models(functions))
        if known := other.shared.fingerprint:
            same = other.shared.has_model(known)
        else:
            first = other.take(np.flatnonzero(self.estimates.sizes)[:1])
            same = not len(first) or first.drift(first.means()) <= _ALIKE
        if not same:
            names = " and ".join(dict.fromkeys(map(repr, map(LeftOut.of, stored))))
            raise ValueError(
                f"model gives other values than {names}, with which the saved fit was made; pass "
                "that function, with the constants that it had then"
            )
        return other

    def state(self) -> State:
        """It holds all the curves, also those of an image that was only referred to."""
        sigmas = self.curves.sigmas
        return {
            "problem": self.shared,
            "values": self.curves.rows[:],
            "sigma": None if sigmas is None else sigmas[:],
            "signs": self.curves.signs,
            "mask": self.mask,
            "estimates": self.estimates._asdict(),
        }


def outcome_from(state: State) -> Outcome:
    early = early_columns(state["problem"])
    curves = Curves(state["values"], state["sigma"], early, state.get("signs"))
    return Outcome(state["problem"], curves, Estimates(**state["estimates"]), state.get("mask"))


def _require(same: bool, what: str) -> None:
    if not same:
        raise ValueError(
            f"the {what} changed: the function gives other values than when the fit was made. Does "
            "it read a variable that has moved on, such as a loop's? Bind that value to the "
            "function, with functools.partial, and fit again. If it draws random numbers, seed them"
        )
