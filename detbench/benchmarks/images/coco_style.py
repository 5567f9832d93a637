"""The base rules of image boxes: COCO's, which LVIS takes over, and VOC's, which DOTA does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, IntTable
from detbench.base.errors import DetbenchError
from detbench.base.parallel import run_pair
from detbench.core.detection.ledger import DetectionLedger, View, entry_table, label_table
from detbench.core.detection.rules import (
    HUNDRED_AND_ONE_LEVELS,
    ClassCurves,
    DetectionRules,
    ranking_as_read,
)
from detbench.core.ledger import Metrics
from detbench.core.rules import InputRequirements, Reasons
from detbench.core.text import Sheet
from detbench.data import overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.data.overlaps import Pairs
from detbench.kernels.matching import match_coco

# This grid must be built this way: some of its values are a step off the decimals.
THRESHOLDS: list[float] = np.linspace(0.5, 0.95, 10).tolist()
_SIZES = {"all": (0, 1e10), "small": (0, 1024), "medium": (1024, 9216), "large": (9216, 1e10)}
CURVES = ClassCurves(HUNDRED_AND_ONE_LEVELS, 2.0**-52, slice(None))
Candidates = tuple[Ints, Ints, Floats]  # as `Pairs.by_first` gives them
Roles = tuple[Flags, Array, Array]  # the crowds, and `in_sizes` of the labels and of the results


def with_areas(boxes: Boxes, layout: Layout, native: BoxFormat) -> Boxes:
    """Convert boxes, with each one's area from its width and height as written, not its corners."""
    converted = convert(boxes, layout, native)
    if (layout.box_format or native) != "xyxy" and not layout.image_size:
        with np.errstate(over="ignore"):
            box_area = boxes["box2d"][:, 2] * boxes["box2d"][:, 3]
    elif "box_area" in boxes and not layout.image_size:
        box_area = boxes["box_area"]
    else:
        box_area = overlaps.rectangle_area(converted["box2d"])
    stated = boxes.columns.get("area")
    area = box_area if stated is None else np.where(np.isnan(stated), box_area, stated)
    return converted.with_columns(box_area=box_area, area=area)


class CocoStyleRules(DetectionRules, frozen=True):
    """Rules whose variants are each size range at each of the subclass's rising `thresholds`."""

    class_names: list[str]
    iou_type: str

    column_effects: ClassVar[Mapping[str, str]]  # as `InputRequirements.columns`

    if TYPE_CHECKING:

        @property
        def thresholds(self) -> list[float]: ...

    def __post_init__(self) -> None:
        if not self.class_names:
            raise DetbenchError("the ground truth has no categories")

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(
            ("bbox",) if self.iou_type == "bbox" else (),
            self.class_names,
            columns=self.column_effects,
            takes_class_list=True,
        )

    @property
    def similarity_name(self) -> str:
        return "OKS" if self.iou_type == "keypoints" else "IoU"

    @property
    def sizes(self) -> list[str]:
        return [name for name in _SIZES if (name, self.iou_type) != ("small", "keypoints")]

    @property
    def variants(self) -> list[str]:
        prefixes = ["", *(f"{size}/" for size in self.sizes[1:])]
        return [f"{prefix}{iou:g}" for prefix in prefixes for iou in self.thresholds]

    def views(self, ledger: DetectionLedger) -> list[View]:
        least, classes = self.thresholds[0], len(self.class_names)
        title = f"{self.similarity_name} {least:g}"
        return [View(0, self.variants[0], self.iou_type, [least] * classes, title)]

    def in_sizes(self, area: Floats, inside: Flags) -> Array:
        """Whether each box is `inside` and in each size range, as [box, size]."""
        ranges = [_SIZES[size] for size in self.sizes]
        return np.column_stack([inside & (low <= area) & (area <= high) for low, high in ranges])

    def match_ranked(self, order: Ints, candidates: Candidates, roles: Roles) -> Columns:
        """The entries' columns of outcomes, for the results in this order."""
        thresholds = np.array(self.thresholds)
        outcome_bits, matched_gt = match_coco(order, *candidates, thresholds, *roles, 1)
        # A label that does not count is taken, but not found.
        matched_gt[outcome_bits[:, 0] == 0] = -1
        return {"outcome_bits": outcome_bits, "matched_gt": matched_gt}

    def precision_and_recall(
        self, ledger: DetectionLedger, weights: IntTable
    ) -> tuple[Columns, Columns]:
        """AP and AR overall, at 0.5 and 0.75, and by size, each as [class, resample]."""
        curves = np.asarray(ledger.curves_for(CURVES, weights))
        curves = curves.reshape(*curves.shape[:2], len(self.sizes), len(self.thresholds), 3)
        blank = np.full(curves.shape[:2], np.nan)

        def figures(name: str, values: Array) -> Columns:
            """The fields of one kind, from values [class, resample, size, threshold]."""
            fields = {name: values[:, :, 0].mean(axis=-1)}
            for iou in (0.5, 0.75):
                near = np.flatnonzero(np.isclose(self.thresholds, iou, rtol=0, atol=1e-12))
                fields[f"{name}{iou * 100:.0f}"] = values[:, :, 0, near[0]] if len(near) else blank
            for place, size in enumerate(self.sizes[1:], 1):
                fields[f"{name}_{size}"] = values[:, :, place].mean(axis=-1)
            return fields

        return figures("AP", curves[..., 0]), figures("AR", curves[..., 2])

    def summary(self, name: str, ledger: DetectionLedger, metrics: Metrics, caption: str) -> Sheet:
        """The table of the means over all classes."""
        means = {key[4:]: value for key, value in metrics.items() if key.startswith("all/")}
        title = f"{name} {self.iou_type} in per cent, images: {len(ledger.units):,}"
        return Sheet(title, list(means), [list(means.values())], caption)


class VocStyleRules(DetectionRules, frozen=True):
    """Rules with difficult labels, which rank equal scores in the order of the files."""

    class_names: list[str]

    def __post_init__(self) -> None:
        if not self.class_names:
            raise DetbenchError("the ground truth has no objects")

    def counts(self, paired: Paired) -> Flags:
        """The labels that are not ignored."""
        return np.asarray((paired.gt["difficult"] == 0) & (paired.gt["flag"] != 0))

    def candidates(self, paired: Paired, dt_class: Ints, gt_class: Ints) -> Pairs:
        """The (result, label) pairs of one class that may match."""
        raise NotImplementedError

    def outcomes(self, order: Ints, pairs: Pairs, inside: Inside) -> tuple[Array, Array]:
        """The columns outcome_bits and matched_gt. Only the labels that count are `inside`."""
        raise NotImplementedError

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, dt = paired.gt, paired.results
        gt_class, dt_class = (side.class_index(self.class_names) for side in (gt, dt))
        order, pairs = run_pair(
            lambda: ranking_as_read(dt, dt_class, len(self.class_names)),
            lambda: self.candidates(paired, dt_class, gt_class),
        )
        counted = inside.labels & self.counts(paired)
        bits, matched_gt = self.outcomes(order, pairs, inside._replace(labels=counted))
        entries = entry_table(paired, dt_class, order, outcome_bits=bits, matched_gt=matched_gt)
        if "position" in dt:
            entries["position"] = dt["position"][order]
        labels = label_table(paired, gt_class, np.repeat(counted[:, None], len(self.variants), 1))
        return DetectionLedger(self, paired.frames, entries, labels, {})

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        labels: Reasons = {"flagged 0": paired.gt["flag"] == 0, "difficult": True}
        return labels, {"on a difficult label": True}
