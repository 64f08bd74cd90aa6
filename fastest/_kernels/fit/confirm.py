"""The certificate of atoms that may lie anywhere in the box."""

import math

import numpy as np

from fastest._kernels.fit.patches import POSITION, WEIGHT
from fastest._kernels.fit.peaks import find_peaks
from fastest._kernels.jit import kernel
from fastest._kernels.products import dot, project, subtract
from fastest._kernels.weights.active_set import nearest_each
from fastest._kernels.weights.certificate import judge
from fastest._types import Bools, Floats, Ints

SPARE = 8  # Atoms or peaks that there is room for, beyond twice those expected.
_VANISHING = 1e-100  # Of the usual length. It keeps a column of zeros from dividing by 0.


@kernel
def judge_atoms(
    correlations: Floats,
    squares: Floats,
    weights: Floats,
    objective: float,
    model_error: float,
    simplex: bool,
    lengthen: bool,
) -> tuple[float, bool]:
    """`judge` for `weights` that belong to the first columns.

    If `lengthen`, a short column counts as if it had the atoms' mean length.
    """
    count, usual, mass = correlations.size, 0.0, 0.0
    if lengthen:
        for k in range(weights.size):
            usual, mass = usual + weights[k] * math.sqrt(squares[k]), mass + weights[k]
    usual = usual / mass if mass else 0.0
    slopes, counted = np.empty(count), np.empty(count)
    errors, padded = np.empty(count), np.empty(count)
    for j in range(count):
        length = math.sqrt(squares[j])
        factor = usual / (length + _VANISHING * usual) if length < usual else 1.0
        slopes[j], counted[j] = -correlations[j] * factor, max(squares[j], usual * usual)
        errors[j] = model_error * math.sqrt(counted[j] * objective)
        padded[j] = weights[j] if j < weights.size else 0.0
    return judge(slopes, counted, errors, padded, objective, 0.0, simplex)


@kernel
def confirm_each(
    scan: tuple[Floats, Floats, Floats, Ints, int],
    model_error: float,
    simplex: bool,
    targets: Floats,
    atoms: tuple[Ints, Floats, Floats],
    out: tuple[Floats, Floats, Bools],
) -> None:
    """Give each target's atoms their best weights, and judge them by the scan and its polynomials.

    `scan` has its columns, their squares, and its corner, counts and order. `atoms` has each
    target's number of them, and their columns and weights end to end. `out` gets the residuals,
    the gaps and the verdicts.
    """
    (table, lengths, corner, counts, order), (sizes, all_columns, all_weights) = scan, atoms
    (residuals, gaps, verdicts), start, status = out, 0, np.empty(1, np.int64)
    for k in range(len(targets)):
        size, residual = sizes[k], residuals[k]
        columns, weights = all_columns[start : start + size], all_weights[start : start + size]
        start += size
        if size:
            nearest_each(
                columns, targets[k : k + 1], simplex, weights[None], residuals[k : k + 1], status
            )
        for i in range(residual.size):
            residual[i] = targets[k, i]
        subtract(columns, size, weights, residual)
        objective = dot(residual, residual)
        peaks = np.empty((2 * size + SPARE, POSITION + counts.size))
        stop = size + len(table)
        correlations, squares = np.empty(stop + len(peaks)), np.empty(stop + len(peaks))
        project(columns, size, residual, correlations)
        project(table, len(table), residual, correlations[size:])
        for j in range(stop):
            squares[j] = dot(columns[j], columns[j]) if j < size else lengths[j - size]
        level = dot(residual, targets[k]) - objective if simplex else 0.0
        for peak in range(find_peaks(correlations[size:stop], corner, counts, order, level, peaks)):
            nearest = 0
            for axis in range(counts.size):
                nearest = nearest * counts[axis] + int(peaks[peak, POSITION + axis] + 0.5)
            correlations[stop], squares[stop] = peaks[peak, WEIGHT], lengths[nearest]
            stop += 1
        gaps[k], verdicts[k] = judge_atoms(
            correlations[:stop], squares, weights, objective, model_error, simplex, not simplex
        )
