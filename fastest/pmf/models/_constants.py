"""A built-in model's constants. Each is a number, or a range that makes it a nuisance parameter."""

from collections.abc import Callable, Mapping
from typing import ClassVar, TypeAlias

from fastest import _checks
from fastest.pmf.models._model import Model, Range

Constant: TypeAlias = float | Range


def non_negative(name: str, value: object) -> float:
    if (result := _checks.number(name, value)) < 0:
        raise ValueError(f"{name} must be non-negative, not {result:g}")
    return result


class WithConstants(Model):
    """A dataclass whose constants are fields, and keywords of its call."""

    _constants: ClassVar[Mapping[str, Callable[[str, object], float]]]  # and the check of each

    @property
    def nuisance(self) -> Mapping[str, Range]:
        values = {name: getattr(self, name) for name in self._constants}
        return {name: value for name, value in values.items() if isinstance(value, tuple)}

    @classmethod
    def checked(cls, name: str, value: Constant) -> Constant:
        check, values = cls._constants[name], _checks.floats(name, value)
        if not values.ndim:
            return check(name, values)
        if values.shape != (2,) or not values[0] < values[1]:
            raise ValueError(
                f"{name} must be a number, or (low, high) with low < high, not {value}"
            )
        return check(name, values[0]), check(name, values[1])

    def _value(self, name: str, given: object) -> float:
        """The keyword of a call, or else the constant."""
        if given is not None:
            return self._constants[name](name, given)
        if isinstance(value := getattr(self, name), tuple):
            raise TypeError(f"{name} was given as a range, so call the model with {name}=...")
        return value

    def _listed(self) -> str:
        return ", ".join(f"{name}={_shown(getattr(self, name))}" for name in self._constants)


def _shown(value: Constant | None) -> str:
    if isinstance(value, tuple):
        return "({:g}, {:g})".format(*value)
    return "None" if value is None else f"{value:g}"
