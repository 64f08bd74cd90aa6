"""What the commands build their options from. Imports nothing heavy."""

import argparse
from argparse import ArgumentParser
from pathlib import Path
from typing import Any, TypeAlias

from fastest._cli import values

Group: TypeAlias = "argparse._ActionsContainer"


def add_examples(parser: ArgumentParser, *arguments: str) -> None:
    """Below the one that the list of commands shows too."""
    parser.epilog = f"\n  {parser.prog} ".join([parser.epilog or "", *arguments])


def add_file_options(parser: ArgumentParser) -> Group:
    group = parser.add_argument_group("the table", "A column is named, or counted from 1.")
    add_option(group, "files", "FILE", "text, a workbook or .npy; - is standard input", nargs="*")
    add_option(group, "--encoding", "NAME", "if the columns' names come out garbled")
    add_option(
        group, "--decimal", "MARK", "'.' or ',', if 1,234 could be either", choices=(".", ",")
    )
    add_option(group, "--sheet", "NAME", "of a workbook, or its number (the first with data)")
    group.add_argument("--rows", action="store_true", help="the curves lie in rows, not columns")
    add_option(group, "--block", "K", "which block of numbers to read (the first)", values.count)
    add_option(
        group, "--missing", "TEXT", "a cell with no value, as '<LOQ'; repeatable", action="append"
    )
    return group


def add_run_options(parser: ArgumentParser) -> Group:
    group = parser.add_argument_group("large runs")
    add_option(group, "--workers", "N", "threads (all cores)", values.count)
    add_option(group, "--checkpoint", "DIR", "keep finished work here, and resume from it", Path)
    add_option(group, "--scheduler", "ADDRESS", "run on this Dask scheduler's workers")
    add_switch(group, "--progress", "whether to show a bar (on a terminal)")
    return group


def add_output_options(parser: ArgumentParser, rows: str) -> Group:
    group = parser.add_argument_group("output")
    add_option(group, "--level", "P", "of the intervals (0.95)", values.level, default=0.95)
    group.add_argument("--json", action="store_true", help="print one JSON object, not a summary")
    add_option(group, "--out", "CSV", f"write {rows}", Path)
    add_option(group, "--plot", "PNG", "draw the result; also .pdf or .svg", Path)
    return group


def add_option(
    group: Group, name: str, metavar: str, text: str, kind: Any = str, **more: Any
) -> None:
    group.add_argument(name, type=kind, metavar=metavar, help=text, **more)


def add_columns(group: Group, name: str, text: str) -> None:
    add_option(group, name, "COL", text, action="extend", nargs="+", default=[])


def add_pair(group: Group, name: str, text: str, kind: Any = values.number, **more: Any) -> None:
    group.add_argument(name, type=kind, nargs=2, metavar=("LOW", "HIGH"), help=text, **more)


def add_switch(group: Group, name: str, text: str) -> None:
    group.add_argument(name, action=argparse.BooleanOptionalAction, help=text)
