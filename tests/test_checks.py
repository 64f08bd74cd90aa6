import numpy as np
import pandas as pd
import pytest

from fastest import _checks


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
