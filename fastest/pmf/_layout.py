"""Which axes of an array are a curve's own, and which of its curves are to be fitted."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Bools, Values
from fastest.pmf._estimate.curves import Curves, Rows
from fastest.pmf._estimate.image import Source, held
from fastest.pmf._problem.box import checked_bounds
from fastest.pmf.models._forward import Forward, Regressors, checked_regressors
from fastest.pmf.models._model import Shape, as_model

_WHOLE = 1e-4  # A mask that a file stores with a slope and an intercept misses 0 and 1 by less.


def leading_axes(
    curves: Source, function: Callable[..., Any], t: Any, options: Mapping[str, Any]
) -> int:
    """Those that are left before the axes of the model's own values."""
    if (count := len(curves.shape)) < 2 or 0 in curves.shape:
        raise ValueError(
            "curves must have the shape (curves, n), or more axes, and not be empty; "
            f"it has {curves.shape}"
        )
    own, first = as_model(function).value_axes, curves.shape[0]
    if own == 1 and first != curves.shape[-1] and _has_length(checked_regressors(t), first):
        raise ValueError(
            f"curves has the shape {curves.shape}, but its last axis must run over the {first} "
            "times; pass np.moveaxis(curves, 0, -1)"
        )
    if count == 2:
        return 1
    own = own or _value_axes(function, t, options)
    return count - (2 if own == 2 else 1)


def _has_length(t: Regressors, length: int) -> bool:
    return not isinstance(t, tuple) and t.shape == (length,)


def _value_axes(function: Callable[..., Any], t: Any, options: Mapping[str, Any]) -> int:
    """From a call of the model at two nodes. The fit itself explains a call that fails."""
    model, vectorized = as_model(function), bool(options["vectorized"])
    try:
        if options["nodes"] is None:
            node = np.mean(checked_bounds(options["bounds"]), axis=1)
        else:
            node = np.ravel(np.asarray(options["nodes"], float)[0])
        ranges = {**model.nuisance, **(options["nuisance"] or {})}
        nuisance = {name: float(np.mean(ends)) for name, ends in ranges.items()}
        times = checked_regressors(t)
        forward = Forward(function, times, np.ones(1, bool), nuisance, vectorized, True)
        return forward.values(times, np.array([node, node])).ndim - 1
    except Exception:  # The model is the user's, and may raise anything.
        return 1


def checked_mask(mask: Any, shape: Shape) -> Bools:
    """A mask from a file is often of numbers, with 0 or NaN outside."""
    if mask is None:
        return np.ones(shape, bool)
    array = _checks.numeric("`mask`", mask)
    if array.shape != shape:
        raise ValueError(
            f"`mask` must have the shape of the curves' leading axes, {shape}, not {array.shape}"
        )
    numbers = np.nan_to_num(_checks.floats("mask", array))
    is_whole = np.abs(numbers - np.rint(numbers)) <= _WHOLE
    _checks.require("mask", numbers, is_whole, "true or false, or a whole number")
    return np.rint(numbers) != 0


def own_sigma(sigma: Any, shape: Shape, mask: Bools) -> Rows | None:
    """As `Curves` has it, unless it is the same for all curves. They have this `shape` together."""
    if sigma is None:
        return None
    source, curve = Source("sigma", sigma), shape[mask.ndim :]
    if source.dtype.kind == "c":
        raise TypeError("sigma must be real, not complex")
    if _spreads_over(source.shape, curve):
        return None
    if source.shape == mask.shape:
        return _checks.floats("sigma", sigma)[mask]
    if len(source.shape) != len(shape) or not _spreads_over(source.shape, shape):
        raise ValueError(
            f"sigma must be a number, or have the shape of one curve or of all, {shape}, or a "
            f"number for each curve, {mask.shape}, not {source.shape}"
        )
    if source.shape != shape:
        own = source.shape[mask.ndim :]
        whole = (*mask.shape, *(own if max(own) == 1 else curve))
        source = Source("sigma", np.broadcast_to(_checks.numeric("sigma", sigma).copy(), whole))
    return held(source, mask.ndim, np.flatnonzero(mask))


def _spreads_over(shape: Shape, whole: Shape) -> bool:
    pairs = zip(shape[::-1], whole[::-1], strict=False)
    return len(shape) <= len(whole) and all(own in (1, other) for own, other in pairs)


def mean_curve(curves: Curves, of: Callable[[Values], Values] = np.asarray) -> Values:
    """The mean `of` the finite values, on a first axis of one. NaN only where all are NaN."""
    total = np.zeros(curves.width, curves.take(slice(0)).values.dtype)
    count = np.zeros(curves.width)
    seen = np.full(curves.width, not len(curves))
    with np.errstate(all="ignore"):
        for part in curves.parts():
            values = of(part.values)
            if np.isfinite(sums := values.sum(axis=0)).all():
                total, count, seen[:] = total + sums, count + len(values), True
                continue
            finite = np.isfinite(values)
            total = total + np.where(finite, values, 0).sum(axis=0)
            count += finite.sum(axis=0)
            seen |= ~np.isnan(values).all(axis=0)
        return np.where(seen, total / np.maximum(count, 1), np.nan)[None]
