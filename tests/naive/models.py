"""The built-in models, one node at a time, from their definitions."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.integrate import odeint, quad, solve_ivp


def ode(rhs, y0, t, *params, method="DOP853", t0=0.0):
    """Shape (s, n), for sorted t."""
    options = {"method": method, "rtol": 1e-12, "atol": 1e-14}
    return solve_ivp(rhs, (t0, t[-1]), y0, t_eval=t, args=params, **options).y


def fisher_kpp(x, u0, capacity, position, time, diffusivity, rate, cells=2000):
    """The method of lines on an even mesh."""
    mesh, step = np.linspace(x[0], x[-1], cells + 1, retstep=True)

    def slopes(u, _):
        mirrored = np.concatenate([u[1:2], u, u[-2:-1]])
        return diffusivity * np.diff(mirrored, 2) / step**2 + rate * u * (1 - u / capacity)

    times, rows = np.unique(np.append(0, time), return_inverse=True)
    start = np.interp(mesh, x, u0)
    path = odeint(slopes, start, times, ml=1, mu=1, rtol=1e-8, atol=1e-20, mxstep=100_000)
    return np.array([np.interp(p, mesh, path[i]) for p, i in zip(position, rows[1:], strict=True)])


def sinko_streifer(x, u0, time, b, max_size, mortality):
    """The method of lines on the even grid x, with central differences of the flux."""

    def slopes(_, u):
        return -np.gradient(b * (max_size - x) * u, x[1] - x[0]) - mortality * u

    return solve_ivp(slopes, (0, time), u0, t_eval=[time], rtol=1e-7, atol=1e-9).y[:, 0]


def cpmg(count, spacing, t1, t2, angle):
    """The mean of a ring of spins that dephase evenly, each moved by Bloch's equations.

    With more spins than orders of dephasing, that is exactly the extended phase graph.
    """
    angle = np.radians(angle)
    phases = np.exp(2j * np.pi * np.arange(2 * count + 1) / (2 * count + 1))
    across = np.full(len(phases), np.sin(angle / 2), complex)  # Mx + i My
    along = np.full(len(phases), np.cos(angle / 2))
    echoes = []
    for half in range(2 * count):
        across = across * phases * np.exp(-spacing / 2 / t2)
        along = 1 + (along - 1) * np.exp(-spacing / 2 / t1)
        if half % 2:
            echoes.append(abs(across.mean()))
        else:
            turned = (across.imag + 1j * along) * np.exp(1j * angle)  # about x
            across, along = across.real + 1j * turned.real, turned.imag
    return np.array(echoes)


def reconvolution(response, knots, time, tau):
    """By quadrature between the knots, for a function `response` that is 0 outside them."""
    edges = np.minimum(knots, time)
    return sum(
        quad(lambda s: response(s) * np.exp((s - time) / tau), low, high, epsabs=1e-14)[0]
        for low, high in pairwise(edges)
    )


class Stiff(NamedTuple):
    rhs: Callable
    parameter: float
    y0: list[float]
    end: float
    last: list[float]


def robertson(t, y, k):
    slow, back, fast = 0.04 * y[0], 1e4 * y[1] * y[2], k * y[1] ** 2
    return back - slow, slow - back - fast, fast


def van_der_pol(t, y, epsilon):
    return y[1], ((1 - y[0] ** 2) * y[1] - y[0]) / epsilon


def oregonator(t, y, s):
    a, b, c = y
    return s * (b + a * (1 - 8.375e-6 * a - b)), (c - (1 + a) * b) / s, 0.161 * (a - c)


# With the reference solutions of the Test Set for IVP Solvers
STIFF = {
    "Robertson": Stiff(
        robertson, 3e7, [1, 0, 0], 1e11, [2.08334014970e-8, 8.33336077033e-14, 0.999999979167]
    ),
    "van der Pol": Stiff(van_der_pol, 1e-6, [2, 0], 2, [1.70616773217, -0.892809701025]),
    "Oregonator": Stiff(
        oregonator, 77.27, [1, 2, 3], 360, [1.00081487032, 1228.17852155, 132.055494285]
    ),
}
