"""Unknown constants that the whole population shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import Floats
from fastest.pmf._problem.data import DataSet

_WIDE = 20.0  # A positive range of more than this ratio is searched in logs.
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Nuisance(Stored, kind="pmf.nuisance"):
    """A keyword of the models of some `sets`. It is fixed if its range is a point."""

    name: str
    low: float
    high: float
    sets: tuple[int, ...]
    common: bool  # Whether it was given for all the sets that take it, and not for one.

    @property
    def free(self) -> bool:
        return self.low < self.high

    def value(self, share: float) -> float:
        """At this place in its range, from 0 to 1. The ends map exactly."""
        if share >= 1:
            return self.high
        if self._in_logs:
            return self.low * (self.high / self.low) ** share
        return self.low + share * (self.high - self.low)

    def share(self, value: float) -> float:
        if self._in_logs:
            return float(np.log(value / self.low) / np.log(self.high / self.low))
        return (value - self.low) / (self.high - self.low)

    @property
    def _in_logs(self) -> bool:
        return self.high > _WIDE * self.low > 0


def typical_values(nuisance: Sequence[Nuisance]) -> Floats:
    """Near the middle, but nowhere special, where a term could vanish or two could be swapped."""
    return np.array([one.value(0.3 + 0.4 * (k * _GOLDEN % 1)) for k, one in enumerate(nuisance, 1)])


def checked_nuisance(
    sets: Sequence[DataSet], own: Sequence[Any], common: Any, names: Sequence[str]
) -> tuple[Nuisance, ...]:
    """From each set's `own` option and the `common` one. `names` are the measure's parameters.

    A set's own option goes before the common one, and that before the model's default range.
    """
    shared, own = _ranges(common, names), [_ranges(option, names) for option in own]
    found = []
    for name, ends in shared.items():
        takers = [k for k, data in enumerate(sets) if data.model.takes(name) and name not in own[k]]
        if not takers:
            raise ValueError(_not_taken(name, sets))
        found.append(Nuisance(name, *ends, tuple(takers), True))
    for k, (data, given) in enumerate(zip(sets, own, strict=True)):
        defaults = {name: ends for name, ends in data.model.nuisance.items() if name not in shared}
        for name, (low, high) in (defaults | given).items():
            if not data.model.takes(name):
                raise ValueError(_not_taken(name, [data]))
            found.append(Nuisance(name, float(low), float(high), (k,), len(sets) == 1))
    return tuple(found)


def _ranges(option: Any, names: Sequence[str]) -> dict[str, tuple[float, float]]:
    if option is None:
        return {}
    if not isinstance(option, Mapping) or not all(isinstance(name, str) for name in option):
        raise TypeError(
            f"`nuisance` must map names to (low, high) pairs or to numbers, not be {option!r}"
        )
    ranges = {}
    for name, value in option.items():
        if name in names:
            raise ValueError(f"{name!r} has bounds, so it cannot be in `nuisance` too")
        if name == "scale":
            raise ValueError("'scale' is the fit's own; give the model's keyword another name")
        ends = _checks.floats(f"nuisance[{name!r}]", value)
        if ends.shape not in ((), (2,)) or (ends.ndim and ends[0] >= ends[1]):
            raise ValueError(
                f"nuisance[{name!r}] must be (low, high) with low < high, or a number that fixes "
                f"it, not {value!r}"
            )
        if not np.isfinite(ends).all():
            raise ValueError(
                f"nuisance[{name!r}] must be finite, not {value!r}, since its whole range is "
                "searched; a positive range may span many decades"
            )
        ranges[name] = float(ends.min()), float(ends.max())
    return ranges


def _not_taken(name: str, sets: Sequence[DataSet]) -> str:
    declared = sorted({other for data in sets for other in data.model.nuisance})
    hint = f"it has {', '.join(map(repr, declared))}" if declared else "check its spelling"
    return f"`nuisance` names {name!r}, but no model that it applies to takes that keyword; {hint}"
