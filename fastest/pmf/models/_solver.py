"""All nodes of an ODE: by the explicit method, then the implicit, and small states once more."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from fastest._kernels.ode.explicit import integrate, tableau
from fastest._kernels.ode.implicit import integrate_stiff
from fastest._kernels.ode.radau import radau
from fastest._kernels.ode.rhs import CompiledRhs, Equation
from fastest._kernels.ode.steps import Events
from fastest._run import in_threads
from fastest._types import Bools, Floats, Ints
from fastest.pmf.models._python_rhs import PythonRhs, described

_CHUNK, _STIFF_CHUNK = 256, 4
_SMALL = 1e-3  # A state below this share of its unit is solved again, with its size as the unit.
_LEAST_SEED = 1e-30  # In units. Growth from less is followed no further down.
_ZERO = 1e-100  # A smaller state has no size to measure errors by.
_MOST_REFINEMENTS = 3
_NOISE = 4  # The error of a state that has died away, in multiples of atol
_FAINT = 1e3  # A response that never rises this far above that error has its noise set to 0.

# The explicit steps that cost as much as an implicit solve. Python gains nothing from the lanes.
_STIFF_BUDGET, _STIFF_BUDGET_IN_PYTHON = 3000, 300


class _Nodes(NamedTuple):
    """The kernels' arguments that have a row for each node. They fill those from `out` on."""

    schedule: Events  # or one row for all
    theta: Floats
    y0: Floats
    atol: Floats
    out: Floats
    peaks: Floats
    seeds: Floats
    solved: Bools

    def take(self, rows: slice | Ints) -> "_Nodes":
        schedule = self.schedule[rows] if len(self.schedule) > 1 else self.schedule
        return _Nodes._make([schedule, *[array[rows] for array in self[1:]]])

    def put(self, rows: Ints, found: "_Nodes") -> None:
        self.out[rows], self.solved[rows] = found.out, found.solved
        self.peaks[rows], self.seeds[rows] = found.peaks, found.seeds


class Solver(NamedTuple):
    """What all nodes share. The times are sorted."""

    equation: Equation
    rhs: CompiledRhs | PythonRhs
    rtol: float
    t0: float
    times: Floats
    matrix: Floats
    workers: int | None

    def solve(self, schedule: Events, theta: Floats, y0: Floats, atol: Floats) -> Floats:
        """Shape (M, l, n)."""
        largest = np.abs(y0).max(axis=1, keepdims=True)
        if schedule.shape[1] > 1:
            largest = np.maximum(largest, np.abs(schedule["bolus"]).max(axis=1, keepdims=True))
        units = np.where(largest > _ZERO, np.minimum(largest, 1), np.ones(y0.shape))
        least_seed = _LEAST_SEED * units
        out = np.empty((len(y0), len(self.matrix), len(self.times)))
        peaks, seeds, solved = np.empty(y0.shape), np.empty(y0.shape), np.empty(len(y0), bool)
        nodes = _Nodes(schedule, theta, y0, atol * units, out, peaks, seeds, solved)
        self._integrate(nodes, must_solve=True)
        # Only a solution shows how small a state stays. It matters if it is seen, or is a seed.
        for _ in range(_MOST_REFINEMENTS):
            sizes = np.minimum(np.where(y0, np.abs(y0), peaks), np.maximum(seeds, least_seed))
            is_small = sizes < units * np.minimum(_SMALL, atol / self.rtol)
            if not np.count_nonzero(is_small):  # The usual case, at the least cost
                break
            is_small &= sizes > _ZERO
            matters = self.matrix.any(axis=0) | (y0 != 0) | (seeds < np.inf)
            if not len(rows := np.flatnonzero((is_small & matters).any(axis=1))):
                break
            units[rows] = np.where(is_small, sizes, units)[rows]
            finer = nodes.take(rows)._replace(atol=atol * units[rows])
            self._integrate(finer, must_solve=False)
            # A state that is only rounding error cannot be followed, and the first answer stands.
            nodes.put(rows[finer.solved], finer.take(np.flatnonzero(finer.solved)))
            units[rows[~finer.solved]] = 0
        _zero_faint_noise(out, _NOISE * (atol * units) @ np.abs(self.matrix.T))
        return out

    def _integrate(self, nodes: _Nodes, must_solve: bool) -> None:
        nodes.peaks[:], nodes.seeds[:], nodes.solved[:] = np.abs(nodes.y0), np.inf, False
        budget = _STIFF_BUDGET if isinstance(self.rhs, CompiledRhs) else _STIFF_BUDGET_IN_PYTHON

        def explicit(start: int, stop: int) -> None:
            own = nodes if stop - start == len(nodes.y0) else nodes.take(slice(start, stop))
            self._run(own, integrate, tableau(), budget)

        def implicit(start: int, stop: int) -> None:
            rows = left[start:stop]
            self._run(own := nodes.take(rows), integrate_stiff, radau())
            nodes.put(rows, own)
            if must_solve and not own.solved.all():
                self._refuse(own.take(np.flatnonzero(~own.solved)[:1]))

        in_threads(explicit, len(nodes.y0), _CHUNK, self.workers)
        if len(left := (~nodes.solved).nonzero()[0]):
            in_threads(implicit, len(left), _STIFF_CHUNK, self.workers)

    def _run(self, nodes: _Nodes, kernel: Callable[..., None], *method: object) -> None:
        self.rhs.run(kernel, *method, self.rtol, self.t0, self.times, self.matrix, *nodes)

    def _refuse(self, node: _Nodes) -> NoReturn:
        """With what `rhs` raised for this node, if anything. Only Python can tell."""
        in_python = PythonRhs(self.equation)
        self._replace(rhs=in_python)._integrate(node, must_solve=False)
        error = in_python.error
        where = f"up to t = {self.times[-1]:g} at {described(self.equation, node.theta[0])}"
        if error and not isinstance(error, ArithmeticError | ValueError):
            error.add_note(f"while solving the ODE {where}")
            raise error
        raise ValueError(
            f"the ODE has no finite solution {where}: it blows up, or rhs gives NaN or keeps "
            "switching; narrow the bounds, or mend rhs"
        ) from error


def _zero_faint_noise(out: Floats, noise: Floats) -> None:
    """Put 0 for `noise` in a response that has died away, or a fitted scale would magnify it."""
    candidates = np.abs(out[:, :, out.shape[2] // 2]) < noise
    if np.count_nonzero(candidates):
        curves, floor = out[candidates], noise[candidates][:, None]
        sizes = np.abs(curves)
        curves[(sizes < floor) & (sizes.max(axis=1, keepdims=True) < _FAINT * floor)] = 0
        out[candidates] = curves
