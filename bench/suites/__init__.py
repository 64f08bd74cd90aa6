"""One module for each topic, each with `TABLES`: a mapping from a name to its measurement."""
