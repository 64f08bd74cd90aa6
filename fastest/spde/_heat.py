"""The heat equation as a model."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest.spde._basis import Basis, Function
from fastest.spde._model import Model

_BYTES_PER_MODE = 200  # The coefficients, and the tables that a study derives from them


def heat(
    modes: int,
    *,
    alpha: float = 0.0,
    sigma: float | None = 1.0,
    u0: ArrayLike | Function | None = None,
    noise: str = "multiplicative",
    error: float | None = 0.0,
    relative: bool = False,
    length: ArrayLike = math.pi,
    boundary: str | Sequence[str] = "dirichlet",
    reaction: bool = False,
) -> Model:
    """The stochastic heat equation du = θ Δu dt + noise, on an interval or a box.

    μ_k are the lowest eigenvalues of −Δ, and q_k = μ_k^(α/2), or 1 for a constant mode. By default
    the basis is √(2/π) sin kx on [0, π], with μ_k = k² and q_k = k^α.

    Parameters
    ----------
    modes : int
    alpha : float
    sigma, noise, error, relative
        As for `Model`.
    u0 : array_like, callable or "stationary", optional
        The modes' initial values, or a function of x (or x, y, z), which is projected. The default
        is 4√(2/π)/k³ for every k. These are the odd coefficients of x(π − x), whose even ones would
        vanish and carry no information.
    length : float or sequence of float
        Of the interval, or of each side of a box in two or three dimensions.
    boundary : {"dirichlet", "neumann", "periodic"}, or one for each side
        Dirichlet modes are sines from k = 1, and Neumann modes cosines from k = 0. Periodic modes
        are the constant, and then a cosine and a sine for each k.
    reaction : bool
        Make θ the pair (diffusivity, rate), in du = (θ₁ Δu − θ₂ u) dt + noise.

    Returns
    -------
    Model

    Examples
    --------
    >>> from fastest import spde
    >>> spde.heat(4, boundary="neumann", noise="additive").mu
    array([0., 1., 4., 9.])
    """
    count, basis = _checks.count("modes", modes), Basis.checked(length, boundary)
    _checks.fits_in_memory(f"{count:,} modes", count * _BYTES_PER_MODE, "ask for fewer `modes`")
    indices = basis.indices(count)
    if u0 is None:
        k = np.linalg.norm(basis.wavenumbers(indices), axis=0)
        u0 = 4 * math.sqrt(2 / math.pi) / np.maximum(k, 1) ** 3
    elif callable(u0):
        u0 = basis.project(u0, count)
    elif not isinstance(u0, str) and (size := _checks.floats("u0", u0).size) not in (1, count):
        raise ValueError(f"`u0` must be one number, or one for each of {count} modes, not {size}")
    mu = basis.eigenvalues(indices)
    with np.errstate(over="ignore"):
        q = np.sqrt(np.where(mu > 0, mu, 1.0)) ** _checks.number("alpha", alpha)
    mu = np.column_stack([mu, np.ones(count)]) if reaction else mu
    return Model(mu, q, sigma, u0=u0, noise=noise, error=error, relative=relative, basis=basis)
