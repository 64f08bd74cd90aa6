"""Confidence bounds, as methods of the results."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastest import _checks
from fastest._run import progress_bar
from fastest._types import Floats, Ints
from fastest.pmf._confidence.evidence import Confidence, Evidence
from fastest.pmf._confidence.integrands import Formula, Function
from fastest.pmf._problem.box import per_parameter
from fastest.pmf._result.caveats import bound_warnings, leaning_note, leaning_of, range_warnings
from fastest.pmf._result.family import Unknown
from fastest.pmf._result.outcome import Outcome
from fastest.pmf._result.premises import premises_of
from fastest.pmf._result.union import Union, evidence_about, evidence_of
from fastest.pmf.models._model import Range

Ends: TypeAlias = tuple[Any, Any]  # Two floats, or two arrays
Width: TypeAlias = float | tuple[float, ...] | None
Question: TypeAlias = Callable[[Any, Confidence], Floats]


class Bounds(ABC):
    """The questions that one fit and many can be asked. They all pass through `_answer`."""

    _outcome: Outcome
    _number: int | None  # Of the data set that is asked, or None for all of several

    def interval(self, g: Formula | str, level: float = 0.95, *, min_width: Width = None) -> Ends:
        """Confidence bounds on ∫ g dP.

        They are its least and greatest values over all measures on `assumed_range`, with any free
        scale and baseline and within the known moments, that pass a χ² test against the data; an F
        test if sigma is estimated. For Gaussian noise they hold with at least this probability, for
        every true P in that range and for all g at once. A grid or smoothing does not change them.
        With a free baseline, P is the mass that the data can tell from that.

        Parameters
        ----------
        g : callable or str
            Called as `g(*params)`, as by `Measure.expect`. It must be finite on the range, and may
            jump: `lambda x: (2 < x) & (x < 5)` gives the mass between two values. Or the name
            of a nuisance parameter, or "scale", for bounds on that.
        level : float
        min_width : float, or one for each parameter, optional
            Assume that P has no narrower peak than a normal law with this standard deviation, in
            natural logs on a log axis. That can narrow the bounds severalfold.

        Returns
        -------
        low, high : float, or ndarray if g has several values at each node
            For `Fits`, the axes of the curves come first, and a curve that failed has NaN. An end
            is infinite if g has no limit on the range.

        Warns
        -----
        RuntimeWarning
            If the data reject the model or `min_width`. The bounds are then NaN, unless the fit is
            adequate and sigma is estimated: the model's misfit then counts as noise. Also if
            mass may lie beyond default `bounds`, or be hidden in a fitted baseline.

        Examples
        --------
        >>> import numpy as np
        >>> from fastest import pmf
        >>> t = np.linspace(1, 300, 300)
        >>> v = np.exp(-t / 40) + 1e-3 * np.random.default_rng(0).standard_normal(300)
        >>> np.exp(pmf.fit(pmf.models.decay, t, v).interval(np.log)).round()
        array([38., 40.])
        """
        if isinstance(g, str):
            return self._named_interval(g, level, min_width)
        g_on = cache(partial(Function, g))  # Its jumps are sought once for each box.
        shape = g_on(self._outcome.shared.domain.box).shape
        return self._answer(lambda data, how: data.interval(g_on, how), shape, level, min_width)

    def cdf_band(
        self, x: ArrayLike, level: float = 0.95, axis: int | str = 0, *, min_width: Width = None
    ) -> Ends:
        """Confidence bounds on P(θ ≤ x), which hold at all x at once.

        Each is the `interval` of a step, with the same guarantee and the same warnings.

        Parameters
        ----------
        x : array_like
            Values of the parameter, in any order.
        level, min_width
            As for `interval`.
        axis : int or str
            Which parameter θ is: its index or its name.

        Returns
        -------
        low, high : ndarray in the shape of x

        Examples
        --------
        >>> import numpy as np
        >>> from fastest import pmf
        >>> t = np.linspace(1, 300, 300)
        >>> v = np.exp(-t / 40) + 1e-3 * np.random.default_rng(0).standard_normal(300)
        >>> np.round(pmf.fit(pmf.models.decay, t, v).cdf_band([10, 150]), 1).tolist()
        [[0.0, 1.0], [0.0, 1.0]]
        """
        x, k = _checks.not_nan("x", x), self._checked_axis(axis)
        return self._answer(lambda data, how: data.cdf_band(x, k, how), x.shape, level, min_width)

    def density_band(
        self, x: ArrayLike, level: float = 0.95, axis: int | str = 0, *, min_width: Width
    ) -> Ends:
        """Confidence bounds on the density of θ, which hold at all x at once.

        Parameters
        ----------
        x, level, axis
            As for `cdf_band`. With several parameters, the density is the marginal one.
        min_width : float, or one for each parameter
            As for `interval`. Without it a spike is always possible, and a density has no bound.

        Returns
        -------
        low, high : ndarray in the shape of x
            Per unit of θ, or of its natural logarithm on a log axis, like `Fit.density`.

        Examples
        --------
        >>> import numpy as np
        >>> from fastest import pmf
        >>> rng, t = np.random.default_rng(0), np.linspace(1, 300, 300)
        >>> lifetimes = 40 * np.exp(0.5 * rng.standard_normal(10_000))  # Their peak is 0.8 high.
        >>> v = np.exp(-t[:, None] / lifetimes).mean(axis=1) + 1e-3 * rng.standard_normal(300)
        >>> low, high = pmf.fit(pmf.models.decay, t, v).density_band(40, min_width=0.4)
        >>> 0.6 < low < 0.8 < high < 1
        True
        """
        if min_width is None:
            raise ValueError(
                "a density has no bounds without `min_width`; give it, or use cdf_band"
            )
        x, k = _checks.not_nan("x", x), self._checked_axis(axis)
        return self._answer(
            lambda data, how: data.density_band(x, k, how), x.shape, level, min_width
        )

    def quantile_interval(
        self, q: ArrayLike, level: float = 0.95, axis: int | str = 0, *, min_width: Width = None
    ) -> Ends:
        """Confidence bounds on the least x at which P(θ ≤ x) ≥ q.

        Parameters
        ----------
        q : array_like
            Shares between 0 and 1; 0.5 gives the median.
        level, axis, min_width
            As for `cdf_band`.

        Returns
        -------
        low, high : ndarray in the shape of q

        Examples
        --------
        >>> import numpy as np
        >>> from fastest import pmf
        >>> t = np.linspace(1, 300, 300)
        >>> v = np.exp(-t / 40) + 1e-3 * np.random.default_rng(0).standard_normal(300)
        >>> low, high = pmf.fit(pmf.models.decay, t, v).quantile_interval(0.5)
        >>> 35 < low < 40 < high < 45
        True
        """
        q, k = _checks.floats("q", q), self._checked_axis(axis)
        _checks.require("q", q, (q > 0) & (q < 1), "between 0 and 1")
        return self._answer(lambda data, how: data.quantiles(q, k, how), q.shape, level, min_width)

    def _named_interval(self, name: str, level: float, min_width: Width) -> Ends:
        outcome, problem, k = self._outcome, self._outcome.shared, self._number
        if name == "scale" and k is not None:
            unknown, given = Unknown(False, k), problem.sets[k].scale
        else:
            unknown = Unknown(True, j := problem.nuisance_place(name, k))
            given = None if problem.nuisance[j].free else problem.nuisance[j].low
        if given is not None:
            ends = np.where(outcome.estimates.sizes > 0, given, np.nan)
            return self._of_curves(ends), self._of_curves(ends.copy())
        outcome.require_same_functions()
        groups = (
            (curves[one], evidence_about(premises.take(one), unknown))
            for curves, premises in premises_of(outcome)
            for one in np.arange(len(curves))[:, None]
        )
        return self._answer(Union.own_interval, (), level, min_width, groups)

    def _answer(
        self,
        question: Question,
        shape: tuple[int, ...],
        level: float,
        min_width: Width,
        groups: Iterable[tuple[Ints, Evidence]] | None = None,
    ) -> Ends:
        outcome, confidence = self._outcome, self._checked_confidence(level, min_width)
        ends = np.full((2, len(outcome), *shape), np.nan)
        (empty, strained, is_open), unseen = np.zeros((3, len(outcome)), bool), None
        for curves, evidence in _with_progress(groups or self._evidence_by_group(), outcome):
            ends[:, curves] = found = question(evidence, confidence)
            empty[curves] = np.isnan(found[0]).any(axis=tuple(range(1, found.ndim - 1)))
            strained[curves] = evidence.balls(confidence.level).strained
            is_open[curves] = evidence.open_sides.any()
            unseen = evidence.unseen_node(confidence.level) if unseen is None else unseen
        for message in (
            *bound_warnings(outcome, confidence, empty, strained & ~empty, unseen),
            *range_warnings(outcome, ~empty, is_open, bool(is_open.any()) and self._notes_leaning),
        ):
            warnings.warn(message, RuntimeWarning, stacklevel=4 if groups else 3)
        return self._of_curves(ends[0]), self._of_curves(ends[1])

    @cached_property
    def _leaning(self) -> tuple[Floats, Floats]:
        return leaning_of(self._outcome)

    @cached_property
    def _notes_leaning(self) -> bool:
        """Whether the fit's own notes have told of an open range."""
        return False

    def _checked_confidence(self, level: float, min_width: Width) -> Confidence:
        if min_width is None:
            return Confidence(_checks.level(level))
        log = self._outcome.shared.domain.log
        widths = per_parameter("min_width", min_width, len(log))
        widths = tuple(_checks.positive("min_width", width) for width in widths)
        return Confidence(_checks.level(level), widths, log)

    def _checked_axis(self, axis: int | str) -> int:
        names = self._outcome.shared.domain.names
        return _checks.axis(axis, len(names), names)

    @abstractmethod
    def _evidence_by_group(self) -> Iterable[tuple[Ints, Evidence]]: ...

    @abstractmethod
    def _of_curves(self, array: Floats) -> Any:
        """An array with a first axis of curves, as the user gets it."""


class BoundsOfOne(Bounds):
    @property
    def assumed_range(self) -> tuple[Range, ...]:
        """For each parameter, the (low, high) within which confidence bounds take P to lie.

        That is `bounds`, unless those are the default and the data lean on a side of them. The
        range then goes beyond that side: to 0 or infinity, if the data set no limit. Mass beyond
        it that a free baseline takes up is not counted.
        """
        return tuple((low, high) for low, high in self._leaning[0][0].tolist())

    @property
    def unplaced(self) -> float:
        """The share of the mass that the default bounds hold near a side, and the data do not.

        It may lie anywhere beyond that side within `assumed_range`, and may then be greater.
        """
        return float(self._leaning[1][0])

    def _evidence_by_group(self) -> Iterable[tuple[Ints, Evidence]]:
        self._outcome.require_same_functions(sampled="_evidence" in vars(self))
        return [(np.zeros(1, np.int64), self._evidence)]

    def _of_curves(self, array: Floats) -> Any:
        return array[0] if array.ndim > 1 else float(array[0])

    @cached_property
    def _evidence(self) -> Evidence:
        ((_, premises),) = premises_of(self._outcome)
        return evidence_of(premises)

    @cached_property
    def _notes_leaning(self) -> bool:
        return bool(leaning_note(self._outcome))


class BoundsOfMany(Bounds):
    _shaped: Callable[[Floats], Floats]

    @property
    def _number(self) -> int | None:  # type: ignore[override]
        return 0 if len(self._outcome.shared.sets) == 1 else None

    @property
    def assumed_range(self) -> Floats:
        """`Fit.assumed_range` for each curve, with last axes of shape (parameters, 2)."""
        return self._shaped(self._leaning[0].copy())

    @property
    def unplaced(self) -> Floats:
        """`Fit.unplaced` for each curve."""
        return self._shaped(self._leaning[1].copy())

    def _evidence_by_group(self) -> Iterable[tuple[Ints, Evidence]]:
        self._outcome.require_same_functions()
        return ((curves, evidence_of(premises)) for curves, premises in premises_of(self._outcome))

    def _of_curves(self, array: Floats) -> Floats:
        return self._shaped(array)


def _with_progress(
    groups: Iterable[tuple[Ints, Evidence]], outcome: Outcome
) -> Iterator[tuple[Ints, Evidence]]:
    """Bounds on a whole image can take hours."""
    if len(outcome) == 1:
        yield from groups
        return
    with progress_bar(int(np.count_nonzero(outcome.estimates.sizes)), None) as bar:
        for curves, evidence in groups:
            yield curves, evidence
            bar.update(len(curves))
