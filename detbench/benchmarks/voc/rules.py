"""The Pascal VOC protocol. docs/coco-voc.md states the rules."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, IntTable
from detbench.base.errors import DetbenchError
from detbench.data import overlaps
from detbench.data.overlaps import Pairs
from detbench.data.paired import Inside, Paired
from detbench.kernels.matching import match_voc
from detbench.results.ledger import Metrics
from detbench.results.metrics import SCORE, Meanings, escape
from detbench.results.sheets import Cell, Sheet
from detbench.scoring.detection.ledger import (
    DetectionLedger,
    View,
    entry_table,
    label_table,
)
from detbench.scoring.detection.ranked import (
    ELEVEN_LEVELS,
    ClassCurves,
    mean_over_classes,
    ranking_as_read,
)
from detbench.scoring.detection.rules import DetectionRules
from detbench.scoring.detection.scans import Measure
from detbench.scoring.rules import ExclusionWarning, ExclusionWarnings, Reasons, Uses

_FIELDS = ("AP_11point", "AP_all")
_CURVES = ClassCurves(ELEVEN_LEVELS, 0.0, slice(None))


class Voc(DetectionRules, frozen=True, tag="voc", tag_field="protocol"):
    class_names: list[str]
    iou: float

    meanings: ClassVar[Meanings] = Meanings(dict.fromkeys(_FIELDS, SCORE), quoted=["all/*"])
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "difficult"): ExclusionWarning(0.5, "`detbench coco` counts difficult objects too."),
    }

    def __post_init__(self) -> None:
        if not 0 < self.iou <= 1:
            raise DetbenchError(f"the IoU threshold must be above 0 and at most 1, not {self.iou}")
        if not self.class_names:
            raise DetbenchError("the ground truth has no objects")

    @property
    def uses(self) -> Uses:
        columns = {"difficult": "Any value but 0 marks a difficult object."}
        return Uses(("bbox",), self.class_names, columns=columns, takes_class_list=True)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        return {"difficult": True}, {"on a difficult label": True}

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "voc", "iou": self.iou}

    @property
    def variants(self) -> list[str]:
        return [""]

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        # Both corners are inside the box, so every length is one pixel more.
        return overlaps.ious(paired.results, paired.gt, "bbox", pad=1.0)

    def match(self, paired: Paired, inside: Inside, jobs: int | None) -> DetectionLedger:
        gt, results = paired.gt, paired.results
        label_class, result_class = (side.class_index(self.class_names) for side in (gt, results))
        found = self.overlaps(paired, "bbox")
        found = found.where(result_class[found.first] == label_class[found.second])
        order = ranking_as_read(results, result_class, len(self.class_names))
        counted = inside.labels & (gt["difficult"] == 0)
        steps, partner = match_voc(
            order, *found.by_first(len(results)), self.iou, counted, inside.results
        )
        entries = entry_table(paired, result_class, order, steps=steps, partner=partner)
        if "position" in results:
            entries["position"] = results["position"][order]
        labels = label_table(paired, label_class, counted[:, None])
        return DetectionLedger(self, paired.frames, entries, labels, {})

    def measures(self, ledger: DetectionLedger) -> list[Measure]:
        return [_CURVES]

    def summarise(
        self, ledger: DetectionLedger, weights: IntTable, jobs: int | None
    ) -> dict[str, Array]:
        curves = np.asarray(ledger.measured(_CURVES, weights, jobs))[:, :, 0]
        rows = {"all": mean_over_classes(curves)}
        rows |= dict(zip(map(escape, self.class_names), curves, strict=True))
        return {
            f"{name}/{field}": values[:, place]
            for name, values in rows.items()
            for place, field in enumerate(_FIELDS)
        }

    def views(self, ledger: DetectionLedger) -> list[View]:
        return [View(0, "", "bbox", [self.iou] * len(self.class_names), f"IoU {self.iou:g}")]

    def headline(self, ledger: DetectionLedger) -> list[str]:
        return ["all/AP_all", "all/AP_11point"]

    def sheets(self, ledger: DetectionLedger, metrics: Metrics) -> list[Sheet]:
        rows: list[list[Cell]] = [
            [name, ledger.label_count(index, 0), *(metrics[f"{escape(name)}/{f}"] for f in _FIELDS)]
            for index, name in enumerate(self.class_names)
        ]
        rows.append(["mean", ledger.all_labels, *(metrics[f"all/{f}"] for f in _FIELDS)])
        title = f"Pascal VOC AP in per cent at IoU {self.iou:g}, images: {len(ledger.units):,}"
        caption = "VOC2007 figures are 11-point; from VOC2010 on they are all-point."
        return [Sheet(title, ["class", "labels", "11-point", "all-point"], rows, caption)]
