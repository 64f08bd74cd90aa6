"""The distribution of a model's parameters over a population, from aggregate data."""
