"""The variance function that residuals show."""

import numpy as np
import pytest

from fastest.pmf._problem.variance import UNEVEN, unevenness, variance_function

MEAN = 1e3 * np.exp(-np.linspace(0, 6, 400))


@pytest.mark.parametrize("gamma", [0, 0.5, 1])
@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
def test_the_power_is_found_in_any_units(gamma, unit):
    residuals = 0.01 * MEAN**gamma * np.random.default_rng(0).standard_normal(400)
    spread = variance_function(unit * residuals, unit * MEAN).spread(unit * MEAN) / MEAN**gamma
    assert spread.max() / spread.min() < 1.5


def test_gaps_and_structural_zeros_do_not_count():
    residuals = 0.01 * MEAN * np.random.default_rng(0).standard_normal(400)
    padded = np.append(residuals, [0, 0, np.nan]), np.append(MEAN, [0, 0, 5])
    assert variance_function(*padded) == variance_function(residuals, MEAN)


@pytest.mark.parametrize("parts", [[1], [1, 1j]])
def test_even_noise_seldom_passes_for_uneven(parts):
    noise = np.random.default_rng(0).standard_normal((2000, 400, len(parts))) @ parts
    assert 0.01 < np.mean(unevenness(noise, MEAN) > UNEVEN) < 0.04
    assert (unevenness(noise * MEAN**0.5, MEAN) > UNEVEN).all()
