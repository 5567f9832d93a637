"""The LVIS protocols, for boxes and masks. docs/lvis.md states the rules."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from detbench.base.arrays import (
    Array,
    Flags,
    Floats,
    Ints,
    IntTable,
    distinct,
    group_offsets,
    mask_of,
)
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.benchmarks.images.coco_style import CURVES, THRESHOLDS, CocoStyleRules
from detbench.benchmarks.summaries import class_metrics
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, entry_table, label_table
from detbench.core.detection.rules import mean_over_classes
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs, escape
from detbench.core.rules import Reasons, Report
from detbench.core.text import Cell, Sheet
from detbench.data import overlaps
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.boxes import Boxes, locate
from detbench.data.masks import mask_ious
from detbench.data.overlaps import Pairs, shared_rectangles, union_ratio
from detbench.formats.lvis import ABSENT, FREQUENCIES, NOT_EXHAUSTIVE, OBJECT
from detbench.kernels.ranks import ranking

IOU_TYPES = ("bbox", "segm")
PER_IMAGE, PER_CATEGORY = 300, 10_000
_GROUPS = {"r": "rare", "c": "common", "f": "frequent"}
_CLASSES_SHOWN = 10
# For the note on wrong category ids.
_SAMPLED_IMAGES, _CLOSE_IOU, _LEAST_COVERED, _LEAST_AGREEMENT, _COCO_IDS = 200, 0.7, 10, 0.2, 90


def _past_cap(group: Ints, score: Floats, cap: int) -> Flags:
    """The rows that are not among the best of their group. Ties keep their order."""
    sizes = np.bincount(group)
    rows = np.flatnonzero((sizes > cap)[group])
    rows = rows[ranking(group[rows], score[rows], len(sizes))]
    rank = np.arange(len(rows)) - group_offsets(group[rows], len(sizes))[group[rows]]
    return mask_of(len(group), rows[rank >= cap])


def _objects(gt: Boxes) -> Flags:
    flags: Flags = (gt["listing"] == OBJECT) & (gt["area"] > 0)
    return flags


def _has_label(paired: Paired, classes: tuple[Ints, Ints], labels: Flags) -> Flags:
    """The results whose image and class are those of one of these labels."""
    result_class, label_class = classes
    width = max(result_class.max(initial=0), label_class.max(initial=0)) + 2
    known = distinct((paired.gt.frame * width + label_class)[labels & (label_class >= 0)])
    return locate(known, paired.results.frame * width + result_class) >= 0


def _verified(paired: Paired, classes: tuple[Ints, Ints]) -> Flags:
    """The results of a class that is known to be in their image, or known not to be."""
    return _has_label(paired, classes, _objects(paired.gt) | (paired.gt["listing"] == ABSENT))


def _box_ious(paired: Paired, groups: tuple[Ints, Ints] | None) -> Pairs:
    shared = shared_rectangles(paired.results, paired.gt, groups=groups)
    return union_ratio(shared, paired.results["box_area"], paired.gt["box_area"])


def _agreement(paired: Paired, names: list[str]) -> dict[str, int]:
    """Counts in the first images of labels with a result close on them, and one of their class."""
    gt, results = (
        side.take(np.arange(side.offsets[: _SAMPLED_IMAGES + 1][-1]))
        for side in (paired.gt, paired.results)
    )
    close = overlaps.ious(results, gt, "bbox")
    close = close.where(close.value >= _CLOSE_IOU)
    same = results.class_index(names)[close.first] == gt.class_index(names)[close.second]
    return {"covered": len(distinct(close.second)), "agreed": len(distinct(close.second[same]))}


class Lvis(CocoStyleRules, frozen=True, tag_field="protocol"):
    """The federated rules of the lvis package. A subclass says where the cap on results falls."""

    thresholds: ClassVar[list[float]] = THRESHOLDS
    column_effects: ClassVar[Mapping[str, str]] = {
        "ignore": "Any value but 0 marks an ignored object.",
        "listing": "It is 0 for an object, 1 for an absent and 2 for a not exhaustive class.",
        "frequency": "It is 1 for rare, 2 for common and 3 for frequent.",
    }
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("AP AP50 AP75 APr APc APf AR A[PR]_*"), default_keys=["all/*"]
    )

    def past_cap(self, results: Boxes) -> Flags:
        raise NotImplementedError

    @property
    def cap_in_words(self) -> str:
        raise NotImplementedError

    def mask_results(self, results: Boxes, rows: Ints, pixels: Floats) -> Boxes:
        """The results when masks are scored, given the pixels in those of some rows."""
        return results

    def _classes(self, paired: Paired) -> tuple[Ints, Ints]:
        return paired.results.class_index(self.class_names), paired.gt.class_index(self.class_names)

    def pair(self, batch: Batch) -> Paired:
        paired = batch.paired()
        if len(paired.gt) and "listing" not in paired.gt:
            raise DetbenchError(
                "the labels do not say which categories are absent from each image, which LVIS's "
                "rules need; give LVIS's JSON, or score these by `detbench coco`"
            )
        if self.iou_type in ("bbox", *paired.overlaps):
            return paired
        rows = np.flatnonzero(_verified(paired, self._classes(paired)))
        labels = np.flatnonzero(_objects(paired.gt))
        results, gt = paired.results.take(rows), paired.gt.take(labels)
        for boxes, where in ((gt, batch.gt_where), (results, batch.results_where)):
            if (boxes["mask"] == "").any():
                raise DetbenchError(
                    f"{where}: segm needs masks. Give JSON, or Parquet that was converted with "
                    "--iou-type segm for these labels"
                )
        pairs, pixels = mask_ious(results, gt, batch.results_where, batch.gt_where)
        pairs = Pairs(rows[pairs.first], labels[pairs.second], pairs.value)
        results = self.mask_results(paired.results, rows, pixels)
        return replace(paired, results=results, overlaps={"segm": pairs})

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        return paired.overlaps[geometry] if geometry != "bbox" else _box_ious(paired, None)

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, classes = paired.gt, self._classes(paired)
        capped, is_object = self.past_cap(paired.results), _objects(gt)
        kept = ~capped & (paired.results["area"] > 0) & _verified(paired, classes)
        # Most results are of classes that nobody has checked, so the rest is done without them.
        rows = np.flatnonzero(kept)
        checked, groups = Paired(gt, paired.results.take(rows)), (classes[0][rows], classes[1])
        if self.iou_type == "bbox":
            pairs = _box_ious(checked, groups)
        else:
            pairs = paired.overlaps["segm"].among(kept, np.ones(len(gt), bool))
        same = groups[0][pairs.first] == groups[1][pairs.second]
        pairs = pairs.where(same & is_object[pairs.second] & (pairs.value >= THRESHOLDS[0]))
        counted = self.in_sizes(gt["area"], inside.labels & is_object & (gt["ignore"] == 0))
        excused = _has_label(checked, groups, gt["listing"] == NOT_EXHAUSTIVE)
        in_size = self.in_sizes(checked.results["area"], inside.results[rows] & ~excused)
        order = ranking(groups[0], checked.results["score"], len(self.class_names))
        roles = np.zeros(len(gt), bool), counted, in_size
        outcomes = self.match_ranked(order, pairs.by_first(len(rows)), roles)
        entries = entry_table(paired, classes[0], rows[order], **outcomes)
        labels = label_table(paired, classes[1], np.repeat(counted, len(THRESHOLDS), axis=1))
        labels["frequency"] = gt["frequency"][labels["box"]].astype(np.int64)
        counters = _agreement(paired, list(gt.classes)) | {
            "over_cap": int(np.count_nonzero(capped)),
            "past_coco": int(np.count_nonzero((classes[0] >= _COCO_IDS) | (classes[0] < 0))),
            "fullest": int(np.diff(paired.results.offsets).max(initial=0)),
        }
        return DetectionLedger(self, paired.frames, entries, labels, counters)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        gt, results = paired.gt, paired.results
        labels: Reasons = {"entry of an image's lists": gt["listing"] != OBJECT}
        labels |= {"ignored": gt["ignore"] != 0, "area out of range": True}
        unjudged = ~mask_of(len(results), ledger.entries["box"])
        return labels, {
            "cap": bool(ledger.counters["over_cap"]) and self.past_cap(results),
            "no area": results["area"] <= 0,
            "class not checked in the image": unjudged,
            "on an ignored label, or class not exhaustive": True,
        }

    def _frequencies(self, ledger: DetectionLedger) -> Ints:
        """The frequency code of each class, or 0 if it has no label."""
        frequency, labels = np.zeros(len(self.class_names), np.int64), ledger.last_labels()
        frequency[labels["class"]] = labels["frequency"]
        return frequency

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [CURVES]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        precision, recall = self.precision_and_recall(ledger, weights)
        ap, frequency = precision["AP"], self._frequencies(ledger)
        figures = precision | {f"AP{k}": ap[frequency == code] for k, code in FREQUENCIES.items()}
        figures |= {name: values for name, values in recall.items() if not name[-1].isdigit()}
        means = {name: mean_over_classes(values) for name, values in figures.items()}
        return class_metrics(means, self.class_names, {"AP": ap})

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        headline = ["all/AP", "all/APr", "all/APc", "all/APf"]
        return Report(headline, self._sheets(ledger, metrics), self._notes(ledger))

    def _sheets(self, ledger: DetectionLedger, metrics: Metrics) -> list[Sheet]:
        frequency = self._frequencies(ledger)
        names, sizes = self.class_names, ledger.class_sizes()[1]
        rows: list[list[Cell]] = [
            [names[index], int(sizes[index]), metrics[f"{escape(names[index])}/AP"]]
            for index in np.argsort(-sizes, kind="stable")[:_CLASSES_SHOWN]
            if sizes[index]
        ]
        for letter, name in _GROUPS.items():
            in_group = frequency == FREQUENCIES[letter]
            title = f"all {in_group.sum():,} {name}"
            rows.append([title, int(sizes[in_group].sum()), metrics[f"all/AP{letter}"]])
        caption = (
            f"AP is the mean over 101 recall points and IoU 0.5 to 0.95, with "
            f"{self.cap_in_words}.\nAPr, APc and APf are for rare, common and frequent classes. "
            "The JSON has every class."
        )
        return [
            Sheet("Classes with the most labels, in per cent", ["class", "labels", "AP"], rows),
            self.summary("LVIS", ledger, metrics, caption),
        ]

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        counters, notes = ledger.counters, []
        covered, agreed = counters["covered"], counters["agreed"]
        if covered >= _LEAST_COVERED and agreed < _LEAST_AGREEMENT * covered:
            if not counters["past_coco"] and len(self.class_names) > _COCO_IDS:
                cause = f"No category id is above {_COCO_IDS}, so they may be COCO's."
            else:
                cause = (
                    "They may be those of another version, or count from 0: LVIS v0.5 has 1,230 "
                    f"categories and v1 1,203, both from 1, and these labels have "
                    f"{len(self.class_names):,}."
                )
            message = (
                f"The results' category ids look wrong: of {covered:,} labels with a result close "
                f"on them, {agreed:,} have one of their own class (tried on a sample). {cause} "
                "Write the ids that the labels give to the model's class names."
            )
            notes.append(Note("category-ids", message))
        if dropped := counters["over_cap"]:
            message = f"Dropped {pluralise(dropped, 'detection')}, to leave {self.cap_in_words}."
            notes.append(Note("detection-cap", message))
        return notes


class Standard(Lvis, frozen=True, tag="lvis/standard"):
    """The leaderboard's protocol, which caps the results of each image."""

    def past_cap(self, results: Boxes) -> Flags:
        return _past_cap(results.frame, results["score"], PER_IMAGE)

    @property
    def cap_in_words(self) -> str:
        return f"at most {PER_IMAGE} detections an image"

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "lvis/standard", "iou_type": self.iou_type}


class Fixed(Lvis, frozen=True, tag="lvis/fixed"):
    """Fixed AP (Dave, Dollar, Ramanan, Kirillov and Girshick, 2021), which caps each class."""

    cap: int

    unsupported: ClassVar[Mapping[str, str]] = {"shards": "its cap ranks the results of all images"}
    interval_caveat: ClassVar[str] = "The results within the cap are those of the whole set."

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cap < 1:
            raise DetbenchError(f"--dets-per-category must be at least 1, not {self.cap}")

    def past_cap(self, results: Boxes) -> Flags:
        as_read = np.argsort(results["position"], kind="stable")
        # Classes that were renamed to one name have one cap.
        names = list(dict.fromkeys([*self.class_names, *results.classes]))
        group = results.class_index(names)[as_read]
        over = _past_cap(group, results["score"][as_read], self.cap)
        return mask_of(len(results), as_read[over])

    @property
    def cap_in_words(self) -> str:
        return f"at most {pluralise(self.cap, 'detection')} a class (fixed AP)"

    def mask_results(self, results: Boxes, rows: Ints, pixels: Floats) -> Boxes:
        area = results["area"].copy()
        area[rows] = pixels
        return results.with_columns(area=area)

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "lvis/fixed", "iou_type": self.iou_type, "dets_per_category": self.cap}

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        fullest = ledger.counters["fullest"]
        message = (
            f"No image has more than {pluralise(fullest, 'result')}. If they were cut to so many "
            "an image, fixed AP cannot show its gain: write them out without that cut."
        )
        notes = super()._notes(ledger)
        return [*notes, Note("already-capped", message)] if 0 < fullest <= PER_IMAGE else notes
