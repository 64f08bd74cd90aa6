"""Monte Carlo studies of the estimator: their tasks, their result and its summary."""
