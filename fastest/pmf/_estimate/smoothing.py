"""What a fit reports about its smoothing."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fastest._kernels.fit.weight_search import MOST_PILOTS
from fastest._store import Stored
from fastest._types import Floats


@dataclass(frozen=True, eq=False)
class Smoothing(Stored, kind="pmf.Smoothing"):
    """How a fit was smoothed.

    Attributes
    ----------
    weight : float
        The weight on the density's roughness, as given or as chosen.
    freedom : float
        How many parameters the data determine at that weight.
    weights, criterion : ndarray, shape (k,)
        The weights that were tried, in increasing order, and the criterion at each:
        (RSS/n) / (1 − freedom/n)³ in the whitened data. `weight` is where it is least, of
        those that leave no more residual than noise could.

    Examples
    --------
    >>> from fastest import pmf
    >>> t = np.linspace(0.1, 20, 50)
    >>> v = 1 / (1 + t) + 1e-3 * np.random.default_rng(0).standard_normal(50)
    >>> found = pmf.fit(pmf.models.decay, t, v, (0.05, 500), smoothing="auto").smoothing
    >>> bool(found.weight == found.weights[found.criterion.argmin()])
    True
    """

    weight: float
    freedom: float
    weights: Floats
    criterion: Floats

    def table(self) -> dict[str, Floats]:
        """A row for each weight that was tried, as `pandas.DataFrame` takes it.

        Returns
        -------
        dict of ndarray
            The columns "weight" and "criterion".

        Examples
        --------
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 20, 50)
        >>> v = 1 / (1 + t) + 1e-3 * np.random.default_rng(0).standard_normal(50)
        >>> fit = pmf.fit(pmf.models.decay, t, v, (0.05, 500), smoothing=0.01)
        >>> fit.smoothing.table()["weight"]
        array([0.01])
        """
        return {"weight": self.weights.copy(), "criterion": self.criterion.copy()}

    def __repr__(self) -> str:
        tried = f", the best of {len(self.weights)} tried" if len(self.weights) > 1 else ""
        return f"Smoothing(weight={self.weight:.3g}{tried}, freedom={self.freedom:.3g})"


def packed_width(option: float | Literal["auto"] | None) -> int:
    if option is None:
        return 0
    return 2 + 2 * (MOST_PILOTS if option == "auto" else 1)


def packed(smoothing: Smoothing, width: int) -> Floats:
    """As a row of numbers, which is how a batch holds it. The weight comes first."""
    row = np.full((width // 2, 2), np.nan)
    row[0] = smoothing.weight, smoothing.freedom
    row[1 : 1 + len(smoothing.weights)].T[:] = smoothing.weights, smoothing.criterion
    return row.ravel()


def unpacked(row: Floats) -> Smoothing:
    pairs = row[~np.isnan(row)].reshape(-1, 2)
    return Smoothing(float(row[0]), float(row[1]), pairs[1:, 0], pairs[1:, 1])
