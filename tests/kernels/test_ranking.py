"""The radix sort by class and score equals NumPy's stable sorts."""

import numpy as np
import pytest

from detbench.kernels.ranks import ranking


@pytest.mark.parametrize("size", [0, 1, 2, 255, 5000])
def test_ranking_is_a_stable_sort_of_the_scored_classes(size):
    rng = np.random.default_rng(size)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, -5e-324, 1.0]
    for score in (
        rng.normal(size=size),
        rng.normal(size=size).round(1),
        rng.random(size, np.float32).astype(float),
        0.5 + rng.integers(-9, 9, size) * 2.0**-53,
        rng.choice(special, size),
        np.zeros(size),
    ):
        group = rng.integers(-1, 4, size)
        order = np.lexsort((-score, group))
        assert ranking(group, score, 4).tolist() == order[group[order] >= 0].tolist()
