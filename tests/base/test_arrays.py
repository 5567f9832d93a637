"""The small array tools equal the plain NumPy that they stand for."""

import numpy as np
import pytest

from detbench.base.arrays import falling_order


@pytest.mark.parametrize("size", [0, 1, 2, 255, 256, 5000])
def test_falling_order_is_a_stable_sort(size):
    rng = np.random.default_rng(size)
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, -5e-324, 1.0]
    for values in (
        rng.normal(size=size),
        rng.normal(size=size).round(1),
        0.5 + rng.integers(-9, 9, size) * 2.0**-53,
        rng.choice(special, size),
    ):
        assert falling_order(values).tolist() == np.argsort(-values, kind="stable").tolist()
