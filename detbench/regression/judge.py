"""The judge: the worst value that a metric may take, given the values that were accepted before.

It is a pure function, so runs that were not accepted cannot reach it. docs/nightly.md states its
laws, and tests/regression/test_laws.py tests them.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A rule that does not ask for the noise to be measured is taken to allow this many deviations.
_USUAL_SPREADS = 4
_DOUBT = 2  # the standard errors by which a few good nights may have been lucky


class Tolerance(NamedTuple):
    """A rule's limits on a drop, in the metric's units. With `spreads` 0 no noise is measured."""

    max_drop: float
    ceiling: float
    spreads: float = 0.0


class Judgement(NamedTuple):
    """The level that the accepted values have shown, and their standard deviation.

    nights: the number of values that the standard is a mean of.
    """

    standard: float
    noise: float
    nights: int

    def allowance(self, tolerance: Tolerance) -> float:
        """The drop from the standard that passes."""
        # A drop has the noise of tonight's value, and that of the mean which it is taken from.
        deviation = self.noise * math.sqrt(1 + 1 / self.nights)
        return min(max(tolerance.spreads * deviation, tolerance.max_drop), tolerance.ceiling)


def judge(accepted: Sequence[float], tolerance: Tolerance, window: int) -> Judgement:
    """Judge the accepted values of a metric for which higher is better, oldest first."""
    # Shifts for changed labels leave rounding errors, which must not make a repeat look new.
    firsts = np.unique(np.round(accepted, 11), return_index=True)[1]
    values = np.asarray(accepted, float)[np.sort(firsts)]

    # Each array has an item for each night, and uses only the nights up to that one.
    noise = np.full(len(values), tolerance.max_drop / _USUAL_SPREADS)
    if tolerance.spreads:
        steps = np.diff(values, prepend=math.inf)
        # A rise past the ceiling is an improvement, and not noise.
        is_noise = np.isfinite(steps) & (steps <= tolerance.ceiling)
        squares = np.cumsum(np.where(is_noise, steps**2 / 2, 0))
        noise = np.sqrt((tolerance.max_drop**2 + squares) / (1 + np.cumsum(is_noise)))

    # Sums of gains over the first value keep a lone value exact.
    sums, nights = np.cumsum([0, *(values - values[0])]), np.arange(1, len(values) + 1)
    best = 0.0, 1
    for width in range(1, min(window, len(values)) + 1):
        ends = nights[width - 1 :]
        means = (sums[ends] - sums[ends - width]) / width
        is_whole = (ends == width) | (width == window)
        luck = np.where(is_whole, 0, _DOUBT * noise[ends - 1] / math.sqrt(width))
        best = max(best, (float((means - luck).max()), width))
    return Judgement(float(values[0]) + best[0], float(noise[-1]), best[1])
