"""A figure of one number for each voxel."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats
from fastest.plot._axes import Axes, axes

_SHOWN = (0.01, 0.99)  # The quantiles that the colours span, or a few wild voxels would take them.
_ARROWS = ("neither", "min", "max", "both")


def map(
    values: ArrayLike,
    *,
    index: int | None = None,
    axis: int = -1,
    limits: tuple[float, float] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A map, or one slice of a volume, with a colour bar. NaN is left blank.

    The first axis runs down and the second across, as when the array is printed.

    Parameters
    ----------
    values : array_like, with two or three axes
        Such as `fits.scale`, `fits.cdf(x)` or `fits.adequate`.
    index, axis : int
        The slice of a volume. By default it is the middle one of those that have values.
    limits : (low, high), optional
        Of the colours. By default the most extreme values lie beyond them, as arrows then show.
    label : str, optional
        For the colour bar.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from fastest import plot
    >>> plot.map(np.arange(60).reshape(3, 4, 5), label="scale").get_title()
    'slice 2 of axis 2'
    """
    array, title = _checks.numeric("values", values), ""
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"values must have two or three axes, and not the shape {array.shape}")
    if array.ndim == 3:
        axis = _checks.axis(axis, 3)
        slices = np.moveaxis(array, axis, 0)
        index = _middle(slices) if index is None else _checked_index(index, len(slices))
        array, title = slices[index], f"slice {index} of axis {axis}"
    elif index is not None:
        raise ValueError("index chooses a slice of a volume, and these values have only two axes")
    shown = _checks.floats("values", array)
    low, high = _usual_limits(shown) if limits is None else _checked_limits(limits)
    ax = axes(ax)
    image = ax.imshow(shown, vmin=low, vmax=high, interpolation="nearest")
    arrows = _ARROWS[int((shown < low).any()) + 2 * int((shown > high).any())]
    bar = ax.figure.colorbar(image, ax=ax, extend=arrows, label=label or "")
    if array.dtype == bool:
        bar.set_ticks([0, 1], labels=["no", "yes"])
    ax.locator_params(integer=True, min_n_ticks=1)
    ax.set_title(title)
    return ax


def _middle(slices: Any) -> int:
    filled = np.flatnonzero((np.isfinite(slices) & (slices != 0)).any(axis=(1, 2)))
    return int(filled[len(filled) // 2]) if len(filled) else len(slices) // 2


def _checked_index(index: int, count: int) -> int:
    if _checks.count("index", index, least=-count) >= count:
        raise ValueError(f"index must be below {count}, the number of slices, not {index}")
    return int(index) % count


def _usual_limits(values: Floats) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    if np.isin(finite, (0, 1)).all():
        return 0.0, 1.0
    low, high = np.quantile(finite, _SHOWN, method="nearest")
    return (low, high) if low < high else (finite.min(), finite.max())


def _checked_limits(limits: ArrayLike) -> tuple[float, float]:
    ends = _checks.finite("limits", limits)
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"limits must be (low, high) with low < high, not {limits!r}")
    return ends[0], ends[1]
