import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastest._files import whole_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


def write(path, error=None):
    with whole_file(path, "w", encoding="utf-8") as file:
        file.write("new")
        file.flush()
        if error:
            raise error


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left")])
def test_a_failure_leaves_the_old_file_and_nothing_else(error, tmp_path):
    (tmp_path / "old").write_text("old")
    for name in "old", "absent":
        with pytest.raises(type(error)):
            write(tmp_path / name, error)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "old"}


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"r\.csv'$"):
        write(tmp_path / "absent" / "r.csv")


@posix
def test_links_and_permissions_stay(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    link.symlink_to(target)
    write(link)
    (tmp_path / "plain").touch()
    assert target.stat().st_mode == (tmp_path / "plain").stat().st_mode
    target.write_text("old")
    target.chmod(0o640)
    write(link)
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o640)


@posix
def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        text = pool.submit(pipe.read_text)
        write(pipe)
    assert (text.result(), pipe.is_fifo()) == ("new", True)


@posix
def test_a_redirected_standard_output_is_neither_replaced_nor_emptied(tmp_path):
    (log := tmp_path / "log").write_text("old ")
    program = """
from fastest._files import whole_file
with whole_file("/dev/stdout") as file:
    file.write(b"new ")
print("end")
"""
    for mode, expected in ("a", "old new end\n"), ("w", "new end\n"):
        with log.open(mode) as stdout:
            subprocess.run([sys.executable, "-c", program], stdout=stdout, check=True)
        assert log.read_text() == expected
