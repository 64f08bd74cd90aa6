"""Bounds that allow for nuisance parameters and free scales.

One ball in one space serves all values of an unknown, since the directions are taken from its whole
range. The bounds are the union of those at each value at which some measure reaches the ball.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from fastest._types import TINY, Floats
from fastest.pmf._confidence.balls import Balls
from fastest.pmf._confidence.evidence import Confidence, Evidence
from fastest.pmf._confidence.exchange import extremes
from fastest.pmf._confidence.integrands import Integrands, Steps
from fastest.pmf._confidence.space import Space, span
from fastest.pmf._estimate.conditions import Unknowns
from fastest.pmf._estimate.interpolant import Proposal, interpolant_of
from fastest.pmf._estimate.minima import resolved
from fastest.pmf._result.family import Family, Unknown
from fastest.pmf._result.premises import Premises
from fastest.pmf._weights.matrix import evenly_spaced
from fastest.pmf.models._model import Range

# Bounds are taken at so many Chebyshev points of a run of admitted values. Between them an
# ellipsoid reaches 2% further, so the ball is widened by more than that. The runs are those of a
# ball between the two, so that their ends are safe and still admit a measure.
_POINTS, _FOR_BOUNDS, _FOR_RUNS = 9, 1.03, 1.005
_REFINEMENTS = 2  # For sets that are no ellipsoids, as where the data hardly determine the unknown.
_ZOOMS, _MOST_POINTS = 4, 33  # When moments or a least width admit only a part of a run.
_SHAPE_NODES = 16  # These show how fast the model changes with the unknown.
_PRECISION = 1e-3  # Of an end of a run, as a share of the distance that was first known.
_MINIMUM_STEPS = 12  # In the search of a minimum that the lattice shows, but does not admit.
_UNLIMITED = 1e6  # A scale that may be this many times its estimate has no limit.


@dataclass(frozen=True)
class Union(Evidence):
    """For one curve. Its `space` is that of the fitted values."""

    family: Family = field(kw_only=True)
    unit: float = field(kw_only=True)  # Of `own_interval`
    _runs: dict[Confidence, list[Range]] = field(default_factory=dict)
    _spaces: dict[float, Space] = field(default_factory=dict)

    def own_interval(self, confidence: Confidence) -> Floats:
        """The ends, (2, 1), for the family's unknown, or else for its pinned set's scale.

        Those of a scale do not use the moments or a least width, but for the unknown's runs.
        """
        if (k := self.family.pinned) is not None:
            ball = self._ball(confidence.level, _FOR_BOUNDS)

            def scales(space: Space) -> Floats:
                return np.multiply(
                    _masses(space, ball), space.least_squares.blocks[k].weighting.ratio
                )

            ends = self._hull(scales, confidence)
        elif runs := self._admitted(confidence):
            ends = self.family.range(runs[0][0], runs[-1][1])
        else:
            ends = np.full(2, np.nan)
        return self.unit * ends[:, None]

    def _extremes(
        self, integrands: Integrands, confidence: Confidence, curves: slice = slice(None)
    ) -> Floats:
        return self._hull(lambda space: self._at(space, integrands, confidence), confidence)

    def _hull(self, ends_in: Callable[[Space], Floats], confidence: Confidence) -> Floats:
        """Over the admitted places. More are taken beside those at which an end is widest."""
        found = [ends_in(self.space)]
        for run in self._admitted(confidence):
            places = _points(run, _POINTS)
            ends = {place: ends_in(self._kept_space(place)) for place in places}
            for _ in range(_REFINEMENTS):
                places = sorted(ends)
                outward = np.reshape([(-ends[x][0], ends[x][1]) for x in places], (len(places), -1))
                best = set(np.nan_to_num(outward, nan=-np.inf).argmax(axis=0).tolist())
                cells = [k for k in range(len(places) - 1) if best & {k, k + 1}]
                middles = [(places[k] + places[k + 1]) / 2 for k in cells]
                ends |= {place: ends_in(self._space(place)) for place in middles}
            found += ends.values()
        lows, highs = np.swapaxes(found, 0, 1)
        return np.array([np.fmin.reduce(lows), np.fmax.reduce(highs)])

    def _at(self, space: Space, integrands: Integrands, confidence: Confidence) -> Floats:
        ball, blur = self._ball(confidence.level, _FOR_BOUNDS), self._blur(confidence)
        return extremes(space, ball, integrands, self._length, blur)

    def _ball(self, level: float, factor: float) -> Balls:
        balls = self.balls(level)
        return balls._replace(radii=balls.radii * (factor if self.family.unknown else 1.0))

    def _space(self, place: float) -> Space:
        return replace(self.space, least_squares=self.family.at(place), regular={})

    def _kept_space(self, place: float) -> Space:
        if place not in self._spaces:
            self._spaces[place] = self._space(place)
        return self._spaces[place]

    def _admitted(self, confidence: Confidence) -> list[Range]:
        """The runs of the unknown's places at which some measure reaches the ball, in order."""
        if confidence not in self._runs:
            if not self.family.unknown:
                runs = []
            elif confidence.widths:
                runs = self._admitted(Confidence(confidence.level))
            else:
                runs = self._within_reach(self._ball(confidence.level, _FOR_RUNS))
            if confidence.widths or self.space.least_squares.moments:
                runs = [part for run in runs for part in self._narrowed(run, confidence)]
            self._runs[confidence] = runs
        return self._runs[confidence]

    def _within_reach(self, ball: Balls) -> list[Range]:
        """Without regard to moments."""
        from scipy.optimize import minimize_scalar

        nodes = self.space.least_squares.nodes
        nodes, fitted = nodes[evenly_spaced(len(nodes), _SHAPE_NODES)], self.family.fitted

        def excess(place: float) -> float:
            return _excess(self._space(place), ball)

        def with_shape(place: float) -> tuple[float, Floats]:
            shape = self.family.columns(place, nodes)[1].ravel()
            return excess(place), shape / (np.linalg.norm(shape) + TINY)

        found = resolved(with_shape) | {fitted: excess(fitted)}
        places, values = np.array(sorted(found.items())).T
        middle = values[1:-1]
        for k in np.flatnonzero((middle > 0) & (middle < values[:-2]) & (middle < values[2:])):
            around, options = (places[k], places[k + 2]), {"maxiter": _MINIMUM_STEPS, "xatol": 0}
            best = minimize_scalar(excess, bounds=around, method="bounded", options=options)
            found[float(best.x)] = best.fun
        order, runs = sorted(found), []
        for inside, group in groupby(range(len(order)), lambda k: found[order[k]] <= 0):
            if inside:
                members = list(group)
                first, last = members[0], members[-1]
                low = _crossing(excess, order[first], order[first - 1]) if first else 0.0
                high = _crossing(excess, order[last], order[last + 1]) if order[last] < 1 else 1.0
                runs.append((low, high))
        return runs

    def _narrowed(self, run: Range, confidence: Confidence) -> list[Range]:
        """To the places at which a measure within the moments and the least width has a fit."""
        count, anything, ever = _POINTS, Steps(np.array([np.inf]), 0), False
        for _ in range(_ZOOMS):
            places = np.union1d(_points(run, count), np.clip(self.family.fitted, *run))
            ends = [self._at(self._space(place), anything, confidence).flat[0] for place in places]
            if not len(inside := np.flatnonzero(~np.isnan(ends))):
                count = min(2 * count - 1, _MOST_POINTS)
                continue
            first, last = max(inside[0] - 1, 0), min(inside[-1] + 1, len(places) - 1)
            run, ever = (places[first], places[last]), True
            if len(inside) >= len(places) - 2:
                break
        return [run] if ever else []


def evidence_of(premises: Premises) -> Evidence:
    if len(Unknowns(premises.least_squares.problem)):
        return _union(premises, Family(premises.least_squares, premises.values))
    return premises.evidence()


def evidence_about(premises: Premises, unknown: Unknown) -> Union:
    """For one curve, and a free nuisance parameter or the free scale of a set."""
    least_squares, values, k = premises.least_squares, premises.values, unknown.number
    if unknown.is_nuisance:
        return _union(premises, Family(least_squares, values, unknown))
    if least_squares.scale:
        return _union(premises, Family(least_squares, values, unknown), least_squares.scale)
    unit = least_squares.targets(values).units[0]
    return _union(premises, Family(least_squares, values, pinned=k), unit)


def _union(premises: Premises, family: Family, unit: float = 1.0) -> Union:
    sample = family.sample() if family.unknown else None
    plain = premises.evidence(span(family.at(family.fitted), premises.variances, sample))
    fields = plain.space, plain.data, plain.mixtures, plain.scales, plain.open_sides
    return Union(*fields, family=family, unit=unit)


def _points(run: Range, count: int) -> list[float]:
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return (run[0] + (run[1] - run[0]) * shares).clip(*run).tolist()


def _nearest(space: Space, centre: Floats, simplex: bool) -> Proposal:
    table = space.scanned[:, : len(centre)].copy()
    return interpolant_of(space.scan, table).best(centre, simplex)


def _excess(space: Space, ball: Balls, mass: float | None = None) -> float:
    """By how many radii the nearest mixture misses the ball, with this total mass if given."""
    centre, simplex = ball.centres[0, : ball.ranks[0]], space.least_squares.simplex or bool(mass)
    distance = np.linalg.norm(_nearest(space, centre / (mass or 1), simplex).residual) * (mass or 1)
    return float((distance - space.scan.error * np.linalg.norm(centre)) / ball.radii[0] - 1)


def _masses(space: Space, ball: Balls) -> Range:
    """The distance is convex in the mass, so each side has one crossing."""
    best = _nearest(space, ball.centres[0, : ball.ranks[0]], False).weights.sum()

    def excess(power: float) -> float:
        return _excess(space, ball, best * _UNLIMITED**power)

    if not best or excess(0.0) > 0:
        return (0.0, np.inf) if not best and _excess(space, ball) <= 0 else (np.nan, np.nan)
    low, high = (
        limit if excess(side) <= 0 else best * _UNLIMITED ** _crossing(excess, 0.0, side)
        for side, limit in ((-1.0, 0.0), (1.0, np.inf))
    )
    return low, high


def _crossing(excess: Callable[[float], float], inside: float, outside: float) -> float:
    """Where the excess passes 0, rounded outwards."""
    from scipy.optimize import brentq

    # As a distance from the inside, so that the tolerance can be relative however near it lies.
    share = brentq(
        lambda x: excess(inside + x * (outside - inside)),
        0,
        1,
        xtol=TINY,
        rtol=_PRECISION,
        disp=False,
    )
    return inside + min(share * (1 + _PRECISION), 1.0) * (outside - inside)
