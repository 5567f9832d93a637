"""A class's KITTI curves, as [resample, curve, 41 slots + area + labels]."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Array, Ints, IntTable, divide
from detbench.base.parallel import in_threads
from detbench.kernels.curves import KITTI_SLOTS, kitti_curves, raise_to_best_after, slot_ranks
from detbench.kernels.matching import FALSE, RECORDED, TRUE
from detbench.scoring.detection.ledger import DetectionLedger
from detbench.scoring.detection.scans import Area, Measure, Scan, Several, Stretch, Sum


@dataclass(frozen=True)
class Samples(Measure):
    """Precision for each variant, and then orientation for the first `oriented` of them."""

    oriented: int

    def of(self, ledger: DetectionLedger, weights: IntTable, jobs: int | None) -> list[Array]:
        def of_class(index: int) -> Array:
            entries, labels = ledger.of_class(index)
            return kitti_curves(
                entries["frame"],
                entries["score"],
                entries["steps"],
                entries["similarity"][:, : self.oriented],
                labels["frame"],
                labels["counted"],
                weights,
            )

        return in_threads(of_class, range(len(ledger.rules.class_names)), jobs)

    def scan(self, labels: Ints) -> Scan:
        sizes = enumerate(labels.tolist())
        return _Variants([_Variant(at, size, at < self.oriented) for at, size in sizes])


class _Variants(Several):
    def result(self) -> Array:
        curves = super().result()
        return np.array([[own[kind] for kind in (0, 1) for own in curves if kind < len(own)]])


class _Variant(Scan):
    """Its precision, and its orientation if it has one."""

    def __init__(self, variant: int, labels: int, oriented: bool) -> None:
        self._variant, self._labels, self._oriented = variant, labels, oriented
        self._sums = [Sum() for _ in range(3 + oriented)]
        self._areas = [Area() for _ in range(1 + oriented)]
        self._slots = np.zeros((1 + oriented, KITTI_SLOTS))

    def _columns(self, stretch: Stretch) -> list[Array]:
        steps: list[Array] = [stretch.has(self._variant, bit) for bit in (RECORDED, FALSE, TRUE)]
        if self._oriented:
            steps.append(stretch.entries["similarity"][:, self._variant])
        return steps

    def _ranks(self) -> Ints:
        return slot_ranks(int(self._sums[0].total), self._labels)

    def descend(self, stretch: Stretch) -> None:
        for total, column in zip(self._sums, self._columns(stretch), strict=True):
            total.descend(column)

    def ascend(self, stretch: Stretch) -> None:
        recorded, false, *tops = (
            total.ascend(column)[1:][stretch.tie_ends]
            for total, column in zip(self._sums, self._columns(stretch), strict=True)
        )
        true, judged = tops[0], tops[0] + false
        # A slot takes the highest point that reaches its rank, so a later stretch is overwritten.
        point = np.searchsorted(recorded, self._ranks())
        filled = np.flatnonzero(point < len(recorded))
        for top, area, slots in zip(tops, self._areas, self._slots, strict=True):
            slots[filled] = divide(top[point[filled]], judged[point[filled]])
            area.ascend(top / np.maximum(judged, 1), true)

    def result(self) -> list[Array]:
        curves = []
        for area, slots in zip(self._areas, self._slots, strict=True):
            curves.append(np.append(slots, [area.over(self._labels), self._labels]))
            raise_to_best_after(curves[-1][: len(self._ranks())])
        return curves
