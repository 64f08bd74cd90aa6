"""Least squares over measures whose atoms may move, on a piecewise polynomial of the model."""
