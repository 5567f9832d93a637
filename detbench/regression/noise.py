"""How much a metric varies from night to night when nothing has really changed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WARM_UP_NIGHTS = 5
WARM_UP_WIDENING = 5
_MEMORY = 40  # nights
_LEEWAY = 1.15
# For normal noise, the standard deviation of a difference over its median size.
_DEVIATION_PER_MEDIAN = 1.483
_STEP_IN_DEVIATIONS = 6


class Noise(NamedTuple):
    """A standard deviation, and the number of nights behind it."""

    deviation: float = 0.0
    nights: int = 0

    @classmethod
    def of(cls, values: Sequence[float]) -> Noise:
        """From every judged night, since leaving the failed ones out would understate it."""
        # Last night may be the start of a real drop, which must not widen tonight's allowance.
        known = np.array(values[:-1] if len(values) > WARM_UP_NIGHTS + 1 else values)[-_MEMORY:]
        if len(known) < 2:
            return cls(0.0, len(known))
        sizes = np.abs(np.diff(known))
        usual = sizes[sizes <= _STEP_IN_DEVIATIONS * _DEVIATION_PER_MEDIAN * np.median(sizes)]
        # The plain deviation is the more precise, but a slide or a step inflates it. The one from
        # successive differences, less those of steps, is blind to both and so serves as its cap.
        steady = _LEEWAY * math.sqrt(np.mean(usual**2) / 2)
        return cls(min(float(known.std(ddof=1)), steady), len(known))

    def allowance(self, stated: float, spreads: float) -> float:
        """The drop that passes: `spreads` deviations, or the `stated` limit if that is more."""
        if self.nights >= WARM_UP_NIGHTS:
            return max(stated, spreads * self.deviation)
        if self.nights < 2:
            return WARM_UP_WIDENING * stated
        # A deviation from so few nights may be far too small. This grows as Student's t does.
        wide = spreads * self.deviation * (1 + 3 / (self.nights - 1) ** 2)
        return min(max(stated, wide), WARM_UP_WIDENING * stated)
