"""All that a fit asks of a model. A plain function gets the defaults."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from fastest._types import Bools, Floats, Values
from fastest.pmf.models._forward import Forward, Regressors, Sampling, several_curves
from fastest.pmf.models._signature import parameter_names, takes_keyword

Range: TypeAlias = tuple[float, float]
Shape: TypeAlias = tuple[int, ...]


class Model(ABC):
    """Called as `model(t, *params, **nuisance)`, with one float for each nuisance parameter."""

    thread_safe: ClassVar[bool] = True
    starts_at_origin: ClassVar[bool] = False  # Whether it describes what follows an event at t = 0.
    # How instruments may save its values with other signs than its own, if they do
    other_signs: ClassVar[Literal["", "magnitudes", "conjugate"]] = ""
    value_axes: ClassVar[int | None] = None  # Those of a curve, if known without a call.

    @abstractmethod
    def __call__(self, *arguments: Any, **nuisance: Any) -> Any: ...

    @property
    def function(self) -> Callable[..., Any]:
        """The model as the user gave it."""
        return self

    @property
    def has_user_code(self) -> bool:
        """If so, its values may change between calls, or differ between processes."""
        return False

    @property
    def accuracy(self) -> float:
        """The relative error of its values, beyond rounding."""
        return 0.0

    @property
    def fitted_scale(self) -> bool:
        """Whether a fit has a free scale by default."""
        return False

    @property
    def nuisance(self) -> Mapping[str, Range]:
        """Its own nuisance parameters, which a fit finds unasked."""
        return {}

    @property
    def natural_limits(self) -> Mapping[str, float]:
        """Ends of those ranges that are values like any other, so that a fit may rest on them."""
        return {}

    def takes(self, keyword: str) -> bool:
        return keyword in self.nuisance or takes_keyword(self.function, keyword)

    def names(self, count: int) -> tuple[str, ...]:
        return parameter_names(self.function, count)

    def default_bounds(self, t: Regressors, seen: Bools) -> dict[int, Range]:
        """By axis, for the parameters that have any: where data that are `seen` can place mass."""
        return {}

    def default_log(self, count: int) -> tuple[bool, ...]:
        return (False,) * count

    def default_terms(self, t: Regressors) -> list[Values]:
        """For each axis of the data, the (k, n) terms that are free along it. Empty for none."""
        return []

    def mimicked_terms(self, t: Regressors) -> tuple[float, ...]:
        """What a unit of mass beyond the default bounds adds to each default term's coefficient.

        Without default terms, that is for a fitted constant. It is empty if unknown, and 0 for a
        term whose usual cause has the same sign, so that the coefficient tells nothing.
        """
        return ()

    def matching_regressors(self, t: Regressors, shape: Shape) -> Regressors:
        """t as the model takes it, for data of this shape."""
        shapes = [part.shape for part in t] if isinstance(t, tuple) else [t.shape]
        if shape[1:] == (1,) and shapes in ([shape], [shape[:1]]) and shape[0] > 1:
            raise ValueError(f"t and v must be flat, not columns of shape {shape}; use ravel")
        if shapes == [shape[:1]] and shape[0] != shape[-1]:
            raise ValueError(
                f"t must run along the last axis of v, whose shape is {shape}; pass v.T if the "
                f"model returns {shape[1]} quantities. {several_curves(shape[1], 'v.T')}"
            )
        self._require_shapes(shapes, shape, 1 if isinstance(t, tuple) else 2)
        return t

    def coordinates(self, t: Regressors, shape: Shape) -> list[Floats]:
        """Each regressor, and last the observed quantity's number, to broadcast to the data."""
        quantity = np.arange(shape[0], dtype=float)[:, None] if len(shape) > 1 else np.zeros(1)
        return [*(t if isinstance(t, tuple) else np.atleast_2d(t)), quantity]

    def column_length(self, shape: Shape) -> int:
        """How many values a fit must hold for each node, at least."""
        return math.prod(shape)

    def forward(
        self, t: Regressors, seen: Bools, nuisance: Mapping[str, float], sampling: Sampling
    ) -> Forward:
        """What gives the model's columns for these data."""
        return Forward(self.function, t, seen, nuisance, sampling.vectorized, self.thread_safe)

    def _require_shapes(self, shapes: list[Shape], shape: Shape, most_axes: int) -> None:
        if any(one[-1:] != shape[-1:] or len(one) > most_axes for one in shapes):
            raise ValueError(
                f"t must have the shape ({shape[-1]},) or (k, {shape[-1]}) to match v, whose shape "
                f"is {shape}; it has {listed(shapes)}"
            )


@dataclass(frozen=True)
class _Function(Model):
    wrapped: Callable[..., Any]
    thread_safe: ClassVar[bool] = False  # It may keep state.

    def __call__(self, *arguments: Any, **nuisance: Any) -> Any:
        return self.wrapped(*arguments, **nuisance)

    @property
    def function(self) -> Callable[..., Any]:
        return self.wrapped

    @property
    def has_user_code(self) -> bool:
        return True


def as_model(function: Callable[..., Any]) -> Model:
    if not callable(function):
        raise TypeError(f"model must be a function model(t, *params), not {function!r}")
    return function if isinstance(function, Model) else _Function(function)


def listed(shapes: list[Shape]) -> str:
    return " and ".join(map(str, shapes))
