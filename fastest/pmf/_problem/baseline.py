"""What is added to the mixture: a known constant, or free linear terms."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastest import _checks
from fastest._store import Stored
from fastest._types import Bools, Floats, Values
from fastest.pmf._problem.whitening import LineWhitener, Whitener
from fastest.pmf.models._forward import Regressors
from fastest.pmf.models._model import Model, Shape


@dataclass(frozen=True, eq=False)
class Baseline(Stored, kind="pmf.baseline"):
    """offset + coefficients @ terms, over the flat data of this `shape`.

    `origin` says where the terms came from. For a separable model there may also be `lines`, free
    along one `axis`, whose coefficients follow the others.
    """

    shape: Shape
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

    def whitener(self, observed: Bools | None, spread: Floats | None, is_complex: bool) -> Whitener:
        """For data of which some are `observed`, or all."""
        terms = self.terms.astype(complex) if is_complex else self.terms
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

    def reported(self, coefficients: Floats) -> Values:
        """As `Fit.baseline` has it."""
        if self.origin == "factors":
            return self.values(coefficients).reshape(*coefficients.shape[:-1], *self.shape)
        if self.origin == "number":
            return np.full(coefficients.shape[:-1], self.offset)[()]
        return coefficients.T[0] if self.origin == "constant" else coefficients

    def elsewhere(self, model: Model, t: Regressors, coefficients: Floats) -> Values:
        """At other regressors than the data's."""
        if self.origin == "model" and not isinstance(t, tuple):
            return (coefficients @ model.default_terms(t.ravel())[0]).reshape(t.shape)
        if self.origin in ("number", "constant"):
            return self.reported(coefficients)
        raise ValueError("t must be the data's own: the fitted baseline is not known elsewhere")


def checked_baseline(baseline: Any, own: list[Values], shape: Shape, dense: bool) -> Baseline:
    """`own` has the model's default terms. `dense` rules out `lines`."""
    size = math.prod(shape)
    if baseline is None and any(map(len, own)):
        if len(own) > 1:
            return _of_factors(own, dense)
        return Baseline(shape, own[0], "constant" if len(own[0]) == 1 else "model")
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


def _of_factors(terms: list[Floats], dense: bool) -> Baseline:
    """Each factor's terms are free along its axis. The more numerous kind is kept as `lines`."""
    shape = terms[0].shape[1], terms[1].shape[1]
    counts = [len(terms[axis]) * shape[1 - axis] for axis in (0, 1)]

    def spelt_out(axis: int) -> Values:
        each = np.eye(shape[1 - axis]) if counts[axis] else np.empty((0, shape[1 - axis]))
        return np.kron(each, terms[1]) if axis else np.kron(terms[0], each)

    if dense:
        return Baseline(shape, np.vstack([spelt_out(0), spelt_out(1)]), "factors")
    axis = counts.index(max(counts))
    return Baseline(shape, spelt_out(1 - axis), "factors", lines=terms[axis], axis=axis)
