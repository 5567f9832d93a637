"""The outline of an object in its image: that of its quadrilateral, its mask or its box."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from detbench.base.arrays import Array
from detbench.data.boxes import Boxes
from detbench.data.layout import LARGEST_FRACTION
from detbench.data.masks import masks_of

# A mask's outline strays by no more than this from its pixels, which leaves far fewer corners.
_TOLERANCE = 0.75
_SIZE_FOR_FRACTIONS = (1000, 1000)
_MOST_LINES = 20  # a speckled mask has thousands


def outlines(boxes: Boxes, row: int) -> list[Array]:
    """Closed lines of (x, y), one for each part and each hole. Something without area has none."""
    if "quad" in boxes:
        return [boxes["quad"][row].reshape(4, 2)[[0, 1, 2, 3, 0]]]
    if boxes["mask"][row]:
        spans = masks_of(boxes.take(np.array([row])), "the masks").spans
        return _around(spans, int(boxes["mask_size"][row, 0]))
    box = boxes["box2d"][row]
    has_area = box[2] > box[0] and box[3] > box[1]
    return [box[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]] if has_area else []


def _around(spans: Array, height: int) -> list[Array]:
    import shapely

    strips = [
        (x, max(start - x * height, 0), x + 1, min(end - x * height, height))
        for start, end in spans.tolist()
        for x in range(start // height, (end - 1) // height + 1)
    ]
    region = shapely.union_all(shapely.box(*np.reshape(strips, (-1, 4)).T))
    rings = shapely.get_rings(shapely.get_parts(shapely.simplify(region, _TOLERANCE)))
    longest = rings[np.argsort(-shapely.length(rings), kind="stable")[:_MOST_LINES]]
    return [shapely.get_coordinates(ring) for ring in longest]


def canvas(
    sides: Sequence[Boxes], frame: int, extent: Sequence[float], picture: Sequence[int] | None
) -> tuple[list[float], Array]:
    """The width and height at which to draw a frame, and the factors from outlines to pixels.

    `extent` is as far as the boxes of all frames reach, and `picture` the true size if it is known.
    """
    size, scale = list(extent), np.ones(2)
    rows = [(boxes, np.flatnonzero(boxes.frame == frame)) for boxes in sides]
    if "quad" in sides[0] and max(extent) <= LARGEST_FRACTION:
        size = list(picture or _SIZE_FOR_FRACTIONS)
        scale = np.array(size)
    elif "quad" in sides[0]:
        # Aerial images differ widely in size.
        size = np.vstack([b["box2d"][own, 2:] for b, own in rows]).max(axis=0, initial=0).tolist()
    stated = np.vstack([b["mask_size"][own] for b, own in rows]).max(axis=0, initial=0)
    return list(picture or (stated[::-1].tolist() if stated.all() else size)), scale
