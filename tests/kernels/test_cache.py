"""The kernel cache, in a copy of the package with a kernel whose answer names its release."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fastest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="blocks the folders of Linux")

PIECE = "from fastest._kernels.jit import piece\n@piece\ndef release(): return {}\n"
KERNEL = """
from fastest._kernels.jit import kernel
from fastest._kernels.sample_piece import release
@kernel
def answer(x): return x * release()
"""
PROGRAM = """
from fastest._kernels.sample_kernel import answer
print(answer(1), "loaded" if answer.stats.cache_hits else "compiled")
"""
# Permissions would not stop root.
READ_ONLY = """
import tempfile
def refuse(*args, **kwargs): raise PermissionError
tempfile.TemporaryFile = refuse
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"


class Install:
    def __init__(self, folder):
        self.folder, self.kernels = folder, folder / "fastest" / "_kernels"
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(fastest.__file__).parent, self.kernels.parent, ignore=ignore)
        (self.kernels / "sample_kernel.py").write_text(KERNEL)
        self.upgrade(1)

    def upgrade(self, release):
        (self.kernels / "sample_piece.py").write_text(PIECE.format(release))

    def run(self, prelude="", **settings):
        folders = {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(self.folder / "home")}
        command, settings = [sys.executable, "-Bc", prelude + PROGRAM], folders | settings
        return subprocess.check_output(
            command, cwd=self.folder, env=os.environ | settings, text=True
        ).strip()

    def files(self, suffix="nbc"):
        return sorted(self.folder.rglob(f"*.{suffix}"))


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_old_code_never_runs_after_an_upgrade_even_if_a_write_fails(install):
    assert install.run() == "1 compiled"
    old = install.files()
    install.upgrade(2)
    assert install.run(FULL_DISK) == "2 compiled"
    assert install.files() == old
    assert (install.run(), install.run()) == ("2 compiled", "2 loaded")
    assert len(install.files()) == 1


def test_a_later_kernel_takes_its_pieces_from_the_cache_unless_they_changed(install):
    report = "from fastest._kernels.sample_piece import release\nimport atexit\n"
    report += "atexit.register(lambda: print(len(release.stats.cache_hits)))"
    assert install.run(report).split() == ["1", "compiled", "0"]
    (install.kernels / "sample_kernel.py").write_text(KERNEL.replace("x * ", "7 * x * "))
    assert install.run(report).split() == ["7", "compiled", "1"]
    install.upgrade(2)
    assert install.run(report).split() == ["14", "compiled", "0"]
    assert len(install.files("nbp")) == 1


def test_a_damaged_file_is_compiled_again(install):
    install.run()
    (path,) = install.files()
    whole = path.read_bytes()
    for damaged in whole[:-100], whole[:1000] + b"damage" + whole[1006:]:
        path.write_bytes(damaged)
        assert install.run() == "1 compiled"
    assert install.run() == "1 loaded"


def test_unlike_cpus_share_no_file(install):
    assert install.run() == install.run(NUMBA_CPU_NAME="generic") == "1 compiled"
    assert len(install.files()) == 2


def test_a_read_only_install_uses_the_cache_that_it_has(install):
    assert install.run(READ_ONLY) == "1 compiled"
    assert not install.files()
    install.run()
    assert install.run(READ_ONLY) == "1 loaded"
    assert install.run(NUMBA_CACHE_DIR=str(install.folder / "fresh")) == "1 compiled"
