"""What a batch says about all its curves at once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest import _checks
from fastest._kernels.fit.residuals import OUTLIERS
from fastest._store import State
from fastest._types import Bools, Floats, Ints, Values
from fastest.pmf._estimate.estimates import Estimates
from fastest.pmf._measure import evaluate
from fastest.pmf._problem.noise import POWERS
from fastest.pmf._result.outcome import outcome_from
from fastest.pmf._result.part import Part
from fastest.pmf._result.shaped import Shaped

_COLUMNS = (
    *("scale", "baseline", "sigma", "phase", "smoothing", "rss", "objective", "gap"),
    *("converged", "adequate", "mass_on_bounds", "errors"),
)


@dataclass(frozen=True, eq=False, repr=False)
class FitArrays(Shaped):
    """All of `Fits` that needs neither `Fit` nor the bounds."""

    @cached_property
    def scale(self) -> Floats:
        return self._shaped(_by_set(self._outcome.estimates.scale))

    @cached_property
    def phase(self) -> Floats:
        return self._shaped(_by_set(self._outcome.estimates.phase))

    @cached_property
    def rss(self) -> Floats:
        return self._shaped(self._outcome.estimates.rss.sum(axis=1))

    @cached_property
    def objective(self) -> Floats:
        return self._shaped(self._outcome.estimates.objective)

    @cached_property
    def gap(self) -> Floats:
        return self._shaped(self._outcome.estimates.gap)

    @cached_property
    def converged(self) -> Bools:
        return self._shaped(self._outcome.estimates.converged)

    @cached_property
    def adequate(self) -> Bools:
        return self._shaped(np.asarray(self._outcome.estimates.adequate.all(axis=1)))

    @cached_property
    def mass_on_bounds(self) -> Floats:
        return self._shaped(self._outcome.estimates.mass_on_bounds)

    @cached_property
    def errors(self) -> NDArray[np.object_]:
        return self._shaped(self._outcome.estimates.errors)

    @cached_property
    def baseline(self) -> Values:
        pairs = zip(self._outcome.shared.sets, self._outcome.coefficients, strict=True)
        return self._of_sets("baseline", [data.baseline.reported(own) for data, own in pairs])

    @cached_property
    def sigma(self) -> Floats:
        outcome, sets = self._outcome, self._outcome.shared.sets
        if outcome.curves.sigmas is not None and len(outcome.curves.sigmas.shape) == 1:
            return self._shaped(outcome.curves.sigmas[:])
        if outcome.curves.sigma is not None:
            return self._shaped(outcome.curves.sigma.reshape(-1, *sets[0].seen.shape))
        given = (data.noise.given(data.seen.shape) for data in sets)
        sigmas = [
            found if own is None else np.broadcast_to(own, (len(found), *np.shape(own)))
            for own, found in zip(given, outcome.estimates.sigma.T, strict=True)
        ]
        return self._of_sets("sigma", sigmas)

    @cached_property
    def smoothing(self) -> Floats | None:
        rows = self._outcome.estimates.smoothing
        return self._shaped(rows[:, 0]) if rows.shape[1] else None

    @cached_property
    def nuisance(self) -> dict[str, Floats]:
        pairs = zip(self._outcome.shared.nuisance, self._outcome.estimates.nuisance.T, strict=True)
        return {one.name: self._shaped(values) for one, values in pairs if one.common}

    @cached_property
    def nodes(self) -> Floats | None:
        if (nodes := self._outcome.shared.domain.nodes) is None:
            return None
        return np.array(nodes[:, 0] if nodes.shape[1] == 1 else nodes)

    @cached_property
    def density(self) -> Floats | None:
        domain = self._outcome.shared.domain
        if self.smoothing is None or domain.nodes is None:
            return None
        of_unit_weights = domain.density(np.ones(len(domain.nodes)))

        def densities(found: Estimates) -> Floats:
            weights = _binned(found, found.places, of_unit_weights.size)
            return weights.reshape(-1, *of_unit_weights.shape) * of_unit_weights

        return self._gathered(densities, of_unit_weights.size)

    @cached_property
    def gamma(self) -> Floats:
        fitted, gammas = self._outcome.estimates.sizes > 0, []
        for number, data in enumerate(self._outcome.shared.sets):
            gammas.append(np.full(len(fitted), POWERS.get(data.noise.kind, 0.0)))
            for k, part in self._parts(fitted & (data.noise.kind == "power"), number):
                gammas[number][k] = part.gamma
        return self._of_sets("gamma", gammas)

    @cached_property
    def outliers(self) -> Bools:
        found, (data, *others) = self._outcome.estimates, self._outcome.shared.sets
        if others:
            raise AttributeError("each data set has its own: see fits[i].parts[k].outliers")
        marks = np.zeros((len(self._outcome), *data.seen.shape), bool)
        suspects = (found.symptom[:, 0] == OUTLIERS) | np.isinf(found.misfit[:, 0])
        for k, part in self._parts(suspects | data.noise.robust, 0):
            marks[k] = part.outliers
        return self._shaped(marks)

    def expect(self, g: Callable[..., ArrayLike]) -> Values:
        """∫ g dP for each curve.

        Parameters
        ----------
        g : callable
            Called as `g(*params)`, as by `Measure.expect`.

        Returns
        -------
        ndarray
            Of `shape`, followed by the axes of g's values at one node.

        Examples
        --------
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 5, 50)
        >>> fits = pmf.fit_many(pmf.models.decay, t, [np.exp(-t), np.exp(-t / 2)])
        >>> fits.expect(lambda tau: tau).round(3)
        array([1., 2.])
        """
        return self._gathered(lambda some: some.integrals(evaluate("g", g, some.nodes.T.copy()).T))

    def cdf(self, x: ArrayLike, axis: int | str = 0) -> Floats:
        """P(θ ≤ x) for each curve.

        Parameters
        ----------
        x : array_like
        axis : int or str
            Which parameter θ is: its index or its name.

        Returns
        -------
        ndarray
            Of `shape`, followed by the shape of x.

        Examples
        --------
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 5, 50)
        >>> pmf.fit_many(pmf.models.decay, t, [np.exp(-t), np.exp(-t / 2)]).cdf(1.5).round(3)
        array([1., 0.])
        """
        points, names = _checks.not_nan("x", x), self._outcome.shared.domain.names
        k = _checks.axis(axis, len(names), names)
        ends, order = np.unique(points, return_inverse=True)

        def shares(found: Estimates) -> Floats:
            between = _binned(found, np.searchsorted(ends, found.nodes[:, k]), len(ends) + 1)
            # Rounding must not take a sum of weights past 1.
            return between.cumsum(axis=1).clip(max=1)[:, order.reshape(points.shape)]

        return self._gathered(shares, points.size)

    def table(self) -> dict[str, NDArray[np.generic]]:
        """A row for each curve inside the mask, as `pandas.DataFrame` takes it.

        Returns
        -------
        dict of ndarray
            For an image, or with a mask, the curve's index as "index_0", "index_1", …; then its
            parameters' means, its nuisance parameters, and each attribute that is one number.

        Examples
        --------
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 5, 50)
        >>> pmf.fit_many(pmf.models.decay, t, [np.exp(-t)]).table()["mean_tau"].round(3)
        array([1.])
        """
        outcome, flat = self._outcome, type(self)(replace(self._outcome, mask=None))
        places = () if outcome.mask is None else np.nonzero(outcome.mask)
        means = flat.expect(lambda *params: params).T
        columns = {f"index_{axis}": index for axis, index in enumerate(places)}
        columns |= zip((f"mean_{name}" for name in outcome.shared.domain.names), means, strict=True)
        own = {name: getattr(flat, name) for name in _COLUMNS if flat._is_one_number(name)}
        if any(data.noise.kind == "power" for data in outcome.shared.sets) and flat.gamma.ndim == 1:
            own["gamma"] = flat.gamma
        nuisance = {name + "_" * (name in own): one for name, one in flat.nuisance.items()}
        return columns | nuisance | own

    def _parts(self, chosen: Bools, number: int) -> Iterator[tuple[int, Part]]:
        """Each of these curves that has a fit, for what only its residuals show of one set."""
        for k in np.flatnonzero(chosen & (self._outcome.estimates.sizes > 0)).tolist():
            yield k, Part(self._outcome.take(slice(k, k + 1), self._atoms(slice(k, k + 1))), number)

    def _of_sets(self, name: str, arrays: list[Values]) -> Values:
        """From each set's array over the curves. NaN where a curve failed."""
        if len(arrays) > 1 and any(array.ndim > 1 for array in arrays):
            raise AttributeError(
                f"{name} is not one number for each data set, so the sets have no common array; "
                f"see fits[i].parts[k].{name}"
            )
        values = arrays[0] if len(arrays) == 1 else np.stack(arrays, axis=1)
        return self._shaped(np.where(self._outcome.estimates.sizes > 0, values.T, np.nan).T)

    def _is_one_number(self, name: str) -> bool:
        """One curve shows it, where an image's sigma or baseline could be as large as its data."""
        first = type(self)(self._outcome.take(slice(1), self._atoms(slice(1))))
        return getattr(getattr(first, name, None), "ndim", 0) == 1

    def __repr__(self) -> str:
        image = "" if self._outcome.mask is None else f" of {' × '.join(map(str, self.shape))}"
        return (
            f"Fits({len(self._outcome)} curves{image}: {self.converged.sum()} converged, "
            f"{self.adequate.sum()} adequate, {np.count_nonzero(self.errors)} failed)"
        )

    def _state(self) -> State:
        return self._outcome.state()

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls(outcome_from(state))

    def _with_model(self, model: Callable[..., Any]) -> Self:
        return type(self)(self._outcome.with_models(model))


def _by_set(values: Floats) -> Floats:
    """Without the axis of sets, if there is only one."""
    return values[:, 0] if values.shape[1] == 1 else values


def _binned(found: Estimates, bins: Ints, count: int) -> Floats:
    """Each curve's weights, summed in `count` bins. NaN if it failed."""
    curves = len(found.sizes)
    cells = np.arange(curves).repeat(found.sizes) * count + bins
    sums = np.bincount(cells, found.weights, curves * count).reshape(curves, count)
    return np.where(found.sizes[:, None] > 0, sums, np.nan)
