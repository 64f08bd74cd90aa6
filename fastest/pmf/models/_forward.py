"""Calling a model at many nodes, and checking what it returns."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from fastest import _checks
from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf.models._signature import parameter_names

Regressors: TypeAlias = Floats | tuple[Floats, ...]

_BLOCK = 1 << 20  # Values asked for in one call, which bounds the model's own temporaries.
_LEAST_NODES = 64  # In a block, so that long curves do not cost a call for each node.
# Threads that the user did not ask for hold this while they call a model that may keep state.
TURN: ContextVar[AbstractContextManager[object] | None] = ContextVar("turn", default=None)


class Whitening(Protocol):
    """A linear map of flat data. It is `uniform` if it gives all of them the same weight."""

    uniform: bool

    def __call__(self, values: Values) -> Floats: ...


class Unformed(Protocol):
    """Columns that are formed only when asked for."""

    def take(self, index: Ints | slice) -> Floats: ...
    def correlations(self, vector: Floats) -> Floats: ...
    def squares(self) -> Floats: ...


class Reduction(NamedTuple):
    """Linear maps of a model's columns, and of data, to where the misfit is a plain distance."""

    columns: Callable[[Values], Floats]
    targets: Callable[[Values], Floats]


class Sampling(NamedTuple):
    """How a fit will use a model."""

    vectorized: bool
    parameters: int
    # Columns that span all that a factor can give, from the factor and the axes of its parameters
    span: Callable[["Forward", slice], Values]
    own_terms: bool  # Whether the baseline has the model's default terms,
    other_terms: bool  # and whether it has any others.


@dataclass(frozen=True, eq=False)
class Forward:
    """A model at fixed regressors and nuisance parameters. `seen` has the shape of its values."""

    function: Callable[..., Any]
    t: Regressors
    seen: Bools
    nuisance: Mapping[str, float]
    vectorized: bool
    thread_safe: bool

    # Whether columns are coordinates in a basis, which leaves out a part of the data.
    reduced: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """The length of a column."""
        return self.seen.size

    def columns(self, nodes: Floats) -> Values:
        """A row for each of the (M, d) nodes: its flat values, with 0 where none was seen."""
        block = max(_BLOCK // self.seen.size, _LEAST_NODES)
        first = self._finite(nodes[:block])
        if len(nodes) <= block:
            return first
        _checks.fits_in_memory(
            f"the model's values at {len(nodes):,} nodes",
            3.0 * len(nodes) * first[0].nbytes,
            "use fewer nodes, or adaptive ones",
        )
        columns = np.empty((len(nodes), first.shape[1]), first.dtype)
        columns[:block] = first
        for start in range(block, len(nodes), block):
            columns[start : start + block] = self._finite(nodes[start : start + block])
        return columns

    def unformed(self, nodes: Floats) -> Unformed | None:
        """The same columns, if they can be used without forming them all."""
        return None

    def samples(self, nodes: Floats, columns: Callable[[], Values]) -> list[Values]:
        """Tables of the function's own values, which determine the `columns` at these nodes."""
        return [columns()]

    def mixtures(self, nodes: Floats, weights: Floats, columns: Values, starts: Ints) -> Values:
        """Σ weight · model, flat, for each run of atoms that begins at one of `starts`."""
        if len(starts) == 1:  # Without a second copy of what may be very long columns
            return (weights @ columns)[None]
        return np.add.reduceat(weights[:, None] * columns, starts)

    def reduction(self, whitening: Whitening) -> Reduction:
        return Reduction(whitening, whitening)

    def predict(self, t: Regressors, nodes: Floats, weights: Floats) -> Values:
        """Σ weight · model at any regressors."""
        return self.values(t, nodes) @ weights

    def values(self, t: Regressors, nodes: Floats) -> Values:
        """The model at any regressors, with a last axis of nodes."""
        if self.vectorized:
            return self._call(t, nodes.T.copy())
        return np.stack([self._call(t, node).copy() for node in nodes], axis=-1)

    def _finite(self, nodes: Floats) -> Values:
        with (None if self.thread_safe else TURN.get()) or nullcontext():
            if self.vectorized:
                columns = self._checked_call(nodes.T.copy()).reshape(-1, len(nodes)).T
            else:
                columns = np.array([self._checked_call(node).flatten() for node in nodes])
            # A model may reuse its output, so that must be copied even if it has the right layout.
            columns = np.array(columns, complex if columns.dtype.kind == "c" else float, order="C")
        if not self.seen.all():
            columns[:, ~self.seen.ravel()] = 0.0
        if not (finite := np.isfinite(columns)).all():
            row, entry = np.unravel_index(finite.argmin(), finite.shape)
            raise ValueError(
                f"model returned {columns[row, entry]} at {self._describe(nodes[row])}; "
                "choose bounds or nodes on which it is finite"
            )
        return columns

    def _checked_call(self, params: Floats) -> Values:
        """At the data's regressors, for parameters of shape (d, M), or (d,) for one node."""
        values, shape = self._call(self.t, params), (*self.seen.shape, *params.shape[1:])
        if values.shape == shape:
            return values
        rule = "the shape of v" + " and a last axis of nodes" * self.vectorized
        if self.seen.ndim == 2 and values.shape == shape[1:]:
            rule += f". {several_curves(shape[0])}"
        elif np.ndim(self.t[0]) and values.shape == (len(self.t), *shape):
            rule += (
                f". It took the {len(self.t)} regressors for as many curves. If it accepts only "
                "one, call it from a function that unpacks t"
            )
        elif self.vectorized and (values.ndim < len(shape) or values.shape[-1] != shape[-1]):
            rule += "; for one node at a time, pass `vectorized=False`"
        node = params.reshape(len(params), -1)[:, 0]
        raise ValueError(
            f"model returned shape {values.shape} in the call with {self._describe(node)}, "
            f"but must return {shape}: {rule}"
        )

    def _call(self, t: Regressors, params: Floats) -> Values:
        """The model gets copies, so that it may change its arguments."""
        index: Any = (..., np.newaxis) if self.vectorized else ...
        copies = (
            tuple(part[index].copy() for part in t) if isinstance(t, tuple) else t[index].copy()
        )
        try:
            with np.errstate(all="ignore"):  # Values that are not finite get a better message.
                values = self.function(copies, *params, **self.nuisance)
        except (TypeError, ValueError) as error:
            self._require_arguments(len(params))
            if self.vectorized:
                error.add_note("If it takes one node at a time, pass `vectorized=False`.")
            raise
        return _checks.numeric("the model's result", values)

    def _require_arguments(self, count: int) -> None:
        try:
            signature = inspect.signature(self.function)
        except (TypeError, ValueError):
            return
        try:
            signature.bind(*[None] * (1 + count), **self.nuisance)
        except TypeError as error:
            raise ValueError(
                f"bounds or nodes describe {count} parameter(s), but the model takes "
                f"({', '.join(signature.parameters)}); give one (low, high) pair for each after t, "
                f"and any keyword in `nuisance` ({error})"
            ) from None

    def _describe(self, node: Floats) -> str:
        pairs = zip(parameter_names(self.function, len(node)), node, strict=True)
        return ", ".join(f"{name}={value:.6g}" for name, value in (*pairs, *self.nuisance.items()))


def several_curves(rows: int, v: str = "v") -> str:
    """Advice for data that have several rows where the model has one."""
    return (
        f"To pool replicates, pass np.tile(t, {rows}) and {v}.ravel(); to fit each on its own, "
        f"pass {v} to fit_many"
    )


def checked_regressors(t: Any) -> Regressors:
    """A private copy of t. A sequence of arrays stays a tuple."""
    if isinstance(t, tuple | list) and len(t) and np.ndim(t[0]):
        return tuple(_checks.finite(f"t[{k}]", part).copy() for k, part in enumerate(t))
    return _checks.finite("t", t).copy()
