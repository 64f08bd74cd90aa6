"""Comparing a prior's fitted logarithm with its value at many places."""

import math

from fastest._kernels.jit import lean_kernel
from fastest._kernels.posterior.panels import HIGH, LOW, ORIGIN, POWER, value_at
from fastest._types import Floats, Ints

_AGREEMENT = 1e-9  # In the logarithm: ten times the aim of a fit
_FIT_ROUNDING = 1e-13  # Relative to the fitted logarithm
_PLACE_ROUNDING = 2e-15  # Relative to θ
_SLACK, _SLACK_AT_POLE = 10.0, 300.0  # A probe may depart by so many times a fit's own misfit.
_VANISHING = 0.25  # A density with a greater power of θ vanishes at 0.
_MASSLESS = -25.0  # The log of a share of the mass that no result can show


@lean_kernel
def departures(
    table: Floats,
    spans: Ints,
    x: Floats,
    logs: Floats,
    fading: float,
    finest: float,
    out: Floats,
) -> None:
    """The most that each panel's probes, from spans[k, 0] to spans[k, 1], depart from its fit.

    Below `fading` a density may underflow. Where it vanishes at 0, it may be all rounding in places
    that hold no mass on the scale `finest`, as 1 − exp(−θ) is.
    """
    for k in range(len(table)):
        panel, worst = table[k], 0.0
        power = panel[POWER]
        for j in range(spans[k, 0], spans[k, 1]):
            place, seen = x[j], logs[j]
            fit = value_at(panel, place)
            if abs(seen - fit) < _AGREEMENT or seen == fit or place == panel[LOW]:
                continue
            # What is not a number where the density is zero is an underflow, or its product with ∞.
            if not (math.isfinite(seen) or fit > fading):
                continue
            log_share = (1.0 + power) * math.log(place / min(finest, panel[HIGH]))
            is_massless = log_share < _MASSLESS and log_share + seen - fit < _MASSLESS
            if power > _VANISHING and finest > 0 and is_massless:
                continue
            # Near a pole, the power's own error and the rounding of θ are both magnified.
            steepness = abs(power * place / (place - panel[ORIGIN]))
            rounding = _FIT_ROUNDING * abs(fit) + _PLACE_ROUNDING * steepness
            error = (abs(seen - fit) - rounding) / (_SLACK_AT_POLE if power else _SLACK)
            worst = math.inf if math.isnan(error) else max(worst, error)
        out[k] = worst
