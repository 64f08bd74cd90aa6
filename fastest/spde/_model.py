"""The equation: its coefficients, mode by mode."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats
from fastest.spde import _sine

_BYTES_PER_MODE = 200  # The coefficients, and the tables that a study derives from them
_LARGEST = 1e50  # Products of squares of coefficients must not overflow.


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Model:
    """N modes, each with du_k + (ν_k + θ μ_k) u_k dt = σ q_k u_k dw_k: equation (2.3) if ν = 0.

    Parameters
    ----------
    mu : array_like
        μ_k, the eigenvalues of the operator that θ multiplies.
    q : array_like
        q_k > 0, the weights of the noise.
    sigma : float, array_like or None
        σ > 0, or None if it is to be estimated. Values that differ by mode are folded into `q`.
    nu : array_like
        ν_k, the eigenvalues of a second, known operator.
    u0 : array_like
        u_k(0), for simulation. A mode that starts at zero stays there and carries no information.

    All broadcast to shape (N,), and are kept as read-only attributes.
    """

    mu: Floats
    q: Floats
    sigma: float | None
    nu: Floats
    u0: Floats

    def __init__(
        self,
        mu: ArrayLike,
        q: ArrayLike = 1.0,
        sigma: ArrayLike | None = 1.0,
        nu: ArrayLike = 0.0,
        u0: ArrayLike = 1.0,
    ) -> None:
        arrays = _per_mode(mu=mu, q=q, sigma=1.0 if sigma is None else sigma, nu=nu, u0=u0)
        for name in ("q", "sigma"):
            _checks.require(name, arrays[name], arrays[name] > 0, "positive")
            _checks.require(name, arrays[name], arrays[name] >= 1 / _LARGEST, "at least 1e-50")
        for name in ("mu", "q", "sigma", "nu"):
            _checks.require(name, arrays[name], abs(arrays[name]) <= _LARGEST, "within ±1e50")
        levels = arrays.pop("sigma")
        level = float(levels[0])
        if (levels != level).any():
            arrays["q"], level = arrays["q"] * levels, 1.0
        for array in arrays.values():
            array.flags.writeable = False
        vars(self).update(arrays, sigma=None if sigma is None else level)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.mu, self.q, self.sigma, self.nu, self.u0)

    def __repr__(self) -> str:
        with np.printoptions(threshold=4, edgeitems=2, formatter={"float": "{:g}".format}):
            return (
                f"Model({self.mu.size} modes, mu={self.mu}, q={self.q}, sigma={self.sigma}, "
                f"nu={self.nu}, u0={self.u0})"
            )

    def information(self, T: float = 1.0) -> float:
        """I_N = T Σ μ_k²/(σ² q_k²) over the modes that are not zero: equation (3.6)."""
        variance = known_sigma(self, "information") ** 2
        return _checks.positive("T", T) * float(self._weights() @ self.mu) / variance

    def _weights(self) -> Floats:
        """μ_k/q_k², each mode's weight in equation (3.2); 0 for a zero mode."""
        return np.where(self.u0 == 0, 0.0, self.mu / self.q**2)

    def _rates(self, theta: float | Floats) -> Floats:
        """ν_k + θ μ_k, the rate at which the mean of u_k decays."""
        return self.nu + theta * self.mu

    def _log_rates(self, theta: float, sigma: float) -> Floats:
        """The rate at which the mean of log|u_k| falls: equation (2.4)."""
        return self._rates(theta) + (sigma * self.q) ** 2 / 2

    def _leading(self, count: int) -> "Model":
        """The first modes."""
        if count == self.mu.size:
            return self
        return Model(self.mu[:count], self.q[:count], self.sigma, self.nu[:count], self.u0[:count])


def heat(
    modes: int,
    *,
    alpha: float = 0.0,
    sigma: float | None = 1.0,
    u0: ArrayLike | Callable[[Any], ArrayLike] | None = None,
) -> Model:
    """The stochastic heat equation du = θ u_xx dt + noise on [0, π], zero at both ends.

    In the basis √(2/π) sin kx it has μ_k = k² and q_k = k^α, for k = 1, …, `modes`.

    `u0` is the modes' initial values, or a function of x, which is projected; coefficients at
    rounding level become zero modes. The default is 4√(2/π)/k³ for every k. These are the odd
    coefficients of x(π − x), whose even ones would vanish and carry no information.
    """
    count = _checks.count("modes", modes)
    _checks.fits_in_memory(f"{count:,} modes", count * _BYTES_PER_MODE, "ask for fewer modes")
    k = np.arange(1.0, count + 1)
    if u0 is None:
        u0 = 4 * math.sqrt(2 / math.pi) / k**3
    elif callable(u0):
        u0 = _sine.project(u0, count)
    elif (size := _checks.floats("u0", u0).size) not in (1, count):
        raise ValueError(f"u0 must be one number, or one for each of {count} modes, not {size}")
    with np.errstate(over="ignore"):
        q = k ** _checks.number("alpha", alpha)
    return Model(k**2, q, sigma, u0=u0)


def checked_model(model: Model) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model, such as heat(20), not {type(model).__name__}")
    return model


def known_sigma(model: Model, purpose: str) -> float:
    sigma = checked_model(model).sigma
    if sigma is None:
        raise ValueError(f"{purpose} needs a model with a number for sigma, not sigma=None")
    return sigma


def _per_mode(**values: ArrayLike) -> dict[str, Floats]:
    """Copies of one shape (N,)."""
    arrays = {name: _checks.finite(name, value) for name, value in values.items()}
    sizes = {array.size for array in arrays.values()} - {1}
    if len(sizes) > 1 or 0 in sizes or any(array.ndim > 1 for array in arrays.values()):
        shapes = ", ".join(f"{name} has shape {a.shape}" for name, a in arrays.items() if a.ndim)
        raise ValueError(f"each coefficient must be one number, or one for each mode, but {shapes}")
    count = sizes.pop() if sizes else 1
    return {name: np.full(count, array) for name, array in arrays.items()}
