import json

import numpy as np
from scipy import stats

from fastest.spde._posterior import Posterior


def test_reference_cases(public_file):
    for case in json.loads(public_file("posterior-reference.json").read_text()):
        prior = eval(case["prior"], {**vars(stats), "inf": np.inf})
        post = Posterior(case["mle"], case["information"], prior)
        found = [post.mean(), *(post.ppf(float(q)) for q in case["ppf"])]
        wanted = np.array([case["mean"], *case["ppf"].values()])
        tolerance = np.maximum(1e-8 * case["var"] ** 0.5, 4 * np.spacing(wanted))
        assert (np.abs(found - wanted) <= tolerance).all(), case
        assert abs(post.var() / case["var"] - 1) <= 1e-8, case
