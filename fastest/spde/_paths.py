"""Modes over time. Those that keep one sign are held as logs, so that they cannot underflow."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.spde.paths import take_logs, undo_logs
from fastest._store import State, Stored
from fastest._types import Floats, Ints
from fastest.spde import _field, _rounding
from fastest.spde._basis import Basis
from fastest.spde._boundary import check_boundary
from fastest.spde._field import Origin
from fastest.spde._model import Model, checked_model
from fastest.spde._presentation import Columns

_SAMPLES_PER_BLOCK, _FEWEST_ROWS = 2**16, 16


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Paths(Stored, kind="spde.Paths"):
    """N modes at n times.

    Parameters
    ----------
    t : array_like, shape (n,)
        Increasing times, even or not.
    u : array_like, shape (N, n), or (n,) for one mode
        The modes; NaN where one was not observed. Under multiplicative noise, values that are zero
        or subnormal in the dtype of `u` have underflowed, and are not used. Rounding, to some
        decimals or to an instrument's steps, is recognised and allowed for.

    Attributes
    ----------
    t : ndarray, shape (n,)
    sign : ndarray, shape (N,)
        1 or −1; 0 for a mode with no value but zero, and NaN for one that changes sign.

    Examples
    --------
    >>> from fastest import spde
    >>> spde.Paths([0, 1, 3], [[1.0, 0.4, 0.05], [2.0, -0.1, 0.3]])
    Paths(2 modes at 3 times from 0 to 3)
    """

    t: Floats
    sign: Floats
    _numbers: Floats  # The values if any mode changes sign, and otherwise their logs
    _origin: Origin

    def __init__(self, t: ArrayLike, u: ArrayLike) -> None:
        t, u = _times(t), np.atleast_2d(_checks.numeric("u", u))
        if u.ndim > 2 or u.shape[1] != t.size or not u.size:
            hint = "; transpose it" if u.shape[0] == t.size else ""
            raise ValueError(
                f"u must have a row for each mode and a column for each of the {t.size} times, "
                f"but has shape {u.shape}{hint}"
            )
        numbers, sign = _numbers_and_signs(u)
        self._hold(t, numbers, sign, Origin(resolution=_rounding.resolution(u)))

    @classmethod
    def from_field(
        cls,
        t: ArrayLike,
        x: ArrayLike,
        field: ArrayLike,
        model: Model | None = None,
        *,
        check: bool = True,
    ) -> Self:
        """The modes of a field u(t, x), in a model's basis.

        Under multiplicative noise with no absolute error, a mode is zero from when it first comes
        near the field's rounding or noise. `estimate` allows for the higher modes that alias onto
        these.

        Parameters
        ----------
        t : array_like, shape (n,)
        x : array_like, or a tuple of them for a box
            An even grid over [0, length], or the centres of equal cells. A Dirichlet grid may lack
            its ends, and a periodic one its last point.
        field : array_like, shape (n, len(x)), or (n, len(x[0]), len(x[1]), …)
            A time with a NaN is not observed.
        model : Model, optional
            Gives the basis, the kind of noise, and the most modes that are wanted. By default there
            is a sine on [0, π] for each point inside.
        check : bool
            Refuse a field that plainly breaks the boundary condition.

        Returns
        -------
        Paths

        Examples
        --------
        >>> import numpy as np
        >>> from fastest import spde
        >>> model, x = spde.heat(4, length=2.0), np.linspace(0, 2, 17)
        >>> paths = spde.simulate(model, 1.0, dt=0.1, rng=0)
        >>> spde.Paths.from_field(paths.t, x, paths.field(x), model)
        Paths(4 modes at 11 times from 0 to 1)
        """
        basis = Basis() if model is None else checked_model(model).basis
        t, axes, field = _times(t), _axes(basis, x), _checks.numeric("field", field)
        shape = (t.size, *(axis.size for axis in axes))
        if any(axis.ndim != 1 for axis in axes) or field.shape != shape or not field.size:
            raise ValueError(
                f"field must have shape (len(t), len(x)) = {shape} with x one-dimensional, but "
                f"field has shape {field.shape} and x {', '.join(str(a.shape) for a in axes)}"
            )
        values = _checks.floats("field", field)
        grids = [axis.grid(points) for axis, points in zip(basis.axes, axes, strict=True)]
        (errors, epsilon), resolution = _rounding.float_errors(field), _rounding.resolution(field)
        if not np.isfinite(errors).all():
            _checks.require("field", field, ~np.isinf(values), "finite or NaN")
        if check:
            check_boundary(basis, grids, values, errors + resolution / 2)
        coefficients = basis.analyse(grids, values)
        coefficients[..., np.isnan(errors)] = np.nan
        everything = coefficients.reshape(-1, t.size)
        modes = everything if model is None else _field.leading(basis, coefficients, len(model.mu))
        in_logs = model is None or model._in_logs
        floor = _field.floor(everything, errors, epsilon) if in_logs else None
        if floor is None:
            origin = _field.on_grid(basis, grids, everything, errors, resolution)
        else:
            modes = _field.cut(modes, floor)
            origin = Origin(basis, cut=True, highest=_field.highest_modes(coefficients))
        paths = cls._from_values(t, modes, origin)
        if floor is not None or (model is not None and in_logs):
            paths._require_one_sign(len(modes), model)
        return paths

    @classmethod
    def _from_values(cls, t: Floats, u: Floats, origin: Origin) -> Self:
        return cls._from_logs(t, *_numbers_and_signs(u), origin)

    @classmethod
    def _from_logs(
        cls, t: Floats, logs: Floats, sign: Floats, origin: Origin | None = None
    ) -> Self:
        """Pickles of the first releases call this by name."""
        paths = cls.__new__(cls)
        paths._hold(t, logs, sign, origin or Origin())
        return paths

    def _hold(self, t: Floats, numbers: Floats, sign: Floats, origin: Origin) -> None:
        t.flags.writeable = numbers.flags.writeable = sign.flags.writeable = False
        vars(self).update(t=t, sign=sign, _numbers=numbers, _origin=origin)

    def _state(self) -> State:
        return {"t": self.t, "numbers": self._numbers, "sign": self.sign, **self._origin._asdict()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        origin = Origin(**{name: state[name] for name in Origin._fields if name in state})
        return cls._from_logs(state["t"], state["numbers"], state["sign"], origin)

    def __repr__(self) -> str:
        modes, times = self._numbers.shape
        return f"Paths({modes} modes at {times} times from {self.t[0]:g} to {self.t[-1]:g})"

    @property
    def u(self) -> Floats:
        """The modes, shape (N, n), computed on each use. They may underflow; `log_abs` does not."""
        if self._changes_sign:
            return self._numbers.copy()
        values = np.empty(self._numbers.shape)
        undo_logs(self._numbers, self.sign, values)
        return values

    @cached_property
    def log_abs(self) -> Floats:
        """log|u|, shape (N, n), which is −inf at a zero."""
        if not self._changes_sign:
            return self._numbers
        with np.errstate(divide="ignore"):
            logs = np.log(np.abs(self._numbers))
        logs.flags.writeable = False
        return logs

    def field(self, x: ArrayLike) -> Floats:
        """The field u(t, x), the sum of the modes times their eigenfunctions.

        Parameters
        ----------
        x : array_like, or a tuple of axes for a box

        Returns
        -------
        ndarray, shape (n, *x.shape) or (n, len(x[0]), len(x[1]), …)
            NaN at a time when a mode is missing.

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Paths([0, 1], [1.0, 0.5]).field([0.5, 1.5]).round(2)  # √(2/π) sin x, halving
        array([[0.38, 0.8 ],
               [0.19, 0.4 ]])
        """
        axes = _axes(self._origin.basis, x)
        copies = 1 if len(axes) == 1 else 2  # A box's axes are put back in order.
        size = 8.0 * copies * self.t.size * math.prod(axis.size for axis in axes)
        _checks.fits_in_memory("this field", size, "ask for fewer x")
        field = self._origin.basis.synthesise(self.u, [axis.ravel() for axis in axes])
        return field.reshape(self.t.size, *axes[0].shape) if len(axes) == 1 else field

    def table(self) -> Columns:
        """A row for each time, with the columns `t`, `u1`, `u2`, …; from `u0` for Neumann ends.

        Returns
        -------
        dict of ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Paths([0, 1], [1.0, 0.5]).table()
        {'t': array([0., 1.]), 'u1': array([1. , 0.5])}
        """
        first = int([axis.boundary for axis in self._origin.basis.axes] != ["neumann"])
        return {"t": self.t.copy(), **{f"u{k}": row for k, row in enumerate(self.u, first)}}

    def _at(self, times: Ints) -> Self:
        origin = Origin(self._origin.basis)
        return self._from_logs(self.t[times], self._numbers[:, times], self.sign, origin)

    @property
    def _changes_sign(self) -> bool:
        return math.isnan(self.sign.sum())

    def _require_one_sign(self, count: int, model: Model | None) -> None:
        """Refuse a change of sign in the first modes, for a model of log|u|."""
        if not (mixed := np.isnan(self.sign[:count])).any():
            return
        k = int(mixed.argmax())
        u = self._numbers[k]
        i = max((u > 0).argmax(), (u < 0).argmax())
        relative = model is not None and model.relative
        error = "`relative=False`" if relative else "`error=None`"
        raise ValueError(
            f"mode {k + 1} changes sign at t = {self.t[i]:g} (u[{k}, {i}] = {u[i]:g}), which "
            "multiplicative noise cannot do. If the noise is additive, use `noise='additive'`. If "
            f"the mode has sunk into measurement error, use {error} to allow for an absolute one"
        )


def _times(values: ArrayLike) -> Floats:
    t = _checks.finite("t", values).copy()
    if t.ndim != 1 or t.size < 2:
        raise ValueError(f"t must be a list of at least two times, but has shape {t.shape}")
    if not (rising := t[1:] > t[:-1]).all():
        i = int(rising.argmin()) + 1
        fault = "repeats" if t[i] == t[i - 1] else "comes before"
        raise ValueError(
            f"t must be increasing, but t[{i}] = {t[i]} {fault} t[{i - 1}] = {t[i - 1]}; sort "
            "the samples by time, and keep one for each time"
        )
    return t


def _axes(basis: Basis, x: ArrayLike) -> list[Floats]:
    if isinstance(x, tuple | list) and len(x) == len(basis.axes) and np.ndim(x[0]) == 1:
        return [_checks.finite("x", axis) for axis in x]
    if (count := len(basis.axes)) > 1:
        raise ValueError(f"x must be a tuple of {count} axes, one for each side of the box")
    return [_checks.finite("x", x)]


def _numbers_and_signs(u: _rounding.Reals) -> tuple[Floats, Floats]:
    # A float32 subnormal has few digits left, though it looks normal once converted.
    narrow = u.dtype.kind == "f" and u.dtype.itemsize < 8
    smallest = float(np.finfo(u.dtype if narrow else np.float64).smallest_normal)
    numbers, counts = np.empty(u.shape), np.empty((len(u), 3), np.int64)
    block = max(_FEWEST_ROWS, _SAMPLES_PER_BLOCK // u.shape[1])  # Any conversion stays in cache.
    for rows in (slice(first, first + block) for first in range(0, len(u), block)):
        values = np.ascontiguousarray(_checks.floats("u", u[rows])).view()
        values.flags.writeable = False  # One type, so one compilation
        take_logs(values, smallest, numbers[rows], counts[rows])
    positive, negative, infinite = counts.T > 0
    if infinite.any():
        _checks.require("u", u, ~np.isinf(u), "finite or NaN")
    if (mixed := positive & negative).any():
        numbers[:] = np.where(np.abs(u) < smallest, 0, u)
    return numbers, np.where(mixed, np.nan, positive - negative.astype(float))
