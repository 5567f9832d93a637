"""Polygons filled by COCO's rule, and united as run-length text.

A part of a mask is held as its flips: the pixels, counted down the columns, at which it begins or
ends, in rising order.
"""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Bytes, FloatTable, Ints, IntTable
from detbench.kernels.boundary import inlined, kernel
from detbench.kernels.masks import FIRST_CODE, GOES_ON, MOST_BITS, NEGATIVE

# Edges are traced on a grid this much finer. A pixel's centre lies just after its step `_CENTRE`.
_FINE, _CENTRE = 5, 2


@inlined
def _fine(value: float) -> int:
    return int(_FINE * value + 0.5)


@inlined
def _along(start: int, slope: float, steps: int) -> int:
    """An edge's place on its shorter axis, so many steps along its longer one."""
    return int(start + slope * steps + 0.5)


@inlined
def _trace(
    x: int, y: int, far_x: int, far_y: int, size: tuple[int, int], found: IntTable, used: int
) -> int:
    """Add the column and row at which the edge crosses each column's centre."""
    is_flat, (height, width) = abs(far_x - x) >= abs(far_y - y), size
    if x > far_x if is_flat else y > far_y:
        x, y, far_x, far_y = far_x, far_y, x, y
    slope = (far_y - y) / max(far_x - x, 1) if is_flat else (far_x - x) / (far_y - y)
    first = max(min(x, far_x), 0)
    for step in range(first + (_CENTRE - first) % _FINE, min(max(x, far_x), _FINE * width), _FINE):
        if is_flat:
            level = min(_along(y, slope, step - x), _along(y, slope, step + 1 - x))
        else:
            # The last point before the crossing. Rounding may put the guess a step off.
            down = int((step + 0.5 - x) / slope)
            while (_along(x, slope, down) > step) == (slope > 0):
                down -= 1
            while (_along(x, slope, down + 1) > step) != (slope > 0):
                down += 1
            level = y + down
        found[used, 0], found[used, 1] = (
            step // _FINE,
            min(max((level + _CENTRE) // _FINE, 0), height),
        )
        used += 1
    return used


@inlined
def _sort_by(axis: int, source: IntTable, target: IntTable, size: int, counts: Ints) -> None:
    """A stable counting sort of the first rows."""
    least, most = len(counts), 0
    for at in range(size):
        least, most = min(least, source[at, axis]), max(most, source[at, axis])
    for value in range(least, most + 2):
        counts[value] = 0
    for at in range(size):
        counts[source[at, axis] + 1] += 1
    for value in range(least, most):
        counts[value + 1] += counts[value]
    for at in range(size):
        place = counts[source[at, axis]]
        target[place, 0], target[place, 1] = source[at, 0], source[at, 1]
        counts[source[at, axis]] = place + 1


@kernel(corners="C 2", offsets="P+1 -> C", sizes="P 2")
def polygon_flips(corners: FloatTable, offsets: Ints, sizes: IntTable) -> tuple[Ints, Ints]:
    """The flips of polygons with finite corners, in images of these sizes, and their offsets."""
    total, most, longest = 0, 0, 0
    for polygon in range(len(sizes)):
        room, last = 0, offsets[polygon + 1] - 1
        for corner in range(offsets[polygon], offsets[polygon + 1]):
            run = abs(_fine(corners[corner, 0]) - _fine(corners[last, 0]))
            room, last = room + min(run // _FINE + 1, sizes[polygon, 1]), corner
        total, most = total + room, max(most, room)
        longest = max(longest, sizes[polygon, 0], sizes[polygon, 1])
    flips, ends = np.empty(total, np.int64), np.zeros(len(sizes) + 1, np.int64)
    found, spare = np.empty((most, 2), np.int64), np.empty((most, 2), np.int64)
    counts = np.empty(longest + 2, np.int64)
    for polygon in range(len(sizes)):
        used, last, size = 0, offsets[polygon + 1] - 1, (sizes[polygon, 0], sizes[polygon, 1])
        for corner in range(offsets[polygon], offsets[polygon + 1]):
            x, y = _fine(corners[last, 0]), _fine(corners[last, 1])
            far_x, far_y = _fine(corners[corner, 0]), _fine(corners[corner, 1])
            used, last = _trace(x, y, far_x, far_y, size, found, used), corner
        _sort_by(1, found, spare, used, counts)
        _sort_by(0, spare, found, used, counts)
        for at in range(used):
            flips[ends[polygon] + at] = found[at, 0] * size[0] + found[at, 1]
        ends[polygon + 1] = ends[polygon] + used
    return flips[: ends[-1]], ends


@inlined
def _write(value: int, text: Bytes, used: int) -> int:
    while True:
        code, value = value & 31, value >> 5
        is_last = value == (-1 if code & NEGATIVE else 0)
        text[np.uint64(used)], used = FIRST_CODE + code + GOES_ON * (not is_last), used + 1
        if is_last:
            return used


@kernel(bounds="P 2", part_offsets="M+1 -> P", pixels="M")
def united_text(
    flips: Ints, bounds: IntTable, part_offsets: Ints, pixels: Ints
) -> tuple[Bytes, Ints]:
    """The text of each mask, which is the union of its parts, and its offset in the whole.

    `bounds` holds the start and end of each part among the flips.
    """
    text = np.empty((len(flips) + len(pixels)) * (MOST_BITS // 5), np.uint8)
    offsets, coming = np.zeros(len(pixels) + 1, np.int64), bounds[:, 0].copy()
    used = 0
    for mask in range(len(pixels)):
        runs, start, pixel, last, before_last = 0, 0, 0, 0, 0
        while True:
            is_inside, following = False, pixels[mask]
            for part in range(part_offsets[mask], part_offsets[mask + 1]):
                at, end = coming[part], bounds[part, 1]
                while at < end and flips[np.uint64(at)] <= pixel:
                    at += 1
                coming[part], is_inside = at, is_inside or (at - bounds[part, 0]) & 1 == 1
                following = min(following, flips[np.uint64(at)]) if at < end else following
            if pixel == pixels[mask] or is_inside != (runs & 1 == 1):
                used = _write(pixel - start - before_last * (runs > 2), text, used)
                runs, start, last, before_last = runs + 1, pixel, pixel - start, last
            if pixel == pixels[mask]:
                break
            pixel = following
        offsets[mask + 1] = used
    return text[:used].copy(), offsets
