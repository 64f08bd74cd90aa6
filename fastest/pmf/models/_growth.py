"""Growth in number, and growth in size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels import closed_forms
from fastest._types import Floats
from fastest.pmf.models._arguments import flat_call, grid_repr, place_and_time, profile


def logistic(y0: float, capacity: float) -> "_Logistic":
    """The solution of y' = r y (1 − y/K): y(t; r) = K / (1 + (K/y0 − 1) exp(−r t)).

    Parameters
    ----------
    y0 : float
        The positive value at t = 0.
    capacity : float
        K.

    Returns
    -------
    callable
        `model(t, rate)`.
    """
    return _Logistic(_checks.positive("y0", y0), _checks.positive("capacity", capacity))


def sinko_streifer(
    x: ArrayLike, u0: ArrayLike, max_size: float | None = None, mortality: float = 0.0
) -> "_SinkoStreifer":
    """The density over size under u_t + (g u)_x = −m u, with growth g = b (γ − x) and no births.

    Along the characteristics, u(x, t) = u0(γ − (γ − x) exp(b t)) · exp((b − m) t).

    Parameters
    ----------
    x, u0 : array_like, shape (m,)
        The density at time 0: linear between the sizes `x`, and zero outside them.
    max_size : float, optional
        γ. If not given, it is a second parameter.
    mortality : float
        m.

    Returns
    -------
    callable
        `model((size, time), b)`, or `model((size, time), b, max_size)`.
    """
    limit = None if max_size is None else _checks.number("max_size", max_size)
    if _checks.number("mortality", mortality) < 0:
        raise ValueError(f"mortality must be non-negative, not {mortality}")
    return _SinkoStreifer(*profile(x, u0), limit, float(mortality))


@dataclass(frozen=True)
class _Logistic:
    y0: float
    capacity: float

    def __call__(self, t: ArrayLike, rate: ArrayLike) -> Any:
        points, nodes, shape = flat_call({"t": t}, {"rate": rate})
        out = np.empty((nodes.size, points.size))
        closed_forms.logistic(points[0], nodes[0], self.y0, self.capacity, out)
        return out.T.reshape(shape)[()]

    def __repr__(self) -> str:
        return f"logistic(y0={self.y0:g}, capacity={self.capacity:g})"


@dataclass(frozen=True, eq=False)
class _SinkoStreifer:
    x: Floats
    u0: Floats
    max_size: float | None
    mortality: float

    def __call__(self, t: ArrayLike, b: ArrayLike, max_size: ArrayLike | None = None) -> Any:
        limit = self.max_size if max_size is None else max_size
        if limit is None or (max_size is not None and self.max_size is not None):
            raise TypeError(
                "give max_size once: to sinko_streifer, or as a second parameter with bounds"
            )
        points, nodes, shape = flat_call(place_and_time(t, "size"), {"b": b, "max_size": limit})
        out = np.empty((nodes.shape[1], points.shape[1]))
        if not closed_forms.sinko_streifer(points, nodes, self.x, self.u0, self.mortality, out):
            _checks.require("time", points[1], points[1] >= 0, "non-negative")
        return out.T.reshape(shape)[()]

    def __repr__(self) -> str:
        options = f"max_size={self.max_size}, mortality={self.mortality:g}"
        return f"sinko_streifer({grid_repr(self.x)}, {options})"
