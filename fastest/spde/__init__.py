"""The drift θ of a diagonal bilinear SPDE, from its Fourier modes."""
