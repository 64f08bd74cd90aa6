"""What the commands share: help, errors and Dask."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from fastest._cli import main
from fastest._errors import option, quoted

ROOT = Path(__file__).parents[1]


def process(*arguments, **settings):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "ascii"}
    line = [sys.executable, *arguments]
    return subprocess.run(line, capture_output=True, env=environment, check=False, **settings)


@pytest.mark.parametrize("name", ["demo", "fit", "drift", "study"])
def test_help_has_an_example(name, capsys):
    for arguments in ([], [name]):
        with pytest.raises(SystemExit, match="0"):
            main([*arguments, "--help"])
        assert f"  fastest {name} " in capsys.readouterr().out.partition("examples:")[2]


def test_help_imports_neither_numba_nor_numpy():
    done = process("-X", "importtime", "-m", "fastest", "fit", "--help")
    assert (done.returncode, re.findall(rb"numba|numpy", done.stderr)) == (0, [])


@pytest.mark.parametrize("line", ["fit - --model decay", "drift -", "study --modes 2 --out -"])
def test_a_mistake_does_not_wait_for_numba(line):
    done = process("-X", "importtime", "-m", "fastest", *line.split(), input=b"t\n1\n2\n")
    assert (done.returncode, re.findall(rb"numba|scipy", done.stderr)) == (1, [])


def test_a_pipe_and_a_narrow_console(tmp_path):
    table = "t (µs),v\n" + "".join(f"{t},{np.exp(-t / 4)}\n" for t in range(1, 20))
    arguments = "-m", "fastest", "fit", "-", "--model", "decay"
    done = process(*arguments, input=table.encode("utf-16"))
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"log mean tau  4 \xb5s" in done.stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required: COMMAND"),
        ("fit --model decay", "give a FILE"),
        ("fit absent.csv --model decay", "absent.csv: No such file"),
        ("fit . --model decay", "fastest: .: "),
        ("fit a.csv --model decays", "--model: it must be decay, recovery"),
        ("fit a.csv --model decay --scale 1,5", "--scale: '1,5' is not a number"),
        ("drift a.csv b.csv", "one FILE"),
        ("study --modes 0", "not a positive whole number"),
        ("study --modes 2 --level 95", "such as 0.95"),
        ("study --modes 2 --replicates 1", "at least 2"),
        ("study --modes 2 --replicates 1e15", "memory"),
        ("study --modes 2 --sigma -1e-3", "sigma must be positive"),
        ("study --modes 3 --mu 1,2", "--mu has 2 values"),
        ("study --modes 2 --alpha 1 --q 2", "not allowed with"),
        ("study --modes 2 --prior uniform:2,1", "LOW < HIGH"),
        ("study --modes 2 --prior normal:1", "normal:MEAN,SD"),
        ("study --modes 2 --prior uniform:0,1+1", "'1+1' is not a number"),
        ("study --modes 2 --prior 'stats.uniform(0, 1)'", "is none of flat, uniform"),
        ("study --modes 2 --out absent/a.csv", "a folder that exists"),
        ("study --modes 2 --out -", "must name a file"),
        ("study --modes 2 --seed -1", "--seed must be at least 0"),
        ("study --modes 2 --plot a.csv", "must end in .png"),
        ("study --modes 2 --plot a.png --out ./a.png", "would overwrite"),
    ],
)
def test_an_error_is_one_line(command, line, message):
    assert message in command.error(line)


@pytest.mark.parametrize(
    ("marked", "spelt"),
    [
        ("`progress=False` or `progress=True`", "--no-progress or --progress"),
        ("`modes=[2, 4]`, `dt=1e-3`, `dt=STEP`, `dt`", "--modes 2,4, --dt 1e-3, --dt STEP, --dt"),
        (option("prior", "a `b`"), "--prior 'a `b`'"),
        ("`executor=pool` and `study`", "`executor=pool` and `study`"),
        (quoted("`dt=1`"), r"'\x60dt=1\x60'"),
    ],
)
def test_marked_options_are_spelt_as_the_commands(command, monkeypatch, marked, spelt):
    def fail(*_, **__):
        raise ValueError(marked)

    monkeypatch.setattr("fastest.spde.study", fail)
    assert command.error("study --modes 2") == f"fastest: {spelt}\n"


@pytest.mark.parametrize("name", ["sigma=2.csv", "a log=False b", "`sigma=2`.csv"])
def test_a_files_name_is_not_respelt(command, name):
    Path(name).write_text("t,v\n1,2\n2,block=3\n3,1\n")
    error = command.error(f"fit '{name}' --model decay")
    assert error.startswith(f"fastest: {name}: line 3, column 2: 'block=3' is not a number")
    assert "--missing block=3 to" in error


def test_an_interruption_has_no_traceback(command, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("fastest.spde.study", interrupt)
    assert command.run("study --modes 2") == (130, "", "fastest: interrupted\n")


def test_a_dask_cluster_gives_the_same_results(command):
    distributed = pytest.importorskip("distributed")
    t = np.linspace(0, 4, 30)
    np.savetxt("a.txt", np.transpose([t, np.exp(-t), np.exp(-2 * t)]))
    Path("mine.py").write_text("import numpy as np\ndef f(t, k): return np.exp(-k * t)")
    with distributed.LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp://",
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        for line in (
            "study --modes 3 --replicates 50 --method ito --dt 0.01 --seed 1",
            "fit a.txt --t 1 --v 2 3 --model mine.py:f --bounds 0.1 9",
        ):
            done = cluster.scheduler.n_tasks
            remote = command.json(f"{line} --scheduler {cluster.scheduler_address}")
            assert cluster.scheduler.n_tasks > done
            assert remote == command.json(line)


def test_a_scheduler_that_does_not_answer(command):
    dask = pytest.importorskip("dask")
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        assert "no Dask scheduler answers" in command.error(
            f"study --modes 2 --scheduler {address}"
        )


def test_a_scheduler_needs_dask(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install distributed" in command.error("study --modes 2 --scheduler unused")
