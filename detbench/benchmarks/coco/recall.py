"""Recall with fewer detections an image than the largest cap allows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Array, Columns, IntTable, divide
from detbench.core.detection.ledger import CurveSpec, DetectionLedger
from detbench.kernels.matching import TRUE


def hit_counts(entries: Columns, thresholds: int) -> Array:
    """At how many of the thresholds each entry is a hit."""
    hits = np.zeros(len(entries["rank"]), np.uint8)
    for level in range(thresholds):
        hits += entries["outcome_bits"][:, level] & TRUE
    return hits


@dataclass(frozen=True)
class CappedRecall(CurveSpec):
    """[class, cap, resample], averaged over the thresholds."""

    caps: tuple[int, ...]
    thresholds: int

    def of(self, ledger: DetectionLedger, weights: IntTable) -> Array:
        entries, labels, size = ledger.entries, ledger.labels, len(ledger.rules.class_names)

        def by_class(table: Columns, rows: Array, values: Array) -> Array:
            classes, frame = table["class"][rows], table["frame"][rows]
            return np.array([np.bincount(classes, w[frame] * values, size) for w in weights]).T

        rows = np.flatnonzero(labels["counted"][:, 0])
        totals = by_class(labels, rows, np.full(len(rows), self.thresholds))
        hits = hit_counts(entries, self.thresholds)
        rows, recall = np.flatnonzero(hits), np.empty((size, len(self.caps), len(weights)))
        for at, cap in enumerate(self.caps):
            within = hits[rows] * (entries["rank"][rows] < cap)
            recall[:, at] = divide(by_class(entries, rows, within), totals)
        return recall
