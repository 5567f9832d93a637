"""The COCO protocol, for boxes, masks and keypoints. docs/coco-voc.md states the rules."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, Floats, Ints, IntTable, divide, mask_of
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import run_pair
from detbench.benchmarks.coco import shapes
from detbench.benchmarks.images import coco_metrics
from detbench.benchmarks.images.coco_metrics import THRESHOLDS as THRESHOLDS
from detbench.core.detection.ledger import (
    CurveSpec,
    DetectionLedger,
    View,
    entry_table,
    label_table,
)
from detbench.core.detection.ranked import mean_over_classes
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs, escape
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.sheets import Cell, Sheet
from detbench.data import overlaps
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.overlaps import Pairs, crowd_ious
from detbench.kernels.matching import TRUE, match_coco, rank_in_frame
from detbench.kernels.ranks import ranking

IOU_TYPES = ("bbox", "segm", "keypoints")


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


def default_caps(iou_type: str) -> list[int]:
    return [20] if iou_type == "keypoints" else [1, 10, 100]


class Coco(DetectionRules, frozen=True, tag="coco", tag_field="protocol"):
    """Its variants are each size range at each threshold. Caps and thresholds ascend."""

    class_names: list[str]
    iou_type: str
    thresholds: list[float]
    caps: list[int]
    sigmas: list[float] = msgspec.field(default_factory=list)  # of the keypoints, unless COCO's

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("AP AR A[PR][0-9]* A[PR]_*"), default_keys=["all/*"]
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "crowd"): ExclusionWarning(
            0.25, "If they are single objects, set their iscrowd to 0."
        ),
        ("gt", "area out of range"): ExclusionWarning(0, "Their area is below 0 or above 1e10."),
    }

    def __post_init__(self) -> None:
        if not 0 < len(self.thresholds) <= 100 or not all(0 < t <= 1 for t in self.thresholds):
            raise DetbenchError("give 1 to 100 IoU thresholds, each above 0 and at most 1")
        if not self.caps or min(self.caps) < 1:
            raise DetbenchError("detection caps must be at least 1")
        if not all(0 < sigma < math.inf for sigma in self.sigmas):
            raise DetbenchError("sigmas must be above 0")
        if not self.class_names:
            raise DetbenchError("the ground truth has no categories")

    @property
    def requirements(self) -> InputRequirements:
        columns = {"crowd": "Any value but 0 marks a crowd."}
        return InputRequirements(
            ("bbox",) * (self.iou_type == "bbox"),
            self.class_names,
            columns=columns,
            takes_class_list=True,
        )

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        gt, capped = paired.gt, ~mask_of(len(paired.results), ledger.entries["box"])
        labels: Reasons = {"crowd": gt["crowd"] != 0, "no keypoints": gt["unlabelled"] != 0}
        return labels | {"area out of range": True}, {
            "cap": capped,
            "on a crowd or ignored label": True,
        }

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        settings: dict[str, object] = {"thresholds": list(self.thresholds), "caps": list(self.caps)}
        settings |= {"sigmas": list(self.sigmas)} if self.sigmas else {}
        return {"protocol": "coco", "iou_type": self.iou_type, **settings}

    def pair(self, batch: Batch) -> Paired:
        paired = batch.paired()
        if self.iou_type in ("bbox", *paired.overlaps):
            return paired
        if batch.gt_extra is None or batch.results_extra is None:
            raise DetbenchError(f"{self.iou_type} needs COCO JSON on both sides")
        if self.iou_type == "segm":
            found = shapes.mask_overlaps(paired, batch, self.class_names)
        else:
            found = shapes.keypoint_overlaps(
                paired, batch.gt_extra, batch.results_extra, self.sigmas
            )
        return replace(paired, overlaps={self.iou_type: found})

    @property
    def measure(self) -> str:
        return "OKS" if self.iou_type == "keypoints" else "IoU"

    @property
    def sizes(self) -> list[str]:
        return [
            name for name in coco_metrics.SIZES if (name, self.iou_type) != ("small", "keypoints")
        ]

    @property
    def variants(self) -> list[str]:
        return coco_metrics.variant_names(self.sizes, self.thresholds)

    def overlaps(
        self, paired: Paired, geometry: str, groups: tuple[Ints, Ints] | None = None
    ) -> Pairs:
        if geometry != "bbox":
            found = paired.overlaps[geometry]
            return (
                found.where(groups[0][found.first] == groups[1][found.second]) if groups else found
            )
        shared = overlaps.shared_rectangles(paired.results, paired.gt, groups=groups)
        areas = paired.results["box_area"], paired.gt["box_area"]
        return crowd_ious(shared, *areas, paired.gt["crowd"] != 0)

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, results = paired.gt, paired.results
        label_class, result_class = (side.class_index(self.class_names) for side in (gt, results))
        crowd = gt["crowd"] != 0
        counted = coco_metrics.in_sizes(
            self.sizes, gt["area"], inside.labels & ~crowd & (gt["unlabelled"] == 0)
        )

        def ranked() -> tuple[Ints, Array, Array]:
            order = ranking(result_class, results["score"], len(self.class_names))
            rank = rank_in_frame(
                result_class.take(order), results.frame.take(order), len(gt.frames)
            )
            return (
                order,
                rank.astype(np.int32),
                coco_metrics.in_sizes(self.sizes, results["area"], inside.results),
            )

        def close_pairs() -> tuple[Ints, Ints, Floats]:
            found = self.overlaps(paired, self.iou_type, (result_class, label_class))
            least = min(self.thresholds[0], 1 - 1e-10)
            return found.where(found.value >= least).by_first(len(results))

        ordered, candidates = run_pair(ranked, close_pairs)
        order, rank, in_size = ordered
        if not (within := rank < self.caps[-1]).all():
            order, rank = order[within], rank[within]
        thresholds = np.array(self.thresholds)
        matched, entries = run_pair(
            lambda: match_coco(order, *candidates, thresholds, crowd, counted, in_size, 1),
            lambda: entry_table(paired, result_class, order, rank=rank),
        )
        outcome_bits, matched_gt = matched
        # A label that does not count is taken, but not found.
        matched_gt[outcome_bits[:, 0] == 0] = -1
        entries |= {"outcome_bits": outcome_bits, "matched_gt": matched_gt}
        labels = label_table(paired, label_class, np.repeat(counted, len(self.thresholds), axis=1))
        counters = {
            "over_cap": len(within) - len(order),
            "labels": len(gt),
            "results": len(results),
        }
        return DetectionLedger(self, paired.frames, entries, labels, counters)

    @property
    def _capped_recall(self) -> CappedRecall:
        return CappedRecall(tuple(self.caps[:-1]), len(self.thresholds))

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [coco_metrics.CURVES, self._capped_recall]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        figures, under_caps = run_pair(
            lambda: coco_metrics.precision_and_recall(ledger, weights, self.sizes, self.thresholds),
            lambda: ledger.curves_for(self._capped_recall, weights),
        )
        by_class, recall = figures
        if self.iou_type != "keypoints":
            lower = np.asarray(under_caps).swapaxes(0, 1)
            capped = dict(zip(self.caps, [*lower, recall["AR"]], strict=True))
            by_size = {name: values for name, values in recall.items() if "_" in name}
            recall = {f"AR{cap}": values for cap, values in capped.items()} | by_size
        metrics = {f"all/{name}": mean_over_classes(v) for name, v in (by_class | recall).items()}
        for index, name in enumerate(self.class_names):
            for field in ("AP", "AP50", "AP75"):
                metrics[f"{escape(name)}/{field}"] = by_class[field][index]
        return metrics

    def views(self, ledger: DetectionLedger) -> list[View]:
        thresholds = [self.thresholds[0]] * len(self.class_names)
        return [
            View(
                0, self.variants[0], self.iou_type, thresholds, f"{self.measure} {thresholds[0]:g}"
            )
        ]

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        headline = ["all/AP", "all/AP50", "all/AP75"]
        return Report(headline, self._sheets(ledger, metrics), self._notes(ledger))

    def _sheets(self, ledger: DetectionLedger, metrics: Metrics) -> list[Sheet]:
        fields = ["AP", "AP50", "AP75"]
        rows: list[list[Cell]] = [
            [name, labels, *(metrics[f"{escape(name)}/{field}"] for field in fields)]
            for index, name in enumerate(self.class_names)
            if (labels := ledger.label_count(index, 0))
        ]
        rows.sort(key=lambda row: row[2] if isinstance(row[2], float) else 0)
        summary = {key[4:]: value for key, value in metrics.items() if key.startswith("all/")}
        span = f"{self.thresholds[0]:g} to {self.thresholds[-1]:g}"
        usual = (self.thresholds, self.caps) == (THRESHOLDS, default_caps(self.iou_type))
        caption = (
            f"AP is the mean over 101 recall points and {self.measure} {span}, with at most "
            f"{pluralise(self.caps[-1], 'detection')} per image and class.\nAR is mean recall. "
        ) + ("The leaderboard ranks by AP." if usual else "These are not the official settings.")
        title = f"COCO {self.iou_type} in per cent, images: {len(ledger.units):,}"
        return [
            Sheet(
                "Classes with labels, the worst first, in per cent",
                ["class", "labels", *fields],
                rows,
                shown=20,
            ),
            Sheet(title, list(summary), [list(summary.values())], caption),
        ]

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        notes = []
        if not ledger.counters["results"]:
            message = "With no results pycocotools fails. AP is 0 wherever there are labels."
            notes.append(Note("pycocotools-differs", message))
        if not ledger.counters["labels"]:
            notes.append(Note("no-labels", "The ground truth holds no objects."))
        if dropped := ledger.counters["over_cap"]:
            message = (
                f"Dropped {pluralise(dropped, 'detection')} past the cap of {self.caps[-1]} per "
                "image and class; --max-dets changes it."
            )
            notes.append(Note("detection-cap", message))
        usual = default_caps(self.iou_type)[-1]
        if self.caps[-1] != usual:
            message = (
                f"AP is at the largest cap, {self.caps[-1]}. pycocotools asks for {usual} by "
                "value, and prints -1 if that is not among the caps."
            )
            notes.append(Note("pycocotools-differs", message))
        return notes
