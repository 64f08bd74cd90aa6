"""The checked arguments of a fit: data sets, a domain, moments, and how to estimate."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import Floats, Values
from fastest.pmf._problem.condensed import condensed
from fastest.pmf._problem.cuts import find_cuts
from fastest.pmf._problem.data import DataSet
from fastest.pmf._problem.domain import Domain, checked_domain, default_bounds
from fastest.pmf._problem.fingerprint import Fingerprint, fingerprint
from fastest.pmf._problem.moments import Moments, checked_moments
from fastest.pmf._problem.nuisance import Nuisance, checked_nuisance, typical_values
from fastest.pmf._problem.sample import Sample, forward_of, slices, split
from fastest.pmf._problem.scan import MOST_PARAMETERS
from fastest.pmf._solve import SOLVERS
from fastest.pmf._weights.matrix import check_size, evenly_spaced
from fastest.pmf.models._forward import Forward

MOST_SMOOTHING = 1e7  # Beyond this weight, rounding hides the data behind the penalty.
_WITNESSES = 5  # Nodes at which a nuisance parameter must show an effect.


@dataclass(frozen=True, eq=False)
class Problem(Stored, kind="pmf.problem"):
    """What curves share. A curve is flat, with the values of all the `sets` in turn.

    There is a `fingerprint` if the user's own functions are involved.
    """

    sets: tuple[DataSet, ...]
    domain: Domain
    moments: Moments
    smoothing: float | Literal["auto"] | None
    solver: str
    phased: tuple[bool, ...] = ()  # For each set, whether it is complex and its model real.
    fingerprint: Fingerprint | None = None
    nuisance: tuple[Nuisance, ...] = ()
    values: tuple[float, ...] = ()  # Of the nuisance parameters, at which the models are sampled
    softened: bool = True  # Whether smoothing spares peaks near a bound; format 1 did not.

    @cached_property
    def forwards(self) -> list[Forward]:
        return [self.forward(k, {}) for k in range(len(self.sets))]

    def forward(self, k: int, changes: Mapping[int, float]) -> Forward:
        """Set k's, with some nuisance parameters at other values."""
        values = {self.nuisance[j].name: changes.get(j, self.values[j]) for j in self._of_set[k]}
        forward = forward_of(self.sets[k], self.domain, values)
        if self.nuisance or len(self.sets) > 1:  # Bounds then need the slopes of whole columns.
            return forward
        return condensed(forward, self.sets[k], self.domain)

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.forwards, self.domain)

    @cached_property
    def edges(self) -> list[Floats]:
        """For each axis, the values on both sides of the moments' jumps and kinks."""
        box, moments = self.domain.box, self.moments
        axes = range(len(box.log))
        return [
            find_cuts(moments.rows, box, axis).values if moments else np.empty(0) for axis in axes
        ]

    @property
    def has_user_code(self) -> bool:
        return bool(self.moments) or any(data.model.has_user_code for data in self.sets)

    @property
    def has_own_weights(self) -> bool:
        """Whether the weights of a curve's rows depend on its fit."""
        return any(data.noise.follows_mean for data in self.sets)

    @property
    def is_scanned(self) -> bool:
        """Whether a scan of the box is in memory."""
        return self.domain.nodes is None and "sample" in vars(self) and not self.nuisance

    @property
    def accuracy(self) -> float:
        return max(data.model.accuracy for data in self.sets)

    def nuisance_of(self, sets: Sequence[int]) -> list[int]:
        """Which nuisance parameters the models of these sets take."""
        return sorted({j for k in sets for j in self._of_set[k]})

    def nuisance_places(self, k: int | None) -> dict[str, int]:
        """By name, those that set k takes, or else the common ones."""
        if k is None:
            return {one.name: j for j, one in enumerate(self.nuisance) if one.common}
        return {self.nuisance[j].name: j for j in self._of_set[k]}

    def nuisance_place(self, name: str, k: int | None) -> int:
        if name in (places := self.nuisance_places(k)):
            return places[name]
        if (name == "scale" and k is None) or any(one.name == name for one in self.nuisance):
            raise ValueError(f"each data set has its own {name!r}; ask the right one of fit.parts")
        known = ", ".join(map(repr, places)) or "none"
        raise ValueError(f"{name!r} is no nuisance parameter of this fit, which has {known}")

    def split(self, curves: Values) -> list[Values]:
        """Each set's flat values."""
        parts = slices(data.seen.size for data in self.sets)
        return split(curves, parts, [data.is_complex for data in self.sets])

    def but(self, **changes: Any) -> "Problem":
        """With changes that leave the models and the domain, and so keep what was sampled."""
        other = replace(self, **changes)
        vars(other).update(vars(self) | vars(other))
        return other

    def at(self, values: Floats) -> "Problem":
        """With the nuisance parameters at these values."""
        if (new := tuple(values.tolist())) == self.values:
            return self
        other = replace(self, values=new)
        vars(other).update(
            {name: vars(self)[name] for name in vars(self).keys() & {"edges", "_of_set"}}
        )
        return other

    def holding(self, values: Mapping[int, float]) -> "Problem":
        """With these nuisance parameters fixed."""
        nuisance = list(self.nuisance)
        for j, value in values.items():
            nuisance[j] = replace(nuisance[j], low=value, high=value)
        return self.but(nuisance=tuple(nuisance))

    def of_sets(self, sets: Sequence[int]) -> "Problem":
        """With only these sets, and the nuisance parameters that they take."""
        if len(sets) == len(self.sets):
            return self
        kept, nuisance = self.nuisance_of(sets), []
        for j in kept:
            members = tuple(new for new, k in enumerate(sets) if j in self._of_set[k])
            nuisance.append(replace(self.nuisance[j], sets=members))
        return replace(
            self,
            sets=tuple(self.sets[k] for k in sets),
            phased=tuple(self.phased[k] for k in sets),
            nuisance=tuple(nuisance),
            values=tuple(self.values[j] for j in kept),
        )

    def for_curve(self, curve: Values, sigma: Floats | None) -> "Problem":
        """For one curve of a batch: with its own sigma, and the default bounds of its own gaps."""
        problem, data = self, self.sets[0]
        seen = ~np.isnan(curve[: data.seen.size]).reshape(data.seen.shape)
        if len(self.sets) == 1 and self.domain.default_bounds and (seen != data.seen).any():
            own = replace(data, seen=seen)
            if (bounds := default_bounds([own])) != self.domain.bounds:
                domain, data = replace(self.domain, bounds=bounds), own
                problem = replace(self, sets=(own,), domain=domain, fingerprint=None)
        if sigma is None:
            return problem
        noise = data.noise.with_sigma(sigma.reshape(seen.shape), seen)
        return problem.but(sets=(replace(data, noise=noise),))

    def over_the_box(self) -> "Problem":
        """The same problem with adaptive nodes."""
        if (count := len(self.domain.log)) > MOST_PARAMETERS:
            raise ValueError(
                f"bounds on a measure need a search of the whole box, which handles up to "
                f"{MOST_PARAMETERS} parameters, and this fit has {count}; use bootstrap"
            )
        domain = replace(self.domain, grid=None, listed=None)
        return replace(self, domain=domain, smoothing=None, fingerprint=None)

    def with_models(self, functions: Sequence[Callable[..., Any]]) -> "Problem":
        pairs = zip(self.sets, functions, strict=True)
        return replace(self, sets=tuple(replace(data, function=one) for data, one in pairs))

    def new_fingerprint(self) -> Fingerprint:
        sample = self.at(typical_values(self.nuisance)).sample
        return fingerprint(sample, self.domain, self.moments, self.accuracy)

    def has_model(self, known: Fingerprint) -> bool:
        return known.matches_model(self.at(typical_values(self.nuisance)).forwards, self.domain)

    def has_moments(self, known: Fingerprint) -> bool:
        return known.matches_moments(self.moments, self.domain)

    def changed(self, known: Fingerprint) -> str:
        """Which of "model" and "moments" has other values than it had then, or ""."""
        if not self.has_model(known):
            return "model"
        return "" if self.has_moments(known) else "moments"

    @cached_property
    def _of_set(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.sets]
        for j, one in enumerate(self.nuisance):
            for k in one.sets:
                found[k].append(j)
        return found


def checked_problem(
    sets: Sequence[DataSet],
    *,
    bounds: Any,
    log: Any,
    grid: Any,
    nodes: Any,
    smoothing: Any,
    moments: Any,
    solver: Any,
    nuisance: Any,
    own_nuisance: Any = (None,),
) -> Problem:
    """Check the arguments, and sample the models. `own_nuisance` has each set's own option."""
    domain = checked_domain(sets, bounds, log, grid, nodes, smoothing is not None)
    solver = _checks.choice("solver", solver, SOLVERS)
    shared = checked_nuisance(sets, own_nuisance, nuisance, domain.names)
    problem = Problem(
        tuple(sets),
        domain,
        checked_moments(moments),
        _checked_smoothing(smoothing),
        solver,
        nuisance=shared,
        values=tuple(typical_values(shared).tolist()),
    )
    if smoothing is not None:
        assert domain.mesh  # Nodes that form none are refused before the model is called.
    sample = problem.sample
    for data, is_complex in zip(sets, sample.is_complex, strict=True):
        if is_complex and not data.is_complex:
            raise TypeError("v must be complex, as the model is; pass real + 1j * imaginary")
        if not is_complex and (data.baseline.terms.dtype.kind == "c" or data.baseline.offset.imag):
            raise TypeError("baseline must be real, as the model is")
    if not sample.unformed:
        values = sample.raw.view(float)
        check_size("the model's values", max(values.max(), -values.min()))
    if problem.moments:
        problem.moments.require_feasible(sample.nodes)
    for j, one in enumerate(shared):
        if sets[one.sets[0]].model.has_user_code:
            _require_effect(problem, j)
    kinds = zip(sets, sample.is_complex, strict=True)
    return problem.but(
        phased=tuple(data.is_complex and not is_complex for data, is_complex in kinds),
        fingerprint=problem.new_fingerprint() if problem.has_user_code else None,
    )


def _require_effect(problem: Problem, j: int) -> None:
    """A function that takes any keyword also takes a misspelt one."""
    one, value, nodes = problem.nuisance[j], problem.values[j], problem.sample.nodes
    nodes = nodes[evenly_spaced(len(nodes), _WITNESSES)]
    others = [one.low, one.high] if one.free else [value / 2 or 1.0]
    for k in one.sets:
        usual = problem.forwards[k].columns(nodes)
        for other in others:
            with suppress(ValueError):  # Whatever fails there is not without effect.
                if np.array_equal(problem.forward(k, {j: other}).columns(nodes), usual):
                    continue
            return
    raise ValueError(
        f"the nuisance parameter {one.name!r} has no effect on the model's values; check its "
        "spelling, or leave it out of `nuisance`"
    )


def _checked_smoothing(smoothing: Any) -> float | Literal["auto"] | None:
    if smoothing is None:
        return None
    if isinstance(smoothing, str) and smoothing == "auto":
        return "auto"
    if isinstance(smoothing, str | bool | np.bool_):
        error = ValueError if isinstance(smoothing, str) else TypeError
        raise error(f"smoothing must be None, a weight or 'auto', not {smoothing!r}")
    weight = _checks.number("smoothing", smoothing)
    if not 0 <= weight <= MOST_SMOOTHING:
        raise ValueError(f"smoothing must lie between 0 and {MOST_SMOOTHING:g}, not {weight:g}")
    return weight
