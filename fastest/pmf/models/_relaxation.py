"""Relaxation kernels. Each has one parameter, a time τ, and brings its own defaults to a fit."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest._kernels import closed_forms
from fastest._kernels.fit.exponentials import exponentials
from fastest._store import State, Stored
from fastest._types import Bools, Floats, Values
from fastest.pmf.models._forward import Regressors, several_curves
from fastest.pmf.models._model import Model, Range, Shape, listed


class Relaxation(Model):
    """A model of one lifetime and one regressor, whose scale is fitted, on a log axis."""

    value_axes = 1

    def visible(self, t: Floats) -> Range:
        """The default bounds. Beyond them, mass is invisible or mimics the baseline."""
        low, high = _positive_range(t)
        return low, 2 * high

    def free_terms(self, t: Floats) -> Values:
        """The terms of the default baseline, of shape (k, n)."""
        return np.empty((0, len(t)))

    @property
    def fitted_scale(self) -> bool:
        return True

    def default_bounds(self, t: Regressors, seen: Bools) -> dict[int, Range]:
        return {0: self.visible(np.asarray(t)[seen])}

    def default_log(self, count: int) -> tuple[bool, ...]:
        return (True,) * count

    def default_terms(self, t: Regressors) -> list[Values]:
        return [self.free_terms(np.asarray(t))]

    def _require_shapes(self, shapes: list[Shape], shape: Shape, most_axes: int) -> None:
        if len(shape) > 1 or shapes != [shape]:
            advice = f". {several_curves(shape[0])}" if shapes == [shape[1:]] else ""
            raise ValueError(
                f"{self} needs t and v of one shape (n,), not {listed(shapes)} and {shape}{advice}"
            )


class _Fixed(Relaxation, Stored):
    """A model without arguments, of which there is one."""

    def _state(self) -> State:
        return {}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return globals()[cls.__name__.lower()]

    def __repr__(self) -> str:
        return type(self).__name__.lower()


class Decay(_Fixed, kind="pmf.models.decay"):
    """exp(−t/τ), called as `decay(t, tau)`: transverse relaxation, fluorescence, light scattering.

    By default a fit has a free scale, no baseline, and τ on a log axis from the smallest positive t
    to twice the largest.

    Parameters
    ----------
    t : array_like
        The times.
    tau : array_like

    Returns
    -------
    ndarray
        In the shape to which both broadcast.

    Examples
    --------
    >>> decay([0.0, 2.0], 2.0).round(3)
    array([1.   , 0.368])
    """

    starts_at_origin = True

    def __call__(self, t: ArrayLike, tau: ArrayLike) -> Floats:
        return _exponentials(t, tau)

    def mimicked_terms(self, t: Regressors) -> tuple[float, ...]:
        return (1.0,)


class Recovery(_Fixed, kind="pmf.models.recovery"):
    """1 − 2 exp(−t/τ), called as `recovery(t, tau)`: inversion recovery.

    The defaults are those of `decay`, and a free constant, which absorbs an incomplete inversion.

    Parameters
    ----------
    t : array_like
        The times since the inversion.
    tau : array_like

    Returns
    -------
    ndarray
        In the shape to which both broadcast.

    Examples
    --------
    >>> recovery([0.0, 2.0], 2.0).round(3)
    array([-1.   ,  0.264])
    """

    other_signs = "magnitudes"

    def __call__(self, t: ArrayLike, tau: ArrayLike) -> Floats:
        values = _exponentials(t, tau)
        values *= -2
        values += 1
        return values

    def free_terms(self, t: Floats) -> Floats:
        return np.ones((1, len(t)))

    def mimicked_terms(self, t: Regressors) -> tuple[float, ...]:
        return (-1.0,)  # An incomplete inversion has the other sign.


class Debye(_Fixed, kind="pmf.models.debye"):
    """1 / (1 + 2πi f τ), called as `debye(f, tau)` with f in Hz: impedance spectra.

    By default a fit has a free scale, τ on a log axis from 1/(2π f_max) to 2/(2π f_min), and the
    free terms R + 2πi f L, whose series resistance and inductance are its `baseline`.

    Parameters
    ----------
    f : array_like
        The frequencies.
    tau : array_like

    Returns
    -------
    ndarray
        In the shape to which both broadcast.

    Examples
    --------
    >>> complex(debye(1.0, 1 / (2 * np.pi)).round(3))
    (0.5-0.5j)
    """

    other_signs = "conjugate"

    def __call__(self, f: ArrayLike, tau: ArrayLike) -> NDArray[np.complex128]:
        f, tau = np.asarray(f, float), np.asarray(tau, float)
        if not _is_outer(f, tau):
            return 1 / (1 + 2j * np.pi * f * tau)
        columns = np.empty((len(tau), len(f)), np.complex128)
        closed_forms.debye(f.flatten(), tau.copy(), columns)
        return columns.T

    def visible(self, t: Floats) -> Range:
        low, high = _positive_range(t)
        return 1 / (2 * np.pi * high), 1 / (np.pi * low)

    def free_terms(self, t: Floats) -> NDArray[np.complex128]:
        return np.array([np.ones(len(t)), 2j * np.pi * t])

    def mimicked_terms(self, t: Regressors) -> tuple[float, ...]:
        return 0.0, -self.visible(np.asarray(t))[0]  # Fast mass looks like a negative inductance.


def _exponentials(t: ArrayLike, tau: ArrayLike) -> Floats:
    times, lifetimes = np.asarray(t, float), np.asarray(tau, float)
    if not _is_outer(times, lifetimes):
        return np.exp(-times / lifetimes)
    columns = np.empty((len(lifetimes), len(times)))
    exponentials(times.flatten(), lifetimes.copy(), columns)
    return columns.T


def _is_outer(t: Floats, tau: Floats) -> bool:
    """Whether they are shaped as in a fit. NumPy broadcasts any other shapes."""
    return t.shape[1:] == (1,) and tau.ndim == 1


def _positive_range(t: Floats) -> Range:
    positive = t[t > 0]
    if not positive.size:
        raise ValueError("t has no positive value, from which to take default bounds")
    return float(positive.min()), float(positive.max())


decay, recovery, debye = Decay(), Recovery(), Debye()
