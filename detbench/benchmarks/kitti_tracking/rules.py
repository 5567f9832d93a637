"""KITTI tracking: the official 2D rules, and the same rules on 3D similarity."""

import math
from dataclasses import replace
from functools import cache
from typing import ClassVar

import msgspec
import numpy as np

from detbench.base.arrays import Flags
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Cure, Note
from detbench.core.ledger import Metrics
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    Geometry,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import DETECTIONS, Preprocessed, TrackingRules, frame_count
from detbench.core.tracking.sequence import EPSILON, Tracks, check_ids, image_similarity
from detbench.data import overlaps
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes

SIMILARITIES = ("3d", "bev", "distance")
_NEIGHBOURS = {"car": ["van"], "pedestrian": ["person"], "cyclist": []}
MIN_HEIGHT = 25
_REGIONS = ("DontCare",)
CLASSES = ("car", "pedestrian", "cyclist")
EXCLUSION_WARNINGS = {
    ("gt", "class not scored"): ExclusionWarning(
        0.6, "Name their classes in --classes to score them."
    ),
    ("gt", "level filter"): ExclusionWarning(
        0.5, "They are truncated, or occluded above 2 (fields 4 and 5)."
    ),
}


def requirements(geometry: Geometry, classes: tuple[str, ...]) -> InputRequirements:
    return InputRequirements(
        (geometry,),
        classes,
        ranks_by_score=False,
        min_height=MIN_HEIGHT if geometry == "bbox" else None,
        small_is_excused=True,
        regions=_REGIONS,
        official_classes=CLASSES[:2] if geometry == "bbox" else CLASSES,
        columns={
            "truncation": "Any label at 1 or more is ignored.",
            "occlusion": "They are ignored.",
        },
        # In tracking, truncation is a level from 0 to 2.
        ranges={"truncation": (0.0, 2.0)},
        cures_for_2d=(Cure("score the image boxes", {"protocol": "official"}),),
        cures_for_3d=(Cure("score the 3D boxes", {"protocol": "3d"}, "3D boxes"),),
    )


def hard_to_see(gt: Boxes) -> Flags:
    """The labels that are ignored for their truncation or occlusion."""
    flags: Flags = (np.trunc(gt["truncation"]) > 0) | (np.trunc(gt["occlusion"]) > 2)
    return flags


def in_dont_care(paired: Paired, share: float) -> Flags:
    """The results that have more than this share of their image box in one DontCare region."""
    regions = paired.gt.take(paired.gt.is_class(_REGIONS))
    area = overlaps.rectangle_area(paired.results["box2d"])
    shared = overlaps.shared_rectangles(paired.results, regions)
    return overlaps.covered(shared, area, share) & (area > EPSILON)


def why_left_out(paired: Paired, classes: tuple[str, ...]) -> tuple[Reasons, Reasons]:
    """The reasons for which labels, and results, may not be scored."""
    gt, dt = (
        {"class not scored": ~side.is_class(classes), "negative id": side["id"] < 0}
        for side in (paired.gt, paired.results)
    )
    regions = {"ignored region": paired.gt.is_class(_REGIONS)}
    excused = "on an ignored label, in a region or too small"
    return {**regions, **gt, "level filter": True}, {**dt, excused: True}


def negative_id_notes(dropped: int) -> list[Note]:
    message = f"Dropped {pluralise(dropped, 'result')} with a negative id, as the protocol says."
    return [Note("negative-ids", message)] if dropped else []


class KittiTracking(TrackingRules, frozen=True):
    """TrackEval's KITTI rules. `similarity` is "bbox" officially, else one of `SIMILARITIES`.

    max_distances: by class, those that a config gives in place of `max_distance`.
    has_levels: whether hidden labels and small results are ignored.
    """

    classes: tuple[str, ...]
    similarity: str = "bbox"
    max_distance: float = 2.0
    max_distances: dict[str, float] = msgspec.field(default_factory=dict)
    has_levels: bool = True

    exclusion_warnings: ClassVar[ExclusionWarnings] = EXCLUSION_WARNINGS

    def __post_init__(self) -> None:
        if not 0 < self.max_distance < math.inf:
            raise DetbenchError(f"the distance must be above 0, not {self.max_distance}")

    @property
    def requirements(self) -> InputRequirements:
        usual = requirements("bbox" if self.similarity == "bbox" else "3d", self.classes)
        # A height of 0 still tells labels that have only 3D boxes.
        return (
            usual if self.has_levels or not usual.min_height else usual._replace(min_height=EPSILON)
        )

    def _kind(self, name: str) -> str:
        """The class of a type. TrackEval takes Car_2 for a car, but a scored traffic_cone stays."""
        return name if name.lower() in self.classes else name.partition("_")[0]

    def _pairs(self, paired: Paired, max_distance: float) -> overlaps.Pairs:
        if self.similarity == "bbox":
            return image_similarity(paired)
        if self.similarity == "distance":
            return overlaps.nearness(paired.gt, paired.results, 2 * max_distance)
        return overlaps.ious(paired.gt, paired.results, self.similarity)

    def preprocess(self, sequence: Batch) -> Preprocessed:
        frames, paired = frame_count(sequence, first=0), sequence.paired()
        gt, dt = (
            replace(side, classes=tuple(map(self._kind, side.classes)))
            for side in (paired.gt, paired.results)
        )
        paired = Paired(gt, dt)
        box = dt["box2d"]
        is_small = (box[:, 3] - box[:, 1] <= MIN_HEIGHT) & self.has_levels
        excusable = is_small | in_dont_care(paired, 0.5 + EPSILON)
        if self.similarity != "bbox":
            excusable &= overlaps.rectangle_area(box) > 0
        hidden = (hard_to_see(gt) & self.has_levels) | (gt["flag"] == 0)
        everything = cache(lambda distance: Tracks.of(paired, self._pairs(paired, distance)))
        by_class, removed = {}, 0
        for name in self.classes:
            neighbour = gt.is_class((self.neighbours or _NEIGHBOURS).get(name, []))
            gt_kept = (gt.is_class([name]) | neighbour) & (gt["id"] >= 0)
            dt_kept = dt.is_class([name]) & (dt["id"] >= 0)
            tracks = everything(self.max_distances.get(name, self.max_distance))
            tracks = tracks.keep(gt_kept, dt_kept).without_ignored(
                self.threshold_of(name), (neighbour | hidden)[gt_kept], excusable[dt_kept]
            )
            check_ids(gt, tracks.gt.rows, sequence.gt_where)
            check_ids(dt, tracks.dt.rows, sequence.results_where)
            by_class[name] = tracks
            removed += int(dt_kept.sum()) - len(tracks.dt)
        untracked = int(np.count_nonzero((dt["id"] < 0) & dt.is_class(self.classes)))
        counters = {"removed_results": removed, "negative_ids": untracked}
        reasons = why_left_out(paired, self.classes)
        return Preprocessed(paired, frames, by_class, counters, reasons)

    def title(self, ledger: TrackingLedger) -> str:
        matched = "2D" if self.similarity == "bbox" else f"{self.similarity}-matched"
        return f"KITTI {matched} rules"

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        name = "official" if self.similarity == "bbox" else "3d"
        by_distance = self.similarity == "distance"
        limit = {"max_distance": self.max_distance} if by_distance else {"iou": self.threshold}
        own = self.configured() | ({} if self.has_levels else {"levels": "none"})
        own |= {"max_distances": self.max_distances} if self.max_distances else {}
        return {"protocol": f"kitti-tracking/{name}", "similarity": self.similarity, **limit, **own}

    def report(self, ledger: TrackingLedger, metrics: Metrics) -> Report:
        removed, untracked = ledger.counters["removed_results"], ledger.counters["negative_ids"]
        message = (
            f"{self.title(ledger)}. Preprocessing removed {pluralise(removed, 'box')}: "
            "on ignored labels, or unmatched and either small or in a DontCare region."
        )
        report = super().report(ledger, metrics)
        notes = [*report.notes, Note("rules", message), *negative_id_notes(untracked)]
        if untracked and not removed and not ledger.counts["Dets"].any():
            notes.append(
                Note("no-ids", f"Every result has a negative id. {DETECTIONS.format('kitti')}")
            )
        return report._replace(notes=notes)
