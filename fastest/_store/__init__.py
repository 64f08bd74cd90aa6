"""Results and built-in models as plain state, in files and in pickles."""

from fastest._store.left_out import LeftOut, LeftOutError
from fastest._store.stored import State, Stored, load, restore

__all__ = ["LeftOut", "LeftOutError", "State", "Stored", "load", "restore"]

# Pickles name this function, so they must find it here in every later version.
restore.__module__ = __name__
