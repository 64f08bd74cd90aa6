"""All compiled code. Kernels take arrays and scalars, fill `out` and may return a status."""
