"""The rules of MOTSChallenge and KITTI MOTS. docs/mots.md states them."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar, TypeVar

import numpy as np

from detbench.base.arrays import Array, Flags, IntTable
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import METRIC_SPECS, Preprocessed, TrackingRules, frame_count
from detbench.core.tracking.sequence import Tracks, check_ids
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes
from detbench.data.masks import Masks, masks_of
from detbench.data.overlaps import shared_rectangles, union_ratio

Value = TypeVar("Value")

CHALLENGE, KITTI = RULE_SETS = ("MOTSChallenge", "KITTI-MOTS")
REGION = "ignored region"
CLASSES = {"1": "car", "2": "pedestrian", "10": REGION}
# CLEAR's figures have names of their own when they are of masks.
_MASK_NAMES = {"sMOTA": "sMOTSA", "MOTA": "MOTSA", "MOTP": "MOTSP"}


def _with_mask_names(values: dict[str, Value]) -> dict[str, Value]:
    keys = (key.rpartition("/") for key in values)
    return values | {
        f"{owner}/{_MASK_NAMES[field]}": values[f"{owner}/{field}"]
        for owner, _, field in keys
        if field in _MASK_NAMES
    }


class MotsLedger(TrackingLedger):
    """A tracking ledger that also gives CLEAR's figures under their names for masks."""

    def resample(self, weights: IntTable) -> dict[str, Array]:
        return _with_mask_names(super().resample(weights))

    def metrics(self) -> Metrics:
        return _with_mask_names(super().metrics())


class Mots(TrackingRules, frozen=True):
    """TrackEval's rules for masks. `benchmark` is one of `RULE_SETS`."""

    benchmark: str
    chosen: tuple[str, ...] = ()  # the classes to score, unless all the benchmark's

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        {**METRIC_SPECS.fields, **dict.fromkeys(_MASK_NAMES.values(), SCORE)},
        default_keys=METRIC_SPECS.default_keys,
        between=["sequence"],
    )
    ledger_type: ClassVar[type[TrackingLedger]] = MotsLedger
    shown: ClassVar[str] = (
        "HOTA DetA AssA LocA sMOTSA MOTSA MOTSP IDF1 CLR_FP CLR_FN IDSW Frag MT ML GT_Dets"
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "class not scored"): ExclusionWarning(
            0.25, "Field 3 is 1 for a car and 2 for a pedestrian; only KITTI-MOTS scores cars."
        ),
        ("results", "class not scored"): ExclusionWarning(
            0.5, "Field 3 is 1 for a car and 2 for a pedestrian; --rename OLD=NEW maps another."
        ),
    }

    def __post_init__(self) -> None:
        if self.benchmark not in RULE_SETS:
            raise DetbenchError(f"the benchmark must be {' or '.join(RULE_SETS)}")

    @property
    def classes(self) -> tuple[str, ...]:
        official = ("car", "pedestrian") if self.benchmark == KITTI else ("pedestrian",)
        return self.chosen or official

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(("bbox",), self.classes, False, regions=[REGION])

    def preprocess(self, sequence: Batch) -> Preprocessed:
        first, paired = int(self.benchmark == CHALLENGE), sequence.paired()
        length = None if sequence.length is None else sequence.length - first
        frames = frame_count(replace(sequence, length=length), first)
        gt, dt, wheres = paired.gt, paired.results, (sequence.gt_where, sequence.results_where)
        _check_sizes(gt, dt, wheres)
        gt_masks: Masks = sequence.gt_extra or masks_of(gt, wheres[0])
        dt_masks: Masks = sequence.results_extra or masks_of(dt, wheres[1])
        is_region = gt.is_class([REGION])
        _check_apart(gt, gt_masks, is_region, wheres[0])
        _check_apart(dt, dt_masks, np.zeros(len(dt), bool), wheres[1])
        near = shared_rectangles(gt, dt)
        shared = gt_masks.shared(dt_masks, near.where(~is_region[near.first]))
        pairs = union_ratio(shared, gt_masks.area.astype(float), dt_masks.area.astype(float))
        regions = gt_masks.take(is_region), gt.frame[is_region]
        # A mask that matches has at least half of its pixels on an object, so it is never excused.
        excused = 2 * dt_masks.covered(dt.frame, *regions, len(gt.frames)) > dt_masks.area
        tracks, by_class = Tracks.of(paired, pairs), {}
        for name in self.classes:
            by_class[name] = tracks.keep(gt.is_class([name]), dt.is_class([name]) & ~excused)
            check_ids(gt, by_class[name].gt.rows, wheres[0])
            check_ids(dt, np.flatnonzero(dt.is_class([name])), wheres[1])
        scored = dt.is_class(self.classes)
        reasons: tuple[Reasons, Reasons] = (
            {REGION: is_region, "class not scored": True},
            {"class not scored": ~scored, REGION: True},
        )
        counters = {"excused": int(excused[scored].sum())}
        return Preprocessed(paired, frames, by_class, counters, reasons)

    def title(self, ledger: TrackingLedger) -> str:
        return f"{self.benchmark} rules"

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        return {"protocol": "mots", "benchmark": self.benchmark}

    def report(self, ledger: TrackingLedger, metrics: Metrics) -> Report:
        ranking = ["HOTA", "sMOTSA"] if self.benchmark == KITTI else ["sMOTSA", "HOTA"]
        fields = [*ranking, "IDF1", "IDSW"]
        headline = [f"{name}/COMBINED/{field}" for name in self.classes for field in fields]
        message = (
            f"{self.title(ledger)}, with frames from {int(self.benchmark == CHALLENGE)}. "
            f"Preprocessing removed {pluralise(ledger.counters['excused'], 'mask')} lying mostly "
            "in an ignored region."
        )
        report = super().report(ledger, metrics)
        return Report(headline, report.sheets, [*report.notes, Note("rules", message)])


def _check_sizes(gt: Boxes, dt: Boxes, wheres: tuple[str, str]) -> None:
    """Refuse masks of another size than the first label's, since a video's frames have one."""
    usual = (gt if len(gt) else dt)["mask_size"][:1]
    for boxes, where in zip((gt, dt), wheres, strict=True):
        if len(boxes) and (odd := (boxes["mask_size"] != usual).any(axis=1)).any():
            row, (height, width) = odd.argmax(), usual[0].tolist()
            size = boxes["mask_size"][row].tolist()
            advice = (
                "Height comes before width"
                if size == [width, height]
                else "Resize the masks to the frames of the video before encoding them"
            )
            raise DetbenchError(
                f"{where}, {boxes.row_word} {boxes.row[row]}: the mask is {size[0]} high and "
                f"{size[1]} wide, but the first {'label' if len(gt) else 'mask'} of the sequence "
                f"is {height} high and {width} wide. {advice}"
            )


def _check_apart(boxes: Boxes, masks: Masks, is_region: Flags, where: str) -> None:
    """Refuse masks that share pixels. Only ignored regions may, and only with each other."""
    near = shared_rectangles(boxes, boxes)
    wanted = (near.first < near.second) & ~(is_region[near.first] & is_region[near.second])
    first, second, pixels = masks.shared(masks, near.where(wanted))
    if len(pixels):
        others = f" (and {pluralise(len(pixels) - 1, 'more such pair')})" if len(pixels) > 1 else ""
        raise DetbenchError(
            f"{where}, {boxes.row_word}s {boxes.row[first[0]]} and {boxes.row[second[0]]}: these "
            f"masks of frame {boxes.frames[boxes.frame[first[0]]]} share "
            f"{pluralise(int(pixels[0]), 'pixel')}{others}. The masks of a frame may not overlap, "
            "whatever their classes: give each pixel to one of them, such as the more confident"
        )
