"""Test problems for the weights, and plain reference solvers."""

import numpy as np
from scipy import optimize, sparse


def kernel(kind, n, count):
    x = np.linspace(0, 1, count)
    if kind == "laplace":
        return np.exp(-np.outer(np.linspace(0, 5, n), np.geomspace(0.1, 100, count)))
    if kind == "logistic":
        return 1 / (1 + 9 * np.exp(-np.outer(np.linspace(0, 10, n), 0.1 + 3 * x)))
    assert kind == "blur"
    return np.exp(-0.5 * ((np.linspace(0, 1, n)[:, None] - x) / 0.008) ** 2)


def problem(kind, n, count, noise=1e-3, seed=0):
    """A kernel, and noisy data from a density with two peaks."""
    A, x = kernel(kind, n, count), np.linspace(0, 1, count)
    density = np.exp(-0.5 * ((x - 0.3) / 0.05) ** 2) + 0.7 * np.exp(-0.5 * ((x - 0.7) / 0.08) ** 2)
    v = A @ (density / density.sum())
    return A, v + noise * v.max() * np.random.default_rng(seed).standard_normal(n)


def differences(count, order):
    matrix = sparse.eye_array(count, format="csr")
    for _ in range(order):
        matrix = matrix[1:] - matrix[:-1]
    return matrix


def roughness(count, order):
    """Differences, weighted so that a finer grid of `problem` gives the same smooth density."""
    return (0.3, 3, 30)[order] * (count / 1000) ** (order + 0.5) * differences(count, order)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix, float)


def stacked(A, v, penalty=None):
    if penalty is None:
        return dense(A), v
    return np.vstack([dense(A), dense(penalty)]), np.r_[v, np.zeros(penalty.shape[0])]


def reformulated(A, v, scale=1.0):
    """The non-negative least-squares problem whose answer is a multiple of the best p."""
    B = scale * A - v[:, None]
    return np.vstack([B / (abs(B).max() or 1), np.ones(A.shape[1])]), np.r_[np.zeros(len(v)), 1]


def nnls(A, v, scale=1.0, penalty=None):
    """The best w = scale·p."""
    A, v = stacked(A, v, penalty)
    if scale == "fit":
        return optimize.nnls(A, v, maxiter=100 * A.shape[1])[0]
    x = optimize.nnls(*reformulated(A, v, scale), maxiter=100 * A.shape[1])[0]
    return scale * x / x.sum()


def monotone(A, v, scale=1.0, penalty=None):
    """The best w that never rises: a mixture of blocks that start at the first node."""
    count = A.shape[1]
    blocks = np.triu(np.ones((count, count))) / np.arange(1, count + 1)
    return blocks @ nnls(A @ blocks, v, scale, None if penalty is None else penalty @ blocks)


def convex(A, v, scale=1.0, penalty=None):
    """The best convex w: a mixture of ramps that fall to 0 from either end."""
    nodes = np.arange(A.shape[1])
    ramps = np.maximum(nodes[1:] - nodes[:, None], 0)
    ramps = np.hstack([ramps, ramps[::-1]]) / np.tile(ramps.sum(axis=0), 2)
    return ramps @ nnls(A @ ramps, v, scale, None if penalty is None else penalty @ ramps)


def with_mean(A, v, x, mean, scale=1.0, penalty=None):
    """The best w under which x has this mean: a mixture of two-point laws with that mean."""
    laws = []
    for i in np.flatnonzero(x < mean):
        for j in np.flatnonzero(x > mean):
            laws.append(np.zeros(x.size))
            laws[-1][[i, j]] = np.array([x[j] - mean, mean - x[i]]) / (x[j] - x[i])
    laws = np.transpose(laws)
    return laws @ nnls(A @ laws, v, scale, None if penalty is None else penalty @ laws)


def objective(A, v, w, penalty=None):
    value = np.sum((A @ w - v) ** 2)
    return value if penalty is None else value + np.sum((penalty @ w) ** 2)


def gap(A, v, p, scale, penalty=None):
    A, v = stacked(A, v, penalty)
    B = scale * A - v[:, None]
    gradient = 2 * B.T @ (B @ p)
    return gradient @ p - gradient.min()
