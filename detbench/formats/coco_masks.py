"""COCO's outlines and run-length masks, checked before pycocotools' C code sees them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError

LONGEST_SIDE = 50_000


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


def _runs(counts: str) -> Array:
    """The run lengths in the string form: 5 bits a character, later runs as differences."""
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero((codes & 32) == 0)
    if not len(ends) or ends[-1] != len(codes) - 1 or codes.min() < 0 or codes.max() > 63:
        return np.array([-1])
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    if lengths.max() > 7:
        return np.array([-1])
    shift = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    runs: Array = np.add.reduceat((codes & 31) << shift, starts)
    runs -= ((codes[ends] & 16) >> 4) << (5 * lengths)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _encode_one(outline: Outline | None, width: float, height: float) -> Any:
    from pycocotools import mask

    if outline is None:
        raise ValueError("has no segmentation")
    if isinstance(outline, RunLengths):
        if not np.isnan(width + height) and outline.size != (height, width):
            raise ValueError(f"has a mask of size {list(outline.size)}, unlike its image")
        height, width = outline.size
    if not (0 < width <= LONGEST_SIDE and 0 < height <= LONGEST_SIDE):
        raise ValueError(f"needs an image width and height of 1 to {LONGEST_SIDE:,}")
    size = [int(height), int(width)]
    if isinstance(outline, RunLengths):
        counts = outline.counts
        runs = _runs(counts) if isinstance(counts, str) else np.array(counts, float)
        if runs.sum() != height * width or runs.min() < 0:
            raise ValueError("has run lengths that do not add up to its image")
        encoded = {"size": size, "counts": counts}
        return encoded if isinstance(counts, str) else mask.frPyObjects(encoded, *size)
    polygons = [polygon for polygon in outline if len(polygon) >= 6]
    if not all(abs(value) <= 2 * LONGEST_SIDE for polygon in polygons for value in polygon):
        raise ValueError("has a polygon far outside any image")
    if not polygons:
        return mask.frPyObjects({"size": size, "counts": [size[0] * size[1]]}, *size)
    return mask.merge(mask.frPyObjects(polygons, *size))


def encode(outlines: Sequence[Outline | None], image_sizes: Array, where: str) -> list[Any]:
    """Each outline as a compressed run-length mask."""
    masks = []
    for place, (outline, size) in enumerate(zip(outlines, image_sizes.tolist(), strict=True)):
        try:
            masks.append(_encode_one(outline, *size))
        except (ValueError, OverflowError) as error:
            raise DetbenchError(f"{where}: entry {place} (from 0) {error}") from error
    return masks


def boxes_and_areas(masks: list[Any]) -> tuple[Array, Array]:
    from pycocotools import mask

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        # One by one: some pycocotools releases overflow on lists of more than 255.
        areas = np.array([mask.area(each) for each in masks], float)
        return np.array([mask.toBbox(each) for each in masks], float).reshape(-1, 4), areas
