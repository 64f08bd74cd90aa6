"""Users' files to arrays. Needs no compiled code."""

from fastest._table.read import read_table
from fastest._table.table import Table

__all__ = ["Table", "read_table"]
