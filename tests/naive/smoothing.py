"""The smoothed estimate on an even grid of one parameter, from its formula."""

import numpy as np
from scipy.optimize import nnls


def pilot(A, v, weight, stiffness=1.0):
    """The masses, the residual sum of squares, the penalty and the hat matrix's trace."""
    n, count = A.shape
    step, cells = 1 / (count - 1), _cells(count)
    second = np.diff(np.diag(1 / cells), 2, axis=0) / step**2
    unit = 0.1**2 * np.sqrt(cells @ (A**2).sum(axis=0) / n)
    penalty = weight * unit * np.sqrt(step * np.reshape(stiffness, (-1, 1))) * second
    stacked = np.vstack([A, penalty])
    masses = nnls(stacked, np.r_[v, np.zeros(count - 2)], maxiter=100 * count)[0]
    freedom = np.sum(np.linalg.qr(stacked)[0][:n] ** 2)
    return masses, np.sum((A @ masses - v) ** 2), np.sum((penalty @ masses) ** 2), freedom


def criterion(A, v, weight):
    _, rss, _, freedom = pilot(A, v, weight)
    return rss / len(v) / (1 - freedom / len(v)) ** 3


def smoothed(A, v, weight):
    """The masses and the objective."""
    density = pilot(A, v, weight)[0] / _cells(A.shape[1])
    heights = np.convolve(density / density.max(), [0.25, 0.5, 0.25], "valid")
    heights *= 1 + min(20 * max(density[0], density[-1]) / density.max(), 3)
    masses, rss, penalty, _ = pilot(A, v, weight, 0.3 / (0.05 + heights))
    return masses, rss + penalty


def _cells(count):
    return np.r_[0.5, np.ones(count - 2), 0.5] / (count - 1)
