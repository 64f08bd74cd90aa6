"""`fastest compile`, and first calls. tests/signatures.py checks the calls of all other tests."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
from numba.core import config

from fastest._cli import demo
from fastest._kernels import ahead, jit, signatures
from fastest._kernels.cache import KernelCache
from fastest._kernels.search import count_at_most
from tests.kernels.test_jit import COMPILED
from tests.signatures import call_unchanged

SMALL = "search.count_at_most", "spde.increments.even_step"


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def test_every_kernel_is_listed():
    kernels = {signatures.name_of(f) for f in COMPILED if isinstance(f, jit.Kernel)}
    assert kernels == set(signatures.listed())
    assert kernels >= set(demo._KERNELS)


def test_each_line_gives_the_types_that_it_was_made_from():
    for line in signatures.FILE.read_text().splitlines():
        kernel, signature = signatures.parsed(line)
        assert signatures.line_of(kernel, signature) == line
        assert len(signature) == kernel.py_func.__code__.co_argcount, line


def test_the_command_caches_all_that_is_listed(command):
    # The other tests need the same code, so this only moves their compiling here.
    assert f"All {len(signatures.listed())} kernels" in command.text("compile")
    assert not ahead._missing(signatures.listed())


def test_helpers_hand_over_their_code(empty_cache, monkeypatch):
    monkeypatch.setattr(ahead, "take_tasks", lambda *_: None)  # In this process only
    ahead.compile_early.__wrapped__(SMALL, 2)
    assert not ahead._missing(SMALL)
    monkeypatch.setattr(ahead, "_share", lambda *_: pytest.fail("nothing is missing"))
    ahead.compile_early.__wrapped__(SMALL, 2)


def test_threads_and_ranks_start_no_helpers(empty_cache, monkeypatch):
    monkeypatch.setattr(ahead, "_share", lambda *_: pytest.fail("the cores are taken"))
    with ThreadPoolExecutor() as pool:
        pool.submit(ahead.compile_early.__wrapped__, SMALL, 2).result()
    monkeypatch.setenv("PMI_RANK", "0")
    ahead.compile_early.__wrapped__(SMALL, 2)


def test_a_cache_that_cannot_be_written_is_an_error(empty_cache, command, monkeypatch):
    monkeypatch.setattr("fastest._kernels.cache._is_writable", lambda _: False)
    # Or the code would be read from the package's own folder, which an earlier run may have filled.
    folders = KernelCache._locators
    monkeypatch.setattr(KernelCache, "_locators", lambda self: islice(folders(self), 1))
    assert "NUMBA_CACHE_DIR" in command.error("compile")


def test_read_only_arrays_need_no_code_of_their_own():
    table = np.arange(3.0)
    table.flags.writeable = False
    for _ in range(2):
        count_at_most(table, table, out := np.zeros(3, np.int64))
        assert out.tolist() == [1, 2, 3]
    assert all(kind.mutable for signature in count_at_most.signatures for kind in signature)


def test_a_write_to_a_read_only_array_fails_the_tests():
    out = np.zeros(3, np.int64)
    out.flags.writeable = False
    with pytest.raises(AssertionError, match="wrote a read-only array"):
        call_unchanged(count_at_most, (np.arange(3.0), np.arange(3.0), out))


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_is_told_and_only_of_compiling(empty_cache, monkeypatch, terminal):
    def halve(x):
        return x / 2

    halve.__module__ = count_at_most.__module__
    for compiles in (True, False):
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda: terminal
        jit._announce.cache_clear()
        assert jit.kernel(halve)(3.0) == 1.5
        assert stream.getvalue().count("compiling") == (terminal and compiles)
