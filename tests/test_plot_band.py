import numpy as np
from matplotlib.figure import Figure

from fastest import plot, pmf


def test_the_band_holds_the_true_cdf_between_its_points():
    t = np.geomspace(0.01, 10, 60)
    v = np.exp(-t / 0.2) + np.exp(-t / 3) + np.random.default_rng(0).normal(0, 0.003, t.size)
    result = pmf.fit(pmf.models.decay, t, v)
    ax = plot.band(result, np.geomspace(0.02, 15, 9), ax=Figure().subplots())
    (outline,) = ax.collections[0].get_paths()
    assert outline.contains_points([(x, 0.5) for x in np.geomspace(0.2, 3, 50)]).all()
    assert not outline.contains_points([(0.03, 0.5), (12, 0.5), (0.8, 0.1), (0.8, 0.9)]).any()
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "tau")
