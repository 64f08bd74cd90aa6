"""Variable projection: how the least objective depends on the `Unknowns`.

The inner problem is convex, so by the envelope theorem the gradient needs no derivative of the
measure. The Hessian is Kaufman's: Gauss–Newton's, less what the measure can make up for.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastest._types import TINY, Floats, Ints, Values
from fastest.pmf._estimate.conditions import Unknowns
from fastest.pmf._estimate.linear import LinearFit
from fastest.pmf._problem.box import Axes
from fastest.pmf._weights.matrix import evenly_spaced
from fastest.pmf.models._forward import Forward

_NUDGE = 1e-5  # Of the box: the step of an atom for its tangent, which only the Hessian uses.
# A difference has the root of the model's error for its step, but allows for at least this error.
_LEAST_ERROR = 1e-12
_MOST_ATOMS = 64  # So many of a density's nodes show how its curve can change.
_DAMPING = 1e-10  # Of the curvature that an unknown would have if the measure were held.
_LONGEST = 0.25  # Of a step: a quarter of a range, or of an e-fold in a ratio of scales.
_MEMORY = 8  # Earlier steps that correct the Hessian.
_LEAST_CURVATURE = 0.01  # A step that shows less of the expected curvature has crossed a ridge.


class Quadratic(NamedTuple):
    """Half the objective near a fit. `leverages` has the degrees of freedom that each set gives."""

    gradient: Floats
    hessian: Floats
    leverages: Floats

    def corrected(self, secants: Sequence[tuple[Floats, Floats]]) -> "Quadratic":
        """By the BFGS formula, for steps and the changes in the gradient that they made."""
        hessian = self.hessian
        # An unknown may have lost its effect, as a term's shape does when its amplitude reaches 0.
        has_effect = hessian.diagonal() > TINY
        for step, whole_change in secants[-_MEMORY:]:
            expected, change = hessian @ step, whole_change * has_effect
            if step @ change > _LEAST_CURVATURE * (step @ expected) > 0:
                hessian = hessian + np.outer(change, change) / (step @ change)
                hessian -= np.outer(expected, expected) / (step @ expected)
                hessian += np.diag(_DAMPING * hessian.diagonal())  # Rounding can make it singular.
        return self._replace(hessian=hessian)

    def step(self, vector: Floats, unknowns: Unknowns) -> tuple[Floats, float]:
        """Newton's step within the ranges, and the fall in the objective that it promises."""
        at_low, at_high = vector <= unknowns.low, vector >= unknowns.high
        free = ~((at_low & (self.gradient > 0)) | (at_high & (self.gradient < 0)))
        while True:
            step = np.zeros(len(vector))
            step[free] = -np.linalg.solve(self.hessian[np.ix_(free, free)], self.gradient[free])
            if not (leaving := (at_low & (step < 0)) | (at_high & (step > 0))).any():
                break
            free &= ~leaving
        step *= _LONGEST / np.abs(step).max(initial=_LONGEST)
        fall = -2 * self.gradient @ step - step @ self.hessian @ step
        return (vector + step).clip(unknowns.low, unknowns.high) - vector, float(fall)


def quadratic(fit: LinearFit, unknowns: Unknowns) -> Quadratic:
    """For one curve. Each set's rows involve few unknowns, so the work grows as the sets do."""
    spans, count = _span(fit), len(unknowns)
    gradient, held = np.zeros(count), np.zeros((count, count))
    followed, blocks = np.zeros((count, spans[0].shape[1])), list(derivatives(fit, unknowns))
    for k, (rows, (which, slopes)) in enumerate(zip(fit.least_squares.blocks, blocks, strict=True)):
        residuals = fit.curves[k][0] - rows.weighting.bias - fit.means[k][0]
        gradient[which] -= slopes @ rows.whitener(residuals) / rows.weighting.level
        held[np.ix_(which, which)] += slopes @ slopes.T
        followed[which] += slopes @ spans[k]
    hessian = held - followed @ followed.T + np.diag(_DAMPING * held.diagonal() + TINY)
    # Each set also pays for its share of the unknowns that it involves.
    shares = np.array([(own * own).sum() for own in spans])
    for k, (which, slopes) in enumerate(blocks):
        shares[k] += (np.vecdot(slopes, slopes) / (held.diagonal()[which] + TINY)).sum()
    return Quadratic(gradient, hessian, shares)


def derivatives(fit: LinearFit, unknowns: Unknowns) -> Iterator[tuple[Ints, Floats]]:
    """For each set: which unknowns its whitened mean depends on, and its slope along each."""
    least_squares, found = fit.least_squares, fit.mixtures
    problem, amplitudes = least_squares.problem, found.weights * fit.units[0]
    raws, first = least_squares.sample.split(found.raw), np.zeros(1, np.int64)
    reach = max(least_squares.model_error, problem.accuracy, _LEAST_ERROR) ** 0.5
    places = {j: place for place, j in enumerate(unknowns.nuisance)}
    ratios = {k: place for place, k in enumerate(unknowns.ratios, len(places))}

    def mixture(forward: Forward) -> Values:
        """In a call of its own, since a solver's errors may depend on the other nodes in it."""
        return forward.mixtures(found.nodes, amplitudes, forward.columns(found.nodes), first)[0]

    for k, rows in enumerate(least_squares.blocks):
        free = [j for j in problem.nuisance_of([k]) if j in places]
        which, slopes = [places[j] for j in free], []
        here = mixture(problem.forwards[k]) if free else 0.0
        for j in free:
            share = problem.nuisance[j].share(problem.values[j])
            step = reach if share < 0.5 else -reach
            there = mixture(problem.forward(k, {j: problem.nuisance[j].value(share + step)}))
            slopes.append((there - here) / step)
        if k in ratios:
            which.append(ratios[k])
            slopes.append(problem.forwards[k].mixtures(found.nodes, amplitudes, raws[k], first)[0])
        flat = np.array(slopes, raws[k].dtype).reshape(len(which), rows.data.seen.size)
        factor = rows.weighting.ratio / rows.weighting.level
        yield np.array(which, np.int64), rows.whitener(flat) * factor


def _span(fit: LinearFit) -> list[Floats]:
    """Each set's rows of orthonormal columns, along which the measure can move the curve."""
    least_squares, found = fit.least_squares, fit.mixtures
    some = evenly_spaced(len(found.weights), _MOST_ATOMS)
    nodes, weights, raw = found.nodes[some], found.weights[some], found.raw[some]
    vectors = columns = _whitened(fit, nodes, raw)
    if least_squares.simplex:
        vectors = [own - weights @ own / weights.sum() for own in columns]
    if least_squares.sample.scan:
        axes, inside = Axes(least_squares.box), least_squares.box.faces(nodes) < nodes.shape[1]
        steps = np.where(axes.points(nodes) < 0.5, _NUDGE, -_NUDGE) * inside[:, None]
        moved = np.concatenate(
            [axes.moved(nodes, steps * along) for along in np.eye(nodes.shape[1])]
        )
        others = _whitened(fit, moved, least_squares.sample.evaluate(moved))
        tangents = [
            (a - np.tile(b, (nodes.shape[1], 1))) / _NUDGE
            for a, b in zip(others, columns, strict=True)
        ]
        vectors = [np.vstack(pair) for pair in zip(vectors, tangents, strict=True)]
    stacked = np.hstack(vectors) * np.sqrt(np.resize(weights, len(vectors[0])))[:, None]
    left = np.linalg.svd(stacked.T, full_matrices=False)[0][:, : round(max(found.parameters[0], 0))]
    return np.split(left, np.cumsum([own.shape[1] for own in vectors])[:-1])


def _whitened(fit: LinearFit, nodes: Floats, raw: Values) -> list[Floats]:
    """Each set's columns at these nodes, over all its data even if its model is `reduced`."""
    least_squares, each = fit.least_squares, np.arange(len(nodes))
    sets = zip(
        least_squares.blocks,
        least_squares.sample.forwards,
        least_squares.sample.split(raw),
        strict=True,
    )
    return [
        rows.whitener(forward.mixtures(nodes, np.ones(len(nodes)), own, each))
        * (rows.weighting.ratio / rows.weighting.level)
        for rows, forward, own in sets
    ]
