"""Recall with fewer detections an image than the largest cap allows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable, divide
from detbench.kernels.matching import TRUE
from detbench.scoring.detection.ledger import DetectionLedger
from detbench.scoring.detection.scans import Measure, Scan, Stretch


def _hits(entries: Columns, thresholds: int) -> Array:
    """At how many of the thresholds each entry is a hit."""
    hits = np.zeros(len(entries["rank"]), np.uint8)
    for level in range(thresholds):
        hits += entries["steps"][:, level] & TRUE
    return hits


@dataclass(frozen=True)
class CappedRecall(Measure):
    """[class, cap, resample], averaged over the thresholds."""

    caps: tuple[int, ...]
    thresholds: int

    def of(self, ledger: DetectionLedger, weights: IntTable, jobs: int | None) -> Array:
        entries, labels, size = ledger.entries, ledger.labels, len(ledger.rules.class_names)

        def by_class(table: Columns, rows: Array, values: Array) -> Array:
            classes, frame = table["class"][rows], table["frame"][rows]
            return np.array([np.bincount(classes, w[frame] * values, size) for w in weights]).T

        rows = np.flatnonzero(labels["counted"][:, 0])
        totals = by_class(labels, rows, np.full(len(rows), self.thresholds))
        hits = _hits(entries, self.thresholds)
        rows, recall = np.flatnonzero(hits), np.empty((size, len(self.caps), len(weights)))
        for at, cap in enumerate(self.caps):
            within = hits[rows] * (entries["rank"][rows] < cap)
            recall[:, at] = divide(by_class(entries, rows, within), totals)
        return recall

    def scan(self, labels: Ints) -> Scan:
        return _Scan(self, int(labels[0]))


class _Scan(Scan):
    def __init__(self, measure: CappedRecall, labels: int) -> None:
        self._measure, self._labels, self._hits = measure, labels, np.zeros(len(measure.caps))

    def descend(self, stretch: Stretch) -> None:
        hits, rank = _hits(stretch.entries, self._measure.thresholds), stretch.entries["rank"]
        self._hits += [hits[rank < cap].sum() for cap in self._measure.caps]

    def result(self) -> Array:
        return divide(self._hits[:, None], self._labels * self._measure.thresholds)
