"""Slow, plain reference versions: the oracles of the tests. One module for each topic."""
