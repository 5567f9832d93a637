"""IoU of upright, rotated, four-cornered and 3D boxes, as a matrix of all pairs or row by row.

2D boxes are x1, y1, x2, y2, with no pixel added. Bird's-eye boxes are centre x, centre y, length,
width and the angle in radians from +x towards +y to the length. 3D boxes are x, y, z, h, w, l,
yaw as in KITTI: x right, y down, z ahead, positioned by the centre of the bottom face, with the
length along +x at yaw 0 and along -z at yaw pi/2. A box with a side of 0 or less overlaps nothing.
Quadrilaterals are x1, y1, ..., x4, y4, with the corners along the outline in either direction.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from detbench.base.arrays import Array, Floats, Ints
from detbench.base.errors import DetbenchError
from detbench.base.parallel import in_threads
from detbench.data import overlaps
from detbench.data.boxes import finite_array
from detbench.data.layout import Layout, as_layout, to_camera
from detbench.data.overlaps import Pairs
from detbench.kernels.overlap import footprint_pairs, rectangle_pairs

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    CurveSpec = Callable[[Ints, Array, Ints, Array], Pairs]

__all__ = [
    "iou_2d",
    "iou_2d_aligned",
    "iou_3d",
    "iou_3d_aligned",
    "iou_bev",
    "iou_bev_aligned",
    "iou_quad",
    "iou_quad_aligned",
]

_UNLIMITED = 1 << 60
# Rows of a matrix are worked in blocks, so that the pair lists stay small.
_PAIRS_PER_BLOCK = 1 << 19


def iou_2d(a: ArrayLike, b: ArrayLike) -> Floats:
    """The (N, M) matrix for (N, 4) and (M, 4) image boxes."""
    return _matrix(_upright, *_both(a, b, 4))


def iou_2d_aligned(a: ArrayLike, b: ArrayLike) -> Floats:
    """The IoU of each image box in `a` with the same row of `b`."""
    return _aligned(_upright, *_both(a, b, 4))


def iou_bev(a: ArrayLike, b: ArrayLike) -> Floats:
    """The (N, M) matrix for (N, 5) and (M, 5) rotated boxes."""
    return _matrix(_rotated, *_both(a, b, 5))


def iou_bev_aligned(a: ArrayLike, b: ArrayLike) -> Floats:
    """The IoU of each rotated box in `a` with the same row of `b`."""
    return _aligned(_rotated, *_both(a, b, 5))


def iou_3d(a: ArrayLike, b: ArrayLike, *, layout: Layout | None = None) -> Floats:
    """The (N, M) matrix for (N, 7) and (M, 7) boxes, both written as `layout` says."""
    return _matrix(_solid, *(to_camera(side, as_layout(layout)) for side in _both(a, b, 7)))


def iou_3d_aligned(a: ArrayLike, b: ArrayLike, *, layout: Layout | None = None) -> Floats:
    """The IoU of each 3D box in `a` with the same row of `b`."""
    return _aligned(_solid, *(to_camera(side, as_layout(layout)) for side in _both(a, b, 7)))


def iou_quad(a: ArrayLike, b: ArrayLike) -> Floats:
    """The (N, M) matrix for (N, 8) and (M, 8) quadrilaterals, convex or concave."""
    return _matrix(_free, *_both(a, b, 8))


def iou_quad_aligned(a: ArrayLike, b: ArrayLike) -> Floats:
    """The IoU of each quadrilateral in `a` with the same row of `b`."""
    return _aligned(_free, *_both(a, b, 8))


def _both(a: ArrayLike, b: ArrayLike, width: int) -> tuple[Array, Array]:
    return finite_array(a, "a", width), finite_array(b, "b", width)


def _shared_upright(offsets_a: Ints, a: Array, offsets_b: Ints, b: Array) -> Pairs:
    group_a, group_b = np.zeros(len(a), np.int64), np.zeros(len(b), np.int64)
    found = rectangle_pairs(offsets_a, a, group_a, offsets_b, b, group_b, 0.0, _UNLIMITED)
    return Pairs(*found[:3])


def _upright(offsets_a: Ints, a: Array, offsets_b: Ints, b: Array) -> Pairs:
    shared = _shared_upright(offsets_a, a, offsets_b, b)
    return overlaps.union_ratio(shared, overlaps.rectangle_area(a), overlaps.rectangle_area(b))


def _free(offsets_a: Ints, a: Array, offsets_b: Ints, b: Array) -> Pairs:
    near = _shared_upright(offsets_a, overlaps.hulls(a), offsets_b, overlaps.hulls(b))
    return overlaps.quad_ious(near, a, b)


def _rotated(offsets_a: Ints, a: Array, offsets_b: Ints, b: Array) -> Pairs:
    found = footprint_pairs(offsets_a, a, offsets_b, b, _UNLIMITED)
    with np.errstate(over="ignore"):
        return overlaps.union_ratio(Pairs(*found[:3]), a[:, 2] * a[:, 3], b[:, 2] * b[:, 3])


def _solid(offsets_a: Ints, a: Array, offsets_b: Ints, b: Array) -> Pairs:
    flat_a, flat_b = overlaps.footprints(a), overlaps.footprints(b)
    areas = Pairs(*footprint_pairs(offsets_a, flat_a, offsets_b, flat_b, _UNLIMITED)[:3])
    return overlaps.union_ratio(
        overlaps.shared_volumes(areas, a, b), overlaps.volume(a), overlaps.volume(b)
    )


def _matrix(measure: CurveSpec, a: Array, b: Array) -> Floats:
    matrix = np.zeros((len(a), len(b)))
    rows = max(1, _PAIRS_PER_BLOCK // max(1, len(b)))

    def fill(start: int) -> None:
        block = a[start : start + rows]
        found = measure(np.array([0, len(block)]), block, np.array([0, len(b)]), b)
        matrix[start + found.first, found.second] = found.value

    in_threads(fill, range(0, len(a), rows))
    return matrix


def _aligned(measure: CurveSpec, a: Array, b: Array) -> Floats:
    if len(a) != len(b):
        raise DetbenchError(f"aligned boxes need equal lengths, not {len(a)} and {len(b)}")
    offsets = np.arange(len(a) + 1)
    found = measure(offsets, a, offsets, b)
    values = np.zeros(len(a))
    values[found.first] = found.value
    return values
