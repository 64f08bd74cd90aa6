"""Many curves on one matrix: one call of the active-set kernel where it can, and threads."""

from dataclasses import dataclass, replace

import numpy as np

from fastest._kernels.weights.active_set import SOLVED, nearest_each
from fastest._kernels.weights.certificate import certify_each
from fastest._run import in_threads
from fastest._types import Floats
from fastest.pmf._weights import dispatch
from fastest.pmf._weights.compression import compression_of
from fastest.pmf._weights.constraints import Constraints
from fastest.pmf._weights.dense import Answers, by_cholesky
from fastest.pmf._weights.matrix import Matrix, padded
from fastest.pmf._weights.problem import WeightProblem
from fastest.pmf._weights.threads import for_each, serial_blas

_SMALL = 2**19  # A matrix of up to this many entries is copied and given to the kernel whole.
_MOST_COPIES = 32  # Many curves repay up to this many times more, and so does a penalty.
_MANY_CURVES = 64  # From here on, compressing the matrix pays,
_LABORIOUS = 2e7  # and with a penalty from this many operations on a tall one.
_CHUNK_WORK, _MOST_CURVES = 2**27, 128  # Operations in a call of the kernel, which Ctrl-C waits for


@dataclass
class Batch:
    """A problem for each row of `targets`. A row of `stiffness` scales its penalty's rows."""

    A: Matrix
    targets: Floats
    simplex: bool
    penalty: Matrix | None
    constraints: Constraints | None
    stiffness: Floats | None = None

    def solve(self, solver: str, start: Floats | None, workers: int) -> tuple[Answers, str]:
        """The answers, and the engines that found their supports, joined by "+" if they differ."""
        out = Answers.starting(np.zeros((len(self.targets), self.A.shape[1])))
        if start is not None:
            out.weights[:] = start
        problem = WeightProblem(
            self.A, self.targets[0], self.simplex, self.penalty, self.constraints
        )
        # Of the engines, only the active set turns a warm start into a few updates.
        first = "active-set" if solver == "auto" and start is not None else solver
        finders = set()
        if self._fits_kernel and dispatch.engines_for(problem, first)[0] == "active-set":
            self._solve_in_kernel(out, workers)
            if out.converged.all():
                return out, "active-set"
            solver, finders = "auto", {"active-set"} if out.converged.any() else set()
        finders |= self._solve_each(out, problem, solver, workers)
        return out, "+".join(sorted(finders))

    @property
    def _fits_kernel(self) -> bool:
        copies = _MOST_COPIES if self.penalty else min(len(self.targets), _MOST_COPIES)
        return self.A.size <= _SMALL * copies and not (self.constraints or self.A.sparse)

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
        in_threads(work, len(self.targets), max(1, min(_MOST_CURVES, _CHUNK_WORK // cost)), workers)

    def _shortened(self) -> tuple[Floats, Floats]:
        """The columns and targets, compressed if that pays."""
        (n, count), curves = self.A.shape, len(self.targets)
        laborious = (
            self.penalty and n > max(64, 2 * count) and self.A.size * count * curves > _LABORIOUS
        )
        if curves < _MANY_CURVES and not laborious:
            return self.A.columns, self.targets
        self.A.check()
        with serial_blas():
            rows, targets = compression_of(self.A).reduced(self.targets, self.simplex)
        return padded(rows.T), padded(targets)

    def _solve_each(
        self, out: Answers, first: WeightProblem, solver: str, workers: int
    ) -> set[str]:
        """Solve the curves that are not yet proved, and return the engines that did."""
        left, finders = np.flatnonzero(~out.converged), set()

        def work(index: int) -> None:
            k, penalty = left[index], self.penalty
            if penalty and self.stiffness is not None:
                penalty = Matrix(penalty.name, penalty.values * self.stiffness[k, :, None])
            problem = replace(first, target=self.targets[k], penalty=penalty)
            answer, finder = dispatch.solve(problem, solver, out.weights[k])
            out.weights[k], out.objectives[k] = answer.weights, answer.objective
            out.gaps[k], out.converged[k] = answer.gap, answer.converged
            finders.add(finder)

        with serial_blas():
            for_each(work, left.size, workers)
        return finders
