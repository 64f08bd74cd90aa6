"""The product of two models, for data on a rectangular grid."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest.pmf.models._signature import parameter_count


@dataclass(frozen=True, repr=False)
class Separable:
    """What `separable` returns. `first` takes the first `split` parameters."""

    first: Callable[..., Any]
    second: Callable[..., Any]
    split: int = field(compare=False)

    def __call__(self, t: tuple[ArrayLike, ArrayLike], *params: ArrayLike) -> NDArray[Any]:
        rows = np.asarray(self.first(t[0], *params[: self.split]), order="C")
        return rows[:, None] * np.asarray(self.second(t[1], *params[self.split :]), order="C")

    def __repr__(self) -> str:
        names = (getattr(model, "__name__", model) for model in (self.first, self.second))
        return "separable({}, {})".format(*names)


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
    """
    for name, model in (("first", first), ("second", second)):
        if not callable(model) or isinstance(model, Separable):
            raise TypeError(f"{name} must be a model of one regressor, not {model!r}")
    return Separable(first, second, parameter_count(first))
