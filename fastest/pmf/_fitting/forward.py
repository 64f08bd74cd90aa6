"""Calling a model at many nodes, and checking what it returns."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastest import _checks
from fastest._types import Bools, Floats
from fastest.pmf.models._signature import parameter_names

Regressors: TypeAlias = Floats | tuple[Floats, ...]
Values: TypeAlias = NDArray[Any]  # Real or complex.

_BLOCK = 1 << 20  # Values asked for in one call, which bounds the model's own temporaries.
# Threads that the user did not ask for hold this while they call a model, which may keep state.
TURN: ContextVar[AbstractContextManager[Any] | None] = ContextVar("turn", default=None)


class Reduction(NamedTuple):
    """Linear maps of a model's columns, and of data, to where the misfit is a plain distance."""

    columns: Callable[[Values], Floats]
    targets: Callable[[Values], Floats]


@dataclass(frozen=True)
class Forward:
    """A model at fixed regressors, where it returns `shape` values for each node.

    Only the flat entries in `needed` are kept, or all if that is None.
    """

    model: Callable[..., Any]
    t: Regressors
    shape: tuple[int, ...]
    vectorized: bool
    needed: Bools | None

    def columns(self, nodes: Floats) -> Values:
        """One row for each of the (M, d) nodes, in coordinates that are linear in the values."""
        block = max(_BLOCK // self.size, 64)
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

    def mixture(self, nodes: Floats, weights: Floats, columns: Values) -> Values:
        """Σ weight · model at the needed entries, given the nodes' `columns`."""
        return weights @ columns

    def reduction(self, whitener: Callable[[Values], Floats]) -> Reduction:
        return Reduction(whitener, whitener)

    def predict(self, t: Regressors, nodes: Floats, weights: Floats) -> Values:
        """Σ weight · model at any regressors."""
        return self.values(t, nodes) @ weights

    def values(self, t: Regressors, nodes: Floats) -> Values:
        """The model at any regressors, with a last axis of nodes."""
        if self.vectorized:
            return _call(self.model, t, nodes.T.copy(), np.newaxis)
        return np.stack([_call(self.model, t, node).copy() for node in nodes], axis=-1)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def names(self, count: int) -> tuple[str, ...]:
        """The parameters' names: the model's own if its signature has them."""
        names = parameter_names(self.model, count)
        if len(names) == count:
            return names
        return ("θ",) if count == 1 else tuple(f"θ{axis + 1}" for axis in range(count))

    def _copied(self, nodes: Floats) -> Values:
        if self.vectorized:
            values = _call(self.model, self.t, nodes.T.copy(), np.newaxis)
            self._require_shape(values, (*self.shape, len(nodes)), nodes[0])
            columns = values.reshape(-1, len(nodes)).T
        else:
            columns = np.array([self._at(node) for node in nodes])
        if self.needed is not None:
            columns = columns[:, self.needed]
        # A model may reuse its output, so that must be copied even if it has the right layout.
        return np.array(columns, complex if columns.dtype.kind == "c" else float, order="C")

    def _finite(self, nodes: Floats) -> Values:
        ours = type(self.model).__module__.startswith("fastest.")
        with (None if ours else TURN.get()) or nullcontext():
            columns = self._copied(nodes)
        if not (finite := np.isfinite(columns)).all():
            row, entry = np.unravel_index(finite.argmin(), finite.shape)
            raise ValueError(
                f"model returned {columns[row, entry]} at {self._describe(nodes[row])}; "
                "choose bounds or nodes on which it is finite"
            )
        return columns

    def _at(self, node: Floats) -> Values:
        values = _call(self.model, self.t, node)
        self._require_shape(values, self.shape, node)
        return values.flatten()

    def _require_shape(self, values: Values, shape: tuple[int, ...], node: Floats) -> None:
        if values.shape == shape:
            return
        rule = "the shape of v" + " and a last axis of nodes" * self.vectorized
        if len(self.shape) == 2 and values.shape == shape[1:]:
            rule += f". {several_curves(self.shape[0])}"
        elif np.ndim(self.t[0]) and values.shape == (len(self.t), *shape):
            rule += (
                f". It took the {len(self.t)} regressors for as many curves. If it accepts only "
                "one, call it from a function that unpacks t"
            )
        elif self.vectorized and (values.ndim < len(shape) or values.shape[-1] != shape[-1]):
            rule += "; for one node at a time, pass vectorized=False"
        raise ValueError(
            f"model returned shape {values.shape} in the call with {self._describe(node)}, "
            f"but must return {shape}: {rule}"
        )

    def _describe(self, node: Floats) -> str:
        pairs = zip(self.names(len(node)), node, strict=True)
        return ", ".join(f"{name}={value:.6g}" for name, value in pairs)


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


def _call(model: Callable[..., Any], t: Regressors, params: Any, *last: None) -> Values:
    """The model's values. It gets copies, so that it may change its arguments."""
    index = (..., *last)
    regressors = (
        tuple(part[index].copy() for part in t) if isinstance(t, tuple) else t[index].copy()
    )
    try:
        with np.errstate(all="ignore"):  # Values that are not finite get a better message.
            values = model(regressors, *params)
    except (TypeError, ValueError) as error:
        _require_arity(model, len(params))
        if last:
            error.add_note("The model was given many nodes at once; see the option `vectorized`.")
        raise
    return _checks.numeric("the model's result", values)


def _require_arity(model: Callable[..., Any], count: int) -> None:
    if taken := _checks.other_arguments(model, 1 + count):
        raise ValueError(
            f"bounds or nodes describe {count} parameter(s), but the model takes "
            f"{taken}; give one (low, high) pair for each after t"
        ) from None
