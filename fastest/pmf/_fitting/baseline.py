"""What is added to the mixture: a known constant, or free linear terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats
from fastest.pmf._fitting.forward import Regressors, Values
from fastest.pmf._fitting.whitening import LineWhitener, Whitener
from fastest.pmf.models._relaxation import Relaxation
from fastest.pmf.models._separable import Separable


@dataclass(frozen=True)
class Baseline:
    """offset + coefficients @ terms, over the flat data of this `shape`.

    `origin` says where the terms came from. For a separable model there may also be `lines`, free
    along one `axis`, whose coefficients follow the others.
    """

    shape: tuple[int, ...]
    terms: Values
    origin: Literal["number", "constant", "model", "factors", "array"]
    offset: complex = 0.0
    lines: Floats | None = None
    axis: int = 0

    @property
    def count(self) -> int:
        """How many coefficients there are."""
        own = 0 if self.lines is None else len(self.lines) * self.shape[1 - self.axis]
        return len(self.terms) + own

    def whitener(self, needed: Bools | None, observed: Bools | None, spread: Any) -> Whitener:
        """For data at the `needed` entries, of which some are `observed`."""
        terms = self.terms if needed is None else self.terms[:, needed]
        if self.lines is None:
            return Whitener(observed, spread, terms)
        seen = np.ones(self.shape, bool) if observed is None else observed.reshape(self.shape)
        return LineWhitener(seen, spread, terms, self.lines, self.axis)

    def values(self, coefficients: Floats) -> Values:
        """At every entry of the data; `coefficients` may have leading axes."""
        shared, lead = len(self.terms), coefficients.shape[:-1]
        values = coefficients[..., :shared] @ self.terms + self.offset
        if self.lines is None:
            return values
        own = coefficients[..., shared:].reshape(*lead, -1, len(self.lines)) @ self.lines
        return values + (own if self.axis else own.swapaxes(-1, -2)).reshape(*lead, -1)

    def reported(self, coefficients: Floats) -> Any:
        """As `Fit.baseline` has it."""
        if self.origin == "factors":
            return self.values(coefficients).reshape(*coefficients.shape[:-1], *self.shape)
        if self.origin == "number":
            return np.full(coefficients.shape[:-1], self.offset)[()]
        return coefficients.T[0] if self.origin == "constant" else coefficients

    def elsewhere(self, model: Any, t: Regressors, coefficients: Floats) -> Any:
        """At other regressors than the data's."""
        if self.origin == "model" and not isinstance(t, tuple):
            return (coefficients @ model.free_terms(t.ravel())).reshape(t.shape)
        if self.origin in ("number", "constant"):
            return self.reported(coefficients)
        raise ValueError("t must be the data's own: the fitted baseline is not known elsewhere")


def checked_baseline(
    baseline: Any, model: Callable[..., Any], t: Regressors, shape: tuple[int, ...], dense: bool
) -> Baseline:
    """`dense` rules out `lines`."""
    size = math.prod(shape)
    if baseline is None and isinstance(model, Separable):
        return _of_factors([own_terms(model.first, t[0]), own_terms(model.second, t[1])], dense)
    if baseline is None and isinstance(model, Relaxation):
        terms = own_terms(model, t)
        origin: Any = ("number", "constant", "model")[min(len(terms), 2)]
        return Baseline(shape, terms, origin)
    if isinstance(baseline, str) or baseline is True:
        if baseline != "fit":
            raise ValueError(f"baseline must be a number, 'fit' or an array, not {baseline!r}")
        return Baseline(shape, np.ones((1, size)), "constant")
    array = _checks.numeric("baseline", 0.0 if baseline is None else baseline)
    array = array.astype(complex if array.dtype.kind == "c" else float)
    _checks.require("baseline", array, np.isfinite(array), "finite")
    if not array.ndim:
        return Baseline(shape, np.empty((0, size)), "number", array.item())
    if array.shape[:-1] not in (shape, shape[-1:], (size,)):
        raise ValueError(
            f"baseline must have a column for each free term, shape ({shape[-1]}, k), not "
            f"{array.shape}; subtract a known curve from v instead"
        )
    if array.shape[:-1] == shape[-1:]:
        array = np.broadcast_to(array, (*shape, array.shape[-1]))
    return Baseline(shape, array.reshape(size, -1).T.copy(), "array")


def own_terms(model: object, t: Any) -> Values:
    """The model's default free terms, (k, n)."""
    return model.free_terms(t) if isinstance(model, Relaxation) else np.empty((0, len(t)))


def _of_factors(terms: list[Floats], dense: bool) -> Baseline:
    """Each factor's terms are free along its axis. The more numerous kind is kept as `lines`."""
    shape = terms[0].shape[1], terms[1].shape[1]
    counts = [len(terms[axis]) * shape[1 - axis] for axis in (0, 1)]
    if not any(counts):
        return Baseline(shape, np.empty((0, shape[0] * shape[1])), "number")

    def spelt_out(axis: int) -> Values:
        each = np.eye(shape[1 - axis]) if counts[axis] else np.empty((0, shape[1 - axis]))
        return np.kron(each, terms[1]) if axis else np.kron(terms[0], each)

    if dense:
        return Baseline(shape, np.vstack([spelt_out(0), spelt_out(1)]), "factors")
    axis = counts.index(max(counts))
    return Baseline(shape, spelt_out(1 - axis), "factors", lines=terms[axis], axis=axis)
