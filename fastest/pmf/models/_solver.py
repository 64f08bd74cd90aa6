"""All nodes of an ODE: by the explicit method, then the implicit, and small states once more."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastest._kernels.ode import integrate, tableau
from fastest._kernels.rhs import CompiledRhs, compiled_rhs
from fastest._kernels.stiff import integrate_stiff, radau
from fastest._run import in_threads
from fastest._types import Bools, Floats
from fastest.pmf.models._inputs import step_limits
from fastest.pmf.models._python_rhs import PythonRhs, check_slopes

_CHUNK, _STIFF_CHUNK = 256, 4
_SMALL, _LEAST_SEED, _NOTHING, _MOST_REFINEMENTS = 1e-3, 1e-30, 1e-100, 3
_FAINT = 1e3  # A response that never rises this far above its own error

# The explicit steps that cost as much as an implicit solve. Python gains nothing from the lanes.
_STIFF_BUDGET, _STIFF_BUDGET_IN_PYTHON = 3000, 300


class _Nodes(NamedTuple):
    """The kernels' arguments that have a row for each node. They fill the last three."""

    theta: Floats
    y0: Floats
    atol: Floats
    out: Floats
    sizes: Floats
    solved: Bools

    def take(self, rows: Any) -> "_Nodes":
        return _Nodes(*[array[rows] for array in self])


class Solver(NamedTuple):
    """What all nodes share. The times are sorted."""

    function: Callable[..., Any]
    rtol: float
    t0: float
    times: Floats
    matrix: Floats
    workers: int | None

    def solve(self, theta: Floats, y0: Floats, atol: Floats) -> Floats:
        """Shape (M, l, n)."""
        check_slopes(self.function, self.t0, y0[0], theta[0])
        signature = self.function, y0.shape[1], theta.shape[1]
        rhs = compiled_rhs(*signature) or PythonRhs(*signature)
        largest = np.abs(y0).max(axis=1, keepdims=True)
        units = np.where(largest > _NOTHING, np.minimum(largest, 1), np.ones(y0.shape))
        least_seed = _LEAST_SEED * units
        *_, out, found, _ = self._integrate(rhs, theta, y0, atol * units, must_solve=True)
        # Only a solution shows how small a state stays. It matters if it is seen, or is a seed.
        for _ in range(_MOST_REFINEMENTS):
            peaks, seeds = found[:, 0], np.maximum(found[:, 1], least_seed)
            sizes = np.minimum(np.where(y0, np.abs(y0), peaks), seeds)
            is_small = sizes < units * np.minimum(_SMALL, atol / self.rtol)
            if not np.count_nonzero(is_small):  # The usual case, at the least cost
                break
            is_small &= sizes > _NOTHING
            matters = self.matrix.any(axis=0) | (y0 != 0) | (seeds < np.inf)
            if not len(rows := np.flatnonzero((is_small & matters).any(axis=1))):
                break
            units[rows] = np.where(is_small, sizes, units)[rows]
            *_, finer, found[rows], solved = self._integrate(
                rhs, theta[rows], y0[rows], atol * units[rows], must_solve=False
            )
            # A state that is only rounding error cannot be followed, and the first answer stands.
            out[rows[solved]], units[rows[~solved]] = finer[solved], 0
        _silence_faint(out, 4 * (atol * units) @ np.abs(self.matrix.T))
        return out

    def _integrate(
        self,
        rhs: CompiledRhs | PythonRhs,
        theta: Floats,
        y0: Floats,
        atol: Floats,
        must_solve: bool,
    ) -> _Nodes:
        count, states = y0.shape
        out, sizes = (
            np.empty((count, len(self.matrix), len(self.times))),
            np.empty((count, 2, states)),
        )
        sizes[:, 0], sizes[:, 1] = np.abs(y0), np.inf
        nodes = _Nodes(theta, y0, atol, out, sizes, np.zeros(count, bool))
        is_compiled = isinstance(rhs, CompiledRhs)
        budget, workers = (
            (_STIFF_BUDGET, self.workers) if is_compiled else (_STIFF_BUDGET_IN_PYTHON, 1)
        )

        def explicit(start: int, stop: int) -> None:
            self._run(rhs, (integrate, tableau(), budget), nodes.take(slice(start, stop)))

        def implicit(start: int, stop: int) -> None:
            rows = left[start:stop]
            self._run(rhs, (integrate_stiff, radau()), own := nodes.take(rows))
            out[rows], sizes[rows], nodes.solved[rows] = own.out, own.sizes, own.solved
            if must_solve and not own.solved.all():
                self._refuse(own.take([own.solved.argmin()]))

        in_threads(explicit, count, _CHUNK, workers)
        if len(left := (~nodes.solved).nonzero()[0]):
            in_threads(implicit, len(left), _STIFF_CHUNK, workers)
        return nodes

    def _run(self, rhs: CompiledRhs | PythonRhs, method: tuple[Any, ...], nodes: _Nodes) -> None:
        span = self.t0, float(self.times[-1])
        limits = step_limits(self.function, rhs, nodes.y0.shape[1], nodes.theta, *span)
        rhs.run(*method, self.rtol, self.t0, *limits, self.times, self.matrix, *nodes)

    def _refuse(self, node: _Nodes) -> NoReturn:
        """With what `rhs` raised for this node, if anything. Only Python can tell."""
        witness = PythonRhs(self.function, node.y0.shape[1], node.theta.shape[1])
        self._integrate(witness, node.theta, node.y0, node.atol, must_solve=False)
        where = f"up to t = {self.times[-1]:g} at the parameters {tuple(node.theta[0].tolist())}"
        if witness.error and not isinstance(witness.error, ArithmeticError | ValueError):
            witness.error.add_note(f"while solving the ODE {where}")
            raise witness.error
        raise ValueError(
            f"the ODE has no finite solution {where}: it blows up, or rhs gives NaN or keeps "
            "switching; narrow the bounds, or mend rhs"
        ) from witness.error


def _silence_faint(out: Floats, noise: Floats) -> None:
    """Put 0 for `noise` in a response that has died away, or a fitted scale would magnify it."""
    candidates = np.abs(out[:, :, out.shape[2] // 2]) < noise
    if np.count_nonzero(candidates):
        curves, floor = out[candidates], noise[candidates][:, None]
        sizes = np.abs(curves)
        curves[(sizes < floor) & (sizes.max(axis=1, keepdims=True) < _FAINT * floor)] = 0
        out[candidates] = curves
