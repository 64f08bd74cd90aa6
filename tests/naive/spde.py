"""The random stream in Python's integers, and the estimators from their definitions."""

import math
from functools import partial

import numpy as np
from scipy import optimize, stats

WORD = 2**32


def philox(counter, key):
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * a, WORD), divmod(0xCD9E8D57 * c, WORD)
        a, b, c, d = high1 ^ b ^ k0, low1, high0 ^ d ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return a, b, c, d


def normal(key, mode, replicate, step):
    group, place = divmod(step, 6)
    high = group // WORD << 17 | replicate // WORD << 1
    counters = ((mode, group % WORD, replicate % WORD, high | block) for block in (0, 1))
    w = [word for counter in counters for word in philox(counter, tuple(map(int, key)))]
    pair = place % 3
    uniform = ((w[2 * pair] << 20 | w[2 * pair + 1] >> 12) + 0.5) / 2**52
    bits = (w[6], w[7], w[1] % 2**12 | w[3] % 2**12 << 12 | w[5] % 2**8 << 24)[pair]
    angle = (bits % 2**30 + 0.5) / 2**30 * math.pi / 2
    radius = math.sqrt(-2 * math.log(uniform))
    if place < 3:
        return radius * math.sin(angle) * (-1) ** (bits >> 31)
    return radius * math.cos(angle) * (-1) ** (bits >> 30 & 1)


def increments(model, paths):
    """Every increment of log|u|, with its step and its mode's μ, q and ν."""
    rows = []
    for k, logs in enumerate(paths.log_abs):
        seen = np.isfinite(logs)
        for y, step in zip(np.diff(logs[seen]), np.diff(paths.t[seen]), strict=True):
            rows.append((y, step, model.mu[k], model.q[k], model.nu[k]))
    return np.transpose(rows)


def log_likelihood(table, theta, sigma):
    y, step, mu, q, nu = table
    mean = -(nu + theta * mu + (sigma * q) ** 2 / 2) * step
    return stats.norm.logpdf(y, mean, sigma * q * np.sqrt(step)).sum()


def best_sigma(table, theta):
    def loss(log_sigma):
        return -log_likelihood(table, theta, np.exp(log_sigma))

    return np.exp(optimize.minimize_scalar(loss, (-1, 1), tol=1e-12).x)


def mle(model, paths, method="exact"):
    y, step, mu, q, nu = increments(model, paths)
    du_over_u = np.expm1(y) if method == "ito" else y + (model.sigma * q) ** 2 * step / 2
    return -math.fsum(mu / q**2 * (du_over_u + nu * step)) / math.fsum(mu**2 / q**2 * step)


def ito_mean_and_variance(model, theta, T, dt):
    mu, q = model.mu, model.q
    b = np.sum(mu**2 / q**2)
    mean = np.sum(mu / q**2 * -np.expm1(-theta * mu * dt)) / (dt * b)
    terms = mu**2 / q**4 * np.exp(-2 * theta * mu * dt) * np.expm1((model.sigma * q) ** 2 * dt)
    return mean, terms.sum() / (T * dt * b**2)


def additive_loglik(t, u, rates, variances, error, stationary):
    """Of one sum of Ornstein–Uhlenbeck modes seen with error, from its dense covariance matrix.

    Unless it is stationary, the first of them has a flat prior at the first sample.
    """
    t, u = t[np.isfinite(u)], u[np.isfinite(u)]
    t, lags, cov = t - t[0], abs(t[:, None] - t), error**2 * np.eye(u.size)
    for j, (rate, variance) in enumerate(zip(np.ravel(rates), np.ravel(variances), strict=True)):
        age = 2 * np.minimum.outer(t, t) if j == 0 and not stationary else np.inf
        cov += (
            variance * np.exp(-rate * lags) * (-np.expm1(-rate * age) / rate if rate else age) / 2
        )
    if stationary:
        return stats.multivariate_normal(cov=cov).logpdf(u)
    free_of_start = np.column_stack([-np.exp(-np.ravel(rates)[0] * t[1:]), np.eye(u.size - 1)])
    cov = free_of_start @ cov @ free_of_start.T
    return stats.multivariate_normal(cov=cov).logpdf(free_of_start @ u)


def relative_loglik(t, u, rate, variance, error):
    """Of the increments of log|u|, which are a moving average."""
    steps, y = np.diff(t[np.isfinite(u)]), np.diff(np.log(np.abs(u[np.isfinite(u)])))
    neighbours = np.eye(y.size, k=1) + np.eye(y.size, k=-1)
    cov = np.diag(variance * steps + 2 * error**2) - error**2 * neighbours
    return stats.multivariate_normal(-(rate + variance / 2) * steps, cov).logpdf(y)


def quasi_loglik(t, u, rate, variance, error):
    t, u = t[np.isfinite(u)], u[np.isfinite(u)]
    m, p, total = u[0], error**2, 0.0
    for step, value in zip(np.diff(t), u[1:], strict=True):
        a = math.exp(-rate * step)
        m, p = a * m, a * a * (p + math.expm1(variance * step) * (m * m + p))
        total -= (math.log(2 * math.pi * (p + error**2)) + (value - m) ** 2 / (p + error**2)) / 2
        m, p = m + p / (p + error**2) * (value - m), p * error**2 / (p + error**2)
    return total


def loglik(model, paths, theta, sigma, error):
    """Of any model with independent modes."""
    rates = model.nu + np.dot(model.mu, theta)
    variances = (sigma * (np.ones(len(rates)) if model.q is None else model.q)) ** 2
    if model.noise == "additive":
        one = partial(additive_loglik, stationary=isinstance(model.u0, str))
    else:
        one = relative_loglik if model.relative or model.error == 0 else quasi_loglik
    return sum(one(paths.t, *mode, error) for mode in zip(paths.u, rates, variances, strict=True))
