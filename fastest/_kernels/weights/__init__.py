"""Least squares over non-negative weights. A matrix is held as `columns`, of shape (M, n)."""
