"""The least-squares mixture of given columns, by SciPy's NNLS."""

import numpy as np
from scipy.optimize import nnls


def least_rss(A, v, scale="fit", terms=None):
    """min ‖A w + terms c − v‖² over c and w ≥ 0, with Σw = scale unless that is "fit"."""
    if np.iscomplexobj(v):
        A, v = np.concatenate([A.real, A.imag]), np.concatenate([v.real, v.imag])
        terms = None if terms is None else np.concatenate([terms.real, terms.imag])
    if terms is not None:
        terms = terms / np.abs(terms).max(axis=0)
        outside = np.eye(len(v)) - terms @ np.linalg.pinv(terms)
        A, v = outside @ A, outside @ v
    if scale == "fit":
        weights = nnls(A, v, maxiter=100_000)[0]
    else:
        B = scale * A - v[:, None]
        stacked = np.vstack([B / np.abs(B).max(), np.ones(A.shape[1])])
        weights = nnls(stacked, np.eye(len(stacked))[-1], maxiter=100_000)[0]
        weights *= scale / weights.sum()
    return np.sum((A @ weights - v) ** 2)


def grid(bounds, count, log=False):
    """All combinations of `count` regular values in each range, of shape (d, M)."""
    space = np.geomspace if log else np.linspace
    axes = [space(low, high, count) for low, high in np.reshape(bounds, (-1, 2))]
    return np.array([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])
