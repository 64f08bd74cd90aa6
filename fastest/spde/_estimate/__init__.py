"""From paths to an estimate: the likelihood, its maximum, intervals, and checks of the model."""
