"""The part of the rules that LVIS takes over from COCO: thresholds, size ranges, AP and AR."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, IntTable
from detbench.base.errors import DetbenchError
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.detection.rules import HUNDRED_AND_ONE_LEVELS, ClassCurves, DetectionRules
from detbench.core.ledger import Metrics
from detbench.core.rules import InputRequirements
from detbench.core.sheets import Sheet
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, convert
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
        geometries, columns = ("bbox",) if self.iou_type == "bbox" else (), self.column_effects
        return InputRequirements(
            geometries, self.class_names, columns=columns, takes_class_list=True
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
