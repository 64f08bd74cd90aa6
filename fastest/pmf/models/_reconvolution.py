"""A decay as an instrument with a measured response records it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.convolution import convolve
from fastest._store import Stored
from fastest._types import Floats, Ints
from fastest.pmf.models._arguments import OFF_GRID, flat_call
from fastest.pmf.models._model import Range
from fastest.pmf.models._relaxation import Relaxation

_LEAST_REACH = 10  # channels. The default range of the shift, unless the response is wider.
_DIGITS = 9  # of a channel. Times that differ by rounding then share an offset, which is faster.


def reconvolution(t: ArrayLike, response: ArrayLike) -> "Reconvolution":
    """∫ R(s − shift) exp(−(T − s)/τ) ds over s < T, for an instrument's response R of unit area.

    T is the end of the channel whose centre is t. So a channel holds all of its own excitation,
    as in `np.convolve`, and the shift is the one that programs which sum over channels report.

    A fit has a free scale, no baseline and τ on a log axis, as with `decay`, and finds the shift.
    Its weights are the amplitudes of the decays.

    Parameters
    ----------
    t : array_like, shape (m,)
        The times of the response's channels, rising in even steps.
    response : array_like, shape (m,)
        What each channel counted. R is a cubic spline through them, and 0 outside.

    Returns
    -------
    callable
        `model(t, tau, *, shift=0)`, for any t, such as some of the channels. A positive `shift`
        delays the response, and has the units of t.

    Examples
    --------
    >>> import numpy as np
    >>> from fastest import pmf
    >>> t = 0.025 * np.arange(800)
    >>> model = pmf.models.reconvolution(t, np.exp(-(((t - 2) / 0.1) ** 2)))
    >>> model([1.5, 2.1, 5.1], 3.0, shift=0.1125).round(3)
    array([0.   , 0.491, 0.368])
    """
    times, counts = _checks.finite("t", t).copy(), _checks.finite("response", response).copy()
    if times.ndim != 1 or times.size < 2:
        raise ValueError(f"t must be a list of at least 2 channels, not of shape {times.shape}")
    if counts.shape != times.shape:
        raise ValueError(f"response must have the shape of t, {times.shape}, not {counts.shape}")
    even, width = np.linspace(times[0], times[-1], len(times), retstep=True)
    _checks.require("t", times, np.abs(times - even) < OFF_GRID * width, "rising in even steps")
    if not counts.sum() > 0:
        raise ValueError(f"response must have a positive sum, not {counts.sum():g}")
    return Reconvolution(times, counts)


@dataclass(frozen=True, eq=False, repr=False)
class Reconvolution(Stored, Relaxation, kind="pmf.models.reconvolution"):
    """What `reconvolution` returns."""

    t: Floats
    response: Floats

    def __call__(self, t: ArrayLike, tau: ArrayLike, *, shift: float = 0.0) -> Floats:
        (times,), (lifetimes,), shape = flat_call({"t": t}, {"tau": tau})
        _checks.require("tau", lifetimes, lifetimes > 0, "positive")
        cell, offset = self._places(times, _checks.number("shift", shift))
        out = np.empty((len(lifetimes), len(times)))
        convolve(self._cubics, cell, offset, self._width / lifetimes, out)
        return out.T.reshape(shape)[()]

    @property
    def nuisance(self) -> Mapping[str, Range]:
        reach = max(self._half_maximum_width, _LEAST_REACH * self._width)
        return {"shift": (-reach, reach)}

    def visible(self, t: Floats) -> Range:
        """As for `decay`, from the peak. A decay much briefer than the response mimics a shift."""
        peak = self.t[self.response.argmax()]
        if not t.max(initial=peak) > peak + self._width:
            raise ValueError(f"t must reach past the response's peak at {peak:g}, in its units")
        shortest = max(t.min() - peak, self._half_maximum_width / 2, self._width)
        longest = 2 * max(t.max() - peak, shortest)
        return float(shortest), float(longest)

    def __repr__(self) -> str:
        return f"reconvolution(<{len(self.t)} channels from {self.t[0]:g} to {self.t[-1]:g}>)"

    @property
    def _width(self) -> float:
        """Of a channel."""
        return float(self.t[-1] - self.t[0]) / (len(self.t) - 1)

    @property
    def _half_maximum_width(self) -> float:
        return int(np.count_nonzero(self.response >= self.response.max() / 2)) * self._width

    @cached_property
    def _cubics(self) -> Floats:
        """R for `convolve`, with a channel at each end in which it falls to 0."""
        from scipy.interpolate import CubicSpline

        values, channels = self.response / self.response.sum(), np.arange(len(self.t))
        limit = 3 * np.abs(values)  # A steeper slope could take R below 0 between two counts.
        slopes = CubicSpline(channels, values)(channels, 1).clip(-limit, limit)
        values, slopes = np.pad(values, (1, 2)), np.pad(slopes, (1, 2))
        rise, left, right = np.diff(values), slopes[:-1], slopes[1:]
        return np.column_stack(
            [values[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise]
        )

    def _places(self, times: Floats, shift: float) -> tuple[Ints, Floats]:
        """The cubic in which each channel's end less the shift lies, and how many channels in."""
        inside = times.clip(self.t[0], self.t[-1])
        channel = np.interp(inside, self.t, np.arange(len(self.t))) + (times - inside) / self._width
        channel = channel.round(_DIGITS)
        whole = np.floor(channel)
        offset = channel - whole + 0.5 - shift / self._width
        carried = np.floor(offset)
        cell = 1 + whole + carried
        within = cell.clip(0, len(self._cubics) - 1)
        return within.astype(np.int64), np.maximum(offset - carried + (cell - within), 0)
