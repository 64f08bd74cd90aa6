"""What is to be fitted: the checked arguments, and the least-squares problem that they make."""
