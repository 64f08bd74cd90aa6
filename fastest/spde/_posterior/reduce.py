"""Every kind of prior that users pass, reduced to a `Prior`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from fastest import _checks
from fastest._kernels.posterior.panels import FIT_ERROR
from fastest._types import Floats
from fastest.spde._posterior import probes, scipy_prior, tiles
from fastest.spde._posterior.density import overlooked, tabulate
from fastest.spde._posterior.elementwise import Elementwise
from fastest.spde._posterior.memory import remembered
from fastest.spde._posterior.prior import FLAT, Prior
from fastest.spde._posterior.probes import Window

PriorLike: TypeAlias = Any  # Whatever has the methods or attributes that `reduce_prior` looks for
_LOOKS = 5  # A peak seldom leads to another, so two are usual.
_ROUNDING = 1e-14  # Of a density's largest value


def reduce_prior(prior: PriorLike, mle: Floats, information: Floats) -> tuple[Prior, Floats | None]:
    """The prior as these likelihoods need it, and the means and variances if that took them.

    The result keeps no reference to `prior`.
    """
    if prior is None:
        return FLAT, None
    if hasattr(prior, "nodes") and hasattr(prior, "weights"):
        return _from_measure(prior), None
    window = Window.of(mle, information)
    if not (hasattr(prior, "support") and hasattr(prior, "median")):
        return _from_function(prior, window.snapped(), mle, information)
    if (fingerprint := scipy_prior.fingerprint(prior)) is not None:
        window = window.coarse()
        make = partial(scipy_prior.from_density, prior, window, np.empty(0))
        return remembered((fingerprint, window), make), None
    if scipy_prior.is_discrete(prior):
        return scipy_prior.from_atoms(prior, window), None

    def fit(extra: Floats) -> Prior:
        return scipy_prior.from_density(prior, window, np.append(probes.scan(window), extra))

    return _look_closely(fit, prior.logpdf, window, mle, information)


def _look_closely(
    fit: Callable[[Floats], Prior],
    log_density: Callable[[Floats], Floats],
    window: Window,
    mle: Floats,
    information: Floats,
) -> tuple[Prior, Floats | None]:
    """Fit a density that may peak anywhere, and look again at each likelihood and each posterior.

    A peak that is found may move or narrow a posterior, which then gets another look.
    """
    mle, information = np.broadcast_arrays(mle, information)
    extra, stderr, moments = np.empty(0), information**-0.5, None
    prior, centres, sds = fit(extra), mle, stderr
    for _ in range(_LOOKS):
        grids = probes.closer_scans(window, centres, sds)
        missed = [overlooked(log_density, prior.table, x) for x in grids]
        if missed and (found := np.union1d(extra, np.concatenate(missed))).size > extra.size:
            prior, extra = fit(found), found
        elif moments is not None:
            break
        try:
            mean, var = moments = tiles.mean_and_var(prior, mle, information)
        except ValueError:  # The posterior's methods will say why.
            return prior, None
        moved = (np.abs(mean - mle) > stderr) | (var * information < 0.5)
        centres, sds = mean[moved], np.minimum(np.sqrt(var), stderr)[moved]
    return prior, moments


def _from_function(
    prior: Any, window: Window, mle: Floats, information: Floats
) -> tuple[Prior, Floats | None]:
    density = getattr(prior, "pdf", prior)
    if not callable(density) or isinstance(prior, type):
        raise TypeError(
            "prior must be None, a SciPy distribution, a density function, or a measure with "
            f"nodes and weights, not {prior!r}"
        )
    function, name = Elementwise("prior", density), getattr(prior, "__name__", type(prior).__name__)
    log_density = partial(_logarithm, function)

    def make(extra: Floats) -> Prior:
        places = np.append(probes.scan(window), extra)
        table = tabulate(log_density, window, probes=places)
        return Prior.of(name, table, math.inf if table[-1:, FIT_ERROR].any() else None)

    def fit(extra: Floats) -> Prior:
        if extra.size:
            return make(extra)
        return remembered((name, function.label, window), partial(make, extra), function)

    return _look_closely(fit, log_density, window, mle, information)


def _logarithm(density: Elementwise, x: Floats) -> Floats:
    values = density(x)
    # Rounding may take a formula just below zero, where it should vanish.
    if (negative := values < -_ROUNDING * density.largest).any():
        k = negative.argmax()
        raise ValueError(
            f"prior must be a density, but it is {values[k]:g} at θ = {x[k]:g}; pass the "
            "density and not its logarithm, and return 0 outside its support"
        )
    return np.log(np.maximum(values, 0.0))


def _from_measure(measure: Any) -> Prior:
    nodes = _checks.finite("prior.nodes", measure.nodes)
    weights = _checks.finite("prior.weights", measure.weights)
    if weights.ndim != 1 or nodes.shape not in (weights.shape, (*weights.shape, 1)):
        raise ValueError(
            f"prior must have one node for each weight, not shapes {nodes.shape} and "
            f"{weights.shape}; for a measure of several parameters, pass a marginal"
        )
    _checks.require("prior.weights", weights, weights >= 0, "non-negative")

    @np.errstate(divide="ignore")
    def make() -> Prior:
        distinct, places = np.unique(nodes.ravel(), return_inverse=True)
        masses = np.bincount(places, weights, distinct.size)
        return Prior.of_atoms("discrete", distinct, np.log(masses))

    return remembered((nodes.tobytes(), weights.tobytes()), make) if nodes.size < 2**13 else make()
