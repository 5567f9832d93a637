"""COCO's outlines and run-length masks, checked before pycocotools' C code sees them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns
from detbench.base.errors import DetbenchError
from detbench.base.limits import MASK_SIDE
from detbench.data.boxes import Boxes
from detbench.data.masks import decode

_CHECKED_AT_ONCE = 20_000


class RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


Outline = list[list[float]] | RunLengths


def with_text_counts(document: Any) -> Any:
    """pycocotools hands out run lengths as bytes, where JSON has text."""
    entries = document.get("annotations") if isinstance(document, dict) else document
    for entry in entries if isinstance(entries, list) else ():
        outline = entry.get("segmentation") if isinstance(entry, dict) else None
        if isinstance(outline, dict) and isinstance(outline.get("counts"), bytes):
            outline["counts"] = outline["counts"].decode(errors="replace")
    return document


def _encode_one(mask: Any, outline: Outline | None, width: float, height: float) -> Any:
    if outline is None:
        raise ValueError("has no segmentation")
    if isinstance(outline, RunLengths):
        if not math.isnan(width + height) and outline.size != (height, width):
            raise ValueError(f"has a mask of size {list(outline.size)}, unlike its image")
        height, width = outline.size
    if not (0 < width <= MASK_SIDE and 0 < height <= MASK_SIDE):
        raise ValueError(f"needs an image width and height of 1 to {MASK_SIDE:,}")
    size = [int(height), int(width)]
    if isinstance(outline, RunLengths):
        counts = outline.counts
        if not isinstance(counts, str) and (sum(counts) != height * width or min(counts) < 0):
            raise ValueError("has run lengths that do not add up to its image")
        encoded = {"size": size, "counts": counts}
        return encoded if isinstance(counts, str) else mask.frPyObjects(encoded, *size)
    polygons = [polygon for polygon in outline if len(polygon) >= 6]
    # A sum shows any NaN, which the extremes may pass over.
    if not all(max(max(p), -min(p)) <= 2 * MASK_SIDE and math.isfinite(sum(p)) for p in polygons):
        raise ValueError("has a polygon far outside any image")
    if not polygons:
        return mask.frPyObjects({"size": size, "counts": [size[0] * size[1]]}, *size)
    parts = mask.frPyObjects(polygons, *size)
    return mask.merge(parts) if len(parts) > 1 else parts[0]


def encode(outlines: Sequence[Outline | None], image_sizes: Array, where: str) -> list[Any]:
    """Each outline as a compressed run-length mask."""
    return encode_at(outlines, image_sizes, lambda row: f"{where}: entry {row} (from 0)")


def encode_at(
    outlines: Sequence[Outline | None], image_sizes: Array, place: Callable[[int], str]
) -> list[Any]:
    """As `encode`, with `place` to say where a row is."""
    from pycocotools import mask

    masks = []
    for row, (outline, size) in enumerate(zip(outlines, image_sizes.tolist(), strict=True)):
        try:
            masks.append(_encode_one(mask, outline, *size))
        except (ValueError, OverflowError) as error:
            raise DetbenchError(f"{place(row)} {error}") from error
    # What pycocotools has encoded is bytes. Text is the user's.
    given = [row for row, each in enumerate(masks) if isinstance(each["counts"], str)]

    def check(rows: list[int]) -> None:
        columns = as_columns([masks[row] for row in rows])
        decode(columns["mask"].tolist(), columns["mask_size"], lambda at: place(rows[at]))

    for start in range(0, len(given), _CHECKED_AT_ONCE):
        check(given[start : start + _CHECKED_AT_ONCE])
    return masks


def of_rows(boxes: Boxes, masks: Any) -> list[Any]:
    """`masks` is a list in source order, or has such a list for each frame."""
    if not isinstance(masks, Mapping):
        return [masks[row] for row in boxes.row]
    frames = boxes.frames[boxes.frame].tolist()
    return [masks[frame][row] for frame, row in zip(frames, boxes.row, strict=True)]


def as_columns(masks: Sequence[Any]) -> Columns:
    """Compressed masks as the columns of a box table."""
    texts = [each["counts"] for each in masks]
    return {
        "mask": np.array([t if isinstance(t, str) else t.decode() for t in texts], object),
        "mask_size": np.array([each["size"] for each in masks], np.int64).reshape(-1, 2),
    }


def boxes_and_areas(masks: list[Any]) -> tuple[Array, Array]:
    from pycocotools import mask

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # One by one: some pycocotools releases overflow on lists of more than 255.
        areas = np.array([mask.area(each) for each in masks], float)
        return np.array([mask.toBbox(each) for each in masks], float).reshape(-1, 4), areas
