"""Every kind of prior that users pass, reduced to a `Prior`."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fastest import _checks
from fastest._kernels.posterior.panels import DOUBT
from fastest._types import Floats
from fastest.spde import _probes, _scipy_prior, _tiles
from fastest.spde._density import overlooked, tabulate
from fastest.spde._elementwise import Elementwise
from fastest.spde._prior import FLAT, Prior
from fastest.spde._probes import Window

# Tables of SciPy's own families, by the values of their parameters, for posteriors made in a loop.
_TABULATED: dict[Hashable, Prior] = {}
_MOST_KEPT, _LONGEST_KEPT = 64, 1000


def reduce_prior(prior: Any, mle: Floats, information: Floats) -> Prior:
    """The prior as these likelihoods need it. The result keeps no reference to `prior`."""
    if prior is None:
        return FLAT
    if hasattr(prior, "nodes") and hasattr(prior, "weights"):
        return _from_measure(prior)
    window = Window.of(mle, information)
    if not (hasattr(prior, "support") and hasattr(prior, "median")):
        log_density, name = _logarithm(prior), getattr(prior, "__name__", type(prior).__name__)
        fit = partial(_from_function, name, log_density, window)
        return _scanned(fit, log_density, window, mle, information)
    if (fingerprint := _scipy_prior.fingerprint(prior)) is not None:
        return _remembered(prior, fingerprint, window.coarse())
    if _scipy_prior.is_discrete(prior):
        return _scipy_prior.from_atoms(prior, window)
    fit = partial(_scipy_prior.from_density, prior, window)
    return _scanned(fit, prior.logpdf, window, mle, information)


def _remembered(law: Any, fingerprint: Hashable, window: Window) -> Prior:
    """The table depends on its key alone, so earlier calls cannot change a result."""
    found = _TABULATED.get((fingerprint, window))
    if found is None:
        found = _scipy_prior.from_density(law, window, np.empty(0))
        if len(_TABULATED) >= _MOST_KEPT:
            _TABULATED.clear()
        if len(found.table) <= _LONGEST_KEPT:
            _TABULATED[fingerprint, window] = found
    return found


def _scanned(
    fit: Callable[[Floats], Prior],
    log_density: Callable[[Floats], Floats],
    window: Window,
    mle: Floats,
    information: Floats,
) -> Prior:
    """Fit a density that may peak anywhere, and look again at each likelihood and each posterior.

    A peak that is found may move or narrow a posterior, which then gets another look.
    """
    mle, information = np.broadcast_arrays(mle, information)
    stderr, scan, extra = information**-0.5, _probes.scan(window), np.empty(0)
    prior, centres, sds = fit(scan), mle, stderr
    for look in range(5):
        grids = _probes.closer_scans(window, centres, sds)
        found = np.unique(
            np.hstack([extra, *(overlooked(log_density, prior.table, x) for x in grids)])
        )
        if found.size > extra.size:
            prior, extra = fit(np.append(scan, found)), found
        elif look:
            break
        centres = sds = np.empty(0)
        with suppress(ValueError):  # The posterior's methods will say why.
            mean, var = _tiles.mean_and_var(prior, mle, information)
            moved = (np.abs(mean - mle) > stderr) | (var * information < 0.5)
            centres, sds = mean[moved], np.minimum(np.sqrt(var), stderr)[moved]
    return prior


def _from_function(
    name: str, log_density: Callable[[Floats], Floats], window: Window, probes: Floats
) -> Prior:
    table = tabulate(log_density, window, support=(0.0, math.inf), hints=np.empty(0), probes=probes)
    return Prior.of(name, table, math.inf if table[-1:, DOUBT].any() else None)


def _logarithm(prior: Any) -> Callable[[Floats], Floats]:
    density = getattr(prior, "pdf", prior)
    if not callable(density) or isinstance(prior, type):
        raise TypeError(
            "prior must be None, a SciPy distribution, a density function, or a measure with "
            f"nodes and weights, not {prior!r}"
        )
    function, largest = Elementwise("prior", density), 0.0

    def log_density(x: Floats) -> Floats:
        nonlocal largest
        values = function(x)
        largest = values.max(where=values < np.inf, initial=largest)
        # Rounding may take a formula just below zero, where it should vanish.
        negative = values < -1e-14 * largest
        if negative.any():
            k = negative.argmax()
            raise ValueError(
                f"prior must be a density, but it is {values[k]:g} at θ = {x[k]:g}; pass the "
                "density and not its logarithm, and return 0 outside its support"
            )
        return np.log(np.maximum(values, 0.0))

    return log_density


def _from_measure(measure: Any) -> Prior:
    nodes = _checks.finite("prior.nodes", measure.nodes)
    weights = _checks.finite("prior.weights", measure.weights)
    if weights.ndim != 1 or nodes.shape not in (weights.shape, (*weights.shape, 1)):
        raise ValueError(
            f"prior must have one node for each weight, not shapes {nodes.shape} and "
            f"{weights.shape}; for a measure of several parameters, pass a marginal"
        )
    _checks.require("prior.weights", weights, weights >= 0, "non-negative")
    nodes, places = np.unique(nodes.ravel(), return_inverse=True)
    with np.errstate(divide="ignore"):
        return Prior.of_atoms("discrete", nodes, np.log(np.bincount(places, weights, nodes.size)))
