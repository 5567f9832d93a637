"""The pairs of boxes that overlap within each frame, and the area that they share.

Each kernel returns (first, second, value, crowded), sorted by first and then second. `crowded` is
the frame that held more than `most` pairs, at which the search stopped, or -1.
"""

from __future__ import annotations

import math

import numpy as np

from detbench.base.arrays import Array, Floats, FloatTable, Ints
from detbench.kernels.boundary import helper, inlined, kernel

# A clip adds one corner to a convex polygon; overflowed coordinates could double them.
MOST_CORNERS = 64
# Below this share of the terms of a sum, a difference is rounding.
NOISE = 1e-14


@helper
def _with_room(values: Array, used: int, room: int) -> Array:
    if used + room <= len(values):
        return values
    larger = np.empty(2 * (used + room), values.dtype)
    for index in range(used):
        larger[index] = values[index]
    return larger


@kernel(offsets_a="F+1 -> A", a="A 4", group_a="A", offsets_b="F+1 -> B", b="B 4", group_b="B")
def rectangle_pairs(
    offsets_a: Ints,
    a: FloatTable,
    group_a: Ints,
    offsets_b: Ints,
    b: FloatTable,
    group_b: Ints,
    pad: float,
    most: int,
) -> tuple[Ints, Ints, Floats, int]:
    """Rows are x1, y1, x2, y2; only equal groups pair up; `pad` is added to every length."""
    room = 2 * len(a)
    first, second, shared = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    used = 0
    for frame in range(len(offsets_a) - 1):
        start, end = offsets_b[frame], offsets_b[frame + 1]
        limit = used + most
        room = min((offsets_a[frame + 1] - offsets_a[frame]) * (end - start), most + end - start)
        first, second = _with_room(first, used, room), _with_room(second, used, room)
        shared = _with_room(shared, used, room)
        for i in range(offsets_a[frame], offsets_a[frame + 1]):
            left, top, right, bottom, group = a[i, 0], a[i, 1], a[i, 2], a[i, 3], group_a[i]
            for j in range(np.uint64(start), np.uint64(end)):
                width = min(right, b[j, 2]) - max(left, b[j, 0]) + pad
                height = min(bottom, b[j, 3]) - max(top, b[j, 1]) + pad
                if (width > 0) & (height > 0) & (group == group_b[j]):
                    first[used], second[used], shared[used] = i, j, width * height
                    used += 1
            if used > limit:
                return first[:0], second[:0], shared[:0], frame
    return first[:used], second[:used], shared[:used], -1


@helper
def _in_tiles(b: FloatTable, size: int) -> tuple[Ints, FloatTable]:
    """An order in which each `size` rectangles lie together, and the bounds of each such tile."""
    order, strip = np.argsort(b[:, 0]), size * int(math.sqrt(size))
    for start in range(0, len(b), strip):
        rows = order[start : start + strip].copy()
        order[start : start + strip] = rows[np.argsort(b[:, 1][rows])]
    bounds = np.empty(((len(b) + size - 1) // size, 4))
    for place in range(len(b)):
        tile = place // size
        for side in range(4):
            edge, old = b[order[place], side], bounds[tile, side]
            is_outer = place % size == 0 or (edge < old if side < 2 else edge > old)
            bounds[tile, side] = edge if is_outer else old
    return order, bounds


@inlined
def _shared(a: FloatTable, i: int, b: FloatTable, j: int, pad: float) -> float:
    """The area that two rectangles share, or -1 if they lie apart."""
    width: float = min(a[i, 2], b[j, 2]) - max(a[i, 0], b[j, 0]) + pad
    height: float = min(a[i, 3], b[j, 3]) - max(a[i, 1], b[j, 1]) + pad
    return width * height if width > 0 and height > 0 else -1.0


@kernel(offsets_a="F+1 -> A", a="A 4", group_a="A", offsets_b="F+1 -> B", b="B 4", group_b="B")
def crowded_rectangle_pairs(
    offsets_a: Ints,
    a: FloatTable,
    group_a: Ints,
    offsets_b: Ints,
    b: FloatTable,
    group_b: Ints,
    pad: float,
    most: int,
) -> tuple[Ints, Ints, Floats, int]:
    """As `rectangle_pairs`, but each box is tried only against the tiles that it touches."""
    first, second, shared = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    used = 0
    for frame in range(len(offsets_a) - 1):
        start, end, limit = offsets_b[frame], offsets_b[frame + 1], used + most
        size = int(math.sqrt(end - start)) + 1
        order, bounds = _in_tiles(b[start:end], size)
        room = min((offsets_a[frame + 1] - offsets_a[frame]) * (end - start), most + end - start)
        first, second = _with_room(first, used, room), _with_room(second, used, room)
        shared = _with_room(shared, used, room)
        for i in range(offsets_a[frame], offsets_a[frame + 1]):
            found = used
            for tile in range(len(bounds)):
                if _shared(a, i, bounds, tile, pad) >= 0:
                    for place in range(tile * size, min((tile + 1) * size, end - start)):
                        j = start + order[place]
                        if group_a[i] == group_b[j] and _shared(a, i, b, j, pad) >= 0:
                            second[found], found = j, found + 1
            if found > used + 1:
                second[used:found].sort()
            for pair in range(used, found):
                first[pair], shared[pair] = i, _shared(a, i, b, second[pair], pad)
            used = found
            if used > limit:
                return first[:0], second[:0], shared[:0], frame
    return first[:used], second[:used], shared[:used], -1


@helper
def _clip(points: FloatTable, source: int, corners: int, bound: float) -> int:
    """Keep the part of a polygon with x <= bound, then give it a quarter turn.

    The polygon is in rows `source` (x) and `source + 1` (y), and moves to the other two rows.
    """
    target, kept = 2 - source, 0
    if corners == 0:
        return 0
    last_x, last_y = points[source, corners - 1], points[source + 1, corners - 1]
    for corner in range(corners):
        x, y = points[source, corner], points[source + 1, corner]
        if (x <= bound) != (last_x <= bound):
            points[target, kept] = last_y + (y - last_y) * ((bound - last_x) / (x - last_x))
            points[target + 1, kept] = -bound
            kept += 1
        if x <= bound:
            points[target, kept], points[target + 1, kept] = y, -x
            kept += 1
        last_x, last_y = x, y
    return kept


@helper
def _shared_area(points: FloatTable, half_length: float, half_width: float) -> float:
    """The area of the quadrilateral in `points` that is inside a centred, upright rectangle."""
    corners = _clip(points, 0, 4, half_length)
    corners = _clip(points, 2, corners, half_width)
    corners = _clip(points, 0, corners, half_length)
    corners = _clip(points, 2, corners, half_width)
    twice = 0.0
    for k in range(2, corners):
        twice += (points[0, k - 1] - points[0, 0]) * (points[1, k] - points[1, 0]) - (
            points[1, k - 1] - points[1, 0]
        ) * (points[0, k] - points[0, 0])
    return twice / 2


@helper
def _cos_sin_radius(boxes: FloatTable) -> FloatTable:
    """A box without area gets a NaN radius, which reaches nothing."""
    table = np.empty((len(boxes), 3))
    for i in range(len(boxes)):
        table[i, 0], table[i, 1] = math.cos(boxes[i, 4]), math.sin(boxes[i, 4])
        length, width = boxes[i, 2], boxes[i, 3]
        valid = length > 0 and width > 0
        table[i, 2] = math.sqrt(length * length + width * width) / 2 if valid else np.nan
    return table


@kernel(offsets_a="F+1 -> A", a="A 5", offsets_b="F+1 -> B", b="B 5")
def footprint_pairs(
    offsets_a: Ints, a: FloatTable, offsets_b: Ints, b: FloatTable, most: int
) -> tuple[Ints, Ints, Floats, int]:
    """Rows are centre x, centre y, length, width and the anticlockwise angle of the length.

    Clipping happens in the frame of the box from `a`, where that box is upright and centred. So
    identical boxes and shared edges are exact, however far from the origin they lie.
    """
    room = 2 * len(a)
    first, second, shared = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    turn_a, turn_b = _cos_sin_radius(a), _cos_sin_radius(b)
    points = np.empty((4, MOST_CORNERS))
    used = 0
    for frame in range(len(offsets_a) - 1):
        start, end = offsets_b[frame], offsets_b[frame + 1]
        limit = used + most
        room = min((offsets_a[frame + 1] - offsets_a[frame]) * (end - start), most + end - start)
        first, second = _with_room(first, used, room), _with_room(second, used, room)
        shared = _with_room(shared, used, room)
        for i in range(offsets_a[frame], offsets_a[frame + 1]):
            cos_a, sin_a = turn_a[i, 0], turn_a[i, 1]
            for j in range(start, end):
                dx, dy, reach = b[j, 0] - a[i, 0], b[j, 1] - a[i, 1], turn_a[i, 2] + turn_b[j, 2]
                if not dx * dx + dy * dy < reach * reach:
                    continue
                cos, sin = 1.0, 0.0
                if a[i, 4] != b[j, 4]:
                    cos = turn_b[j, 0] * cos_a + turn_b[j, 1] * sin_a
                    sin = turn_b[j, 1] * cos_a - turn_b[j, 0] * sin_a
                x, y = dx * cos_a + dy * sin_a, dy * cos_a - dx * sin_a
                u, v = b[j, 2] / 2, b[j, 3] / 2
                for corner in range(4):
                    along, across = (u if corner in (0, 3) else -u), (v if corner < 2 else -v)
                    points[0, corner] = x + (along * cos - across * sin)
                    points[1, corner] = y + (along * sin + across * cos)
                area = _shared_area(points, a[i, 2] / 2, a[i, 3] / 2)
                if area > 0:
                    first[used], second[used] = i, j
                    shared[used] = min(area, a[i, 2] * a[i, 3], b[j, 2] * b[j, 3])
                    used += 1
            if used > limit:
                return first[:0], second[:0], shared[:0], frame
    return first[:used], second[:used], shared[:used], -1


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
