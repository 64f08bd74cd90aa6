"""The checked arguments of a fit, and all that curves on the same regressors share."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats
from fastest.pmf._fitting.baseline import Baseline, checked_baseline, own_terms
from fastest.pmf._fitting.box import Box, lattice
from fastest.pmf._fitting.cuts import find_cuts
from fastest.pmf._fitting.domain import checked_domain
from fastest.pmf._fitting.factored import Factored, factor
from fastest.pmf._fitting.forward import (
    Forward,
    Regressors,
    Values,
    checked_regressors,
    several_curves,
)
from fastest.pmf._fitting.moments import Moments, checked_moments
from fastest.pmf._fitting.noise import Noise, checked_noise
from fastest.pmf._fitting.scan import MOST_PARAMETERS, Scan, scan_box, static
from fastest.pmf._fitting.smoothing import Smoother, checked_smoother
from fastest.pmf._solve import SOLVERS, checked_scale
from fastest.pmf._weights.matrix import check_size
from fastest.pmf.models._relaxation import Relaxation
from fastest.pmf.models._separable import Separable

MANY = 32  # Curves that pay for compressing the scan.


class Options(NamedTuple):
    """As the user gave them."""

    bounds: Any
    log: Any
    grid: Any
    nodes: Any
    sigma: Any
    noise: Any
    scale: Any
    baseline: Any
    moments: Any
    vectorized: bool
    solver: str
    smoothing: Any = None

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "Options":
        return cls(*(arguments[name] for name in cls._fields))


@dataclass(frozen=True, eq=False)
class Setup:
    """Either `fixed` nodes (M, d) or a `scan` is given. A `scale` of None is fitted.

    Data reach it flat, and cut down to the entries `forward.needed`.
    """

    forward: Forward
    box: Box
    fixed: Floats | None
    scan: Scan | None
    scale: float | None
    baseline: Baseline
    noise: Noise
    moments: Moments
    solver: str
    default_bounds: bool
    given_sigma: Any
    many: bool  # Whether `MANY` curves share it.
    smoother: Smoother | None
    listed: bool  # Whether the fixed nodes are the user's own, and so perhaps no grid.

    def cut(self, values: Values) -> Values:
        """Arrays whose last axes have the data's shape, flat and at the needed entries."""
        forward = self.forward
        flat = values.reshape(*values.shape[: values.ndim - len(forward.shape)], forward.size)
        return flat if forward.needed is None else flat[..., forward.needed]

    @cached_property
    def nodes(self) -> Floats:
        """Where `raw` was taken."""
        if self.scan is not None:
            return self.box.nodes(lattice(self.scan.counts))
        assert self.fixed is not None
        return self.fixed

    @cached_property
    def raw(self) -> Values:
        """The model's columns at the fixed nodes, or on the scan."""
        return self.scan.columns if self.scan else self.forward.columns(self.nodes)

    @cached_property
    def is_complex(self) -> bool:
        """Whether the model is."""
        return not isinstance(self.forward, Factored) and self.raw.dtype.kind == "c"

    @cached_property
    def static(self) -> float:
        return static(self.scan) if self.scan else 0.0

    @cached_property
    def edges(self) -> list[Floats]:
        """For each axis, the values on both sides of the moments' jumps and kinks."""
        axes = range(len(self.box.log))
        return [
            find_cuts(self.moments.rows, self.box, a) if self.moments else np.empty(0) for a in axes
        ]

    def require_matching_kind(self, data: Values) -> None:
        if self.is_complex and data.dtype.kind != "c":
            raise TypeError("v must be complex, as the model is; pass real + 1j * imaginary")
        if self.noise.kind == "poisson" and data.dtype.kind == "c":
            raise TypeError("v must be real with noise='poisson'")

    def needs_phase(self, data: Values) -> bool:
        return data.dtype.kind == "c" and not self.is_complex

    def but(self, **changes: Any) -> "Setup":
        """The same model, with what it has computed, but with other noise or smoothing."""
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin

    def over_the_box(self) -> "Setup":
        """The same problem with adaptive nodes."""
        if self.scan:
            return self
        if (count := len(self.box.log)) > MOST_PARAMETERS:
            raise ValueError(
                f"bounds on a measure need a search of the whole box, which handles up to "
                f"{MOST_PARAMETERS} parameters, and this fit has {count}; use bootstrap"
            )
        forward, scan = _sampled(self.forward, self.box, None, self.baseline)
        return replace(self, forward=forward, fixed=None, scan=scan, many=False, smoother=None)


def checked_data(name: str, values: Any, batch_axes: int) -> Values:
    """A private copy, real or complex."""
    array = _checks.numeric(name, values)
    if array.ndim - batch_axes not in (1, 2) or not array.size:
        shapes = "(curves, n) or (curves, l, n)" if batch_axes else "(n,) or (l, n)"
        raise ValueError(
            f"{name} must have the shape {shapes} and not be empty; it has {array.shape}"
        )
    return np.array(array, complex if array.dtype.kind == "c" else float, order="C")


def require_usable(curve: Values) -> None:
    peak = np.abs(curve).max()
    if not math.isfinite(peak):
        _checks.require("v", curve, ~np.isinf(curve), "finite or NaN")
        if np.isnan(curve).all():
            raise ValueError("v must have a value that is not NaN")
        peak = np.nanmax(np.abs(curve))
    check_size("v", peak)


def prepare(
    model: Callable[..., Any], t: Any, seen: Bools, options: Options, curves: int = 1
) -> Setup:
    """Check the arguments and sample the model. `seen` has a curve's shape, and marks its data."""
    if not callable(model):
        raise TypeError(f"model must be a function model(t, *params), not {model!r}")
    t, shape = _matching_regressors(model, t, seen.shape), seen.shape
    needed = None if seen.all() else seen.ravel()
    smooth, listed = options.smoothing is not None, options.nodes is not None
    where = options.bounds, options.log, options.grid, options.nodes
    (box, fixed), smoother = checked_domain(model, t, seen, *where, smooth), None
    if smooth and fixed is not None:
        smoother = checked_smoother(options.smoothing, box, fixed, listed)
    scale = checked_scale(_default_scale(model) if options.scale is None else options.scale)
    noise = checked_noise(options.noise, options.sigma, shape, needed)
    baseline = checked_baseline(options.baseline, model, t, shape, noise.covariance is not None)
    moments = checked_moments(options.moments)
    solver = _checks.choice("solver", options.solver, SOLVERS)
    forward = Forward(model, t, shape, bool(options.vectorized), needed)
    forward, scan = _sampled(forward, box, fixed, baseline)
    setup = Setup(
        *(forward, box, fixed, scan, scale, baseline, noise.restricted(forward.needed), moments),
        solver=solver,
        default_bounds=options.bounds is None and not listed,
        given_sigma=noise.given(shape),
        many=curves >= MANY,
        smoother=smoother,
        listed=listed,
    )
    if not setup.is_complex and (baseline.terms.dtype.kind == "c" or baseline.offset.imag):
        raise TypeError("baseline must be real, as the model is")
    if not isinstance(forward, Factored):
        values = setup.raw.view(float)
        check_size("the model's values", max(values.max(), -values.min()))
    if moments:
        moments.require_feasible(setup.nodes)
    return setup


def _matching_regressors(model: Callable[..., Any], t: Any, shape: tuple[int, ...]) -> Regressors:
    t = checked_regressors(t)
    shapes = [part.shape for part in t] if isinstance(t, tuple) else [t.shape]
    given = " and ".join(map(str, shapes))
    if isinstance(model, Separable):
        t = tuple(t) if isinstance(t, tuple) or t.ndim == 2 else (t,)
        if len(shape) != 2 or [part.shape for part in t] != [shape[:1], shape[1:]]:
            raise ValueError(
                "a separable model needs t = (t1, t2) and v of shape (len(t1), len(t2)); "
                f"t has {given}, and v has {shape}"
            )
    elif shape[1:] == (1,) and shapes in ([shape], [shape[:1]]) and shape[0] > 1:
        raise ValueError(f"t and v must be flat, not columns of shape {shape}; use ravel")
    elif shapes == [shape[:1]] != [shape[-1:]]:
        raise ValueError(
            f"t must run along the last axis of v, whose shape is {shape}; pass v.T if the model "
            f"returns {shape[1]} quantities. {several_curves(shape[1], 'v.T')}"
        )
    elif isinstance(model, Relaxation) and (len(shape) > 1 or shapes != [shape]):
        raise ValueError(
            f"{model} needs t and v of one shape (n,), not {given} and {shape}"
            + f". {several_curves(shape[0])}" * (shapes == [shape[1:]])
        )
    elif any(s[-1:] != shape[-1:] or len(s) > 2 - isinstance(t, tuple) for s in shapes):
        raise ValueError(
            f"t must have the shape ({shape[-1]},) or (k, {shape[-1]}) to match v, whose shape is "
            f"{shape}; it has {given}"
        )
    return t


def _default_scale(model: Callable[..., Any]) -> Any:
    parts = (model.first, model.second) if isinstance(model, Separable) else (model,)
    return "fit" if any(isinstance(part, Relaxation) for part in parts) else 1.0


def _sampled(
    forward: Forward, box: Box, fixed: Floats | None, baseline: Baseline
) -> tuple[Forward, Scan | None]:
    """The model in the form that suits it, and its scan unless the nodes are fixed."""
    if isinstance(forward.model, Separable):
        forward = _factored(forward, forward.model, box, fixed, baseline)
    return forward, scan_box(forward, box) if fixed is None else None


def _factored(
    whole: Forward, model: Separable, box: Box, fixed: Floats | None, baseline: Baseline
) -> Factored:
    if len(box.log) <= model.split:
        raise ValueError(f"bounds must have a pair for each parameter of both factors of {model}")
    factors, sides = [], (slice(model.split), slice(model.split, None))
    for part, t, axes in zip((model.first, model.second), whole.t, sides, strict=True):
        free = own_terms(part if baseline.origin == "factors" else None, t)
        forward = Forward(part, t, t.shape, whole.vectorized, None)
        factors.append(factor(forward, axes, box, fixed, free))
    (first, second), only_own = factors, baseline.origin in ("factors", "number")
    return Factored(model, whole.t, whole.shape, whole.vectorized, None, first, second, only_own)
