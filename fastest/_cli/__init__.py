"""The `fastest` command. It only parses, calls the library and presents."""

import argparse
from collections.abc import Sequence
from pathlib import Path


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fastest")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="run both estimators on made-up data, and draw them")
    demo.add_argument("--out", type=Path, default=Path("fastest-demo"), help="folder for figures")
    options = parser.parse_args(arguments)

    from fastest._cli.demo import run_demo

    run_demo(options.out)
    return 0
