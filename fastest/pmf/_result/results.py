"""The results of one fit and of many. Each leads to the other."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastest._store import State, Stored
from fastest._types import Floats, Rng, Values
from fastest.pmf._estimate.linear import estimator_for
from fastest.pmf._estimate.smoothing import Smoothing, unpacked
from fastest.pmf._measure import Measure
from fastest.pmf._result.arrays import FitArrays
from fastest.pmf._result.notes import notes_of
from fastest.pmf._result.nuisance import SetFit, aic, log_likelihood_of, nuisance_notes
from fastest.pmf._result.outcome import Outcome, outcome_from
from fastest.pmf._result.resampling import resampled
from fastest.pmf._result.uncertainty import BoundsOfMany
from fastest.pmf.models._model import Range


@dataclass(frozen=True, eq=False, repr=False)
class Fit(SetFit, Stored, kind="pmf.Fit", needs_functions=False):
    """What `fit` found: v ≈ scale · ∫ model(t, θ) dP(θ) + baseline.

    Attributes
    ----------
    measure, density, smoothing
        The distribution.
    scale, baseline, sigma, phase
        What else was fitted or given.
    rss, objective, gap, converged, adequate, mass_on_bounds, evaluations, notes
        The diagnostics.
    nuisance, parts, loglik, aic
        The nuisance parameters, each data set's share of a global fit, and how likely it is.
    t, t0, v, n, residuals, bounds, log, names
        The data and the box.

    Examples
    --------
    >>> from fastest import pmf
    >>> t = np.linspace(0.1, 20, 50)
    >>> fit = pmf.fit(pmf.models.decay, t, 2 * np.exp(-t) + 6 * np.exp(-t / 5))
    >>> fit.measure, round(fit.scale, 6)
    (Measure(nodes=[1., 5.], weights=[0.25, 0.75]), 8.0)
    """

    _known_notes: tuple[str, ...] | None = None

    @cached_property
    def measure(self) -> Measure:
        """P. Adaptive nodes are sorted and all carry mass; fixed ones are all there, in order."""
        found, nodes = self._outcome.estimates, self._outcome.problem.domain.nodes
        weights: ArrayLike = found.weights
        if nodes is None:
            nodes = found.nodes
        else:
            weights = np.bincount(found.places, found.weights, len(nodes))
        return Measure(nodes[:, 0] if nodes.shape[1] == 1 else nodes, weights)

    @property
    def density(self) -> Floats | None:
        """P's density at its nodes if the fit was smoothed, and otherwise None.

        It is per unit of each parameter, or of its natural logarithm on a log axis. Its shape is
        that of the grid, or (M,) if `nodes` were given.
        """
        return (
            self._outcome.problem.domain.density(self.measure.weights) if self.smoothing else None
        )

    @cached_property
    def smoothing(self) -> Smoothing | None:
        """The weight on the density's roughness, and the curve of the criterion that chose it."""
        row = self._outcome.estimates.smoothing[0]
        return unpacked(row) if len(row) else None

    @property
    def bounds(self) -> tuple[Range, ...]:
        """One (low, high) pair for each parameter."""
        return self._outcome.problem.domain.bounds

    @property
    def log(self) -> tuple[bool, ...]:
        """For each parameter, whether its axis is logarithmic."""
        return self._outcome.problem.domain.log

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters' names, from the model's signature."""
        return self._outcome.problem.domain.names

    @property
    def objective(self) -> float:
        """What was minimised: `rss`, weighted if the noise is uneven, plus any penalty."""
        return float(self._outcome.estimates.objective[0])

    @property
    def gap(self) -> float:
        """A bound on objective − optimum at this scale, over the fixed nodes or the whole box."""
        return float(self._outcome.estimates.gap[0])

    @property
    def converged(self) -> bool:
        """Whether the gap proves the fit optimal, and all that was iterated has settled."""
        return bool(self._outcome.estimates.converged[0])

    @property
    def mass_on_bounds(self) -> float:
        """The mass on the faces of the box."""
        return float(self._outcome.estimates.mass_on_bounds[0])

    @property
    def evaluations(self) -> int:
        """At how many nodes the model was evaluated."""
        return int(self._outcome.estimates.evaluations[0])

    @cached_property
    def parts(self) -> tuple[SetFit, ...]:
        """For each data set of `fit_global`, what the fit says about it.

        That is its `scale`, `baseline`, `sigma`, `phase`, `nuisance`, `t`, `v`, `n`, `residuals`,
        `rss` and `adequate`; `predict(t)`; and `profile` and `interval` for its own parameters.
        """
        sets = range(len(self._outcome.shared.sets))
        return tuple(SetFit(self._outcome, k, self._known_means) for k in sets)

    @property
    def loglik(self) -> float:
        """The log-likelihood: Poisson's for counts, else Gauss's at the most likely sigma."""
        return log_likelihood_of(self._outcome, self._means)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2k − 2·loglik. Of two fits of the same data, prefer the lower.

        k counts a weight for each fixed node, or each atom's weight and coordinates, or a density's
        degrees of freedom; and all else that was fitted.
        """
        return aic(self._outcome, self._means)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """The signs of trouble, in words. `fit` also gives each as a warning."""
        if self._known_notes is not None:
            return self._known_notes
        return notes_of(self._outcome) + tuple(nuisance_notes(self._outcome))

    def peaks(self) -> Measure:
        """The measure with each group of neighbouring fixed nodes gathered into one atom.

        A grid splits an atom among the nodes around it. Each peak lies at its group's mean, taken
        in logs on a log axis. Listed `nodes` are neighbours only where they form a grid. Adaptive
        atoms are peaks already. A smooth density gives an atom for each hill that is neither faint
        nor a mere shoulder of another.

        Returns
        -------
        Measure

        Examples
        --------
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 20, 50)
        >>> v = np.exp(-t / 5) + np.random.default_rng(0).normal(0, 0.001, 50)
        >>> fit = pmf.fit(pmf.models.decay, t, v, (1, 20), grid=50)
        >>> peaks = fit.peaks()
        >>> float(peaks.nodes[peaks.weights.argmax()].round(1))
        5.0
        """
        problem = self._outcome.problem
        return estimator_for(problem).peaks(self.measure, problem.domain)

    def bootstrap(
        self, n: int, *, rng: Rng = None, workers: int | None = None, progress: bool | None = None
    ) -> "Fits":
        """Fit n curves that are drawn around `predict()` from this fit's own noise model.

        Their spread shows how noise moves the estimate. It is no confidence statement: it misses
        the bias, and whatever the data cannot see.

        Parameters
        ----------
        n : int
            How many resamples. Each has the gaps of v, and is fitted with the same options; a
            smoothed fit's weight is kept, not chosen again.
        rng : optional
            Anything that `numpy.random.default_rng` takes.
        workers, progress : optional
            As for `fit_many`. The result does not depend on them.

        Returns
        -------
        Fits

        Examples
        --------
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 20, 50)
        >>> v = np.exp(-t / 5) + np.random.default_rng(0).normal(0, 0.001, 50)
        >>> resamples = pmf.fit(pmf.models.decay, t, v).bootstrap(100, rng=0)
        >>> round(float(np.median(resamples.expect(lambda tau: tau))), 1)
        5.0
        """
        return Fits(
            resampled(self._outcome, self._means, n, rng, workers=workers, progress=progress)
        )

    def table(self) -> dict[str, Floats]:
        """A row for each node, as `pandas.DataFrame` takes it.

        Returns
        -------
        dict of ndarray
            Its parameters by name, its "weight", and any "density".

        Examples
        --------
        >>> from fastest import pmf
        >>> t = np.linspace(0.1, 20, 50)
        >>> list(pmf.fit(pmf.models.decay, t, np.exp(-t / 5)).table())
        ['tau', 'weight']
        """
        nodes = self.measure.nodes.reshape(len(self.measure.weights), -1)
        own = {"weight": self.measure.weights.copy()}
        if (density := self.density) is not None:
            own["density"] = density.ravel()
        names = (f"{name}_" if name in own else name for name in self.names)
        return dict(zip(names, nodes.T.copy(), strict=True)) | own

    def __repr__(self) -> str:
        names, means = self.names, np.atleast_1d(self.measure.mean())
        mean = ", ".join(f"mean {name}={x:.4g}" for name, x in zip(names, means, strict=True))
        form = f"{np.count_nonzero(self.measure.weights)} atoms"
        if self.smoothing:
            form = f"a density, smoothing={self.smoothing.weight:.3g}"
        own = f"{len(self.parts)} data sets" if self._number is None else f"scale={self.scale:.6g}"
        own += "".join(f", {name}={value:.6g}" for name, value in self.nuisance.items())
        return (
            f"Fit({form}, {mean}, {own}, "
            f"rss={self.rss:.6g}, gap={self.gap:.2g}, converged={self.converged}, "
            f"adequate={self.adequate}, mass_on_bounds={self.mass_on_bounds:.3g})"
        )

    def _state(self) -> State:
        means = None
        if self._outcome.shared.has_user_code:  # So that the residuals outlive the model
            with suppress(ValueError):
                means = self._means
        return self._outcome.state() | {"means": means, "notes": self.notes}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        return cls._of(outcome_from(state), state["means"], state["notes"])

    @classmethod
    def _of(
        cls,
        outcome: Outcome,
        means: list[Values] | None = None,
        notes: tuple[str, ...] | None = None,
    ) -> Self:
        return cls(outcome, 0 if len(outcome.shared.sets) == 1 else None, means, notes)

    def _with_model(self, model: Callable[..., Any]) -> Self:
        return replace(self, _outcome=self._outcome.with_models(model))


@dataclass(frozen=True, eq=False, repr=False)
class Fits(FitArrays, BoundsOfMany, Stored, kind="pmf.Fits", needs_functions=False):
    """What `fit_many` found. `fits[i]` is the `Fit` of curve i, and `fits[12, 40, 3]` a voxel's.

    Any other index of an array of this `shape`, such as a slice or a mask, selects a `Fits`. The
    arrays have this shape too. They are NaN, False or "" outside the mask.

    Attributes
    ----------
    shape : tuple of int
        The leading axes of the curves.
    mask : ndarray of bool
        Which curves were to be fitted.
    scale, phase, gamma, rss, objective, gap, mass_on_bounds : ndarray
        As in `Fit`, and NaN where a curve failed.
    converged, adequate : ndarray of bool
        False where a curve failed.
    errors : ndarray of str
        Why a curve failed, or "".
    nuisance : dict of ndarray
        As in `Fit`.
    baseline, sigma, density, outliers : ndarray
        As in `Fit`, after the leading axes. `density` is None without smoothing.
    smoothing : ndarray or None
        The weight of each curve's smoothing.
    nodes : ndarray or None
        The fixed nodes, at which `density` is given.

    Notes
    -----
    In the bootstrap of a global fit, `scale`, `phase`, `baseline`, `sigma` and `gamma` have a last
    axis of data sets.

    Examples
    --------
    >>> from fastest import pmf
    >>> t = np.linspace(0.1, 20, 50)
    >>> fits = pmf.fit_many(pmf.models.decay, t, [np.exp(-t), np.exp(-t / 5)])
    >>> fits.expect(lambda tau: tau).round(6), fits[1].converged
    (array([1., 5.]), True)
    """

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Fit: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> "Fits": ...
    @overload
    def __getitem__(self, index: tuple[Any, ...]) -> Any: ...
    def __getitem__(self, index: Any) -> "Fit | Fits":
        chosen = self._select(index)
        return Fit._of(chosen) if isinstance(chosen, Outcome) else chosen

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))
