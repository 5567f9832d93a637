"""A class's AP at each distance, and the sums of the errors of its matches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable
from detbench.base.parallel import in_threads
from detbench.core.detection.ledger import CurveSpec, DetectionLedger
from detbench.kernels.argoverse import enveloped_means
from detbench.kernels.matching import TRUE

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
RECALLS: Array = np.arange(101) * 0.01
EPSILON = 2.0**-52


class Sums(NamedTuple):
    """The last axis of each is the resample."""

    labels: Array
    areas: Array  # by distance
    hits: Array
    errors: Array  # by kind


@dataclass(frozen=True)
class Figures(CurveSpec):
    """The matches of `variant` have so many `kinds` of error."""

    variant: int
    kinds: int

    def matches(self, entries: Columns) -> Ints:
        return np.flatnonzero(entries["outcome_bits"][:, self.variant] & TRUE)

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[Sums]:
        def of_class(index: int) -> Sums:
            entries, labels = ledger.of_class(index)
            sizes = weights @ np.bincount(labels["frame"], minlength=len(ledger.units))
            areas = [
                enveloped_means(entries["frame"], outcome_bits, weights, sizes, RECALLS, EPSILON)
                for outcome_bits in entries["outcome_bits"].T
            ]
            true = self.matches(entries)
            frame, errors = entries["frame"][true], entries["errors"][true].T.copy()
            hits, sums = np.zeros(len(weights), np.int64), np.zeros((self.kinds, len(weights)))
            for row, weight in enumerate(weights if len(true) else ()):
                # Added in the order of the ranking, so that chunks of it give the same bits.
                times = weight[frame]
                hits[row], sums[:, row] = times.sum(), (errors * times).cumsum(axis=1)[:, -1]
            return Sums(sizes, np.array(areas), hits, sums)

        return in_threads(of_class, range(len(ledger.rules.class_names)))
