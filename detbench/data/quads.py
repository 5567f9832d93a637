"""Free quadrilaterals, as rows of x1, y1, ..., x4, y4: their boxes, areas and overlap."""

from __future__ import annotations

from functools import reduce

import numpy as np

from detbench.base.arrays import Array, Flags, Floats
from detbench.data.overlaps import Pairs, union_ratio
from detbench.kernels.quads import shared_quads


def hulls(quads: Array) -> Array:
    """The upright box around each."""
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
