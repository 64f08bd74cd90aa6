"""From a problem and its curves to estimates."""
