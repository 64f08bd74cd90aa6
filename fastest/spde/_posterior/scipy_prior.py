"""Reading SciPy's distributions, frozen and new-style."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastest._kernels.posterior.panels import FIT_ERROR, HIGH, LOW, POWER, TERMS
from fastest._types import Floats
from fastest.spde._posterior.density import LEAST_LOG, tabulate
from fastest.spde._posterior.prior import Prior
from fastest.spde._posterior.probes import Window

_MOST_ATOMS = 10**6
# A vague prior such as gamma(0.001) has its median beyond these, where no likelihood tells detail.
_NEAREST_HINT, _FARTHEST_HINT = 1e-80, 1e80
# A panel shows a tail's form if its log density is below the first, and falls by the second.
_FAR_TAIL, _STEEP_FALL = -100.0, 5.0


def _name(law: Any) -> str:
    return getattr(_family(law), "name", None) or type(law).__name__


def is_discrete(law: Any) -> bool:
    return any("discrete" in kind.__name__.lower() for kind in type(_family(law)).__mro__)


def _support(law: Any) -> tuple[float, float]:
    """The ends of the support, once the distribution is known to be one, and valid."""
    if isinstance(law, type) or getattr(law, "shapes", None):
        raise TypeError("prior must be a distribution with its parameters, such as gamma(2)")
    low, high = law.support()
    if np.ndim(low) or np.ndim(high):
        raise ValueError("prior must be one distribution, but its parameters are arrays")
    if not low <= high:
        raise ValueError(f"prior has invalid parameters: the support of this {_name(law)} is NaN")
    if high <= 0:
        raise ValueError(f"prior has no mass on θ > 0: its support ends at {high:g}")
    return float(low), float(high)


@np.errstate(all="ignore")
def from_atoms(law: Any, window: Window) -> Prior:
    """Atoms as far out as the likelihoods or the distribution's bulk reach."""
    family, (low, high) = _family(law), _support(law)
    if hasattr(family, "xk"):
        return Prior.of_atoms(_name(law), family.xk + (low - family.xk[0]), np.log(family.pk), high)
    median = float(law.median())
    first = median - math.floor(median - max(low, 0.0))
    last = min(high, max(median, 0.0) + window.span(40)[1] + 40 * math.sqrt(abs(median)) + 1000)
    if last - first > _MOST_ATOMS:
        raise ValueError(f"prior would have over {_MOST_ATOMS:,} atoms; use a continuous one")
    nodes = np.arange(first, last + 0.5)
    return Prior.of_atoms(_name(law), nodes, law.logpmf(nodes), high)


def fingerprint(law: Any) -> tuple[Any, ...] | None:
    """All that decides the density of one of SciPy's own families, as it is now.

    None if the density may be anyone's formula, or may have more peaks than its median shows.
    """
    family, own = _family(law), getattr(law, "__dict__", {})
    module, kind = type(family).__module__, type(family).__name__
    if not type(law).__module__.startswith("scipy.stats.") or any(
        name in own or name in vars(family) for name in ("logpdf", "_logpdf", "_pdf")
    ):
        return None
    if module == "scipy.stats._continuous_distns" and kind != "rv_histogram":
        parts, values = [], {"support": (family.a, family.b), **own.get("kwds", {})}
        values.update(enumerate(own.get("args", ())))
    elif kind == "Mixture":
        parts, values = law.components, {"weights": law.weights}
    elif is_discrete(law):
        return None
    elif module == "scipy.stats._new_distributions" and "_parameters" in own:
        parts, values = [], own["_parameters"]
    elif kind in ("ShiftedScaledDistribution", "TruncatedDistribution") and "_dist" in own:
        parts, values = [own["_dist"]], own["_parameters"]
    else:
        return None
    inner, arrays = [*map(fingerprint, parts)], map(np.asarray, values.values())
    numbers = [(array.dtype.char, array.shape, *array.ravel().tolist()) for array in arrays]
    return None if None in inner else (type(family), *values, *numbers, *inner)


@np.errstate(all="ignore")
def from_density(law: Any, window: Window, probes: Floats) -> Prior:
    low, high = _support(law)
    parts, low = getattr(law, "components", [law]), max(low, 0.0)
    ends = [end for part in parts for end in part.support()] if len(parts) > 1 else []
    hints = [*ends, *(part.median() for part in parts if _has_median(part))]
    hints = [float(x) for x in hints if max(low, _NEAREST_HINT) < x < min(high, _FARTHEST_HINT)]
    fit = partial(tabulate, window=window, support=(low, high), hints=hints, probes=probes)
    table = fit(law.logpdf)
    if not probes.size and len(parts) == 1 and (tails := _lost_tails(table, window)):
        table = fit(partial(_with_tails, law.logpdf, tails))
    return Prior.of(_name(law), table, high)


def _family(law: Any) -> Any:
    return getattr(law, "dist", law)


def _has_median(law: Any) -> bool:
    """False for a user's subclass with only a density: SciPy's quadrature may miss its mass."""
    kind = type(_family(law))
    return kind.__module__.startswith("scipy.") or not {"_cdf", "_ppf"}.isdisjoint(vars(kind))


def _lost_tails(table: Floats, window: Window) -> list[tuple[int, Floats]]:
    """The sides that a likelihood sees underflow, with a panel that shows a linear or normal tail.

    Some of SciPy's families, such as Laplace's, compute their logpdf as log(pdf).
    """
    exact = (table[:, TERMS] < _FAR_TAIL) & ~table[:, TERMS + 3 :].any(axis=1)
    exact &= (table[:, FIT_ERROR] == 0) & (table[:, POWER] == 0)
    start, stop = window.span(40)
    tails = []
    for way, end in ((-1, 0), (1, -1)):
        seen = stop > table[end, LOW] if way > 0 else start < table[end, HIGH]
        falls = np.where(exact, -way * table[:, TERMS + 1], 0.0)
        underflows = table[end, FIT_ERROR] and table[end, TERMS] > LEAST_LOG
        if seen and underflows and falls.max() > _STEEP_FALL:
            tails.append((way, table[falls.argmax()]))
    return tails


def _with_tails(
    log_density: Callable[[Floats], Floats], tails: list[tuple[int, Floats]], x: Floats
) -> Floats:
    values = log_density(x)
    for way, row in tails:
        t = 2 * (x - row[LOW]) / (row[HIGH] - row[LOW]) - 1
        values = np.where(way * t > 0, np.polyval(row[TERMS : TERMS + 3][::-1], t), values)
    return values
