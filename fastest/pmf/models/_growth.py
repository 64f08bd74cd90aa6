"""Growth in number, and growth in size."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels import closed_forms
from fastest._store import Stored
from fastest._types import Floats
from fastest.pmf.models._arguments import flat_call, grid_repr, place_and_time, profile
from fastest.pmf.models._constants import Constant, WithConstants, non_negative


def logistic(y0: Constant, capacity: Constant) -> "Logistic":
    """The solution of y' = r y (1 − y/K): y(t; r) = K / (1 + (K/y0 − 1) exp(−r t)).

    Parameters
    ----------
    y0, capacity : float or (low, high)
        The positive value at t = 0, and K. A range makes it a nuisance parameter.

    Returns
    -------
    callable
        `model(t, rate)`, with a keyword for each range.

    Examples
    --------
    >>> from fastest import pmf
    >>> pmf.models.logistic(2, capacity=(30, 150))([0, 5], 0.8, capacity=50).round(2)
    array([ 2.  , 34.73])
    """
    return Logistic(Logistic.checked("y0", y0), Logistic.checked("capacity", capacity))


def sinko_streifer(
    x: ArrayLike, u0: ArrayLike, max_size: Constant | None = None, mortality: Constant = 0.0
) -> "SinkoStreifer":
    """The density over size under u_t + (g u)_x = −m u, with growth g = b (γ − x) and no births.

    Along the characteristics, u(x, t) = u0(γ − (γ − x) exp(b t)) · exp((b − m) t).

    Parameters
    ----------
    x, u0 : array_like, shape (m,)
        The density at time 0: linear between the sizes `x`, and zero outside them.
    max_size : float or (low, high), optional
        γ. A range makes it a nuisance parameter. If not given, it is a second parameter.
    mortality : float or (low, high)
        m.

    Returns
    -------
    callable
        `model((size, time), b)` or `model((size, time), b, max_size)`, with a keyword for each
        range.

    Examples
    --------
    >>> from fastest import pmf
    >>> model = pmf.models.sinko_streifer([0, 0.2, 0.4], [0, 5, 0], max_size=1)
    >>> model(([0.4, 0.5], 0.5), 0.8).round(2)
    array([3.91, 5.44])
    """
    limit = None if max_size is None else SinkoStreifer.checked("max_size", max_size)
    return SinkoStreifer(*profile(x, u0), limit, SinkoStreifer.checked("mortality", mortality))


@dataclass(frozen=True)
class Logistic(WithConstants, Stored, kind="pmf.models.logistic"):
    """What `logistic` returns."""

    y0: Constant
    capacity: Constant

    _constants: ClassVar = {"y0": _checks.positive, "capacity": _checks.positive}

    def __call__(
        self,
        t: ArrayLike,
        rate: ArrayLike,
        *,
        y0: float | None = None,
        capacity: float | None = None,
    ) -> Floats:
        start, limit = self._value("y0", y0), self._value("capacity", capacity)
        points, nodes, shape = flat_call({"t": t}, {"rate": rate})
        out = np.empty((nodes.size, points.size))
        closed_forms.logistic(points[0], nodes[0], start, limit, out)
        return out.T.reshape(shape)[()]

    def __repr__(self) -> str:
        return f"logistic({self._listed()})"


@dataclass(frozen=True, eq=False)
class SinkoStreifer(WithConstants, Stored, kind="pmf.models.sinko_streifer"):
    """What `sinko_streifer` returns."""

    x: Floats
    u0: Floats
    max_size: Constant | None
    mortality: Constant

    _constants: ClassVar = {"max_size": _checks.number, "mortality": non_negative}

    def __call__(
        self,
        t: ArrayLike,
        b: ArrayLike,
        max_size: ArrayLike | None = None,
        *,
        mortality: float | None = None,
    ) -> Floats:
        limit = self._value("max_size", None) if max_size is None else max_size
        if limit is None or (max_size is not None and isinstance(self.max_size, float)):
            raise TypeError(
                "give max_size once: to sinko_streifer, or as a second parameter with bounds"
            )
        loss = self._value("mortality", mortality)
        points, nodes, shape = flat_call(place_and_time(t, "size"), {"b": b, "max_size": limit})
        out = np.empty((nodes.shape[1], points.shape[1]))
        if not closed_forms.sinko_streifer(points, nodes, self.x, self.u0, loss, out):
            _checks.require("time", points[1], points[1] >= 0, "non-negative")
        return out.T.reshape(shape)[()]

    def __repr__(self) -> str:
        return f"sinko_streifer({grid_repr(self.x)}, {self._listed()})"
