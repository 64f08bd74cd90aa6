"""Gathering the mass on a grid into peaks."""

from itertools import product

import numpy as np

from fastest._types import Floats, Ints
from fastest.pmf._measure import Measure
from fastest.pmf._problem.domain import Domain

_FAINT = 0.01  # Noise raises hills with less mass than this, most often on a bound.
# A hill that stands out by less than this share of its height is a shoulder, in one parameter and
# in two. A narrow ridge that slants across a grid rises and falls by nearly as much.
_SHOULDER = {1: 0.02, 2: 0.25}
_FEWEST = 8  # Fewer listed values are candidates, each in its own right, and no grid.
_BREAK = 5.0  # A step this many times as long as those around it lies between two grids.


def gather_peaks(measure: Measure, domain: Domain) -> Measure:
    """Each node passes its mass to its heaviest neighbour, until it reaches a local maximum."""
    nodes = measure.nodes.reshape(len(measure.weights), -1)
    places = np.array([_places(values, domain.grid is None) for values in nodes.T]).T
    held = np.argsort(-measure.weights, kind="stable")[: np.count_nonzero(measure.weights)]
    places, summits = places[held], np.arange(len(held))
    for k in range(len(held)):
        heaviest = np.argmax((np.abs(places[: k + 1] - places[k]) <= 1).all(axis=1))
        summits[k] = summits[heaviest]
    return _gathered(measure, domain.log, held, summits)


def _places(values: Floats, listed: bool) -> Ints:
    """Positions along one axis, in which neighbours differ by 1."""
    distinct, ranks = np.unique(values, return_inverse=True)
    if not listed:
        return ranks
    if len(distinct) < _FEWEST:
        return 2 * ranks
    steps = np.diff(distinct)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(steps, 3, "reflect"), 7)
    return np.append(0, np.cumsum(1 + (steps > _BREAK * np.median(around, axis=1))))[ranks]


def gather_hills(measure: Measure, domain: Domain) -> Measure:
    """The same for a density. A hill that is faint, or only a shoulder, joins its neighbour."""
    mesh, places = domain.mesh
    masses = measure.weights[places]
    heights, neighbours = masses / mesh.cells, _neighbours(mesh.shape)
    ranks = np.argsort(np.argsort(heights, kind="stable"))
    summits = neighbours[ranks[neighbours].argmax(axis=0), np.arange(len(ranks))]
    while (summits != (higher := summits[summits])).any():
        summits = higher
    side, here = np.nonzero(summits[neighbours] != summits)
    there = neighbours[side, here]
    passes = np.minimum(heights[here], heights[there])
    order = np.argsort(-passes, kind="stable")
    pairs = np.sort([summits[here], summits[there]], axis=0).T[order]
    highest = np.sort(np.unique(pairs, axis=0, return_index=True)[1])
    hills, owners = np.bincount(summits, masses, len(masses)), np.arange(len(masses))
    for pair, height in zip(pairs[highest], passes[order][highest], strict=True):
        low, high = sorted(owners[pair], key=lambda summit: ranks[summit])
        faint = min(hills[low], hills[high]) < _FAINT
        if low != high and (faint or height >= (1 - _SHOULDER[len(mesh.shape)]) * heights[low]):
            hills[high] += hills[low]
            owners[owners == low] = high
    return _gathered(measure, domain.log, places[heights > 0], owners[summits][heights > 0])


def _neighbours(shape: tuple[int, ...]) -> Ints:
    """For each way to step, or to stay, the flat index that each node of a grid reaches."""
    places = np.indices(shape).reshape(len(shape), -1)
    steps = np.array(list(product((-1, 0, 1), repeat=len(shape))))
    return np.array([np.ravel_multi_index(places + s[:, None], shape, "clip") for s in steps])


def _gathered(measure: Measure, log: tuple[bool, ...], held: Ints, summits: Ints) -> Measure:
    """One atom for all the `held` nodes that have the same summit."""
    nodes, weights = measure.nodes.reshape(len(measure.weights), -1)[held], measure.weights[held]
    groups = np.unique(summits, return_inverse=True)[1]
    masses = np.bincount(groups, weights)
    centres: list[Floats] = []
    for values, in_logs in zip(nodes.T, log, strict=True):
        means = np.bincount(groups, weights * (np.log(values) if in_logs else values)) / masses
        centres.append(np.exp(means) if in_logs else means)
    order = np.lexsort(centres[::-1])
    return Measure(np.array(centres).T[order].reshape(-1, *measure.nodes.shape[1:]), masses[order])
