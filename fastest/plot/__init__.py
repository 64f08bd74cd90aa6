"""Figures of results. Each draws on `ax`, or on a new figure, and returns the axes.

Matplotlib is imported only when a figure is drawn.
"""

from fastest.plot._fit import fit, profile
from fastest.plot._map import map
from fastest.plot._pmf import band, measure, smoothing
from fastest.plot._spde import convergence, errors, field, posteriors, summary

__all__ = [
    "band",
    "convergence",
    "errors",
    "field",
    "fit",
    "map",
    "measure",
    "posteriors",
    "profile",
    "smoothing",
    "summary",
]
