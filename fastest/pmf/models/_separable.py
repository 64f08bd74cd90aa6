"""The product of two models, for data on a rectangular grid."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest._store import Stored
from fastest._types import Bools, Floats, Values
from fastest.pmf.models._factored import Factored, factor
from fastest.pmf.models._forward import Forward, Regressors, Sampling
from fastest.pmf.models._model import Model, Range, Shape, as_model, listed
from fastest.pmf.models._signature import parameter_count


@dataclass(frozen=True, repr=False)
class Separable(Model, Stored, kind="pmf.models.separable"):
    """What `separable` returns."""

    first: Callable[..., Any]
    second: Callable[..., Any]

    value_axes = 2

    def __call__(
        self, t: tuple[ArrayLike, ArrayLike], *params: ArrayLike, **nuisance: float
    ) -> Values:
        left, right = (
            np.asarray(model(times, *params[axes], **_taken(model, nuisance)), order="C")
            for model, times, axes in zip(self._factors, t, self._axes, strict=True)
        )
        return left[:, None] * right

    @property
    def has_user_code(self) -> bool:
        return any(model.has_user_code for model in self._factors)

    @property
    def accuracy(self) -> float:
        return sum(model.accuracy for model in self._factors)

    @property
    def fitted_scale(self) -> bool:
        return any(model.fitted_scale for model in self._factors)

    @property
    def nuisance(self) -> Mapping[str, Range]:
        return {name: ends for model in self._factors for name, ends in model.nuisance.items()}

    @property
    def natural_limits(self) -> Mapping[str, float]:
        return {name: end for model in self._factors for name, end in model.natural_limits.items()}

    def takes(self, keyword: str) -> bool:
        return any(model.takes(keyword) for model in self._factors)

    def names(self, count: int) -> tuple[str, ...]:
        first, second = (model.names(own) for model, own in self._counts(count))
        if set(first) & set(second):
            return (*(f"{name}1" for name in first), *(f"{name}2" for name in second))
        return first + second

    def default_bounds(self, t: Regressors, seen: Bools) -> dict[int, Range]:
        first = self._factors[0].default_bounds(t[0], np.asarray(seen.any(axis=1)))
        second = self._factors[1].default_bounds(t[1], np.asarray(seen.any(axis=0)))
        return first | {self._axes[1].start + axis: ends for axis, ends in second.items()}

    def default_log(self, count: int) -> tuple[bool, ...]:
        return tuple(flag for model, own in self._counts(count) for flag in model.default_log(own))

    def default_terms(self, t: Regressors) -> list[Values]:
        return [
            np.vstack([np.empty((0, len(times))), *model.default_terms(times)])
            for model, times in zip(self._factors, t, strict=True)
        ]

    def matching_regressors(self, t: Regressors, shape: Shape) -> Regressors:
        parts = tuple(t) if isinstance(t, tuple) or t.ndim == 2 else (t,)
        shapes = [part.shape for part in parts]
        if len(shape) != 2 or shapes != [shape[:1], shape[1:]]:
            raise ValueError(
                "a separable model needs t = (t1, t2) and v of shape (len(t1), len(t2)); "
                f"t has {listed(shapes)}, and v has {shape}"
            )
        return parts

    def coordinates(self, t: Regressors, shape: Shape) -> list[Floats]:
        return [t[0][:, None], t[1], np.zeros(1)]

    def column_length(self, shape: Shape) -> int:
        return min(shape)

    def forward(
        self, t: Regressors, seen: Bools, nuisance: Mapping[str, float], sampling: Sampling
    ) -> Forward:
        self._counts(sampling.parameters)
        factors = []
        for model, times, axes, free in zip(
            self._factors, t, self._axes, self.default_terms(t), strict=True
        ):
            own = model.forward(times, np.ones(len(times), bool), _taken(model, nuisance), sampling)
            left_out = free if sampling.own_terms else free[:0]
            factors.append(factor(own, axes, sampling.span(own, axes), left_out))
        first, second = factors
        how = sampling.vectorized, self.thread_safe
        return Factored(self, t, seen, nuisance, *how, first, second, sampling.other_terms)

    def __repr__(self) -> str:
        names = (getattr(model, "__name__", model) for model in (self.first, self.second))
        return "separable({}, {})".format(*names)

    @cached_property
    def _factors(self) -> tuple[Model, Model]:
        return as_model(self.first), as_model(self.second)

    @cached_property
    def _axes(self) -> tuple[slice, slice]:
        split = parameter_count(self.first)
        return slice(split), slice(split, None)

    def _counts(self, count: int) -> list[tuple[Model, int]]:
        """Each factor, and how many of `count` parameters it takes."""
        if count <= (split := self._axes[1].start):
            raise ValueError(
                f"bounds must be given with a pair for each parameter of both factors of {self}"
            )
        return list(zip(self._factors, (split, count - split), strict=True))


def _taken(model: Model, nuisance: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in nuisance.items() if model.takes(name)}


def separable(first: Callable[..., Any], second: Callable[..., Any]) -> Separable:
    """The model first(t1, θ₁) · second(t2, θ₂), such as a T1–T2 map's.

    It takes `t = (t1, t2)` and data of shape (n1, n2). A fit works on the two factors, and never
    forms their Kronecker product.

    Parameters
    ----------
    first, second : callable
        Real models of one regressor each. Each lends its default bounds and axis. Its default
        baseline is free along its own axis: with `recovery` first, every t2 has its own offset.
        The scale is fitted by default if that is either factor's default.

    Returns
    -------
    callable
        `model((t1, t2), *params)`, with the first factor's parameters first.

    Examples
    --------
    >>> from fastest import pmf
    >>> separable(pmf.models.recovery, pmf.models.decay)(([0, 9], [0, 1, 2]), 1.0, 1.0).round(1)
    array([[-1. , -0.4, -0.1],
           [ 1. ,  0.4,  0.1]])
    """
    for name, model in (("first", first), ("second", second)):
        if not callable(model) or isinstance(model, Separable):
            raise TypeError(f"{name} must be a model of one regressor, not {model!r}")
    return Separable(first, second)
