from collections import deque

import numpy as np
import pandas as pd
import pytest

from fastest import _checks, pmf


@pytest.mark.parametrize(
    ("check", "value", "error", "message"),
    [
        (_checks.number, "1", TypeError, "x must be numeric, not '1'"),
        (_checks.number, None, TypeError, "x must be numeric, not None"),
        (_checks.number, [1, 2], TypeError, r"one number.*\(2,\)"),
        (_checks.number, np.nan, ValueError, "finite"),
        (_checks.positive, 0, ValueError, "positive"),
        (_checks.count, 2.5, TypeError, "whole number"),
        (_checks.count, True, TypeError, "whole number"),
        (_checks.count, 0, ValueError, "at least 1"),
        (_checks.floats, [1j], TypeError, "real"),
        (_checks.floats, [[1, 2], [3]], TypeError, "rectangular"),
        (_checks.finite, [[1, 2], [np.inf, 4]], ValueError, r"x\[1, 0\] is inf"),
    ],
)
def test_errors_name_the_argument_and_the_cause(check, value, error, message):
    with pytest.raises(error, match=message):
        check("x", value)


@pytest.mark.parametrize(
    "values", [[1, None], np.ma.array([1, 7], mask=[0, 1]), pd.Series([1, None], dtype="Float64")]
)
def test_missing_values_become_nan(values):
    np.testing.assert_array_equal(_checks.floats("x", values), [1, np.nan])


def test_a_whole_float_is_a_count():
    assert _checks.count("x", 1e6) == 1_000_000


def test_masks_survive_in_lists_and_tuples():
    row, gap = np.ma.array([1, 7], mask=[0, 1]), [1, np.nan]
    for values, expected in [
        ([row, row], [gap, gap]),
        (([2, 3], row), [[2, 3], gap]),
        ([np.ones((1, 2)), (row,)], [[[1, 1]], [gap]]),
        (list(row), gap),
        (deque([row, row]), [gap, gap]),
    ]:
        np.testing.assert_array_equal(_checks.floats("x", values), expected)


def test_a_list_of_masked_curves_is_fitted_without_the_masked_values():
    t = np.geomspace(0.1, 50, 30)
    curve = np.ma.masked_equal(np.where(t > 10, -1, np.exp(-t / 4)), -1)
    fits = pmf.fit_many(pmf.models.decay, t, [curve, curve], nodes=[1, 4, 16])
    np.testing.assert_allclose(fits.expect(lambda tau: tau), 4)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 1000}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 1000, "slurm/job/step/memory.max": "max"}),
        ("5:cpu:/a\n4:memory:/job/step\n0::/", {"memory/job/memory.limit_in_bytes": 1000}),
        ("4:memory:/docker/hidden", {"memory/memory.limit_in_bytes": 1000}),
    ],
)
def test_control_groups_limit_the_memory(groups, files, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert _checks._physical_memory(tmp_path) == 1000


def test_ulimit_limits_the_memory(monkeypatch):
    resource = pytest.importorskip("resource")
    limits = {resource.RLIMIT_AS: (10**8, resource.RLIM_INFINITY)}
    monkeypatch.setattr(resource, "getrlimit", limits.get)
    _checks.fits_in_memory("it", 10**8, "ask for less")
    with pytest.raises(MemoryError, match=r"need 0\.2 GB of memory, and there are 0\.1 GB"):
        _checks.fits_in_memory("it", 2 * 10**8, "ask for less")
