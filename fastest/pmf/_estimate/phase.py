"""The phase of complex data whose model is real."""

import numpy as np

from fastest._types import Floats, Values
from fastest.pmf._problem.whitening import Whitener


def in_phase(values: Values, phase: float | Floats) -> Floats:
    return values.real * np.cos(phase) + values.imag * np.sin(phase)


def principal_phase(whitener: Whitener, values: Values) -> float:
    """The direction in which the data are largest. Their phase is that or its opposite."""
    white = whitener.weigh(values.real) + 1j * whitener.weigh(values.imag)
    white /= np.abs(white).max() or 1.0
    return 0.5 * float(np.angle(white @ white))


def phase_change(whitener: Whitener, values: Values, mean: Floats, phase: float) -> float:
    """The change of phase that brings the data nearest to this mean."""
    weigh, rotated = whitener.weigh, values * np.exp(-1j * phase)
    white = weigh(mean)
    white = white / (np.abs(white).max() or 1.0)
    return float(np.arctan2(white @ weigh(rotated.imag), white @ weigh(rotated.real)))
