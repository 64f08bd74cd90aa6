"""From the data's own space to one with white noise and no free linear terms."""

import numpy as np

from fastest._types import Bools, Floats, Values

_EXPLAINED = 1e-12  # If the free terms leave a smaller share of a vector, that is rounding error.


class Whitener:
    """Deletes what was not observed, divides by the noise, and projects the free terms out.

    `spread` is None, a standard deviation for each value, or their covariance; `terms` has a row
    for each free term. Values are flat, on the last axis. A complex one becomes two real ones.
    `freedom` is the dimension of what is left.
    """

    def __init__(self, observed: Bools | None, spread: Floats | None, terms: Values) -> None:
        self.observed = observed
        self.uniform = observed is None and spread is None
        self._factor = None if spread is None else _factor(spread, observed)
        self._terms = terms
        self.rank = 0
        if len(terms):
            self._basis, self._inverse = _orthonormal(self._prepare(terms))
            self.rank = len(self._basis)
        count = terms.shape[1] if observed is None else int(observed.sum())
        self.freedom = count * (2 if terms.dtype.kind == "c" else 1) - self.rank

    def __call__(self, values: Values) -> Floats:
        white = self._prepare(values)
        if not self.rank:
            return white
        shares = white @ self._basis.T
        rest = shares @ self._basis
        np.subtract(white, rest, out=rest)
        # A fitted scale would blow up the rounding error of what the free terms explain.
        rest[np.vecdot(rest, rest) <= _EXPLAINED**2 * np.vecdot(shares, shares)] = 0.0
        return rest

    def coefficients(self, values: Values) -> Floats:
        """Those of the free terms that fit the values best."""
        if not self.rank:
            return np.zeros((*values.shape[:-1], len(self._terms)))
        return self._prepare(values) @ self._inverse

    def weigh(self, values: Values) -> Floats:
        """The observed values over their noise, with nothing projected out."""
        values = self._without_gaps(values)
        if self._factor is not None:
            values = _divided(values, self._factor)
        return np.ascontiguousarray(values).view(float)

    def _without_gaps(self, values: Values) -> Values:
        # Indexing by the mask would give the transposed layout, at ten times the cost.
        return values if self.observed is None else values.compress(self.observed, axis=-1)

    def _prepare(self, values: Values) -> Floats:
        """What `terms` are fitted to."""
        return self.weigh(values)


class LineWhitener(Whitener):
    """For (n1, n2) data with independent noise, and with `lines` (k, n) free along one `axis`.

    Each line has its own k coefficients, so they are projected out line by line. They follow those
    of `terms`.
    """

    def __init__(
        self, observed: Bools, spread: Floats | None, terms: Values, lines: Floats, axis: int
    ) -> None:
        self._shape, self._axis = observed.shape, axis
        weights = observed / (1.0 if spread is None else spread.reshape(observed.shape))
        self._weights = np.where(observed, weights, 0.0)
        self._weighted = self._by_line(self._weights.ravel())[:, None, :] * lines
        self._solvers = np.linalg.pinv(self._weighted)
        super().__init__(observed.ravel(), spread, terms)
        self.uniform = spread is None and bool(observed.all())
        self.freedom -= round(float(np.einsum("lkn,lnk->", self._weighted, self._solvers)))

    def coefficients(self, values: Values) -> Floats:
        shared = super().coefficients(values)
        own = self._own(self._scaled(values - shared @ self._terms))
        return np.concatenate([shared, own.reshape(*values.shape[:-1], -1)], axis=-1)

    def _prepare(self, values: Values) -> Floats:
        scaled = self._scaled(values)
        scaled -= np.einsum("...lk,lkn->...ln", self._own(scaled), self._weighted)
        return self._without_gaps(self._flat(scaled))

    def _scaled(self, values: Values) -> Floats:
        weights = self._weights.ravel()
        return self._by_line(np.where(weights > 0, values, 0.0) * weights)

    def _own(self, scaled: Floats) -> Floats:
        return np.einsum("...ln,lnk->...lk", scaled, self._solvers)

    def _by_line(self, values: Values) -> Floats:
        grid = values.reshape(*values.shape[:-1], *self._shape)
        return grid if self._axis else grid.swapaxes(-1, -2)

    def _flat(self, lines: Floats) -> Floats:
        return (lines if self._axis else lines.swapaxes(-1, -2)).reshape(*lines.shape[:-2], -1)


def _factor(spread: Floats, observed: Bools | None) -> Floats:
    """For the observed values: the reciprocal of each one's noise, or Cholesky's lower factor."""
    if spread.ndim == 1:
        return 1 / (spread if observed is None else spread[observed])
    from scipy.linalg import cholesky

    covariance = spread if observed is None else spread[np.ix_(observed, observed)]
    try:
        return cholesky(covariance.T, lower=True, check_finite=False)
    except np.linalg.LinAlgError:
        raise ValueError("noise must be a positive definite covariance matrix") from None


def _divided(values: Values, factor: Floats) -> Values:
    if factor.ndim == 1:
        return values * factor
    if values.dtype.kind == "c":  # SciPy would copy the factor.
        return _divided(values.real, factor) + 1j * _divided(values.imag, factor)
    from scipy.linalg import solve_triangular

    return solve_triangular(factor, values.T, lower=True, check_finite=False).T


def _orthonormal(terms: Floats) -> tuple[Floats, Floats]:
    """A basis of the rows' span, and their pseudo-inverse. Their units do not matter."""
    sizes = np.abs(terms).max(axis=1, keepdims=True)
    sizes[sizes == 0] = 1.0
    left, values, right = np.linalg.svd(terms / sizes, full_matrices=False)
    kept = values > _EXPLAINED * values[0]
    return right[kept], right[kept].T @ (left[:, kept] / values[kept] / sizes).T
