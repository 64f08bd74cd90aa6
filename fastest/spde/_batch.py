"""Running the kernels over many posteriors: in chunks, on all cores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest._kernels.posterior import distribution
from fastest._kernels.posterior.quadrature import workspace
from fastest._run import in_threads
from fastest._types import Floats
from fastest.spde._prior import Prior

# Posteriors, or points, in one call of a kernel: a few milliseconds of work.
_CHUNK = 2**12


@dataclass(frozen=True)
class Batch:
    """A row of posteriors under one prior."""

    prior: Prior
    mle: Floats
    information: Floats

    def __len__(self) -> int:
        return self.mle.size

    def __getitem__(self, rows: Any) -> "Batch":
        return Batch(self.prior, self.mle[rows], self.information[rows])

    def mean_and_var(self) -> Floats:
        """Shape (n, 2)."""
        return self.run(distribution.mean_and_var, np.empty((len(self), 2)))

    def at(self, what: int, points: Any) -> Floats:
        """One of `distribution.at_points`' functions, at points of shape (m,) or (n, m)."""
        points = np.broadcast_to(points, (len(self), np.shape(points)[-1]))
        out, chunk = np.empty(points.shape), _CHUNK * (1 if points.shape[1] < 64 else 8)
        return self.run(distribution.at_points, out, what, points=points, chunk=chunk)

    def run(
        self,
        kernel: Callable[..., float],
        out: Floats,
        *extras: Any,
        points: Floats | None = None,
        chunk: int = _CHUNK,
    ) -> Floats:
        """Fill `out` in chunks, each of whole rows or of a part of one row."""
        table, rules = self.prior.table, self.prior.rules
        width = 1 if points is None else max(points.shape[1], 1)
        height, slices = max(chunk // width, 1), -(-width // chunk)
        failures: dict[int, float] = {}

        def work(task: int, _: int) -> None:
            row, column = divmod(task, slices)
            rows = slice(row * height, (row + 1) * height)
            cells = (
                (rows,) if points is None else (rows, slice(column * chunk, (column + 1) * chunk))
            )
            # Copies, so that the kernel sees one type of array and compiles once.
            inputs = [np.array(self.mle[rows]), np.array(self.information[rows]), out[cells]]
            inputs += [] if points is None else [np.array(points[cells], float, order="C")]
            if task < min(failures, default=math.inf):
                where = kernel(table, rules, workspace(len(table)), *inputs, *extras)
                if not math.isnan(where):
                    failures[task] = where

        in_threads(work, -(-len(self) // height) * slices, 1)
        if failures:
            raise ValueError(
                f"the posterior cannot be resolved near θ = {failures[min(failures)]:.6g}, where "
                "it has mass: there the prior is NaN, underflows, is not integrable or is too "
                "rough; return 0 outside its support, or pass a SciPy distribution, which has a "
                "logpdf"
            )
        return out
