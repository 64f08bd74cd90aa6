"""The equation: its coefficients, mode by mode."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._store import Stored
from fastest._types import Bools, Floats
from fastest.spde._basis import Basis
from fastest.spde._presentation import Columns, Numbers, columns, plain

NOISES = ("multiplicative", "additive")
# A column of μ lies in the range of the loadings if less than this share of it is outside.
RANK_TOLERANCE = 1e-9
_LARGEST = 1e50  # Products of squares of coefficients must not overflow.


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Model(Stored, kind="spde.Model"):
    """N modes, each with du_k + (ν_k + μ_k·θ) u_k dt = noise.

    The noise is σ q_k u_k dw_k if it is multiplicative, which is equation (2.3) if ν = 0, and
    σ q_k dw_k if it is additive. The arguments are kept as read-only attributes, and
    `dataclasses.replace` changes some of them.

    Parameters
    ----------
    mu : array_like, shape (N,) or (N, p)
        μ_k, the eigenvalues of the operator that θ multiplies. With p columns, θ is a vector.
    q : array_like, shape (N,) or (N, J), or None
        q_k > 0, the weights of the noise. With J columns, the loadings of multiplicative noise on J
        Brownian motions. None estimates each mode's own level σ q_k.
    sigma : float, array_like or None
        σ > 0, or None if it is to be estimated. Values that differ by mode are folded into `q`.
    nu : array_like
        ν_k, the eigenvalues of a second, known operator.
    u0 : array_like or "stationary"
        u_k(0), for simulation. Under multiplicative noise, a mode that starts at zero stays there.
        Under additive noise the start may be "stationary"; only then does the likelihood include
        the first sample.
    noise : {"multiplicative", "additive"}
    error : float or None
        The standard deviation of the modes' measurement error, or None if it is to be estimated.
    relative : bool
        Whether that error is in log|u| and not in u. Only for multiplicative noise.
    basis : optional
        The eigenfunctions, which `heat` sets. By default they are sines on [0, π].

    Examples
    --------
    >>> from fastest import spde
    >>> spde.Model([1, 4, 9], sigma=0.5).information()
    392.0
    """

    mu: Floats
    q: Floats | None
    sigma: float | None
    nu: Floats
    u0: Floats | Literal["stationary"]
    noise: str
    error: float | None
    relative: bool
    basis: Basis

    def __init__(
        self,
        mu: ArrayLike,
        q: ArrayLike | None = 1.0,
        sigma: ArrayLike | None = 1.0,
        nu: ArrayLike = 0.0,
        u0: ArrayLike = 1.0,
        *,
        noise: str = "multiplicative",
        error: float | None = 0.0,
        relative: bool = False,
        basis: Basis | None = None,
    ) -> None:
        stationary = isinstance(u0, str) and bool(_checks.choice("u0", u0, ["stationary"]))
        arrays = _per_mode(
            mu=mu,
            q=1.0 if q is None else q,
            sigma=1.0 if sigma is None else sigma,
            nu=nu,
            u0=1.0 if stationary else u0,
        )
        for name in ("mu", "q", "sigma", "nu"):
            _checks.require(name, arrays[name], abs(arrays[name]) <= _LARGEST, "within ±1e50")
        for name in ("q", "sigma"):
            sizes = arrays[name] if arrays[name].ndim == 1 else abs(arrays[name]).max(axis=1)
            _checks.require(name, sizes, sizes > 0, "positive")
            _checks.require(name, sizes, sizes >= 1 / _LARGEST, "at least 1e-50")
        levels = arrays.pop("sigma")
        level = float(levels[0])
        if (levels != level).any():
            arrays["q"], level = (arrays["q"].T * levels).T, 1.0
        for array in arrays.values():
            array.flags.writeable = False
        if error is not None and not 0 <= (error := _checks.number("error", error)) <= _LARGEST:
            raise ValueError(f"`error` must lie between 0 and 1e50, not {error:g}")
        vars(self).update(
            arrays,
            q=None if q is None else arrays["q"],
            sigma=None if sigma is None else level,
            u0=u0 if stationary else arrays["u0"],
            noise=_checks.choice("noise", noise, NOISES),
            error=error,
            relative=bool(relative),
            basis=basis or Basis(),
        )
        self._refuse_unsupported()

    def __repr__(self) -> str:
        defaults = {"noise": "multiplicative", "error": 0, "relative": False, "basis": Basis()}
        changed = (name for name, value in defaults.items() if getattr(self, name) != value)
        with np.printoptions(threshold=4, edgeitems=2, formatter={"float": "{:g}".format}):
            parts = [f"{name}={getattr(self, name)}" for name in ("mu", "q", "sigma", "nu", "u0")]
        parts += [f"{name}={getattr(self, name)!r}" for name in changed]
        return f"Model({len(self.mu)} modes, {', '.join(parts)})".replace("\n", "")

    def information(self, T: float = 1.0) -> Numbers:
        """The Fisher information under multiplicative noise, with no measurement error.

        It is I_N = T Σ μ_k²/(σ² q_k²) over the modes that are not zero, equation (3.6), or
        T μᵀ(σ² q qᵀ)⁻¹μ for loadings.

        Parameters
        ----------
        T : float
            The duration of the paths.

        Returns
        -------
        float or ndarray
            A matrix for a vector θ. It is infinite where the loadings let θ be found without error.

        Examples
        --------
        >>> from fastest import spde
        >>> spde.Model([1, 4, 9]).information(T=2.0)
        196.0
        """
        scale = _checks.positive("T", T) / known_sigma(self, "information") ** 2
        if self._additive or self.error:
            raise ValueError(
                "under additive noise or measurement error, the information depends on theta and "
                "on the path; take it from an estimate or a study"
            )
        mu = self._mu[self._alive]
        if self._loadings is None:
            matrix = (mu.T / self._q[self._alive] ** 2) @ mu
        else:
            loads = np.linalg.lstsq(self._loadings[self._alive], mu)[0]
            outside = np.linalg.norm(mu - self._loadings[self._alive] @ loads, axis=0)
            exact = outside > RANK_TOLERANCE * np.linalg.norm(mu, axis=0)
            matrix = np.where(np.diag(exact), np.inf, loads.T @ loads * np.outer(~exact, ~exact))
        return plain(scale * matrix.reshape(self.mu.shape[1:] * 2))

    def table(self) -> Columns:
        """A row for each mode, with its coefficients.

        Returns
        -------
        dict of ndarray

        Examples
        --------
        >>> from fastest import spde
        >>> spde.heat(3).table()["mu"]
        array([1., 4., 9.])
        """
        named = {"mu": self.mu, "q": self.q, "nu": self.nu, "u0": self.u0}
        arrays = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
        return columns({"mode": np.arange(1, len(self.mu) + 1), **arrays})

    @property
    def _additive(self) -> bool:
        return self.noise == "additive"

    @property
    def _stationary(self) -> bool:
        return isinstance(self.u0, str)

    @property
    def _in_logs(self) -> bool:
        """Whether the likelihood is that of log|u|, so that no mode may change sign."""
        return not self._additive and (self.relative or self.error == 0)

    @property
    def _quasi(self) -> bool:
        """Whether it has only a quasi-likelihood: multiplicative noise with an absolute error."""
        return not (self._additive or self._in_logs)

    @property
    def _bilinear(self) -> bool:
        """Whether it is the paper's model, whose estimate has a closed form."""
        return not self._additive and self._plain

    @property
    def _plain(self) -> bool:
        """Whether it has one θ, known weights, independent modes and no measurement error."""
        return self.error == 0 and self.mu.ndim == 1 and self.q is not None and self.q.ndim == 1

    @property
    def _mu(self) -> Floats:
        """Shape (N, p)."""
        return self.mu.reshape(len(self.mu), -1)

    @property
    def _loadings(self) -> Floats | None:
        return self.q if self.q is not None and self.q.ndim == 2 else None

    @property
    def _q(self) -> Floats:
        """Each mode's total weight; 1 if that is unknown."""
        if self.q is None:
            return np.ones(len(self.mu))
        return self.q if self.q.ndim == 1 else np.linalg.norm(self.q, axis=1)

    @property
    def _u0(self) -> Floats:
        """The mean of the start."""
        return np.zeros(len(self.mu)) if isinstance(self.u0, str) else self.u0

    @property
    def _alive(self) -> Bools:
        """Which modes do not stay at zero."""
        return (self._u0 != 0) | self._additive

    def _weights(self) -> Floats:
        """μ_k/q_k², each mode's weight in equation (3.2); 0 for a zero mode."""
        return np.where(self._alive, self.mu / self._q**2, 0.0)

    def _rates(self, theta: float | Floats) -> Floats:
        """λ_k = ν_k + μ_k·θ, the rate at which the mean of u_k decays. Modes are the last axis."""
        if self.mu.ndim == 1:
            return self.nu + theta * self.mu
        return self.nu + (np.asarray(theta)[..., None, :] * self.mu).sum(axis=-1)

    def _leading(self, count: int) -> "Model":
        """The first modes."""
        if count == len(self.mu):
            return self
        arrays = ((name, x) for name, x in vars(self).items() if isinstance(x, np.ndarray))
        return Model(**{**vars(self), **{name: array[:count] for name, array in arrays}})

    def _refuse_unsupported(self) -> None:
        if self._stationary and not self._additive:
            raise ValueError("a stationary start needs `noise='additive'`")
        if self.relative and self._additive:
            raise ValueError("`relative=True` is not supported with `noise='additive'`")
        if self.q is None and self._quasi:
            raise ValueError(
                "`q=None` is not supported with multiplicative noise and an absolute `error`, "
                "under which a mode's own level is poorly determined; give the weights"
            )
        if self._loadings is not None and (self._additive or self.error != 0):
            raise ValueError(
                "loadings (a `q` with columns) are not supported with `noise='additive'` or with a "
                "measurement `error`; give each mode one weight"
            )


def checked_model(model: Model, name: str = "model") -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"{name} must be a Model, such as heat(20), not {type(model).__name__}")
    return model


def checked_theta(model: Model, theta: ArrayLike) -> Numbers:
    if model.mu.ndim == 1:
        return _checks.number("theta", theta)
    if (vector := _checks.finite("theta", theta)).shape != model.mu.shape[1:]:
        raise ValueError(
            f"`theta` must have one number for each of mu's {model.mu.shape[1]} columns, but has "
            f"shape {vector.shape}"
        )
    return vector.copy()


def known_sigma(model: Model, purpose: str) -> float:
    """σ, of a model in which only θ is unknown."""
    for name in ("q", "error", "sigma"):
        if (value := getattr(checked_model(model), name)) is None:
            mend = "; pass the model to estimate with as fit=" if purpose == "study" else ""
            raise ValueError(
                f"{purpose} needs a model with a number for {name}, not {name}=None{mend}"
            )
    return value


def _per_mode(**values: ArrayLike) -> dict[str, Floats]:
    """Copies with a first axis of N modes. Only mu and q may have a second."""
    arrays = {name: np.atleast_1d(_checks.finite(name, value)) for name, value in values.items()}
    sizes = {len(array) for array in arrays.values()} - {1}
    fitting = (a.size and a.ndim <= 1 + (name in ("mu", "q")) for name, a in arrays.items())
    if len(sizes) > 1 or not all(fitting):
        shapes = ", ".join(
            f"{name} has shape {a.shape}" for name, a in arrays.items() if a.size != 1
        )
        raise ValueError(f"each coefficient must be one number, or one for each mode, but {shapes}")
    count = sizes.pop() if sizes else 1
    return {name: np.full((count, *array.shape[1:]), array) for name, array in arrays.items()}
