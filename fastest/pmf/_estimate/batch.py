"""Fitting many curves, a chunk at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastest import _run
from fastest._types import Values
from fastest.pmf._estimate.compiled import Compiled, compiled
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._estimate.estimate import estimate, is_iterated
from fastest.pmf._estimate.estimates import Estimates, failed, joined
from fastest.pmf._estimate.estimator import Estimator
from fastest.pmf._estimate.linear import NoMixtureError, estimator_for
from fastest.pmf._problem.data import require_usable
from fastest.pmf._problem.least_squares import LeastSquares, weighting
from fastest.pmf._problem.problem import Problem
from fastest.pmf._problem.sample import Sample

MANY = 32  # Curves that repay an estimator's work in advance,
MANY_IF_ADAPTIVE = 2000  # and the kernel's for adaptive nodes, which is the slowest to compile.
# A chunk should take some hundredths of a second: this much work, counted in values of the data.
# A curve has this much overhead, and is this many times slower if it is fitted alone.
_CHUNK_WORK, _OVERHEAD, _ALONE, _MOST_CURVES = 40_000, 100, 10, 128
# The same for the kernel, where time grows with the nodes, with smoothing or adaptive nodes, and
# with an outer loop.
_COMPILED_WORK, _FEW_NODES, _SLOWER = 300_000, 64, 4


@dataclass
class Task:
    """Fits a chunk of items: curves on a second axis, followed there by any sigma of their own."""

    problem: Problem
    count: int  # Of all the job's curves
    checked: bool = True  # Whether the problem's functions are known to be right in this process.
    compiled: Compiled | None = None

    def __post_init__(self) -> None:
        many = MANY_IF_ADAPTIVE if self.problem.domain.nodes is None else MANY
        if self.checked and self.count >= many:
            self.compiled = compiled(self.problem)

    def __call__(self, items: Values) -> _run.Arrays:
        self._require_same_functions()
        curves = Curves(items[:, 0], items[:, 1].real if items.shape[1] > 1 else None)
        if self.compiled is None or (self.compiled.polynomials and self._are_plain(curves)):
            found = self._fit_in_python(curves)
        else:
            found, valid = self.compiled.fit(curves)
            if len(left := np.flatnonzero(~valid)):
                done = np.flatnonzero(valid)
                found = joined([found.take(done), self._fit_in_python(curves.take(left))])
                found = found.take(np.argsort(np.append(done, left)))
        return found._asdict() | {"errors": found.errors.astype(str)}

    def _are_plain(self, curves: Curves) -> bool:
        """Such curves share a scan that is compressed, and `Atoms` has kernels for them."""
        own_gaps = curves.have_own_gaps(self.problem).any()
        return not (own_gaps or curves.has_sigma or is_iterated(self.problem))

    def _fit_in_python(self, curves: Curves) -> Estimates:
        usual = ~curves.have_own_gaps(self.problem) & (curves.sigma is None)
        together, parts = np.flatnonzero(usual & (not is_iterated(self.problem))), []
        try:
            if len(together):
                require_usable(curves.values[together])
                parts.append(estimate(self.problem, curves.values[together], self.usual))
        except Exception:  # Which of them failed, and why, comes out below.
            together = together[:0]
        alone = np.delete(np.arange(len(curves)), together)
        parts += [self._fit_alone(curves, k, usual[k]) for k in alone.tolist()]
        return joined(parts).take(np.argsort(np.append(together, alone)))

    @cached_property
    def usual(self) -> Estimator:
        """For the curves that have no gaps or sigma of their own."""
        problem = self.problem
        least_squares = LeastSquares(problem, problem.sample, list(map(weighting, problem.sets)))
        return estimator_for(problem)(least_squares, self.count >= MANY)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.problem, self.problem.sample, self.count, self.compiled)

    def _fit_alone(self, curves: Curves, k: int, usual: bool) -> Estimates:
        try:
            require_usable(curves.values[k].reshape(self._shape))
            problem = curves.problem_of(k, self.problem)
            return estimate(problem, curves.values[k : k + 1], self.usual if usual else None)
        except NoMixtureError as error:
            return failed(self.problem, f"ValueError: {error}")
        except Exception as error:  # The model is the user's, and may raise anything.
            return failed(self.problem, f"{type(error).__name__}: {error}")

    def _require_same_functions(self) -> None:
        known = None if self.checked else self.problem.fingerprint
        if known and (changed := self.problem.changed(known)):
            raise ValueError(
                f"a worker gets other values from the {changed} than this process does. Does it "
                'read a variable that is set under `if __name__ == "__main__"`, or after the pool '
                "was started? Bind that value to the function, with functools.partial"
            )
        self.checked = True

    @property
    def _shape(self) -> tuple[int, ...]:
        """That in which a message places a value."""
        return self.problem.sets[0].seen.shape if len(self.problem.sets) == 1 else (-1,)


def _received(problem: Problem, sample: Sample, count: int, kernel: Compiled | None) -> Task:
    """A task in another process. It keeps the sample, so that all workers have the same bits."""
    vars(problem).update(sample=sample, forwards=sample.forwards)
    return Task(problem, count, checked=False, compiled=kernel)


def chunk_size(task: Task, width: int, own_sigma: bool) -> int:
    """It depends on the job alone, as results must."""
    problem = task.problem
    if task.compiled:
        work = (width + _OVERHEAD) * (1 + task.compiled.job.nodes // _FEW_NODES)
        searches = problem.smoothing is not None or problem.domain.nodes is None
        return max(_COMPILED_WORK // (work * _SLOWER ** (searches + is_iterated(problem))), 1)
    work = (width + _OVERHEAD) * estimator_for(problem).cost(problem)
    if is_iterated(problem) or problem.moments or own_sigma:
        work *= _ALONE
    return min(max(_CHUNK_WORK // work, 1), _MOST_CURVES)
