"""Gathering the mass on a grid into peaks."""

import numpy as np

from fastest.pmf._measure import Measure


def gather_peaks(measure: Measure, log: tuple[bool, ...]) -> Measure:
    """Each node passes its mass to its heaviest neighbour, until it reaches a local maximum."""
    nodes = measure.nodes.reshape(len(measure.weights), -1)
    places = np.array([np.unique(values, return_inverse=True)[1] for values in nodes.T]).T
    held = np.argsort(-measure.weights, kind="stable")[: np.count_nonzero(measure.weights)]
    nodes, places, weights = nodes[held], places[held], measure.weights[held]
    summits = np.arange(len(held))
    for k in range(len(held)):
        heaviest = np.argmax((np.abs(places[: k + 1] - places[k]) <= 1).all(axis=1))
        summits[k] = summits[heaviest]
    groups = np.unique(summits, return_inverse=True)[1]
    masses, centres = np.bincount(groups, weights), []
    for values, in_logs in zip(nodes.T, log, strict=True):
        means = np.bincount(groups, weights * (np.log(values) if in_logs else values)) / masses
        centres.append(np.exp(means) if in_logs else means)
    order = np.lexsort(centres[::-1])
    return Measure(np.array(centres).T[order].reshape(-1, *measure.nodes.shape[1:]), masses[order])
