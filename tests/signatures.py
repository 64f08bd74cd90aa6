"""Watches each call of a kernel by the library, in every test.

Its types must be in `signatures.jsonl`, or `fastest compile` would leave it to compile later. And
it must not change a read-only array, which Numba cannot refuse: see `Kernel.compile`.
"""

import inspect
import sys

import numpy as np
import pytest
from numba._dispatcher import compute_fingerprint

from fastest._kernels import jit, signatures


def is_library(frame):
    """Tests may call kernels and pieces in any way, and CUDA's simulator runs kernels as Python."""
    module = frame.f_globals.get("__name__", "")
    return module.startswith("fastest.") and module != "fastest._kernels.spde.gpu"


def read_only(values):
    for value in values:
        if isinstance(value, tuple):
            yield from read_only(value)
        elif isinstance(value, np.ndarray) and not value.flags.writeable:
            yield value


def call_unchanged(kernel, arguments):
    before = [(array, array.tobytes()) for array in read_only(arguments)]
    result = jit.CPUDispatcher.__call__(kernel, *arguments)
    assert all(array.tobytes() == old for array, old in before), f"{kernel} wrote a read-only array"
    return result


@pytest.fixture(scope="session", autouse=True)
def watch_kernels(request):
    lines, call_piece = {}, jit._Piece.__call__

    def watched_kernel(kernel, *arguments, **keywords):
        if keywords:
            arguments = inspect.signature(kernel.py_func).bind(*arguments, **keywords).args
        if kernel.__module__.startswith("fastest.") and is_library(sys._getframe(1)):
            key = kernel, compute_fingerprint(arguments)
            if key not in lines:
                lines[key] = signatures.line_of(kernel, tuple(map(kernel.typeof_pyval, arguments)))
                return call_unchanged(kernel, arguments)  # Only once, since tests count memory
        return jit.CPUDispatcher.__call__(kernel, *arguments)

    def watched_piece(piece, *arguments):
        assert not is_library(sys._getframe(1)), f"{piece.__name__} must be a kernel, to be cached"
        return call_piece(piece, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit.Kernel, "__call__", watched_kernel, raising=False)
        patch.setattr(jit._Piece, "__call__", watched_piece)
        yield
    unlisted = sorted(set(lines.values()).difference(*signatures.listed().values()))
    if request.config.getoption("--record-signatures"):
        with signatures.FILE.open("ab") as file:  # Other processes may be adding theirs.
            file.write("".join(f"{line}\n" for line in unlisted).encode())
    elif unlisted:
        advice = "`fastest compile` lacks these. Run the same tests with --record-signatures."
        pytest.fail("\n".join([advice, *unlisted]), pytrace=False)


def sort_the_list():
    lines = sorted(set(signatures.FILE.read_text().splitlines()))
    signatures.FILE.write_text("".join(f"{line}\n" for line in lines), newline="\n")
