"""The posterior of the drift under any prior and loss, given an estimate and its information."""
