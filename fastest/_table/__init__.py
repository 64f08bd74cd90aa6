"""Users' files to arrays. Needs no compiled code."""

from fastest._table.read import read_table, read_tables
from fastest._table.table import Table
from fastest._table.text import Request

__all__ = ["Request", "Table", "read_table", "read_tables"]
