"""What two quadrilaterals or two run-length masks share, for pairs that their boxes have found."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Bytes, Floats, FloatTable, Ints, IntTable
from detbench.kernels.boundary import helper, kernel

# Below this share of the terms of a sum, a difference is rounding.
NOISE = 1e-14
# A character of a mask holds five bits of a number, and a sixth if the number goes on.
FIRST_CODE, GOES_ON, NEGATIVE, MOST_BITS = 48, 32, 16, 35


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


@kernel(text="T", text_offsets="N+1 -> T", sizes="N 2")
def decode_masks(
    text: Bytes, text_offsets: Ints, sizes: IntTable
) -> tuple[Array, Ints, FloatTable, Ints, int]:
    """Spans of pixels, each mask's offset among them, its box and its area, and a damaged mask.

    Sizes are a positive height and width, and pixels count down the columns. Work stops at the
    first mask whose runs do not fill its image exactly; the last value is its row, or else -1.
    """
    spans = np.empty((len(text) // 2 + 1, 2), np.int64)
    offsets, area = np.zeros(len(sizes) + 1, np.int64), np.zeros(len(sizes), np.int64)
    box, used = np.zeros((len(sizes), 4)), 0
    for row in range(len(sizes)):
        height, pixels = sizes[row, 0], sizes[row, 0] * sizes[row, 1]
        runs, pixel, value, bits, last, before_last = 0, 0, 0, 0, 0, 0
        top, bottom, column_start, inside = height, 0, 0, 0
        for at in range(np.uint64(text_offsets[row]), np.uint64(text_offsets[row + 1])):
            code = np.int64(text[at]) - FIRST_CODE
            value, bits = value | (code & 31) << bits, bits + 5  # type: ignore[assignment]
            if bits > MOST_BITS:
                break
            if code & GOES_ON:
                continue
            value -= (1 << bits) if code & NEGATIVE else 0
            value += before_last if runs > 2 else 0
            if value < 0 or pixel + value > pixels:
                break
            if runs & 1 and value:
                column_start += height if pixel - column_start >= height else 0
                if pixel - column_start >= height:
                    column_start = pixel // height * height
                top = min(top, pixel - column_start)
                bottom = max(bottom, pixel - column_start + value)
                spans[np.uint64(used), 0], spans[np.uint64(used), 1] = pixel, pixel + value
                used, inside = used + 1, inside + value
            runs, pixel, before_last, last, value, bits = runs + 1, pixel + value, last, value, 0, 0
        if bits or pixel != pixels:
            return spans[:used], offsets, box, area, row
        offsets[row + 1], area[row] = used, inside
        if inside:
            box[row, 0] = spans[offsets[row], 0] // height
            box[row, 2] = (spans[used - 1, 1] - 1) // height + 1
            # A span that passes the foot of its column goes on at the head of the next.
            box[row, 1], box[row, 3] = 0 if bottom > height else top, min(bottom, height)
    return spans[:used], offsets, box, area, -1


@helper
def _first_past(spans: IntTable, low: int, high: int, pixel: int) -> int:
    """The first of these spans that ends after the pixel."""
    while low < high:
        middle = (low + high) >> 1
        if spans[middle, 1] > pixel:
            high = middle
        else:
            low = middle + 1
    return low


@kernel(a="S 2", offsets_a="A+1 -> S", b="T 2", offsets_b="B+1 -> T", first="P", second="P")
def shared_pixels(
    a: IntTable, offsets_a: Ints, b: IntTable, offsets_b: Ints, first: Ints, second: Ints
) -> Floats:
    """The number of pixels in both masks of each pair."""
    shared = np.zeros(len(first))
    for pair in range(len(first)):
        start_a, end_a = offsets_a[first[pair]], offsets_a[first[pair] + 1]
        start_b, end_b = offsets_b[second[pair]], offsets_b[second[pair] + 1]
        if start_a == end_a or start_b == end_b:
            continue
        # Unsigned indices spare the hot loop numba's test for negative ones.
        i = np.uint64(_first_past(a, start_a, end_a, b[start_b, 0]))
        j = np.uint64(_first_past(b, start_b, end_b, a[start_a, 0]))
        total = 0
        while i < np.uint64(end_a) and j < np.uint64(end_b):
            total += max(0, min(a[i, 1], b[j, 1]) - max(a[i, 0], b[j, 0]))
            is_behind = a[i, 1] < b[j, 1]
            i, j = i + np.uint64(is_behind), j + np.uint64(not is_behind)
        shared[pair] = total
    return shared
