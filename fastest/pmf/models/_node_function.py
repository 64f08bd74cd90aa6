"""An argument of `ode` that is either numbers, or a function of a node that gives them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats
from fastest.pmf.models._arguments import inf_padded

NodeFunction: TypeAlias = Callable[..., Any]

_ROUNDING = 1e-14  # NumPy's functions of an array and of a number may differ by this much.


def vector(name: str, values: ArrayLike) -> Floats:
    """A finite copy, with one axis."""
    result = np.array(_checks.finite(name, values), ndmin=1)
    if result.ndim > 1:
        raise ValueError(f"{name} must be a number or a list of them, not of shape {result.shape}")
    return result


def at_nodes(name: str, function: NodeFunction, theta: Floats) -> Floats:
    """The row `function(*node)` for each node, padded with inf.

    A function that takes arrays, and then agrees on the first and last nodes, is called only once.
    """
    first, last = (vector(name, function(*theta[k])) for k in (0, -1))
    with suppress(Exception), np.errstate(all="raise"):  # It may take only numbers.
        parts = function(*theta.T.copy())
        parts = [parts] if len(first) == 1 and not isinstance(parts, tuple | list) else parts
        rows = np.empty((len(theta), len(first)))
        for column, part in zip(rows.T, parts, strict=True):
            column[:] = part
        ends = np.array([first, last])
        agrees = np.abs(rows[[0, -1]] - ends) <= _ROUNDING * np.abs(ends)
        if agrees.all() and np.isfinite(rows).all():
            return rows
    return inf_padded([vector(name, function(*node)) for node in theta])
