"""Running the kernels over many posteriors: broadcasting, threads, and shared information."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest._kernels.posterior import distribution
from fastest._kernels.posterior.panels import COLUMNS, TERMS
from fastest._kernels.posterior.quadrature import workspace
from fastest._run import in_threads
from fastest._types import Floats, Ints
from fastest.spde import _piecewise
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
        return self.run(distribution.at_points, np.empty(points.shape), what, points=points)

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


Quantity = Callable[[Batch], Floats]
Tolerance = Callable[[Floats, Floats], Floats]


def in_sds(values: Floats, var: Floats) -> Floats:
    """The tolerance of a value of θ."""
    return 2e-10 * np.sqrt(var) + 0.5 * np.spacing(np.abs(values))


def relative(values: Floats, var: Floats) -> Floats:
    return 2e-10 * np.abs(values)


def compute(
    prior: Prior,
    mle: Floats,
    information: Floats,
    quantity: Quantity,
    tolerances: list[Tolerance],
    *,
    shared_from: int,
) -> list[Floats]:
    """Each column of `quantity`, in the shape of `mle` and `information` together.

    Posteriors that share their information differ in one number, so a quantity is a function of
    it. When `shared_from` or more do, that function is interpolated.
    """
    shape = np.broadcast_shapes(mle.shape, information.shape)
    outs = [np.empty(shape) for _ in tolerances]
    if math.prod(shape) < shared_from * max(information.size, 1):
        columns = quantity(flat_batch(prior, mle, information))
        for out, column in zip(outs, columns.T, strict=True):
            out.reshape(-1)[:] = column
        return outs
    mle = np.broadcast_to(mle, shape)
    information = information.reshape((1,) * (len(shape) - information.ndim) + information.shape)
    for index in np.ndindex(information.shape):
        group = tuple(
            slice(None) if n == 1 else i for i, n in zip(index, information.shape, strict=True)
        )
        x = mle[group].reshape(-1)
        batch = Batch(prior, x, np.broadcast_to(information[index], x.shape))
        views = [out[group] for out in outs]
        targets = [view.reshape(-1) for view in views]
        _interpolate(batch, quantity, tolerances, targets)
        for view, target in zip(views, targets, strict=True):
            if not np.may_share_memory(view, target):
                view[...] = target.reshape(view.shape)
    return outs


def flat_batch(prior: Prior, mle: Floats, information: Floats) -> Batch:
    if mle.shape != information.shape:
        mle, information = np.broadcast_arrays(mle, information)
    return Batch(prior, mle.reshape(-1), information.reshape(-1))


def _interpolate(
    batch: Batch, quantity: Quantity, tolerances: list[Tolerance], outs: list[Floats]
) -> None:
    tables = _tabulate(batch, quantity, tolerances)
    missed: dict[int, Ints] = {}

    def work(start: int, stop: int) -> None:
        x = np.array(batch.mle[start:stop])
        for table, out in zip(tables, outs, strict=True):
            out[start:stop] = _piecewise.evaluate(table, x)
        if incomplete:
            missed[start] = start + np.flatnonzero(np.isnan(outs[0][start:stop]))

    incomplete = np.isnan(tables[0][:, TERMS]).any()
    in_threads(work, len(batch), 2**16)
    for _, rows in sorted(missed.items()):
        if rows.size:
            for out, column in zip(outs, quantity(batch[rows]).T, strict=True):
                out[rows] = column


def _tabulate(batch: Batch, quantity: Quantity, tolerances: list[Tolerance]) -> list[Floats]:
    """A table in the MLE for each column of the quantity, NaN where none is accurate enough."""
    least, greatest = batch.mle.min(), batch.mle.max()
    information = batch.information[0]

    def attempt(low: Floats, high: Floats) -> _piecewise.Attempt:
        x = _piecewise.sample_points(low, high)
        samples = Batch(batch.prior, x.ravel(), np.full(x.size, information))
        # The mean rises with the MLE, so no abrupt change can hide between its samples.
        values = np.column_stack([samples.mean_and_var(), quantity(samples)]).T.reshape(
            -1, *x.shape
        )
        middle, rest = _piecewise.align(low, high, x, values)
        rules = zip([in_sds, relative, *tolerances], values, strict=True)
        allowed = np.array([rule(column, values[1]).min(axis=1) for rule, column in rules])
        excess = np.abs(_piecewise.misfits(rest)).max(axis=2) / np.maximum(allowed, 1e-300)
        misfit = np.nan_to_num(excess.max(axis=0), nan=np.inf)
        rows = _piecewise.interpolate(low, high, middle[2:], rest[2:])
        rows[:, misfit > 1, TERMS] = np.nan
        sparse = (high - low) * len(batch) < 2 * x.shape[1] * (greatest - least)
        return _piecewise.Attempt(rows.swapaxes(0, 1), misfit, (misfit <= 1) | sparse, 0.0)

    if least == greatest:
        rows = np.zeros((len(tolerances), 1, COLUMNS))
        rows[:, 0, TERMS] = quantity(batch[:1])[0]
        return list(rows)
    try:
        rows = _piecewise.refine(attempt, np.linspace(least, greatest, 3), budget=len(batch) / 40)
    except ValueError:  # The trouble may lie between the MLEs. If not, it will be met again.
        rows = np.full((1, len(tolerances), COLUMNS), np.nan)
    return list(np.ascontiguousarray(rows.swapaxes(0, 1)))
