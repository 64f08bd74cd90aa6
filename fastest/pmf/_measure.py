"""Probability measures with finitely many atoms."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._kernels.search import count_at_most
from fastest._store import Stored
from fastest._types import EPS, Floats, Ints, Rng, Values

_ROUNDING = 4 * EPS  # Of a sum of weights
_FEW_KEYS = 1000  # A search for fewer is not worth loading a kernel.


@dataclass(frozen=True, eq=False, init=False)
class Measure(Stored, kind="pmf.Measure"):
    """The probability measure P = Σ_k weights[k] · δ(nodes[k]).

    Parameters
    ----------
    nodes : array_like, shape (M,) or (M, d)
        Values of one parameter, or of d. They keep their order, and may repeat.
    weights : array_like, shape (M,), optional
        Non-negative, and divided by their sum. By default equal: the law of a sample.

    Attributes
    ----------
    nodes, weights : ndarray
        Read-only copies.

    Examples
    --------
    >>> law = Measure([1.0, 3.0], [1, 3])
    >>> float(law.mean()), float(law.cdf(2.0))
    (2.5, 0.25)
    """

    nodes: Floats
    weights: Floats

    def __init__(self, nodes: ArrayLike, weights: ArrayLike | None = None) -> None:
        points = np.array(_checks.finite("nodes", nodes), order="C", ndmin=1)
        if points.ndim > 2 or points.size == 0:
            raise ValueError(
                f"nodes must have shape (M,) or (M, d), and not be empty; it has {points.shape}"
            )
        masses = np.ones(len(points)) if weights is None else weights
        self._hold(points, _probabilities(masses, len(points)))

    def mean(self) -> Any:
        """∫ θ dP.

        Returns
        -------
        float, or ndarray of shape (d,)

        Examples
        --------
        >>> Measure([[1.0, 10.0], [3.0, 20.0]]).mean()
        array([ 2., 15.])
        """
        return self.weights @ self.nodes

    def var(self) -> Any:
        """The variance of each parameter.

        Returns
        -------
        float, or ndarray of shape (d,)

        Examples
        --------
        >>> float(Measure([1.0, 3.0]).var())
        1.0
        """
        return self.weights @ (self.nodes - self.mean()) ** 2

    def cov(self) -> Floats:
        """The covariance matrix.

        Returns
        -------
        ndarray, shape (d, d)
            (1, 1) for one parameter.

        Examples
        --------
        >>> Measure([[1.0, 10.0], [3.0, 20.0]]).cov().round(6)
        array([[ 1.,  5.],
               [ 5., 25.]])
        """
        spread = (self._columns.T - self.mean()) * np.sqrt(self.weights)[:, None]
        return spread.T @ spread

    def expect(self, g: Callable[..., ArrayLike]) -> Any:
        """∫ g dP.

        Parameters
        ----------
        g : callable
            `g(*params)` gets one array for each parameter, at the nodes that carry mass, and
            returns values with those nodes on the last axis. A one-argument ufunc such as `np.log`
            acts on every parameter.

        Returns
        -------
        float, or ndarray if g has several values at each node

        Examples
        --------
        >>> float(Measure([1.0, 3.0], [1, 3]).expect(lambda x: x > 2))
        0.75
        """
        columns, weights = self._atoms
        return evaluate("g", g, columns.copy()) @ weights

    def map(self, f: Callable[..., ArrayLike]) -> "Measure":
        """The law of f(θ).

        Parameters
        ----------
        f : callable
            `f(*params)` gets one array of shape (M,) for each parameter, and returns one such array
            or a tuple of them. A one-argument ufunc such as `np.log` acts on every parameter.

        Returns
        -------
        Measure
            Nodes without mass are left out if f is not finite there.

        Examples
        --------
        >>> Measure([1.0, 4.0]).map(lambda rate: 1 / rate).nodes
        array([1.  , 0.25])
        """
        with np.errstate(all="ignore"):
            values = _checks.floats("the result of f", evaluate("f", f, self._columns.copy()))
        if values.ndim > 2 or values.size == 0:
            raise ValueError(f"f must return one array or a tuple of them, not {values.shape}")
        if (finite := np.isfinite(values)).all():
            return object.__new__(Measure)._hold(values.T.copy(), self.weights)
        _checks.require("the result of f", values, finite | (self.weights == 0), "finite")
        kept = np.atleast_2d(finite).all(axis=0)
        return Measure(values.T[kept], self.weights[kept])

    def marginal(self, axis: int) -> "Measure":
        """The law of one parameter.

        Parameters
        ----------
        axis : int

        Returns
        -------
        Measure
            With its nodes sorted, and equal ones merged.

        Examples
        --------
        >>> Measure([[1.0, 10.0], [3.0, 10.0]]).marginal(1)
        Measure(nodes=[10.], weights=[1.])
        """
        column = self._columns[_checks.axis(axis, len(self._columns))]
        nodes, groups = np.unique(column, return_inverse=True)
        return Measure(nodes, np.bincount(groups, self.weights))

    def sample(self, size: int | tuple[int, ...], *, rng: Rng = None) -> Floats:
        """Independent draws.

        Parameters
        ----------
        size : int or tuple of int
        rng : optional
            Anything that `numpy.random.default_rng` takes.

        Returns
        -------
        ndarray
            Of shape `size`, plus a last axis if the nodes have one.

        Examples
        --------
        >>> Measure([1.0, 3.0], [0, 1]).sample(2, rng=0)
        array([3., 3.])
        """
        counts = size if isinstance(size, tuple | list) else (size,)
        shape = tuple(_checks.count("size", count, least=0) for count in counts)
        needed = 8 * (len(self._columns) + 2) * np.prod(shape, dtype=float)
        _checks.fits_in_memory("the sample", float(needed), "ask for a smaller size")
        chosen = _ranks(self._shares, _checks.generator(rng).random(shape))
        return self.nodes.take(chosen, axis=0)

    def cdf(self, x: ArrayLike) -> Any:
        """P(θ ≤ x), for one parameter.

        Parameters
        ----------
        x : array_like

        Returns
        -------
        float, or ndarray in the shape of x

        Examples
        --------
        >>> Measure([1.0, 3.0]).cdf([0, 1, 5])
        array([0. , 0.5, 1. ])
        """
        points = _checks.floats("x", x)
        nodes, levels = self._steps
        return np.where(np.isnan(points), np.nan, levels[_ranks(nodes, points)])[()]

    def ppf(self, q: ArrayLike) -> Any:
        """The least node with mass at which `cdf` reaches q.

        Parameters
        ----------
        q : array_like
            Between 0 and 1.

        Returns
        -------
        float, or ndarray in the shape of q

        Examples
        --------
        >>> Measure([1.0, 3.0]).ppf([0.5, 0.6])
        array([1., 3.])
        """
        shares = _checks.floats("q", q)
        _checks.require("q", shares, (shares >= 0) & (shares <= 1), "between 0 and 1")
        nodes, levels = self._steps
        # Eight weights of 0.1 reach 0.8, however their sum was rounded.
        first = _ranks(levels[1:], shares * (1 - _ROUNDING))
        return nodes[np.where(shares == 1, -1, first)]

    def table(self) -> dict[str, Floats]:
        """A row for each node, as `pandas.DataFrame` takes it.

        Returns
        -------
        dict of ndarray
            "node", or "node_0", "node_1", … for several parameters; and "weight".

        Examples
        --------
        >>> Measure([1.0, 3.0]).table()
        {'node': array([1., 3.]), 'weight': array([0.5, 0.5])}
        """
        count = len(self._columns)
        names = ["node"] if count == 1 else [f"node_{axis}" for axis in range(count)]
        return dict(zip(names, self._columns.copy(), strict=True), weight=self.weights.copy())

    def __repr__(self) -> str:
        nodes, weights = (
            " ".join(np.array2string(a, precision=4, threshold=16, separator=", ").split())
            for a in (self.nodes, self.weights)
        )
        return f"Measure(nodes={nodes}, weights={weights})"

    def _hold(self, nodes: Floats, weights: Floats) -> "Measure":
        """Keep checked arrays that no caller can write to."""
        nodes.flags.writeable = weights.flags.writeable = False
        vars(self).update(nodes=nodes, weights=weights)
        return self

    @property
    def _columns(self) -> Floats:
        """One row for each parameter."""
        return np.atleast_2d(self.nodes.T)

    @cached_property
    def _atoms(self) -> tuple[Floats, Floats]:
        """The columns that carry mass, and their weights."""
        held = self.weights > 0
        return self._columns.compress(held, axis=1), self.weights[held]

    @cached_property
    def _shares(self) -> Floats:
        """The mass up to each node, in the order given."""
        total = self.weights.cumsum()
        return total / total[-1]

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        """The sorted nodes that carry mass, and the CDF before the first and after each."""
        if len(self._columns) > 1:
            raise ValueError(
                f"cdf and ppf need one parameter, and this measure has {len(self._columns)}; "
                "take marginal(axis) first"
            )
        (nodes,), weights = self._atoms
        order = nodes.argsort()
        levels = np.append(0.0, _running_sum(weights[order]))
        return nodes[order], levels / levels[-1]


def _probabilities(weights: ArrayLike, count: int) -> Floats:
    masses = np.array(_checks.finite("weights", weights), ndmin=1)
    if masses.shape != (count,):
        raise ValueError(f"weights must have shape ({count},), one per node, not {masses.shape}")
    _checks.require("weights", masses, masses >= 0, "non-negative")
    largest = masses.max()
    if largest == 0:
        raise ValueError("weights must not all be zero")
    if largest <= 1 and abs(masses.sum() - 1) <= 4 * _ROUNDING:
        return masses  # Untouched, so that a copy of a measure has the same bits.
    masses /= largest  # Or the sum could overflow.
    return masses / masses.sum()


def _ranks(table: Floats, keys: Floats) -> Ints:
    """How many of the sorted entries are at most each key."""
    if keys.size < _FEW_KEYS:
        return table.searchsorted(keys, "right")
    out = np.zeros(keys.size, np.int64)
    count_at_most(table, keys.flatten(), out)
    return out.reshape(keys.shape)


def _running_sum(weights: Floats) -> Floats:
    """`cumsum` of probabilities, whose error does not grow with their number."""
    coarse = (weights + 2) - 2  # Multiples of 2⁻⁵¹, which add exactly.
    return np.maximum.accumulate(coarse.cumsum() + (weights - coarse).cumsum())


def evaluate(name: str, function: Callable[..., ArrayLike], columns: Floats) -> Values:
    """`function(*columns)`, as an array with the nodes on its last axis."""
    if not callable(function):
        raise TypeError(f"{name} must be a function of the parameters, not {function!r}")
    if isinstance(function, np.ufunc) and function.nin == 1 and len(columns) > 1:
        return function(columns)  # It would take a second parameter for `out`.
    try:
        result = function(*columns)
    except TypeError as error:
        error.add_note(f"{name} is called with {len(columns)} array(s), one for each parameter.")
        raise
    if isinstance(result, tuple | list):
        result = np.array(np.broadcast_arrays(*result))
    values = _checks.numeric(f"the result of {name}", result)
    count = columns.shape[1]
    if values.ndim and values.shape[-1] != count:
        raise ValueError(
            f"{name} must return values with the {count} nodes on their last axis, "
            f"not of shape {values.shape}"
        )
    return values if values.ndim else np.full(count, values)
