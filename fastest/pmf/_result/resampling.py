"""The bootstrap: fits of data that are drawn from a fit's own noise model."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastest import _checks
from fastest._types import Rng, Values
from fastest.pmf._estimate.bootstrap import may_be_uneven, resamples, shown_noises
from fastest.pmf._estimate.chunks import collected, fit_batch
from fastest.pmf._estimate.curves import Curves
from fastest.pmf._problem.sample import side_by_side
from fastest.pmf._result.outcome import Outcome


def resampled(outcome: Outcome, means: list[Values], count: int, rng: Rng, **how: Any) -> Outcome:
    """The phase and the weight of any smoothing are kept. `how` is as for `_run.run`."""
    count, problem, found = _checks.count("n", count), outcome.problem, outcome.estimates
    size = 4.0 * count * outcome.curves.values.nbytes
    _checks.fits_in_memory("the resamples", size, "ask for a smaller n")
    generator = _checks.generator(rng)
    outcome.require_same_functions()
    flat = [(values[0], mean.ravel()) for values, mean in zip(outcome.values, means, strict=True)]
    # An exact fit leaves rounding error, which is no noise.
    uneven = [
        found.misfit[0, k] > 0 and may_be_uneven(data.noise, *flat[k])
        for k, data in enumerate(problem.sets)
    ]
    sets, draws, noises = [], [], shown_noises(problem, outcome.curves.values, uneven)
    for k, (data, (values, mean)) in enumerate(zip(problem.sets, flat, strict=True)):
        draws.append(resamples(noises[k], found.sigma[0, k], values, mean, count, generator))
        seen = ~np.isnan(values).reshape(data.seen.shape)
        sets.append(replace(data, seen=seen, is_complex=values.dtype.kind == "c"))
    weight = None if problem.smoothing is None else float(found.smoothing[0, 0])
    problem = problem.but(sets=tuple(sets), smoothing=weight, phased=(False,) * len(sets))
    curves = Curves(side_by_side(draws))
    return Outcome(problem, curves, collected(fit_batch(problem, curves, **how)))
