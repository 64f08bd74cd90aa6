"""Running the kernels over many posteriors: in chunks, on all cores."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest._kernels.posterior.distribution import MEAN_AND_VAR, at_points
from fastest._kernels.posterior.quadrature import workspace
from fastest._run import in_threads
from fastest._types import Floats
from fastest.spde._posterior.prior import Prior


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
        return self.at(MEAN_AND_VAR, np.zeros(2))

    def at(self, what: int, points: Floats) -> Floats:
        """One of `at_points`' functions, at points of shape (m,) or (n, m)."""
        width = points.shape[-1]
        return self.run(at_points, points, width, what, chunk=2**12 if width < 64 else 2**15)

    def run(
        self, kernel: Callable[..., float], points: Floats, width: int, *extras: Any, chunk: int
    ) -> Floats:
        """Shape (n, width). A call takes about `chunk` points: whole rows, or a part of one."""
        prior, out, count = self.prior, np.empty((len(self), width)), max(points.shape[-1], 1)
        per_call, slices = max(chunk // count, 1), -(-count // chunk)
        failures: dict[int, float] = {}

        def work(task: int, _: int) -> None:
            if failures and task > min(failures):
                return
            row, column = divmod(task, slices)
            rows = slice(row * per_call, (row + 1) * per_call)
            columns = slice(column * chunk, (column + 1) * chunk)
            # Copies, so that the kernel sees one type of array and compiles once.
            mle, information = self.mle[rows].copy(), self.information[rows].copy()
            own = np.empty((mle.size, min(points.shape[-1] - columns.start, chunk)))
            own[:] = points[columns] if points.ndim == 1 else points[rows, columns]
            room = workspace(prior.rules, len(prior.table), prior.discrete)
            where = kernel(prior.table, room, mle, information, own, out[rows, columns], *extras)
            if not math.isnan(where):
                failures[task] = where

        in_threads(work, -(-len(self) // per_call) * slices, 1)
        if failures:
            raise ValueError(
                f"the posterior cannot be resolved near θ = {failures[min(failures)]:.6g}, where "
                "it has mass: there the prior is NaN, underflows, is not integrable or is too "
                "rough; return 0 outside its support, or pass a SciPy distribution, which has a "
                "logpdf"
            )
        return out
