"""The night-to-night noise of a metric, when nothing has really changed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

WARM_UP_NIGHTS = 5
WARM_UP_WIDENING = 5
_MEMORY = 40  # nights
_LEEWAY = 1.15
# For normal noise, the standard deviation of a difference over its median size.
_DEVIATION_PER_MEDIAN = 1.483
_STEP_IN_DEVIATIONS = 6


def _levels(nights: Sequence[tuple[float, bool]]) -> list[list[float]]:
    """The values, cut where failure set in and where it ended. Such a step is no noise.

    A single failed night from which the next recovered is noise, and cuts nothing.
    """
    streaks = [
        (failed, [v for v, _ in streak]) for failed, streak in groupby(nights, itemgetter(1))
    ]
    levels: list[list[float]] = [[]]
    for place, (failed, values) in enumerate(streaks, 1):
        if failed and (len(values) > 1 or place == len(streaks)):
            levels += [values] if place == len(streaks) else [values, []]
        else:
            levels[-1] += values
    return levels


def _is_excused(values: list[float], night: int) -> bool:
    """Whether a failure was only due to the narrow allowance of the warm-up."""
    if not 2 <= night < WARM_UP_NIGHTS:
        return night < WARM_UP_NIGHTS
    earlier = values[:night]
    return bool(abs(values[night] - np.mean(earlier)) <= 2 * _STEP_IN_DEVIATIONS * np.std(earlier))


class Noise(NamedTuple):
    """A standard deviation, and the number of nights behind it."""

    deviation: float = 0.0
    nights: int = 0

    @classmethod
    def of(cls, nights: Sequence[tuple[float, bool]]) -> Noise:
        """The noise of (value, failed) by night. Failures count, or it would be too low."""
        values = [value for value, _ in nights]
        nights = [
            (v, failed and not _is_excused(values, night))
            for night, (v, failed) in enumerate(nights)
        ]
        levels = _levels(nights[-_MEMORY:])
        if len(nights) > WARM_UP_NIGHTS + 1:
            # Last night may be the start of a real drop, which must not widen tonight's allowance.
            levels[-1].pop()
        levels = [values for values in levels if values]
        sizes = np.abs(np.concatenate([[], *map(np.diff, levels)]))
        if not len(sizes):
            return cls(0.0, 1)
        plain = sum(len(values) * np.var(values) for values in levels) / len(sizes)
        # The plain variance is the more precise, but a slide or a step inflates it. The one from
        # successive differences, less those of steps, is blind to both and so serves as its cap.
        usual = sizes[sizes <= _STEP_IN_DEVIATIONS * _DEVIATION_PER_MEDIAN * np.median(sizes)]
        steady = _LEEWAY**2 * np.mean(usual**2) / 2
        return cls(math.sqrt(min(plain, steady)), len(sizes) + 1)

    def allowance(self, stated: float, spreads: float) -> float:
        """The drop that passes: `spreads` deviations, or the `stated` limit if that is more."""
        if self.nights < 2:
            return WARM_UP_WIDENING * stated
        # A deviation from few nights may be far too small. This factor grows as Student's t does.
        wide = max(stated, spreads * self.deviation * (1 + 2 / (self.nights - 1) ** 2))
        return min(wide, WARM_UP_WIDENING * stated) if self.nights < WARM_UP_NIGHTS else wide
