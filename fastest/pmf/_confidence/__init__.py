"""Strict bounds: the range of ∫ g dP over all measures on the box that the data allow."""
