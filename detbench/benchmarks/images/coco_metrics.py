"""What LVIS takes over from COCO: the thresholds, the size ranges, and the figures over them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from detbench.base.arrays import Array, IntTable
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.detection.ranked import HUNDRED_AND_ONE_LEVELS, ClassCurves
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, convert

# This grid must be built this way: some of its values are a step off the decimals.
THRESHOLDS: list[float] = np.linspace(0.5, 0.95, 10).tolist()
SIZES = {"all": (0, 1e10), "small": (0, 1024), "medium": (1024, 9216), "large": (9216, 1e10)}
CURVES = ClassCurves(HUNDRED_AND_ONE_LEVELS, 2.0**-52, slice(None))


def with_areas(boxes: Boxes, layout: Layout, native: BoxFormat) -> Boxes:
    """A box's area is taken from the width and height as written, not from its corners."""
    converted = convert(boxes, layout, native)
    if (layout.box_format or native) != "xyxy" and not layout.image_size:
        with np.errstate(over="ignore"):
            box_area = boxes["box2d"][:, 2] * boxes["box2d"][:, 3]
    elif "box_area" in boxes and not layout.image_size:
        box_area = boxes["box_area"]
    else:
        box_area = overlaps.rectangle_area(converted["box2d"])
    area = (
        np.where(np.isnan(boxes["area"]), box_area, boxes["area"]) if "area" in boxes else box_area
    )
    return converted.with_columns(box_area=box_area, area=area)


def variant_names(sizes: Sequence[str], thresholds: Sequence[float]) -> list[str]:
    prefixes = ["", *(f"{size}/" for size in sizes[1:])]
    return [f"{prefix}{iou:g}" for prefix in prefixes for iou in thresholds]


def in_sizes(sizes: Sequence[str], area: Array, inside: Array) -> Array:
    ranges = [SIZES[size] for size in sizes]
    return np.column_stack([inside & (low <= area) & (area <= high) for low, high in ranges])


def precision_and_recall(
    ledger: DetectionLedger,
    weights: IntTable,
    sizes: Sequence[str],
    thresholds: Sequence[float],
) -> tuple[dict[str, Array], dict[str, Array]]:
    """AP and AR overall, at 0.5 and 0.75, and by size, each as [class, resample]."""
    curves = np.asarray(ledger.curves_for(CURVES, weights))
    curves = curves.reshape(*curves.shape[:2], len(sizes), len(thresholds), 3)

    def figures(name: str, values: Array) -> dict[str, Array]:
        """From values [class, resample, size, threshold]."""
        found = {name: values[:, :, 0].mean(axis=-1)}
        for iou in (0.5, 0.75):
            at = np.flatnonzero(np.isclose(thresholds, iou, rtol=0, atol=1e-12))
            undefined = np.full(values.shape[:2], np.nan)
            found[f"{name}{iou * 100:.0f}"] = values[:, :, 0, at[0]] if len(at) else undefined
        for place, size in enumerate(sizes[1:], 1):
            found[f"{name}_{size}"] = values[:, :, place].mean(axis=-1)
        return found

    return figures("AP", curves[..., 0]), figures("AR", curves[..., 2])
