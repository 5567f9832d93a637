"""Run-length masks: read from their text, and the pixels that two of them share."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Bytes, Floats, FloatTable, Ints, IntTable
from detbench.kernels.boundary import inlined, kernel

# A character of a mask holds five bits of a number, and a sixth if the number goes on.
FIRST_CODE, CODES, GOES_ON, NEGATIVE, MOST_BITS = 48, 64, 32, 16, 35


@inlined
def _number(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number at `at` and where it ends, which is past `end` if it is illegible."""
    value, bits = 0, 0
    while at < end and bits < MOST_BITS:
        code: int = np.int64(text[np.uint64(at)]) - FIRST_CODE  # type: ignore[assignment]
        if 0 <= code < GOES_ON:
            return value + ((code ^ NEGATIVE) - NEGATIVE << bits), at + 1
        if not 0 <= code < CODES:
            break
        value, bits, at = value | (code - GOES_ON) << bits, bits + 5, at + 1
    return 0, end + 1


@inlined
def _spans(text: Bytes, at: int, end: int, pixels: int, spans: IntTable, used: int) -> int:
    """Add one mask's spans to the `used` ones, and return the new count, or -1 if it is damaged."""
    pixel, at = _number(text, at, end)
    length, gap = 0, 0
    while at < end and 0 <= pixel <= pixels:
        # From the fourth run on, a number is the change from the last run of its kind.
        change, at = _number(text, at, end)
        length += change
        if length > 0:
            spans[np.uint64(used), 0], spans[np.uint64(used), 1] = pixel, pixel + length
            used += 1
        pixel += length
        if at < end:
            change, at = _number(text, at, end)
            gap += change
            pixel += gap
        if length | gap < 0:
            return -1
    return used if at == end and pixel == pixels else -1


@inlined
def _extent(spans: IntTable, first: int, last: int, height: int) -> tuple[int, int, int]:
    """How far down its column the highest span starts and the lowest ends, and the area."""
    top, bottom, area, head = height, 0, 0, 0
    for at in range(np.uint64(first), np.uint64(last)):
        start, end = spans[at, 0], spans[at, 1]
        head += height if start - head >= height else 0
        if start - head >= height:
            head = start // height * height
        top, bottom, area = min(top, start - head), max(bottom, end - head), area + end - start
    return top, bottom, area


@kernel(bounds="N 2", sizes="N 2")
def decode_masks(
    text: Bytes, bounds: IntTable, sizes: IntTable
) -> tuple[Array, Ints, FloatTable, Ints, int]:
    """Spans of pixels, each mask's offset among them, its box and its area, and a damaged mask.

    `bounds` holds each mask's start and end in the text, and `sizes` a positive height and width.
    Pixels count down the columns. Work stops at the first mask that is illegible or does not fill
    its image exactly; the last value is its row, or else -1.
    """
    spans = np.empty(((bounds[:, 1].sum() - bounds[:, 0].sum()) // 2 + 1, 2), np.int64)
    offsets, area = np.zeros(len(sizes) + 1, np.int64), np.zeros(len(sizes), np.int64)
    box = np.zeros((len(sizes), 4))
    for row in range(len(sizes)):
        height, first = sizes[row, 0], offsets[row]
        last = _spans(text, bounds[row, 0], bounds[row, 1], height * sizes[row, 1], spans, first)
        if last < 0:
            return spans[:first], offsets, box, area, row
        offsets[row + 1] = last
        if last > first:
            top, bottom, area[row] = _extent(spans, first, last, height)
            box[row, 0], box[row, 2] = (
                spans[first, 0] // height,
                (spans[last - 1, 1] - 1) // height + 1,
            )
            # A span that passes the foot of its column goes on at the head of the next.
            box[row, 1], box[row, 3] = 0 if bottom > height else top, min(bottom, height)
    return spans[: offsets[-1]], offsets, box, area, -1


@inlined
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
        total, one = 0, np.uint64(1)
        while i < np.uint64(end_a) and j < np.uint64(end_b):
            while j < np.uint64(end_b) and b[j, 0] < a[i, 1]:
                total += max(0, min(a[i, 1], b[j, 1]) - max(a[i, 0], b[j, 0]))
                if b[j, 1] > a[i, 1]:
                    break
                j += one
            i += one
        shared[pair] = total
    return shared
