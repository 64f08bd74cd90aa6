"""A smooth density: a pilot on few knots sets the weight, and where the penalty is to be stiff."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from fastest._types import Floats, Ints
from fastest.pmf._estimate.basis import Basis
from fastest.pmf._estimate.estimator import Mixtures, Survey
from fastest.pmf._estimate.grid import Grid
from fastest.pmf._estimate.peaks import gather_hills
from fastest.pmf._estimate.smoothing import packed, packed_width
from fastest.pmf._estimate.weight_search import WeightSearch
from fastest.pmf._measure import Measure
from fastest.pmf._problem.domain import Domain
from fastest.pmf._problem.least_squares import Targets
from fastest.pmf._problem.mesh import Mesh
from fastest.pmf._problem.problem import Problem
from fastest.pmf._weights.compression import Compression, compression_of
from fastest.pmf._weights.dense import widest_factor
from fastest.pmf._weights.matrix import Matrix, padded
from fastest.pmf._weights.threads import serial_blas

LENGTH = 0.1  # Of the box. Bends over this length make the best weight about noise / signal.
STIFFNESS, TAIL = 0.3, 0.05  # The penalty is STIFFNESS / (TAIL + pilot / its maximum).
# A pilot smears a peak near a bound into a ramp, which costs nothing, and so loses mass there.
# So the pilot counts up to SOFTENING times more, as its height on a bound rises to ON_BOUND.
SOFTENING, ON_BOUND = 3.0, 0.15
# Exact data get a noise of this share of their spread; if they are constant, of their size; and if
# they are 0, this much. No rougher density is worth a smaller residual.
_OF_SPREAD, _OF_SIZE, _LEAST_NOISE = 1e-7, 1e-14, 1e-100
# In this many directions, independent noise all but never has this many times its variance.
_MANY_DIRECTIONS, _CHANCE = 50, 2.0
_COST, _COST_WITH_SEARCH = 10, 30  # For each parameter, as a factor on a grid's.


class Density(Grid):
    sought = "mixture this smooth"
    advice = ", or try less smoothing or a finer grid"

    def solve(self, targets: Targets, earlier: Mixtures | None = None) -> Mixtures:
        problem = self.least_squares.problem
        with serial_blas():
            short = self._shortened(targets)
            survey = self._survey(short, targets.units) if earlier is None else earlier.survey
            assert survey is not None
            kept = None if earlier is None else earlier.smoothing
            smoothing, pilots = self._pilots(short, targets.units, survey, kept)
        stiffness = _stiffness(self.finest.mesh, pilots, problem.softened) * smoothing[:, :1]
        if earlier is not None and earlier.frozen and earlier.stiffness is not None:
            stiffness = earlier.stiffness / self.finest.unit
        narrow = np.count_nonzero(pilots, axis=1).max() <= widest_factor(short.shape[1])
        best = self.finest.solve(short, stiffness, pilots if narrow else None, problem.solver)
        weights = np.empty_like(pilots)
        weights[:, problem.domain.mesh[1]] = best.values
        found = self._mixtures(weights, best.gaps, best.converged)
        parameters = np.minimum(found.sizes, smoothing[:, 1]) - self.least_squares.simplex
        return found._replace(
            parameters=parameters,
            penalties=best.penalties,
            smoothing=smoothing,
            survey=survey,
            stiffness=stiffness * self.finest.unit,
        )

    @staticmethod
    def cost(problem: Problem) -> int:
        each = _COST_WITH_SEARCH if problem.smoothing == "auto" else _COST
        return Grid.cost(problem) * each ** len(problem.domain.log)

    @staticmethod
    def peaks(measure: Measure, domain: Domain) -> Measure:
        return gather_hills(measure, domain)

    @property
    def needs_survey(self) -> bool:
        """Whether curves can differ in their knots, or in how many of their values count."""
        rank = self._compression.basis.shape[1]
        return bool(self.finest.mesh.coarser) or rank >= _MANY_DIRECTIONS

    def _shortened(self, targets: Targets) -> Floats:
        """The targets' coordinates, and then the length of all that they leave out."""
        whole, directions = targets.values, self._compression.basis
        inside = whole @ directions
        rest = whole - inside @ directions.T
        spread, size = whole.shape[1] * whole.var(axis=1), np.vecdot(whole, whole)
        noise = np.maximum(_OF_SPREAD**2 * spread, _OF_SIZE**2 * size)
        noise[noise == 0] = _LEAST_NOISE**2
        return padded(np.c_[inside, np.sqrt(np.vecdot(rest, rest) + targets.outside + noise)])

    def _survey(self, targets: Floats, units: Floats) -> Survey:
        count, rank = self.least_squares.freedom, self._compression.basis.shape[1]
        counts = np.full(len(targets), count)
        if not self.needs_survey:
            return Survey(np.zeros(len(targets), np.int64), counts, np.full(len(targets), np.inf))
        finest = self.finest.solve(targets, 0.0)
        atoms = np.count_nonzero(finest.values, axis=1)
        if self.least_squares.problem.smoothing == "auto":
            inside = finest.squares - targets[:, rank] ** 2
            as_one = _correlation(inside, rank - atoms, finest.squares / count)
            counts = (count / as_one).astype(int)
        bases = self._enough_knots(targets, finest.squares * (1 + atoms / counts))
        return Survey(bases, counts, np.where(counts < count, finest.squares * units**2, np.inf))

    def _enough_knots(self, targets: Floats, allowed: Floats) -> Ints:
        """The first basis whose unpenalised fit leaves no more squares than are `allowed`."""
        last = len(self.finest.mesh.coarser)
        bases = np.full(len(targets), last)
        for number in range(last):
            if (left := np.flatnonzero(bases == last)).size:
                with suppress(ValueError):  # The moments cannot be met on so few knots.
                    squares = self._basis(number).solve(targets[left], 0.0).squares
                    bases[left[squares <= allowed[left]]] = number
        return bases

    def _pilots(
        self, targets: Floats, units: Floats, survey: Survey, kept: Floats | None
    ) -> tuple[Floats, Floats]:
        """Each target's packed smoothing, and its evenly penalised masses on all the nodes."""
        least_squares, (bases, counts, _) = self.least_squares, survey
        option, sigma = least_squares.problem.smoothing, least_squares.sigma or 0.0
        given = option if kept is None else kept[:, 0].item()
        smoothing = np.empty((len(targets), packed_width(option)))
        pilots = np.empty((len(targets), len(least_squares.nodes)))
        for number in set(bases.tolist()):
            basis, which = self._basis(number), np.flatnonzero(bases == number)
            searches = [
                WeightSearch(basis, targets[k], int(counts[k]), sigma / units[k]) for k in which
            ]
            if isinstance(given, float):  # Then they can be solved together.
                found = basis.solve(targets[which], given)
                for search, masses, squares in zip(
                    searches, found.values, found.squares, strict=True
                ):
                    search.add(given, masses, squares)
            for k, search in zip(which, searches, strict=True):
                chosen = 0 if isinstance(given, float) else search.best()
                pilots[k] = basis.on_nodes(search.masses[chosen])
                smoothing[k] = packed(search.smoothing(chosen, units[k]), smoothing.shape[1])
        return smoothing if kept is None else kept, pilots

    def _basis(self, number: int) -> Basis:
        """By the place of its mesh among the coarser ones. The fit's own comes after them."""
        if number not in self._bases:
            self._bases[number] = self.finest.on(*self.finest.mesh.coarser[number])
        return self._bases[number]

    @cached_property
    def _bases(self) -> dict[int, Basis]:
        return {len(self.finest.mesh.coarser): self.finest}

    @cached_property
    def _compression(self) -> Compression:
        return compression_of(Matrix("the model's values", self.least_squares.columns.T))

    @cached_property
    def finest(self) -> Basis:
        least_squares = self.least_squares
        mesh, order = least_squares.problem.domain.mesh
        rows = self._compression.reduced(least_squares.columns[:0], False)[0][:, order]
        # In this unit, the weight depends on neither the model's units nor the noise's.
        mean_square = float(least_squares.squares[order] @ mesh.cells) / least_squares.freedom
        return Basis(
            mesh,
            None,
            Matrix("the model's values", padded(np.c_[rows.T, np.zeros(len(order))]).T),
            least_squares.simplex,
            least_squares.moments.constraints(least_squares.nodes[order]),
            (mean_square**0.5 or 1.0) * LENGTH**2,
        )


def _correlation(inside: Floats, directions: Ints, variance: Floats) -> Floats:
    """How many values count as one, since their noise is correlated or the model is a little off.

    The residual has the squares `inside` in these smooth `directions`, which the model reaches.
    Independent noise would leave the `variance` of any direction there. A density that follows
    more than that breaks into beads.
    """
    ratios = inside / np.maximum(directions, 1) / variance
    return np.where((directions >= _MANY_DIRECTIONS) & (ratios > _CHANCE), ratios, 1.0)


def _stiffness(mesh: Mesh, pilots: Floats, softened: bool) -> Floats:
    """Low under a pilot's peaks, which an even penalty flattens, and high in its tails."""
    densities = pilots / mesh.cells
    peaks = densities.max(axis=1, keepdims=True)
    heights = densities / np.where(peaks, peaks, 1.0)
    if softened and len(mesh.lines) == 1:
        ends = heights[:, [0, -1]].max(axis=1, keepdims=True)
        heights = heights * (1 + SOFTENING * np.minimum(ends / ON_BOUND, 1.0))
    return np.sqrt(STIFFNESS / (TAIL + mesh.at_bends(heights)))
