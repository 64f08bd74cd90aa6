"""Fits of a whole chunk of curves on a few fixed nodes."""
