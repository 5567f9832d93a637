"""COCO boxes, masks and keypoints: rules, options and registration. See docs/coco-voc.md."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable, divide, mask_of
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import run_pair
from detbench.benchmarks.coco import shapes
from detbench.benchmarks.images.coco_style import (
    CURVES,
    THRESHOLDS,
    Candidates,
    CocoStyleRules,
    with_areas,
)
from detbench.benchmarks.images.options import COLUMNS, IMAGES, ImageOptions
from detbench.benchmarks.images.results import open_sides
from detbench.benchmarks.summaries import class_metrics, class_rows
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, entry_table, label_table
from detbench.core.detection.rules import mean_over_classes
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.core.rules import ExclusionWarning, ExclusionWarnings, Reasons, Report
from detbench.core.text import Sheet
from detbench.data import overlaps
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.overlaps import Pairs, crowd_ious
from detbench.formats.source import Source
from detbench.kernels.matching import TRUE, rank_in_frame
from detbench.kernels.ranks import ranking
from detbench.pipeline.benchmark import Benchmark
from detbench.pipeline.options import option

IOU_TYPES = ("bbox", "segm", "keypoints")
_CLASS_FIELDS = ("AP", "AP50", "AP75")
HELP = """Score boxes, masks or keypoints by the COCO rules.

GT is COCO JSON, VOC or CVAT XML, or YOLO or pixel text. RESULTS is COCO JSON, or VOC, YOLO or pixel
text. Either may be a Parquet data set.

\b
Examples:
  detbench coco instances_val2017.json detections.json
  detbench coco gt.json.gz masks.json.gz --iou-type segm
  detbench coco labels/ predictions/ --names data.yaml --images images/
"""


def default_caps(iou_type: str) -> list[int]:
    """The official caps on the results for an image and class."""
    return [20] if iou_type == "keypoints" else [1, 10, 100]


def hit_counts(entries: Columns, thresholds: int) -> Array:
    """The number of thresholds at which each entry is a true positive."""
    hits = np.zeros(len(entries["rank"]), np.uint8)
    for level in range(thresholds):
        hits += entries["outcome_bits"][:, level] & TRUE
    return hits


@dataclass(frozen=True)
class CappedRecall(CurveSpec):
    """Recall under each cap, as [class, cap, resample], averaged over the thresholds."""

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
        for place, cap in enumerate(self.caps):
            within = hits[rows] * (entries["rank"][rows] < cap)
            recall[:, place] = divide(by_class(entries, rows, within), totals)
        return recall


class Coco(CocoStyleRules, frozen=True, tag="coco", tag_field="protocol"):
    """The rules of pycocotools. `caps` are the most results for an image and class, rising."""

    thresholds: list[float]
    caps: list[int]
    sigmas: list[float] = msgspec.field(default_factory=list)  # of the keypoints, unless COCO's

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("AP AR A[PR][0-9]* A[PR]_*"), default_keys=["all/*"]
    )
    column_effects: ClassVar[Mapping[str, str]] = {"crowd": "Any value but 0 marks a crowd."}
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
        super().__post_init__()

    def pair(self, batch: Batch) -> Paired:
        paired = batch.paired()
        if self.iou_type in ("bbox", *paired.overlaps):
            return paired
        if batch.gt_extra is None or batch.results_extra is None:
            raise DetbenchError(f"{self.iou_type} needs COCO JSON on both sides")
        if self.iou_type == "segm":
            pairs = shapes.mask_overlaps(paired, batch, self.class_names)
        else:
            pairs = shapes.keypoint_overlaps(
                paired, batch.gt_extra, batch.results_extra, self.sigmas
            )
        return replace(paired, overlaps={self.iou_type: pairs})

    def overlaps(
        self, paired: Paired, geometry: str, groups: tuple[Ints, Ints] | None = None
    ) -> Pairs:
        if geometry != "bbox":
            pairs = paired.overlaps[geometry]
            if groups:
                return pairs.where(groups[0][pairs.first] == groups[1][pairs.second])
            return pairs
        shared = overlaps.shared_rectangles(paired.results, paired.gt, groups=groups)
        areas = paired.results["box_area"], paired.gt["box_area"]
        return crowd_ious(shared, *areas, paired.gt["crowd"] != 0)

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, dt = paired.gt, paired.results
        gt_class, dt_class = (side.class_index(self.class_names) for side in (gt, dt))
        crowd = gt["crowd"] != 0
        is_ignored = crowd | (gt["unlabelled"] != 0) | (gt["flag"] == 0)
        counted = self.in_sizes(gt["area"], inside.labels & ~is_ignored)

        def ranked() -> tuple[Ints, Array, Array]:
            order = ranking(dt_class, dt["score"], len(self.class_names))
            rank = rank_in_frame(dt_class.take(order), dt.frame.take(order), len(gt.frames))
            return order, rank.astype(np.int32), self.in_sizes(dt["area"], inside.results)

        def close_pairs() -> Candidates:
            pairs = self.overlaps(paired, self.iou_type, (dt_class, gt_class))
            least = min(self.thresholds[0], 1 - 1e-10)
            return pairs.where(pairs.value >= least).by_first(len(dt))

        ordered, candidates = run_pair(ranked, close_pairs)
        order, rank, in_size = ordered
        if not (within := rank < self.caps[-1]).all():
            order, rank = order[within], rank[within]
        outcomes, entries = run_pair(
            lambda: self.match_ranked(order, candidates, (crowd, counted, in_size)),
            lambda: entry_table(paired, dt_class, order, rank=rank),
        )
        labels = label_table(paired, gt_class, np.repeat(counted, len(self.thresholds), axis=1))
        counters = {"over_cap": len(within) - len(order), "labels": len(gt), "results": len(dt)}
        return DetectionLedger(self, paired.frames, entries | outcomes, labels, counters)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        gt, capped = paired.gt, ~mask_of(len(paired.results), ledger.entries["box"])
        labels: Reasons = {"crowd": gt["crowd"] != 0, "no keypoints": gt["unlabelled"] != 0}
        dt: Reasons = {"cap": capped, "on a crowd or ignored label": True}
        return labels | {"flagged 0": gt["flag"] == 0, "area out of range": True}, dt

    @property
    def _capped_recall(self) -> CappedRecall:
        return CappedRecall(tuple(self.caps[:-1]), len(self.thresholds))

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [CURVES, self._capped_recall]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        figures, under_caps = run_pair(
            lambda: self.precision_and_recall(ledger, weights),
            lambda: ledger.curves_for(self._capped_recall, weights),
        )
        precision, recall = figures
        if self.iou_type != "keypoints":
            lower = np.asarray(under_caps).swapaxes(0, 1)
            capped = dict(zip(self.caps, [*lower, recall["AR"]], strict=True))
            by_size = {name: values for name, values in recall.items() if "_" in name}
            recall = {f"AR{cap}": values for cap, values in capped.items()} | by_size
        means = {name: mean_over_classes(values) for name, values in (precision | recall).items()}
        return class_metrics(means, self.class_names, {f: precision[f] for f in _CLASS_FIELDS})

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        settings: dict[str, object] = {"thresholds": list(self.thresholds), "caps": list(self.caps)}
        settings |= {"sigmas": list(self.sigmas)} if self.sigmas else {}
        return {"protocol": "coco", "iou_type": self.iou_type, **settings}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        headline = [f"all/{field}" for field in _CLASS_FIELDS]
        return Report(headline, self._sheets(ledger, metrics), self._notes(ledger))

    def _sheets(self, ledger: DetectionLedger, metrics: Metrics) -> list[Sheet]:
        rows = [row for row in class_rows(ledger, metrics, _CLASS_FIELDS) if row[1]]
        rows.sort(key=lambda row: row[2] if isinstance(row[2], float) else 0)
        span = f"{self.similarity_name} {self.thresholds[0]:g} to {self.thresholds[-1]:g}"
        usual = (self.thresholds, self.caps) == (THRESHOLDS, default_caps(self.iou_type))
        caption = (
            f"AP is the mean over 101 recall points and {span}, with at most "
            f"{pluralise(self.caps[-1], 'detection')} per image and class.\nAR is mean recall. "
        ) + ("The leaderboard ranks by AP." if usual else "These are not the official settings.")
        title = "Classes with labels, the worst first, in per cent"
        by_class = Sheet(title, ["class", "labels", *_CLASS_FIELDS], rows, shown=20)
        return [by_class, self.summary("COCO", ledger, metrics, caption)]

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


@dataclass(frozen=True, kw_only=True)
class CocoOptions(ImageOptions):
    prefers_json: ClassVar[bool] = True

    iou_type: str = option("bbox", IOU_TYPES, "What is compared. [default: bbox]")
    iou_thresholds: Iterable[float] | None = option(
        None, list[float], "The thresholds to average over. [default: 0.5 to 0.95 in steps of 0.05]"
    )
    max_dets: Iterable[int] | None = option(
        None, list[int], "Caps per image and class. [default: 1,10,100]"
    )
    sigmas: Iterable[float] | None = option(
        None, list[float], "Each keypoint's spread, or one for all. [default: COCO's 17]"
    )

    @property
    def shape(self) -> str:
        return self.iou_type

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigmas is not None and self.iou_type != "keypoints":
            raise DetbenchError("--sigmas goes with --iou-type keypoints")


def _rules(options: CocoOptions, labels: Source) -> Coco:
    thresholds = THRESHOLDS if options.iou_thresholds is None else options.iou_thresholds
    caps = default_caps(options.iou_type) if options.max_dets is None else options.max_dets
    return Coco(
        options.among(labels.origin.classes),
        options.iou_type,
        sorted(set(thresholds)),
        sorted(set(caps)),
        list(options.sigmas or ()),
    )


BENCHMARK = Benchmark(
    name="coco",
    help=HELP,
    unit=IMAGES,
    options=CocoOptions,
    open=open_sides,
    rules=_rules,
    protocols={"coco": Coco},
    columns=COLUMNS,
    to_internal=with_areas,
)
