"""BDD100K's rules in Scalabel and in TrackEval. docs/bdd100k.md says how the two differ."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, divide, mask_of
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs
from detbench.core.rules import InputRequirements, Reasons
from detbench.core.text import Cell, Sheet
from detbench.core.tracking import motmetrics
from detbench.core.tracking.ledger import HOTA_COUNTS, TOTALS, TrackingLedger
from detbench.core.tracking.rules import Preprocessed, TrackingRules, frame_count
from detbench.core.tracking.sequence import EPSILON, Tracks, check_ids, image_similarity
from detbench.data import overlaps
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs

GROUPS = {
    "HUMAN": ("pedestrian", "rider"),
    "VEHICLE": ("car", "bus", "truck", "train"),
    "BIKE": ("motorcycle", "bicycle"),
}
CLASSES = tuple(name for names in GROUPS.values() for name in names)
DISTRACTORS = ("other person", "other vehicle", "trailer")


class _WithGroups(TrackingLedger):
    """A ledger with a row for each group of classes, and a mean in which every class counts."""

    def totals(self, pooled: Columns, by_class: Columns) -> dict[str, Columns]:
        def together(names: Sequence[str]) -> Columns:
            is_member = [name in names for name in self.classes]
            return self.pooled_figures({f: v[is_member].sum(axis=0) for f, v in pooled.items()})

        def mean(values: Array) -> Array:
            # In a slice, a class without labels would read as a failure.
            size = (~np.isnan(values)).sum(axis=0) if self.is_slice else len(values)
            return divide(np.nansum(values, axis=0), size)

        averaged = {
            field: v.sum(axis=0) if v.dtype.kind == "i" or field in HOTA_COUNTS else mean(v)
            for field, v in by_class.items()
        }
        rows = {row: together(names) for row, names in GROUPS.items() if {*names} & {*self.classes}}
        return rows | {TOTALS[0]: averaged, TOTALS[1]: together(self.classes)}


class _ScalabelLedger(_WithGroups, motmetrics.MotmetricsLedger):
    def mean_iou(self, counts: Columns) -> Array:
        return divide(counts["MOTP_sum"], counts["CLR_TP"])


class TrackEval(TrackingRules, frozen=True):
    """TrackEval's rules, which give HOTA. Crowds and distractors are regions for every class."""

    classes: tuple[str, ...] = CLASSES

    protocol: ClassVar[str] = "TrackEval"
    ledger_type: ClassVar[type[TrackingLedger]] = _WithGroups

    @property
    def requirements(self) -> InputRequirements:
        columns = {"crowd": "Any label with a crowd flag other than 0 is a region."}
        return InputRequirements(
            ("bbox",), self.classes, False, regions=DISTRACTORS, columns=columns
        )

    def _overlaps(self, paired: Paired, is_region: Flags) -> tuple[Pairs, Flags]:
        """The IoU of (label, result), and the results that lie more than half in one region."""
        return image_similarity(paired), _in_regions(paired, is_region, 0.5 + EPSILON)

    def _dropped(self, results: Boxes) -> Flags:
        """The results that are not read at all."""
        return np.zeros(len(results), bool)

    def _without_excused(self, tracks: Tracks, in_region: Flags) -> Tracks:
        """The tracks without the results in a region that match no label."""
        return tracks.without_ignored(self.threshold, np.zeros(len(tracks.gt), bool), in_region)

    def preprocess(self, sequence: Batch) -> Preprocessed:
        frames, paired = frame_count(sequence, first=0), sequence.paired()
        gt, dt = paired.gt, paired.results
        is_region, is_dropped = (gt["crowd"] != 0) | gt.is_class(DISTRACTORS), self._dropped(dt)
        gt_class = np.where(is_region | (gt["flag"] == 0), -1, gt.class_index(self.classes))
        dt_class = np.where(is_dropped, -1, dt.class_index(self.classes))
        check_ids(gt, np.flatnonzero(gt_class >= 0), sequence.gt_where, by_class=True)
        check_ids(dt, np.flatnonzero(dt_class >= 0), sequence.results_where, by_class=True)
        pairs, in_region = self._overlaps(paired, is_region)
        every, by_class = Tracks.of(paired, pairs), {}
        for index, name in enumerate(self.classes):
            # Most videos have few of the classes, and `combine` takes the others for empty.
            if not index or (gt_class == index).any() or (dt_class == index).any():
                tracks = every.keep(gt_class == index, dt_class == index)
                by_class[name] = self._without_excused(tracks, in_region[tracks.dt.rows])
        gt_reasons: Reasons = {"ignored region": is_region, "flagged 0": gt["flag"] == 0}
        dt_reasons: Reasons = {"marked as a crowd": is_dropped, "class not scored": dt_class < 0}
        reasons = gt_reasons | {"class not scored": True}, dt_reasons | {"ignored region": True}
        return Preprocessed(paired, frames, by_class, {}, reasons)

    def combine(self, parts: Sequence[TrackingLedger]) -> TrackingLedger:
        """The ledger with every class, in the data set's order."""
        ledger = super().combine(parts)
        known = [*ledger.classes, *self.classes]
        rows = [known.index(name) for name in self.classes]
        counts = {
            field: np.concatenate([v, np.zeros((len(rows), *v.shape[1:]), v.dtype)])[rows]
            for field, v in ledger.counts.items()
        }
        return dataclasses.replace(ledger, classes=list(self.classes), counts=counts)

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        chosen = {} if self.classes == CLASSES else {"classes": list(self.classes)}
        return {"protocol": f"bdd100k/{self.protocol.lower()}", **chosen}

    def title(self, ledger: TrackingLedger) -> str:
        return f"BDD100K, {self.protocol}'s rules"

    def sheets(self, ledger: TrackingLedger, metrics: Metrics, rules: str) -> list[Sheet]:
        """One table by class, since there are hundreds of videos."""
        fields = self.shown.split()
        names = [n for n in (*self.classes, *GROUPS, *TOTALS) if f"{n}/COMBINED/MOTA" in metrics]
        rows: list[list[Cell]] = []
        for name in names:
            keys = (f"{name}/COMBINED/{field}" for field in fields)
            rows.append(
                [name.replace("_", "-"), *(self.metric_specs.cell(k, metrics[k]) for k in keys)]
            )
        header = [field.removeprefix("CLR_").replace("GT_Dets", "labels") for field in fields]
        caption = (
            f"class-averaged has the figures that papers call m{fields[0]} and mIDF1. It divides "
            f"by {len(self.classes)}, even where a class has no labels."
        )
        return [Sheet(f"{rules}, ratios in per cent", ["class", *header], rows, caption)]


class Scalabel(TrackEval, frozen=True):
    """Scalabel's rules, the data set's own: py-motmetrics' matching, on boxes a pixel larger."""

    protocol: ClassVar[str] = "Scalabel"
    ledger_type: ClassVar[type[TrackingLedger]] = _ScalabelLedger
    metric_specs: ClassVar[MetricSpecs] = motmetrics.METRIC_SPECS
    shown: ClassVar[str] = "MOTA MOTP IDF1 CLR_FP CLR_FN IDSW Frag MT PT ML GT_Dets"

    def _overlaps(self, paired: Paired, is_region: Flags) -> tuple[Pairs, Flags]:
        gt, dt = (
            side.with_columns(box2d=_inclusive(side["box2d"]))
            for side in (paired.gt, paired.results)
        )
        return overlaps.ious(gt, dt, "bbox"), _in_regions(Paired(gt, dt), is_region, 0.5)

    def _dropped(self, results: Boxes) -> Flags:
        return np.asarray(results["crowd"] != 0)

    def _without_excused(self, tracks: Tracks, in_region: Flags) -> Tracks:
        if not in_region.any():
            return tracks
        matches, _ = motmetrics.match(motmetrics.allowed(tracks, self.threshold), remembers=False)
        is_kept = ~in_region | mask_of(len(tracks.dt), matches.second)
        return tracks.keep(np.ones(len(tracks.gt), bool), is_kept)


def _inclusive(box: Array) -> Array:
    """The boxes with their last row and column of pixels, in Scalabel's arithmetic."""
    return np.hstack([box[:, :2], box[:, :2] + (box[:, 2:] - box[:, :2] + 1)])


def _in_regions(paired: Paired, is_region: Flags, share: float) -> Flags:
    shared = overlaps.shared_rectangles(paired.results, paired.gt.take(is_region))
    return overlaps.covered(shared, overlaps.rectangle_area(paired.results["box2d"]), share)
