"""Run benchmarks and print their tables."""

import argparse
import os
import pkgutil
import platform
import re
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from bench import suites
from bench.harness import Table

PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"


def main() -> None:
    # These slow down the rivals' BLAS, and must go before NumPy loads.
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(setting, None)
    tables = _tables()
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(tables)}")
    parser.add_argument("--write", action="store_true", help="also update docs/benchmarks.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(tables):
        parser.error(f"no benchmark is called {', '.join(sorted(unknown))}")
    for name in arguments.names or tables:
        section = f"{tables[name]().markdown()}\n`python -m bench {name}` on {_machine()}.\n"
        print(section, flush=True)
        if arguments.write:
            _write(name, section)


def _tables() -> dict[str, Callable[[], Table]]:
    modules = (
        import_module(f"bench.suites.{m.name}") for m in pkgutil.iter_modules(suites.__path__)
    )
    return {name: table for module in modules for name, table in module.TABLES.items()}


def _machine() -> str:
    from llvmlite import binding

    from fastest._run import thread_count

    features = binding.get_host_cpu_features()
    vectors = "AVX-512" if features.get("avx512f") else "AVX2" if features.get("avx2") else "no AVX"
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scipy"))
    return (
        f"{thread_count(None)} {binding.get_host_cpu_name()} cores ({vectors}), "
        f"Python {platform.python_version()}, {libraries}"
    )


def _write(name: str, section: str) -> None:
    """Replace the page's section of this name, or add it at the end."""
    block = f"<!-- {name} -->\n{section}<!-- /{name} -->\n"
    page, replaced = re.subn(
        rf"(?s)<!-- {name} -->\n.*?<!-- /{name} -->\n", lambda _: block, PAGE.read_text("utf-8")
    )
    PAGE.write_text(page if replaced else f"{page}\n{block}", "utf-8")


if __name__ == "__main__":
    main()
