"""Mode laws: what the likelihood of a mode's samples needs, for each kind of noise and error."""
