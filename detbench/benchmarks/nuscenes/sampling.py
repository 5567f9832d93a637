"""A class's precision, confidence and errors at nuScenes' 101 recalls."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Array, IntTable
from detbench.base.parallel import in_threads
from detbench.core.detection.ledger import CurveSpec, DetectionLedger
from detbench.kernels.nuscenes_detection import sampled_curves

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
RECALLS: Array = np.arange(101) * 0.01


@dataclass(frozen=True)
class Sampling(CurveSpec):
    """The errors are those of `variant`."""

    variant: int

    def of_class(self, ledger: DetectionLedger, index: int, weights: IntTable) -> tuple[Array, ...]:
        """Its labels in each resample, and its precision, confidence and errors by recall."""
        entries, labels = ledger.of_class(index)
        sizes = weights @ np.bincount(labels["frame"], minlength=len(ledger.units))
        table = entries["frame"], entries["score"], entries["outcome_bits"], entries["errors"]
        return sizes, *sampled_curves(*table, self.variant, weights, sizes, RECALLS)

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[tuple[Array, ...]]:
        indices = range(len(ledger.rules.class_names))
        return in_threads(lambda index: self.of_class(ledger, index, weights), indices)
