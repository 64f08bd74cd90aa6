"""One block of rows: a model, its regressors, its noise and its free terms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import Bools, Floats, Values
from fastest.pmf._problem.baseline import Baseline, checked_baseline
from fastest.pmf._problem.noise import Noise, checked_noise
from fastest.pmf._solve import checked_scale
from fastest.pmf._weights.matrix import check_size
from fastest.pmf.models._forward import Regressors, checked_regressors
from fastest.pmf.models._model import Model, as_model


@dataclass(frozen=True, eq=False)
class DataSet(Stored, kind="pmf.data_set"):
    """All that is known of some curves but their values, which travel apart from it, and flat.

    `seen` has a curve's shape, and marks where any curve has a value. A `scale` of None is fitted.
    """

    function: Callable[..., Any]
    vectorized: bool
    t: Regressors
    t0: float | None
    seen: Bools
    is_complex: bool  # Whether the values are.
    scale: float | None
    baseline: Baseline
    noise: Noise

    @cached_property
    def model(self) -> Model:
        return as_model(self.function)

    @cached_property
    def times(self) -> Regressors:
        """The regressors as the model gets them."""
        return since(self.t, self.t0)


def since(t: Regressors, t0: float | None) -> Regressors:
    return np.subtract(t, t0) if t0 else t


def checked_set(
    function: Callable[..., Any],
    t: Any,
    curves: Values,
    *,
    sigma: Any,
    noise: Any,
    scale: Any,
    baseline: Any,
    vectorized: bool,
    t0: Any,
    robust: Any = False,
) -> DataSet:
    """For `curves` on a first axis. Their values before `t0` become NaN."""
    model, shape = as_model(function), curves.shape[1:]
    t = model.matching_regressors(checked_regressors(t), shape)
    if (t0 := _checked_origin(t0, t, curves)) is not None:
        curves[..., np.less(t, t0)] = np.nan
    seen = np.asarray(~np.isnan(curves).all(axis=0))
    if not seen.any():
        raise ValueError("curves must have a value that is not NaN")
    if t0 is None and model.starts_at_origin:
        _require_no_early_times(np.asarray(t)[seen])
    if scale is None:
        scale = "fit" if model.fitted_scale else 1.0
    noise, is_complex = checked_noise(noise, sigma, seen, robust), curves.dtype.kind == "c"
    terms = model.default_terms(since(t, t0))
    baseline = checked_baseline(baseline, terms, shape, noise.covariance is not None)
    noise.require_valid_type(is_complex)
    rows = checked_scale(scale), baseline, noise
    return DataSet(function, bool(vectorized), t, t0, seen, is_complex, *rows)


def checked_values(name: str, values: Any) -> Values:
    """A private copy, real or complex."""
    array = _checks.numeric(name, values)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{name} must have the shape (n,) or (l, n) and not be empty; it has {array.shape}"
        )
    return np.array(array, complex if array.dtype.kind == "c" else float, order="C")


def require_usable(curve: Values) -> None:
    peak = np.abs(curve).max()
    if not np.isfinite(peak):
        _checks.require("v", curve, ~np.isinf(curve), "finite or NaN")
        if np.isnan(curve).all():
            raise ValueError("v must have a value that is not NaN")
        peak = np.nanmax(np.abs(curve))
    check_size("v", peak)


def _require_no_early_times(times: Floats) -> None:
    """Less than half a step before 0 is a clock's jitter."""
    if times.min() < 0 and -times.min() > np.diff(np.unique(times))[:1].sum() / 2:
        first = f"{times.min():.15g}"
        raise ValueError(
            f"the data begin at t = {first}, before 0. Say when the decay began: `t0=0` to leave "
            f"out the earlier rows, `t0={first}` or another time, or `t0='peak'` for that of the "
            "greatest value"
        )


def _checked_origin(t0: Any, t: Regressors, curves: Values) -> float | None:
    if t0 is None:
        return None
    if isinstance(t, tuple) or t.ndim > 1:
        raise ValueError("`t0` needs a model of one regressor; subtract it from the time yourself")
    if isinstance(t0, str):
        _checks.choice("t0", t0, ["peak"])
        sizes = np.ma.masked_invalid(np.abs(curves).reshape(-1, len(t)))
        return float(t[sizes.mean(axis=0).argmax()])
    if (t0 := _checks.number("t0", t0)) >= t.max():
        raise ValueError(f"`t0` must be before the last time, {t.max():g}, not {t0:g}")
    return t0
