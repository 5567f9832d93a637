"""What two quadrilaterals share, for pairs that their boxes have found."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Floats, FloatTable, Ints
from detbench.kernels.boundary import helper, kernel

# Below this share of the terms of a sum, a difference is rounding.
NOISE = 1e-14


@helper
def _under_both(a: FloatTable, i: int, b: FloatTable, j: int) -> float:
    """The signed area under the lower of edge `i` of `a` and edge `j` of `b`. Rows are corners."""
    ax, bx = a[i, 0], b[j, 0]
    a_run, b_run = a[i + 1, 0] - ax, b[j + 1, 0] - bx
    left = max(min(ax, a[i + 1, 0]), min(bx, b[j + 1, 0]))
    right = min(max(ax, a[i + 1, 0]), max(bx, b[j + 1, 0]))
    if not left < right:
        return 0.0
    a_rise, b_rise = a[i + 1, 1] - a[i, 1], b[j + 1, 1] - b[j, 1]
    a0, a1 = a[i, 1] + a_rise * ((left - ax) / a_run), a[i, 1] + a_rise * ((right - ax) / a_run)
    b0, b1 = b[j, 1] + b_rise * ((left - bx) / b_run), b[j, 1] + b_rise * ((right - bx) / b_run)
    twice = min(a0, b0) + min(a1, b1)
    if (a0 < b0) != (a1 < b1):
        share = (a0 - b0) / ((a0 - b0) - (a1 - b1))
        twice = min(a0, b0) * share + min(a1, b1) * (1 - share) + (a0 + (a1 - a0) * share)
    area: float = twice * (right - left) / 2
    return area if (a_run > 0) == (b_run > 0) else -area


@kernel(a="A 8", area_a="A", b="B 8", area_b="B", first="P", second="P")
def shared_quads(
    a: FloatTable, area_a: Floats, b: FloatTable, area_b: Floats, first: Ints, second: Ints
) -> Floats:
    """The integral of the product of the winding numbers, given each outline's signed area.

    An outline is the signed sum of the areas under its edges, so nothing need be clipped, and
    concave and crossed outlines take the same path. The origin is moved to a corner of `a`.
    """
    shared, one, other = np.empty(len(first)), np.empty((5, 2)), np.empty((5, 2))
    for pair in range(len(first)):
        i, j = first[pair], second[pair]
        for corner in range(5):
            for axis in range(2):
                one[corner, axis] = a[i, 2 * (corner & 3) + axis] - a[i, axis]
                other[corner, axis] = b[j, 2 * (corner & 3) + axis] - a[i, axis]
        total, noise = 0.0, 0.0
        for edge in range(16):
            term = _under_both(one, edge >> 2, other, edge & 3)
            total, noise = total + term, noise + abs(term) * NOISE
        if (area_a[i] < 0) != (area_b[j] < 0):
            total = -total
        # Outlines that lie apart, or one within the other, give an exact figure.
        for exact in (abs(area_a[i]), abs(area_b[j]), 0.0):
            if abs(total - exact) <= noise:
                total = exact
        shared[pair] = total
    return shared
