"""The signs of trouble in a fit, in words."""

import numpy as np

from fastest.pmf._fitting.diagnostics import DECISIVE, LONE
from fastest.pmf._fitting.domain import visible_ranges
from fastest.pmf._fitting.forward import Values
from fastest.pmf._fitting.setup import Setup


def poor_fit(setup: Setup, misfit: float, mass_on_bounds: float) -> str:
    if misfit == LONE:
        sign = "lie mostly in one point, which may be an outlier"
    elif setup.noise.level is None:
        sign = f"run in long waves, {misfit:.3g} times their scatter from point to point"
    else:
        sign = f"are {misfit:.3g} times as large as sigma allows"
    scale = "" if setup.scale is None else "the scale, "
    causes = f"the model, {scale}the baseline and the bounds"
    if mass_on_bounds >= DECISIVE:
        causes += f", on which {mass_on_bounds:.0%} of the mass lies"
    if setup.smoother:
        causes += ", or try less smoothing or a finer grid"
    elif not setup.scan:
        causes += ", or try adaptive nodes"
    mixture = "mixture this smooth" if setup.smoother else "mixture"
    return f"no {mixture} fits these data adequately: the residuals {sign}. Check {causes}"


def decisive_bounds(setup: Setup, v: Values, unseen: float) -> str:
    if unseen < DECISIVE:
        return ""
    forward, place = setup.forward, "where the model all but vanishes, so that"
    if ranges := visible_ranges(forward.model, forward.t, ~np.isnan(v)):
        names = forward.names(len(setup.box.log))
        sides = (f"{a:.3g} ≤ {names[axis]} ≤ {b:.3g}" for axis, (a, b) in ranges.items())
        place = f"far outside {' or '.join(sides)}, where"
    return (
        f"the bounds decide this result: {unseen:.0%} of the mass lies {place} the data "
        "cannot see it or cannot tell it from a baseline. Narrow the bounds, or "
        + ("leave them out" if ranges else "give the scale")
    )


def drifting_phase(v: Values, rss: float, lost: float) -> str:
    if lost <= 9 * rss or (share := lost / (lost + np.nansum(v**2))) < DECISIVE:
        return ""
    return (
        f"no one phase makes v real: {share:.0%} of its squares are out of phase, and were "
        "left out. Correct the phase's drift first, or use a complex model"
    )


def open_gap(setup: Setup, gap: float, objective: float) -> str:
    if setup.noise.follows_mean:
        return (
            "the fit and the weights that it implies did not settle. Is the noise really "
            f"{setup.noise.kind}, also where the data are smallest?"
        )
    if gap <= 1e-3 * objective:
        return ""
    return (
        f"the fit could not be proved optimal: its objective {objective:.6g} may be up to "
        f"{gap:.2g} too high. Is the model smooth in its parameters? Do the bounds reach "
        "to where it is huge, or all but a baseline?"
    )
