"""The maximum likelihood estimate from stored paths."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastest import _checks, _run
from fastest._kernels.spde.modes import INFORMATION, THETA, VARIANCE, WEIGHT
from fastest._types import Floats, Ints
from fastest.spde._inference import (
    METHODS,
    Inference,
    Modes,
    distinct,
    mode_counts,
    normal_quantile,
    require_information,
)
from fastest.spde._likelihood import Likelihood, profile_interval
from fastest.spde._model import Model, checked_model
from fastest.spde._paths import Paths
from fastest.spde._posterior import Posterior
from fastest.spde._presentation import plain, shown
from fastest.spde._spread import check_spread


@dataclass(frozen=True, repr=False, eq=False)
class Estimate(Inference):
    """θ̂ from one set of paths. Each number is an array if `modes` was a list.

    Attributes
    ----------
    mle : float
        θ̂, which may be negative.
    information : float
        The Fisher information about θ, less what an unknown σ takes away.
    stderr : float
    sigma : float
        The model's σ, or its estimate.
    bias : float
        E θ̂ − θ as predicted for the Itô sum; 0 for the exact method.
    modes : int
        The number of leading modes used.
    method : str
    """

    mle: Any
    information: Any
    sigma: Any
    bias: Any
    modes: Any
    method: str
    _profile: Floats | None

    def __repr__(self) -> str:
        bias = f", bias={shown(self.bias)}" if self.method == "ito" else ""
        return (
            f"Estimate(mle={shown(self.mle)}, stderr={shown(self.stderr)}{bias}, "
            f"sigma={shown(self.sigma)}, modes={shown(self.modes)}, method={self.method!r})"
        )

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The confidence interval (low, high): θ̂ ± z·stderr, or by profile if σ was estimated."""
        if self._profile is None:
            return super().interval(level)
        below, above = profile_interval(self._profile, _checks.level(level))
        return plain(self.mle + below), plain(self.mle + above)

    def posterior(self, prior: Any = None) -> Posterior:
        """The `Posterior` under this prior; None is flat on θ > 0.

        If σ was estimated, the information is lowered to allow for its error, until θ̂ ± 1.96/√I
        holds the 95% confidence interval.
        """
        if self._profile is None:
            return super().posterior(prior)
        below, above = profile_interval(self._profile, 0.95)
        return Posterior(self.mle, (normal_quantile(0.95) / np.maximum(-below, above)) ** 2, prior)


def estimate(
    model: Model,
    paths: Paths,
    *,
    method: str = "exact",
    modes: Modes = None,
    check: bool = True,
    workers: int | None = None,
) -> Estimate:
    """Estimate θ, and σ too if the model has `sigma=None`.

    θ̂ = −Σ μ_k q_k⁻² (∫du_k/u_k + ν_k T_k) / Σ μ_k² q_k⁻² T_k, where T_k is the time over which
    mode k was observed: equation (3.2).

    Parameters
    ----------
    model : Model
    paths : Paths
    method : {"exact", "ito"}
        "exact" takes the integrals from Itô's formula, so that θ̂ is N(θ, 1/I) on any grid. "ito"
        sums Δu/u, which is biased unless θμΔ is small; the result predicts that bias.
    modes : int or list of int, optional
        Use only this many leading modes. With a list, each result has an entry for each count.
    check : bool
        Refuse data whose increments plainly contradict the model.
    workers : int, optional
        Threads, by default all cores. The result does not depend on it.
    """
    method = _checks.choice("method", method, METHODS)
    counts = _usable_counts(checked_model(model), paths, modes)
    model, (stops, columns) = model._leading(int(counts.max())), distinct(counts)
    unknown, workers = model.sigma is None, _run.thread_count(workers)
    likelihood = Likelihood(model, paths, workers, squares=check or unknown, ito=method == "ito")
    sums = likelihood.fit(stops)[columns]
    require_information(
        sums[..., WEIGHT],
        counts,
        "there is no usable increment. One needs two samples of a mode with mu ≠ 0 that are "
        "neither NaN nor zero",
    )
    profile = _checked_profile(sums[..., :THETA]) if unknown else None
    if check:
        check_spread(likelihood)
    mle, bias = sums[..., THETA], np.zeros(counts.shape)
    if method == "ito":
        mle, bias = likelihood.ito(stops)[:, columns] / sums[..., WEIGHT]
        if not np.isfinite(mle).all():
            raise ValueError("a step's Δu/u overflows the Itô sum; use method='exact'")
    numbers = mle, sums[..., INFORMATION], np.sqrt(sums[..., VARIANCE]), bias, counts
    mle, information, sigma, bias, modes = map(plain, numbers)
    return Estimate(mle, information, sigma, bias, modes, method, profile)


def _usable_counts(model: Model, paths: Paths, modes: Modes) -> Ints:
    if not isinstance(paths, Paths):
        raise TypeError(
            f"paths must be made by Paths(t, u) or simulate, not {type(paths).__name__}"
        )
    ours, theirs = model.mu.size, paths.sign.size
    # A field gives a mode for each grid point, but those beyond the model may be empty.
    if modes is None and (theirs < ours or paths.sign[ours:].any()):
        raise ValueError(
            f"the model has {ours} modes and the paths have {theirs}; make them match, or pass "
            f"modes={min(ours, theirs)} to use the first ones"
        )
    return mode_counts(modes, min(ours, theirs))


def _checked_profile(sums: Floats) -> Floats:
    increments, variance = sums[..., 0].min(), sums[..., -1].min()
    if increments < 2:
        raise ValueError("sigma=None needs at least two usable increments, and there is one")
    if not variance > 0:
        raise ValueError("the increments hold no noise, so sigma cannot be estimated; give it")
    return sums
