"""One curve to fit."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fastest._cli.fit.columns import Columns
from fastest._cli.inputs import Source
from fastest._types import Floats, Ints


@dataclass(frozen=True)
class Curve:
    """The arrays for one fit, and where they came from."""

    source: Source
    columns: Columns
    lines: Ints  # Of each point
    t: Floats
    v: NDArray[Any]
    sigma: Floats | None
    t_unit: str
    conversions: list[str]  # What was done to the columns' values, as their names ask
    t0: float | None = None
    sweep: int = 0  # Counted from 1, if its columns hold several

    @property
    def name(self) -> str:
        return self.name_of(self.columns.v)

    @property
    def v_unit(self) -> str:
        return self.source.table.units[self.columns.v[0]]

    @property
    def title(self) -> str:
        sweep = f", sweep {self.sweep}" if self.sweep else ""
        return f"{self.source.name}, {self.listing(self.columns.v)}{sweep}"

    @property
    def roles(self) -> dict[str, list[int]]:
        return {role: found for role, found in self.columns._asdict().items() if found}

    def at(self, rows: Ints) -> Self:
        sigma = None if self.sigma is None else self.sigma[rows]
        return replace(
            self, lines=self.lines[rows], t=self.t[..., rows], v=self.v[rows], sigma=sigma
        )

    def peak(self) -> float:
        """The time of the greatest value, or of the greatest mean of replicates."""
        times, places = np.unique(self.t[np.isfinite(self.v)], return_inverse=True)
        sums = np.bincount(places, np.abs(self.v[np.isfinite(self.v)]))
        return float(times[np.argmax(sums / np.bincount(places))]) if times.size else 0.0

    def listing(self, columns: list[int]) -> str:
        kind = "row" if self.source.in_rows else "column"
        return f"{kind} {' and '.join(map(self.source.label, columns))}"

    def name_of(self, columns: list[int]) -> str:
        names = self.source.table.names
        return ", ".join(dict.fromkeys(names[k] or f"column {k + 1}" for k in columns))


def pooled(curves: list[Curve]) -> Curve:
    """Their points follow one another."""
    if len(curves) == 1:
        return curves[0]
    first, sigmas = curves[0], [curve.sigma for curve in curves if curve.sigma is not None]
    v = list(dict.fromkeys(k for curve in curves for k in curve.columns.v))
    imag = list(dict.fromkeys(k for curve in curves for k in curve.columns.imag))
    return replace(
        first,
        columns=first.columns._replace(v=v, imag=imag),
        lines=np.concatenate([curve.lines for curve in curves]),
        t=np.concatenate([curve.t for curve in curves], axis=-1),
        v=np.concatenate([curve.v for curve in curves]),
        sigma=np.concatenate(sigmas) if sigmas else None,
    )
