"""The parts of `fit` and `fit_many`. A matrix is held as `columns`, of shape (M, n)."""
