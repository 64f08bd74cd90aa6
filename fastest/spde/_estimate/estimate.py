"""The maximum likelihood estimate from stored paths."""

import numpy as np

from fastest import _run
from fastest._kernels.spde.modes import INFORMATION, THETA, VARIANCE, WEIGHT
from fastest._types import Floats, Ints
from fastest.spde._estimate import choice
from fastest.spde._estimate.checks import check_increments, check_likelihood
from fastest.spde._estimate.counts import Modes, distinct, mode_counts, require_information
from fastest.spde._estimate.intervals import Intervals, Normal, Profiles, Unbiased, UnknownSigma
from fastest.spde._estimate.likelihood import FEWEST_FOR_LEVEL, Likelihood
from fastest.spde._estimate.result import Estimate
from fastest.spde._estimate.samples import without_aliased, without_rounded
from fastest.spde._laws.bilinear import Increments
from fastest.spde._laws.ito import ItoSum
from fastest.spde._laws.loadings import Loadings
from fastest.spde._model import RANK_TOLERANCE, Model, checked_model
from fastest.spde._paths import Paths
from fastest.spde._presentation import plain


def estimate(
    model: Model,
    paths: Paths,
    *,
    method: str = "exact",
    modes: Modes = None,
    check: bool = True,
    workers: int | None = None,
) -> Estimate:
    """Estimate θ by maximum likelihood, and with it all that the model gives as None.

    In the paper's model θ̂ = −Σ μ_k q_k⁻² (∫du_k/u_k + ν_k T_k) / Σ μ_k² q_k⁻² T_k, where T_k is the
    time over which mode k was observed: equation (3.2).

    Parameters
    ----------
    model : Model
    paths : Paths
    method : {"exact", "ito"}
        "exact" uses the likelihood of the samples on any grid. "ito" takes sums for the integrals
        of continuous observation. That is biased unless θμΔ is small; the result predicts the bias,
        and its intervals and posteriors allow for it.
    modes : int or list of int, optional
        Use only this many leading modes. With a list, each result has an entry for each count.
    check : bool
        Refuse data that plainly contradict the model, widen the standard error if the modes are
        correlated, and under multiplicative noise leave out samples that a grid has aliased.
    workers : int, optional
        Threads for the paper's model, by default all cores. The result does not depend on it.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> from fastest import spde
    >>> paths = spde.simulate(spde.heat(20, noise="additive"), 1.0, dt=0.001, rng=0)
    >>> low, high = spde.estimate(spde.heat(20, noise="additive", sigma=None), paths).interval()
    >>> low < 1 < high
    True
    """
    method = choice.checked_method(checked_model(model), method)
    counts, workers = _usable_counts(model, paths, modes), _run.thread_count(workers)
    model = model._leading(int(counts.max()))
    paths = without_rounded(model, without_aliased(model, paths) if check else paths)
    if model._bilinear:
        increments = Increments(model, paths, workers, ito=method == "ito")
        return _in_closed_form(increments, counts, method, check)
    return _by_likelihood(model, paths, counts, method, check)


def _in_closed_form(increments: Increments, counts: Ints, method: str, check: bool) -> Estimate:
    model, (stops, columns) = increments.model, distinct(counts)
    fits = increments.fit(stops)
    sums = fits[columns]
    require_information(
        sums[..., WEIGHT],
        counts,
        "there is no usable increment. One needs two samples of a mode with mu ≠ 0 that are "
        "neither NaN nor zero",
    )
    profile = _checked_profile(sums[..., :THETA]) if model.sigma is None else None
    factors = check_increments(increments, stops, fits) if check else 1.0
    inflation = factors if isinstance(factors, float) else factors[columns]
    mle, bias, sigma = sums[..., THETA], np.zeros(counts.shape), np.sqrt(sums[..., VARIANCE])
    information, modes = sums[..., INFORMATION] / inflation, plain(counts)
    intervals: Intervals
    if method == "ito":
        mle, bias = increments.ito(stops)[:, columns] / sums[..., WEIGHT]
        if not np.isfinite(mle).all():
            raise ValueError("a step's Δu/u overflows the Itô sum; use `method='exact'`")
        intervals = Unbiased(mle, increments.ito_sum(), modes, sigma, inflation)
    elif profile is None:
        intervals = Normal(mle, information)
    else:
        intervals = UnknownSigma(mle, profile, inflation)
    profiles = Profiles(Likelihood(model, increments.law()), modes, inflation)
    numbers = {"mle": mle, "cov": 1 / information, "information": information, "bias": bias}
    return _result(method, intervals, profiles, sigma=sigma, error=0 * sigma, **numbers)


def _by_likelihood(model: Model, paths: Paths, counts: Ints, method: str, check: bool) -> Estimate:
    profiles = Profiles(choice.likelihood_of_paths(model, paths, method), plain(counts))
    parts, shape = profiles.parts, profiles.shape
    for part in parts:
        require_determined(part)
    fits = [part.fit for part in parts]
    if not all(fit.converged.all() for fit in fits):
        raise ValueError(
            "the likelihood has no maximum that could be found: the data are too few for so many "
            "unknowns, or hold no noise, or do not follow this model"
        )
    if check:
        factors = [check_likelihood(part, paths, part is profiles.likelihood) for part in parts]
        profiles = profiles.inflated(np.reshape(factors, shape))
    roots = np.sqrt(profiles.factors)
    cov = np.array([fit.cov[..., 0] for fit in fits]) * roots[:, None] * roots[..., None]
    sigma = np.array([padded(fit.sigma, len(model.mu))[..., 0] for fit in fits])
    numbers = {
        "mle": np.reshape([fit.theta for fit in fits], shape),
        "cov": (cov := cov.reshape(shape + model.mu.shape[1:])),
        "information": information_of(cov, model.mu.ndim > 1),
        "sigma": sigma.reshape(counts.shape + sigma.shape[1:]),
        "error": np.reshape([fit.error for fit in fits], counts.shape),
        "bias": np.zeros(shape),
    }
    if method == "exact":
        return _result(method, None, profiles, **numbers)
    whole, sums = ItoSum.of(model, paths.t, choice.numbers_of(model, paths)[0].T)
    for index, fit in zip(np.ndindex(shape), fits, strict=True):
        total, exact = whole.leading(int(counts[index])), fit.theta[0]
        numbers["mle"][index] = total.estimate(sums[whole.modes < counts[index]]).item()
        numbers["bias"][index] = (total.moments(exact, fit.sigma)[0] - exact).item()
    intervals = Unbiased(
        numbers["mle"], whole, profiles.modes, numbers["sigma"], profiles.inflation
    )
    return _result(method, intervals, profiles, **numbers)


def _result(
    method: str, intervals: Intervals | None, profiles: Profiles, **numbers: Floats
) -> Estimate:
    values = {name: plain(value) for name, value in numbers.items()}
    return Estimate(
        **values, modes=profiles.modes, method=method, _intervals=intervals, _profiles=profiles
    )


def padded(sigma: Floats, modes: int) -> Floats:
    """Each mode's level (N, R), with NaN for the modes that were not used; or σ (R,) as it is."""
    if sigma.ndim == 1:
        return sigma
    return np.pad(sigma, [(0, modes - len(sigma)), (0, 0)], constant_values=np.nan)


@np.errstate(divide="ignore")
def information_of(cov: Floats, vector: bool) -> Floats:
    """The inverse of each covariance, with inf for an entry of θ that is found without error."""
    if not vector:
        return 1 / cov
    sds = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    exact = (sds == 0)[..., None] * np.eye(sds.shape[-1], dtype=bool)
    scales = np.where(sds == 0, 1.0, sds)
    scales = scales[..., None] * scales[..., None, :]
    inverse = np.linalg.pinv(np.nan_to_num(cov / scales), hermitian=True) / scales
    return np.where(exact, np.inf, inverse)


def require_determined(likelihood: Likelihood | Loadings) -> None:
    """Refuse modes that cannot determine the model's unknowns, whatever their values."""
    if isinstance(likelihood, Loadings):
        return
    model, counts = likelihood.model, likelihood.counts[:, 0]
    mu, (modes, p) = model._mu[counts > 0], model._mu.shape
    sizes, fewest = np.linalg.norm(mu, axis=0), FEWEST_FOR_LEVEL + 1 if model.q is None else 2
    require_information(
        sizes.min(), np.array(modes), f"one needs {fewest} usable samples of a mode with mu ≠ 0"
    )
    if p > 1 and np.linalg.matrix_rank(mu / sizes, RANK_TOLERANCE) < p:
        raise ValueError(
            f"the first {modes} of the modes cannot tell the {p} entries of theta apart, since "
            "their columns of mu are linearly dependent; use more `modes`"
        )
    if counts.sum() < (unknowns := likelihood.design.matrix.shape[2]):
        raise ValueError(
            f"this model has {unknowns} unknowns, and only {counts.sum():g} increments"
        )
    if model._stationary and (flat := ~model._mu.any(axis=1) & (model.nu <= 0)).any():
        raise ValueError(
            f"mode {flat.argmax() + 1} does not decay, so it has no stationary law; give `u0` "
            "numbers, or the equation a reaction rate"
        )


def _usable_counts(model: Model, paths: Paths, modes: Modes) -> Ints:
    if not isinstance(paths, Paths):
        raise TypeError(
            f"paths must be made by Paths(t, u) or simulate, not {type(paths).__name__}"
        )
    ours, theirs = len(model.mu), paths.sign.size
    if model._in_logs and paths._changes_sign:
        paths._require_one_sign(int(mode_counts(modes, min(ours, theirs)).max()), model)
    if paths._origin.cut and not model._in_logs:
        raise ValueError(
            "from_field cut these modes off at the field's noise, which suits only multiplicative "
            "noise with no absolute error; give it this model: Paths.from_field(t, x, field, model)"
        )
    # A field gives a mode for each grid point, but those beyond the model may be empty.
    if modes is None and (theirs < ours or paths.sign[ours:].any()):
        raise ValueError(
            f"the model has {ours} modes and the paths have {theirs}; make them match, or pass "
            f"`modes={min(ours, theirs)}` to use the first ones"
        )
    return mode_counts(modes, min(ours, theirs))


def _checked_profile(sums: Floats) -> Floats:
    increments, variance = sums[..., 0].min(), sums[..., -1].min()
    if increments < 2:
        raise ValueError("`sigma=None` needs at least two usable increments, and there is one")
    if not variance > 0:
        raise ValueError("the increments hold no noise, so sigma cannot be estimated; give it")
    return sums
