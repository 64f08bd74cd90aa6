"""What a fit says about its nuisance parameters, and how likely it is."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._types import Floats, Values
from fastest.pmf._estimate.conditions import Unknowns
from fastest.pmf._estimate.outer import Loop
from fastest.pmf._estimate.profile import profiled
from fastest.pmf._problem.likelihood import has_counts, log_likelihood
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._result.part import Part
from fastest.pmf._result.uncertainty import BoundsOfOne


@dataclass(frozen=True, eq=False, repr=False)
class SetFit(Part, BoundsOfOne):
    """One of a fit's `parts`."""

    @property
    def nuisance(self) -> dict[str, float]:
        """The nuisance parameters by name, fitted or fixed. For several sets, the common ones."""
        values = self._outcome.estimates.nuisance[0]
        return {
            name: float(values[j])
            for name, j in self._outcome.shared.nuisance_places(self._number).items()
        }

    @property
    def nuisance_ranges(self) -> dict[str, tuple[float, float]]:
        """Each one's (low, high), which are equal if it was fixed."""
        nuisance = self._outcome.shared.nuisance
        return {
            name: (nuisance[j].low, nuisance[j].high)
            for name, j in self._outcome.shared.nuisance_places(self._number).items()
        }

    def profile(self, name: str, values: ArrayLike) -> Floats:
        """The least objective at each value of a nuisance parameter, with all else fitted anew.

        It is the fit's `objective` at the fitted value, and rises from there. If the noise follows
        the mean, it rises as the deviance does. The weight of any smoothing is kept, and so is the
        weight of each of several sets.

        Parameters
        ----------
        name : str
        values : array_like
            In any order. They may lie outside the parameter's range.

        Returns
        -------
        ndarray in the shape of values
            NaN where no mixture has the sign of the data.

        Examples
        --------
        >>> import numpy as np
        >>> from fastest import pmf
        >>> t = np.linspace(0, 10, 40)
        >>> v = pmf.models.logistic(2, 50)(t, 0.8)
        >>> fit = pmf.fit(pmf.models.logistic(2, (30, 150)), t, v, (0.1, 3))
        >>> int(fit.profile("capacity", [45, 50, 55]).argmin())
        1
        """
        outcome, points = self._outcome, _checks.finite("values", values)
        j = outcome.shared.nuisance_place(name, self._number)
        outcome.require_same_functions()
        problem, curve = outcome.problem, outcome.problem.split(outcome.curves.values)
        if problem.smoothing is not None:
            problem = problem.but(smoothing=float(outcome.estimates.smoothing[0, 0]))
        best = Loop(problem, curve, tuning=False).settle(outcome.conditions(self._means), rounds=1)
        rises = [profiled(problem, curve, best, j, value) for value in points.ravel().tolist()]
        return outcome.estimates.objective[0] + np.array(rises).reshape(points.shape)


def nuisance_notes(outcome: Outcome) -> Iterator[str]:
    found = outcome.estimates
    for j, one in enumerate(outcome.shared.nuisance):
        name = one.name if one.common else f"{one.name} of data set {one.sets[0]}"
        if found.undetermined[0, j]:
            yield (
                f"the data do not determine {name}: a far different value between {one.low:g} and "
                f"{one.high:g} fits about as well as {found.nuisance[0, j]:.4g}, with another "
                "distribution. Fix it or narrow its range in `nuisance`, or trust only the bounds"
            )
        elif outcome.ends_on_limit(j)[0]:
            value = found.nuisance[0, j]
            yield (
                f"{name} ends on its limit, {value:g}, so its range decides the result. Widen the "
                "range in `nuisance`, or fix it there if it can be no further"
            )
    for k in np.flatnonzero(found.undetermined[0, len(outcome.shared.nuisance) :]):
        yield (
            f"the data do not determine the scale of data set {k} beside the others': half or "
            "twice as much fits about as well. The sets may see different parts of the "
            "distribution, whose shares are then open. Give their `scale`, or let them overlap"
        )


def log_likelihood_of(outcome: Outcome, means: list[Values]) -> float:
    sets = zip(outcome.problem.sets, outcome.values, means, strict=True)
    return sum(log_likelihood(data, values[0], mean.ravel()) for data, values, mean in sets)


def aic(outcome: Outcome, means: list[Values]) -> float:
    problem, found = outcome.problem, outcome.estimates
    if problem.smoothing is not None:
        count = found.smoothing[0, 1]
    elif problem.domain.nodes is not None:
        count = len(problem.domain.nodes)
    else:
        count = (1 + found.nodes.shape[1] - problem.domain.box.faces(found.nodes)).sum()
    count += len(Unknowns(problem)) + sum(problem.phased) - any(data.scale for data in problem.sets)
    for data, values in zip(problem.sets, outcome.values, strict=True):
        count += data.baseline.count + (not data.noise.level and not has_counts(data, values[0]))
        count += data.noise.kind == "power"
    return float(2 * count - 2 * log_likelihood_of(outcome, means))
