"""Kernels that draw the modes of the SPDE and sum over them."""
