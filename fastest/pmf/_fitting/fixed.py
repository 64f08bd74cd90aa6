"""The best weights on a grid, or on given nodes."""

from collections.abc import Iterator

import numpy as np

from fastest._types import Floats, Ints
from fastest.pmf._fitting.factored import Factored
from fastest.pmf._fitting.system import Atoms, System
from fastest.pmf._weights.matrix import Matrix, spread

_NEWCOMERS = 64  # Columns that join the working set in a round.


def solve_fixed(system: System, targets: Floats) -> list[Atoms]:
    setup = system.setup
    if isinstance(setup.forward, Factored) and not setup.moments:
        search = _FactoredSearch(system, setup.forward)
        return [search.solve(target) for target in targets]
    best = system.solve(system.matrix, setup.nodes, targets)
    amplitudes = best.weights * best.scale[:, None]
    gaps, proven = best.gap.copy(), best.converged.copy()
    for k in np.flatnonzero(proven & ~system.is_narrow(gaps, best.objective, targets)):
        gaps[k] = min([gaps[k], *_tilted_gaps(system, targets[k], amplitudes[k])])
        proven[k] = system.is_narrow(gaps[k], best.objective[k], targets[k])
    curves, places = np.nonzero(amplitudes)
    nodes, weights, raw = setup.nodes[places], amplitudes[curves, places], setup.raw[places]
    ends = np.searchsorted(curves, np.arange(len(targets) + 1)).tolist()
    return [
        Atoms(nodes[own], weights[own], raw[own], gap, converged, 0, places[own])
        for own, gap, converged in zip(map(slice, ends, ends[1:]), gaps, proven, strict=True)
    ]


def _tilted_gaps(system: System, target: Floats, weights: Floats) -> Iterator[float]:
    residual, nodes, held = target - weights @ system.columns, system.setup.nodes, weights > 0
    moments, objective = system.setup.moments, float(residual @ residual)
    atoms = nodes[held], weights[held], system.columns[held]
    for tilt in system.tilts(residual, target, weights.sum()):
        charge = moments.charge(*atoms, residual + tilt, system.simplex)
        heights = system.columns @ (residual + tilt) - charge(nodes)
        gap = system.judge(heights, system.squares, weights, objective, bool(moments))[0]
        yield gap + float(tilt @ tilt)


class _FactoredSearch:
    """Solves on a few columns at a time, and prices all the others through the factors."""

    def __init__(self, system: System, forward: Factored) -> None:
        self.system, self.forward, self.nodes = system, forward, system.setup.nodes
        self.left = forward.first.coordinates(self.nodes)
        self.right = forward.second.coordinates(self.nodes)
        self.mixing = system.reduction.columns(np.eye(forward.kept.sum()))
        # Exact for even weights. For others it only sets the allowance for rounding.
        gain = np.vecdot(self.mixing, self.mixing).max()
        self.squares = gain * np.vecdot(self.left, self.left) * np.vecdot(self.right, self.right)

    def solve(self, target: Floats) -> Atoms:
        system, least = self.system, np.inf
        index = spread(len(self.nodes), _NEWCOMERS)
        weights = np.zeros(len(index))
        while True:
            raw = self.forward.products(self.left[index], self.right[index])
            columns = system.reduction.columns(raw)
            best = system.solve(Matrix("A", columns.T), self.nodes[index], target, weights)
            held = best.weights * best.scale > 0
            index, weights = index[held], best.weights[held] * best.scale
            heights = self._heights(target - weights @ columns[held])
            order = np.concatenate([index, np.arange(len(heights))])
            gap, proven = system.judge(heights[order], self.squares[order], weights, best.objective)
            if proven or not best.objective < least:
                return Atoms(self.nodes[index], weights, raw[held], gap, proven, 0, index)
            least = best.objective
            fresh = np.setdiff1d(self._promising(heights, index), index)
            index, weights = np.append(index, fresh), np.append(weights, np.zeros(len(fresh)))

    def _heights(self, residual: Floats) -> Floats:
        core = np.zeros(self.forward.kept.shape)
        core[self.forward.kept] = self.mixing @ residual
        return np.vecdot(self.left @ core, self.right)

    def _promising(self, heights: Floats, index: Ints) -> Ints:
        """The best columns among those that beat both neighbours, and the neighbours of `index`."""
        if self.system.simplex:
            scores = heights
        else:
            scores = heights / np.sqrt(np.where(self.squares > 0, self.squares, 1.0))
        padded = np.concatenate([[-np.inf], scores, [-np.inf]])
        peaks = np.flatnonzero((scores >= padded[:-2]) & (scores > padded[2:]))
        best = peaks[np.argsort(-scores[peaks])[:_NEWCOMERS]]
        return np.clip(np.concatenate([best, index - 1, index + 1]), 0, len(scores) - 1)
