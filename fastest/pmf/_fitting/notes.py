"""The signs of trouble in a fit, in words."""

from typing import TYPE_CHECKING

import numpy as np

from fastest.pmf._fitting.diagnostics import DECISIVE, LONE
from fastest.pmf._fitting.domain import visible_ranges

if TYPE_CHECKING:
    from fastest.pmf._fitting.result import Fit


def notes_on(fit: "Fit") -> tuple[str, ...]:
    notes = _poor_fit(fit), _decisive_bounds(fit), _drifting_phase(fit), _open_gap(fit)
    return tuple(filter(None, notes))


def _poor_fit(fit: "Fit") -> str:
    if fit.adequate:
        return ""
    if fit._misfit == LONE:
        sign = "lie mostly in one point, which may be an outlier"
    elif fit._setup.noise.level is None:
        sign = f"run in long waves, {fit._misfit:.3g} times their scatter from point to point"
    else:
        sign = f"are {fit._misfit:.3g} times as large as sigma allows"
    scale = "" if fit._setup.scale is None else "the scale, "
    causes = f"the model, {scale}the baseline and the bounds"
    if fit.mass_on_bounds >= DECISIVE:
        causes += f", on which {fit.mass_on_bounds:.0%} of the mass lies"
    if fit.smoothing:
        causes += ", or try less smoothing or a finer grid"
    elif not fit._setup.scan:
        causes += ", or try adaptive nodes"
    mixture = "mixture this smooth" if fit.smoothing else "mixture"
    return f"no {mixture} fits these data adequately: the residuals {sign}. Check {causes}"


def _decisive_bounds(fit: "Fit") -> str:
    if fit._unseen < DECISIVE:
        return ""
    forward, place = fit._setup.forward, "where the model all but vanishes, so that"
    if ranges := visible_ranges(forward.model, forward.t, ~np.isnan(fit.v)):
        sides = (f"{a:.3g} ≤ {fit.names[axis]} ≤ {b:.3g}" for axis, (a, b) in ranges.items())
        place = f"far outside {' or '.join(sides)}, where"
    return (
        f"the bounds decide this result: {fit._unseen:.0%} of the mass lies {place} the data "
        "cannot see it or cannot tell it from a baseline. Narrow the bounds, or "
        + ("leave them out" if ranges else "give the scale")
    )


def _drifting_phase(fit: "Fit") -> str:
    lost = fit._out_of_phase
    if lost <= 9 * fit.rss or (share := lost / (lost + np.nansum(fit.v**2))) < DECISIVE:
        return ""
    return (
        f"no one phase makes v real: {share:.0%} of its squares are out of phase, and were "
        "left out. Correct the phase's drift first, or use a complex model"
    )


def _open_gap(fit: "Fit") -> str:
    if not fit.converged and fit._setup.noise.follows_mean and fit._misfit:
        return (
            "the fit and the weights that it implies did not settle. Is the noise really "
            f"{fit._setup.noise.kind}, also where the data are smallest?"
        )
    if fit.converged or fit.gap <= 1e-3 * fit.objective or not fit._misfit:
        return ""
    return (
        f"the fit could not be proved optimal: its objective {fit.objective:.6g} may be up to "
        f"{fit.gap:.2g} too high. Is the model smooth in its parameters?"
    )
