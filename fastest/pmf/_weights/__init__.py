"""The engines behind `solve`."""
