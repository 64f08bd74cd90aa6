import json
import shlex
import signal
from pathlib import Path

import pytest

from fastest._cli import main
from tests.signatures import sort_the_list, watch_kernels  # noqa: F401

PUBLIC_FILES = Path(__file__).resolve().parents[2] / "shared"


def pytest_addoption(parser):
    parser.addoption("--record-signatures", action="store_true", help="for `fastest compile`")


def pytest_sessionfinish(session):
    is_worker = hasattr(session.config, "workerinput")  # Of pytest-xdist
    if session.config.getoption("--record-signatures") and not is_worker:
        sort_the_list()


@pytest.fixture(scope="session")
def public_file():
    """Finds a public file, such as "data/cpmg.dps", or skips the test."""

    def find(name):
        path = PUBLIC_FILES / name
        if not path.exists():
            pytest.skip(f"the public file {name} is not here")
        return path

    return find


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `fastest` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def run(self, line):
        """The exit status, the standard output and the standard error."""
        return main(shlex.split(line)), *self._capsys.readouterr()

    def text(self, line):
        status, out, err = self.run(line)
        assert (status, err) == (0, "")
        return out

    def json(self, line):
        status, out, err = self.run(f"{line} --json")
        assert status == 0, err
        return json.loads(out, parse_constant=pytest.fail)

    def error(self, line):
        status, out, err = self.run(line)
        assert (status != 0, out, err.count("\n")) == (True, "", 1), out + err
        return err


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_works():
    """A shell's background jobs inherit an ignored SIGINT."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
