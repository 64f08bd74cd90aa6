"""Many curves on one matrix: the choice of engine, and the threads."""

from dataclasses import dataclass

import numpy as np

from fastest._kernels.weights.active_set import SOLVED, nearest_each
from fastest._kernels.weights.certificate import certify_each
from fastest._run import in_threads
from fastest._types import Floats
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.constraints import Constraints
from fastest.pmf._weights.dense import Answers, by_cholesky
from fastest.pmf._weights.engines import FEW_COLUMNS, solve_one
from fastest.pmf._weights.matrix import Matrix, padded
from fastest.pmf._weights.problem import Problem
from fastest.pmf._weights.threads import for_each, serial_blas

_SMALL = 2**19  # A matrix of up to this many entries is copied and given to the kernel whole.
_MANY_CURVES = 64  # From here on, compressing the matrix pays.


@dataclass
class Batch:
    """The `Problem` for each row of `targets`. A row of `stiffness` scales its penalty's rows."""

    A: Matrix
    targets: Floats
    simplex: bool
    penalty: Matrix | None
    constraints: Constraints | None
    stiffness: Floats | None = None

    def solve(self, solver: str, start: Floats | None, workers: int) -> tuple[Answers, str]:
        """The answers, and the solver that "auto" came to mean."""
        curves, count = len(self.targets), self.A.shape[1]
        spreading = self.penalty or (self.constraints and self.constraints.many)
        wide = count > FEW_COLUMNS and spreading and start is None
        if solver == "auto":
            solver = "osqp" if wide else "active-set"
        out = Answers.starting(np.zeros((curves, count)))
        if start is not None:
            out.weights[:] = start
        # Many curves repay a larger copy, and so does a warm start on a wide support.
        small = self.A.size <= _SMALL * (
            32 if self.penalty and start is not None else min(curves, 32)
        )
        plain = solver == "active-set" and not (wide or self.constraints or self.A.sparse)
        if plain and small and (self.penalty or not self.A.incoherent):
            self._solve_in_kernel(out, workers)
        if not out.converged.all():
            self._solve_the_rest(out, solver == "osqp", workers)
        return out, solver

    def _solve_in_kernel(self, out: Answers, workers: int) -> None:
        columns, (short_columns, short_targets) = self.A.columns, self._shortened()

        def work(first: int, last: int) -> None:
            part = slice(first, last)
            weights, verdicts = out.weights[part], out.verdicts(part)
            short, whole = (short_columns, short_targets[part]), (columns, self.targets[part])
            if self.penalty:
                stiffness = None if self.stiffness is None else self.stiffness[part]
                by_cholesky(short, whole, self.simplex, self.penalty, stiffness, weights, verdicts)
                return
            residuals, statuses = np.empty_like(short[1]), np.empty(last - first, np.int64)
            nearest_each(*short, self.simplex, weights, residuals, statuses)
            certify_each(columns, whole[1], self.simplex, weights, *verdicts)
            out.converged[part] &= statuses == SOLVED

        # Even if every column enters, a chunk takes a fraction of a second.
        support = len(columns) if self.penalty else min(short_columns.shape)
        cost = columns.size * 8 + short_columns.size * support
        in_threads(work, len(self.targets), max(1, min(128, 2**27 // cost)), workers)

    def _shortened(self) -> tuple[Floats, Floats]:
        """The columns and targets, compressed if that pays."""
        (n, count), curves = self.A.shape, len(self.targets)
        laborious = self.penalty and n > max(64, 2 * count) and self.A.size * count * curves > 2e7
        if curves < _MANY_CURVES and not laborious:
            return self.A.columns, self.targets
        self.A.check()
        with serial_blas():
            rows, targets = compression_of(self.A).reduced(self.targets, self.simplex)
        return padded(rows.T), padded(targets)

    def _solve_the_rest(self, out: Answers, with_osqp: bool, workers: int) -> None:
        left = np.flatnonzero(~out.converged)

        def work(index: int) -> None:
            k, penalty = left[index], self.penalty
            if penalty and self.stiffness is not None:
                penalty = Matrix(penalty.name, penalty.values * self.stiffness[k, :, None])
            problem = Problem(self.A, self.targets[k], self.simplex, penalty, self.constraints)
            answer = solve_one(problem, out.weights[k], with_osqp)
            out.weights[k], out.objectives[k], out.gaps[k], out.converged[k] = answer[:4]

        with serial_blas():
            for_each(work, left.size, workers)
