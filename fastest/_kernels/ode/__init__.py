"""The solvers of ODEs, and the compilation of their right-hand sides."""
