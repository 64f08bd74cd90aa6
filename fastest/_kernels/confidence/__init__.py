"""The least mean of a function, over all measures that fit the data within a radius."""
