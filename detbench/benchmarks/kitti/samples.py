"""A class's KITTI curves, as [resample, curve, 41 slots + area + labels]."""

from __future__ import annotations

from dataclasses import dataclass

from detbench.base.arrays import Array, IntTable
from detbench.base.parallel import in_threads
from detbench.core.detection.ledger import CurveSpec, DetectionLedger
from detbench.kernels.curves import kitti_curves


@dataclass(frozen=True)
class Samples(CurveSpec):
    """Precision for each variant, and then orientation for the first `oriented` of them."""

    oriented: int

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[Array]:
        def of_class(index: int) -> Array:
            entries, labels = ledger.of_class(index)
            return kitti_curves(
                entries["frame"],
                entries["score"],
                entries["outcome_bits"],
                entries["similarity"][:, : self.oriented],
                labels["frame"],
                labels["counted"],
                weights,
            )

        return in_threads(of_class, range(len(ledger.rules.class_names)))
