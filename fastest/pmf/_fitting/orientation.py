"""Which way the data point: their phase if they are complex, and their sign."""

import numpy as np

from fastest._types import Floats
from fastest.pmf._fitting.fixed import solve_fixed
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.search import Search
from fastest.pmf._fitting.system import Atoms, System


def in_phase(data: Values, phase: float | Floats) -> Floats:
    return data.real * np.cos(phase) + data.imag * np.sin(phase)


def first_phase(system: System, curve: Values) -> float:
    """The direction in which the data are largest, or its opposite if that fits better."""
    white = system.whitener.weigh(curve.real) + 1j * system.whitener.weigh(curve.imag)
    white /= np.abs(white).max() or 1.0
    phase = 0.5 * float(np.angle(white @ white))
    targets, units = system.targets(np.array([in_phase(curve, phase), -in_phase(curve, phase)]))
    there, opposite = (_rough_objective(system, y) ** 0.5 for y in targets)
    return phase + np.pi if opposite * abs(units[1]) < there * abs(units[0]) else phase


def phase_change(system: System, curve: Values, mean: Floats, phase: float) -> float:
    """The change of phase that brings the data nearest to this mean."""
    weigh, rotated = system.whitener.weigh, curve * np.exp(-1j * phase)
    white = weigh(mean)
    white = white / (np.abs(white).max() or 1.0)
    return float(np.arctan2(white @ weigh(rotated.imag), white @ weigh(rotated.real)))


def require_right_sign(system: System, target: Floats, found: Atoms, left: float) -> None:
    """For a fit that has `left` much of the target's squares."""
    total = float(target @ target)
    if total and (flipped := _rough_objective(system, -target)) < 0.5 * min(left, total):
        raise ValueError(
            f"v has the wrong sign for this model: a mixture explains {1 - flipped / total:.0%} of "
            f"the squares of −v, and {max(1 - left / total, 0):.0%} of those of v; pass -v"
        )
    if not len(found.weights):
        raise ValueError(
            "v has no signal that a mixture with a positive scale could fit; "
            "check its sign, the bounds and the baseline"
        )


def _rough_objective(system: System, target: Floats) -> float:
    """The least objective on the scan or the fixed nodes."""
    if system.setup.scan:
        search = Search(system, target)
        return search.reweighed(search.scan, np.zeros(len(system.columns))).objective
    (found,) = solve_fixed(system, target[None])
    residual = target - system.reduction.columns(found.weights[None] @ found.raw)[0]
    return float(residual @ residual)
