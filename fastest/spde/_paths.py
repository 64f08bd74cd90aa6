"""Modes over time, kept as logs so that they cannot underflow."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks
from fastest._kernels.spde.paths import take_logs, undo_logs
from fastest._types import Floats
from fastest.spde import _sine

_SAMPLES_PER_BLOCK, _FEWEST_ROWS = 2**16, 16


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Paths:
    """N modes at n times.

    Parameters
    ----------
    t : array_like, shape (n,)
        Increasing times, even or not.
    u : array_like, shape (N, n), or (n,) for one mode
        The modes; NaN where one was not observed. A mode keeps one sign. Values that are zero or
        subnormal in the dtype of `u` have underflowed: they are stored as zero, and not used.

    Attributes
    ----------
    t : ndarray, shape (n,)
    log_abs : ndarray, shape (N, n)
        log|u|, which is −inf at a zero.
    sign : ndarray, shape (N,)
        1, −1, or 0 for a mode with no value but zero.
    """

    t: Floats
    log_abs: Floats
    sign: Floats

    def __init__(self, t: ArrayLike, u: ArrayLike) -> None:
        t, u = _times(t), np.atleast_2d(_checks.numeric("u", u))
        if u.ndim > 2 or u.shape[1] != t.size or not u.size:
            hint = "; transpose it" if u.shape[0] == t.size else ""
            raise ValueError(
                f"u must have a row for each mode and a column for each of the {t.size} times, "
                f"but has shape {u.shape}{hint}"
            )
        self._hold(t, *_logs_and_signs(t, u))

    @classmethod
    def from_field(cls, t: ArrayLike, x: ArrayLike, field: ArrayLike) -> Self:
        """The modes of the heat model from a field u(t, x) of shape (len(t), len(x)).

        `x` is an even grid over [0, π], with or without its ends, or the centres of equal cells.
        There is a mode for each point inside. A mode is used until it first comes near the
        field's rounding or noise, and is zero from then on. A time with a NaN is not observed.
        """
        t, x, field = _times(t), _checks.finite("x", x), _checks.numeric("field", field)
        if x.ndim != 1 or not x.size or field.shape != (t.size, x.size):
            raise ValueError(
                f"field must have shape (len(t), len(x)) = {(t.size, x.size)} with x "
                f"one-dimensional, but field has shape {field.shape} and x {x.shape}"
            )
        _checks.require("field", field, ~np.isinf(_checks.floats("field", field)), "finite or NaN")
        return cls(t, _sine.analyse(x, field))

    @classmethod
    def _from_logs(cls, t: Floats, log_abs: Floats, sign: Floats) -> Self:
        paths = cls.__new__(cls)
        paths._hold(t, log_abs, sign)
        return paths

    def _hold(self, t: Floats, log_abs: Floats, sign: Floats) -> None:
        t.flags.writeable = log_abs.flags.writeable = sign.flags.writeable = False
        vars(self).update(t=t, log_abs=log_abs, sign=sign)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_logs, (self.t, self.log_abs, self.sign)

    def __repr__(self) -> str:
        modes, times = self.log_abs.shape
        return f"Paths({modes} modes at {times} times from {self.t[0]:g} to {self.t[-1]:g})"

    @property
    def u(self) -> Floats:
        """The modes, shape (N, n), computed on each use. They may underflow; `log_abs` does not."""
        values = np.empty(self.log_abs.shape)
        undo_logs(self.log_abs, self.sign, values)
        return values

    def field(self, x: ArrayLike) -> Floats:
        """u(t, x) = Σ u_k(t) √(2/π) sin kx, of shape (n, *x.shape); NaN where a mode is missing."""
        x = _checks.finite("x", x)
        _checks.fits_in_memory("this field", 8.0 * self.t.size * x.size, "ask for fewer x")
        return _sine.synthesise(self.u, x.ravel()).reshape(self.t.size, *x.shape)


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


def _logs_and_signs(t: Floats, u: NDArray[Any]) -> tuple[Floats, Floats]:
    # A float32 subnormal has few digits left, though it looks normal once converted.
    narrow = u.dtype.kind == "f" and u.dtype.itemsize < 8
    smallest = float(np.finfo(u.dtype if narrow else np.float64).smallest_normal)
    log_abs, counts = np.empty(u.shape), np.empty((len(u), 3), np.int64)
    block = max(_FEWEST_ROWS, _SAMPLES_PER_BLOCK // t.size)  # Any conversion stays in cache.
    for rows in (slice(first, first + block) for first in range(0, len(u), block)):
        values = np.ascontiguousarray(_checks.floats("u", u[rows])).view()
        values.flags.writeable = False  # One type, so one compilation
        take_logs(values, smallest, log_abs[rows], counts[rows])
    positive, negative, infinite = counts.T > 0
    if infinite.any():
        _checks.require("u", u, ~np.isinf(u), "finite or NaN")
    if (mixed := positive & negative).any():
        k = int(mixed.argmax())
        i = max((u[k] >= smallest).argmax(), (u[k] <= -smallest).argmax())
        raise ValueError(
            f"mode {k + 1} changes sign at t = {t[i]:g} (u[{k}, {i}] = {u[k, i]:g}), which "
            "this model cannot do. If it has sunk into noise, set those samples to NaN or leave "
            "the mode out"
        )
    return log_abs, positive - negative.astype(float)
