"""Strict bounds on a grid, by bisection over SciPy's NNLS."""

import numpy as np
from scipy.optimize import nnls


def misfit(columns, centre, free_scale, row=None):
    """The least distance of a mixture from the centre, among those with row · p = 0."""
    A, b = columns.T, centre
    heavy = 1e5 * np.abs(A).max()
    if not free_scale:
        A, b = (
            np.vstack([A - centre[:, None], np.full(len(columns), heavy)]),
            np.append(0 * b, heavy),
        )
    if row is not None:
        A, b = np.vstack([A, heavy * row / np.abs(row).max()]), np.append(b, 0.0)
    weights, distance = nnls(A, b, maxiter=30 * A.shape[1])
    return distance, weights / weights.sum()


def interval(columns, values, centre, radius, free_scale):
    """The least and the greatest mean of `values` over mixtures of `columns` in the ball."""
    distance, weights = misfit(columns, centre, free_scale)
    if distance > radius:
        return np.nan, np.nan
    ends = []
    for outside in (values.min(), values.max()):
        inside = weights @ values
        for _ in range(26):
            middle = (inside + outside) / 2
            if misfit(columns, centre, free_scale, values - middle)[0] <= radius:
                inside = middle
            else:
                outside = middle
        ends.append(inside)
    return tuple(ends)
