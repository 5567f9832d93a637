"""The overlapping pairs of two box tables, and their IoU."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Flags, Floats, Ints, group_offsets
from detbench.base.errors import DetbenchError
from detbench.base.parallel import stop_if_abandoned
from detbench.data.boxes import Boxes
from detbench.kernels.overlap import (
    crowded_rectangle_pairs,
    footprint_pairs,
    rectangle_pairs,
    shared_quads,
)

_CROWDED = 1 << 22  # possible pairs in a frame, above which sorting the boxes pays


class Pairs(NamedTuple):
    """Rows of a first and a second table, sorted in that order, with a value for each pair."""

    first: Ints
    second: Ints
    value: Floats

    def where(self, keep: Flags) -> Pairs:
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return Pairs(self.first[kept], self.second[kept], self.value[kept])

    def among(self, firsts: Flags, seconds: Flags) -> Pairs:
        """The pairs between the rows that are kept, which are numbered afresh."""
        first, second, value = self.where(firsts[self.first] & seconds[self.second])
        return Pairs((np.cumsum(firsts) - 1)[first], (np.cumsum(seconds) - 1)[second], value)

    def by_first(self, rows: int) -> tuple[Ints, Ints, Floats]:
        """Offsets for each of the first table's rows, then the partners and values."""
        return group_offsets(self.first, rows), self.second, self.value


def chained(parts: Sequence[Pairs]) -> Pairs:
    first, second, value = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Pairs(first, second, value)


def checked(output: tuple[Ints, Ints, Floats, int], boxes: Boxes) -> Pairs:
    """A kernel's pairs, unless it stopped at a crowded frame."""
    stop_if_abandoned()
    if output[3] >= 0:
        raise DetbenchError(
            f"frame {boxes.frames[output[3]]} has more than {limits.PAIRS_PER_FRAME:,} overlapping "
            "pairs of boxes, which is the limit"
        )
    return Pairs(*output[:3])


def union_ratio(shared: Pairs, first_size: Floats, second_size: Floats) -> Pairs:
    """IoU from the shared size and each box's own. Pairs that overflow are left out."""
    with np.errstate(all="ignore"):
        union = first_size[shared.first]
        union += second_size[shared.second]
        union -= shared.value
        ratio = np.divide(shared.value, union, out=union)
    return shared._replace(value=ratio).where((ratio > 0) & (ratio < np.inf))


def covered(shared: Pairs, size: Floats, more_than: float) -> Flags:
    """The first table's boxes that have more than this share of their size in one pair."""
    flags = np.zeros(len(size), bool)
    with np.errstate(all="ignore"):
        flags[shared.first[shared.value / size[shared.first] > more_than]] = True
    return flags


def rectangle_area(box2d: Array, pad: float = 0.0) -> Floats:
    with np.errstate(all="ignore"):
        area: Floats = (box2d[:, 2] - box2d[:, 0] + pad) * (box2d[:, 3] - box2d[:, 1] + pad)
    return area


def shared_rectangles(
    first: Boxes, second: Boxes, pad: float = 0.0, groups: tuple[Ints, Ints] | None = None
) -> Pairs:
    """Shared image area. With `groups`, only boxes of the same group pair up."""
    groups = groups or (np.zeros(len(first), np.int64), np.zeros(len(second), np.int64))
    a = first.offsets, first["box2d"], groups[0]
    b = second.offsets, second["box2d"], groups[1]
    is_crowded = (np.diff(first.offsets) * np.diff(second.offsets) > _CROWDED).any()
    search = crowded_rectangle_pairs if is_crowded else rectangle_pairs
    return checked(search(*a, *b, pad, limits.PAIRS_PER_FRAME), first)


def footprints(box3d: Array) -> Array:
    """Boxes seen from above, as x, z, length, width and the angle from x towards z."""
    return np.column_stack([box3d[:, 0], box3d[:, 2], box3d[:, 5], box3d[:, 4], -box3d[:, 6]])


def footprint_area(box3d: Array) -> Floats:
    with np.errstate(all="ignore"):
        area: Floats = box3d[:, 5] * box3d[:, 4]
    return area


def volume(box3d: Array) -> Floats:
    with np.errstate(all="ignore"):
        size: Floats = footprint_area(box3d) * box3d[:, 3]
    return size


def shared_footprints(first: Boxes, second: Boxes) -> Pairs:
    a, b = footprints(first["box3d"]), footprints(second["box3d"])
    output = footprint_pairs(first.offsets, a, second.offsets, b, limits.PAIRS_PER_FRAME)
    return checked(output, first)


def shared_volumes(areas: Pairs, first: Array, second: Array) -> Pairs:
    """Shared volume from shared footprint, measured from the first box's bottom face."""
    with np.errstate(all="ignore"):
        lower = second[:, 1][areas.second] - first[:, 1][areas.first]
        first_height, second_height = first[:, 3][areas.first], second[:, 3][areas.second]
        height = np.minimum(lower, 0) - np.maximum(-first_height, lower - second_height)
        height = np.minimum(height, second_height)
        return areas._replace(value=areas.value * height).where(height > 0)


def ious(first: Boxes, second: Boxes, geometry: str, pad: float = 0.0) -> Pairs:
    """The IoU of every overlapping pair, for the geometry "bbox", "bev" or "3d"."""
    if geometry == "bbox":
        areas = rectangle_area(first["box2d"], pad), rectangle_area(second["box2d"], pad)
        return union_ratio(shared_rectangles(first, second, pad), *areas)
    a, b = first["box3d"], second["box3d"]
    shared = shared_footprints(first, second)
    if geometry == "bev":
        return union_ratio(shared, footprint_area(a), footprint_area(b))
    return union_ratio(shared_volumes(shared, a, b), volume(a), volume(b))


def crowd_ious(shared: Pairs, result_size: Array, label_size: Array, crowd: Array) -> Pairs:
    """IoU, except that a crowd is judged by the share of the detection that it covers."""
    with np.errstate(all="ignore"):
        dt_size = result_size[shared.first]
        union = dt_size + label_size[shared.second] - shared.value
        value = shared.value / np.where(crowd[shared.second], dt_size, union)
    return shared._replace(value=value).where(value > 0)


def ground_length(x: Floats, z: Floats) -> Floats:
    """Lengths as the devkits reckon them. `np.hypot` can differ in a last bit that decides."""
    with np.errstate(over="ignore"):
        length: Floats = np.sqrt(z * z + x * x)
    return length


def centre_distances(
    first: Boxes, second: Boxes, reach: float, groups: tuple[Ints, Ints] | None = None
) -> Pairs:
    """The distance on the ground between centres, for the pairs nearer than `reach`."""
    centres = [side["box3d"][:, [0, 2]] for side in (first, second)]
    # A hair wider, so that rounding in the search loses no pair.
    half = reach * (0.5 + 1e-9)
    squares = [
        side.with_columns(box2d=np.hstack([centre - half, centre + half]))
        for side, centre in zip((first, second), centres, strict=True)
    ]
    near = shared_rectangles(squares[0], squares[1], groups=groups)
    distance = ground_length(*(centres[0][near.first] - centres[1][near.second]).T)
    return near._replace(value=distance).where(distance < reach)


def nearness(first: Boxes, second: Boxes, reach: float) -> Pairs:
    """Similarity that falls from 1 to 0 as the centres move `reach` apart on the ground."""
    near = centre_distances(first, second, reach)
    return near._replace(value=1 - near.value / reach)


def hulls(quads: Array) -> Array:
    """The upright box around each quadrilateral."""
    xs, ys = quads.T[::2], quads.T[1::2]
    # Column by column, which NumPy does far faster than along short rows.
    return np.column_stack([reduce(end, v) for end in (np.minimum, np.maximum) for v in (xs, ys)])


def signed_area(quads: Array) -> Floats:
    x1, y1, x2, y2, x3, y3, x4, y4 = quads.T
    with np.errstate(all="ignore"):
        area: Floats = ((x3 - x1) * (y4 - y2) - (x4 - x2) * (y3 - y1)) / 2
    return area


def crossed(quads: Array) -> Flags:
    """The outlines that cross themselves, which turn left at two corners and right at two."""
    xs, ys = quads.T[::2], quads.T[1::2]
    with np.errstate(all="ignore"):
        dx, dy = ([v[k] - v[k - 1] for k in range(4)] for v in (xs, ys))
        turns = np.array([dx[k - 1] * dy[k] - dy[k - 1] * dx[k] for k in range(4)])
    flags: Flags = ((turns > 0).sum(axis=0) == 2) & ((turns < 0).sum(axis=0) == 2)
    return flags


def quad_ious(near: Pairs, first: Array, second: Array) -> Pairs:
    """The IoU of those of the `near` pairs that overlap."""
    areas = signed_area(first), signed_area(second)
    shared = shared_quads(first, areas[0], second, areas[1], near.first, near.second)
    return union_ratio(near._replace(value=shared), np.abs(areas[0]), np.abs(areas[1]))
