"""The formulas behind the test for a floor of noise, whose verdict has a wide margin."""

import numpy as np
import pytest
from scipy import stats

from fastest._kernels.spde import floor


@pytest.mark.parametrize("score", [-40.0, -1.0, 0.3, 7.0])
def test_errors_follow_students_t(score):
    law = stats.t(3)
    relative = floor._log_density(score, 2.0) - floor._log_density(0.0, 1.0)
    assert relative == pytest.approx(law.logpdf(score) - law.logpdf(0) - np.log(2))
    assert floor._log_chance_below(score) == pytest.approx(law.logcdf(score))


def test_the_pull_is_the_shift_that_the_low_increments_give_the_estimate():
    data, others = np.random.default_rng(0).uniform(0.5, 2, (floor.ROWS, 4)), 3.0
    mu, q, width = data[[floor.MU, floor.Q, floor.WIDTH]]
    own, errors = np.sum(mu**2 / q**2 * width), data[floor._SCORE] * data[floor._SCALE]
    shift = np.sum(mu / q**2 * errors) / (own + others)
    assert floor._pull(data, 4, others) == pytest.approx(shift * np.sqrt(others * (own + others)))
