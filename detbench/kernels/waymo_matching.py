"""Matchings of the largest total weight at every score cut-off, as Waymo's programs make them."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Floats, FloatTable, Ints, IntTable
from detbench.kernels.assignment import assign
from detbench.kernels.boundary import helper, kernel

_UNREACHED = -(1 << 62)


@kernel(pair_offsets="D+1 -> P", pair_result="P", pair_label="P", weight="P", tp_weight="P K")
def grow_matching(
    order: Ints,
    pair_offsets: Ints,
    pair_result: Ints,
    pair_label: Ints,
    weight: Ints,
    tp_weight: FloatTable,
    labels: int,
) -> tuple[Array, Array, Array, Array]:
    """Add the results of `order` one by one. Each changes the best matching along one path.

    For each: the label that gains a partner or -1, the result that is left without one or -1,
    the change in the sum of the pairs' `tp_weight`, and whether another path was as good.
    Of two equal results that both fit one label and no other, the earlier row has it.
    """
    gained, dropped = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    change, tied = np.zeros((len(order), tp_weight.shape[1])), np.zeros(len(order), np.bool_)
    holder, gain = np.full(labels, -1, np.int64), np.full(labels, _UNREACHED, np.int64)
    held = np.full(len(pair_offsets), -1, np.int64)
    through, reached = np.empty(labels, np.int64), np.empty(labels, np.int64)
    shared = np.zeros(labels, np.bool_)
    for pair in range(len(pair_label)):
        result = pair_result[pair]
        shared[pair_label[pair]] |= pair_offsets[result + 1] - pair_offsets[result] > 1
    for entry in range(len(order)):
        new, size, improved = order[entry], 0, True
        # Bellman and Ford's search. The matching is the best so far, so no cycle gains.
        while improved:
            improved, place = False, -1
            while place < size:
                result, base = new, 0
                if place >= 0:
                    old = holder[reached[place]]
                    result = pair_result[old] if old >= 0 else -1
                    base = gain[reached[place]] - weight[old] if old >= 0 else 0
                place += 1
                if result < 0:
                    continue
                for pair in range(pair_offsets[result], pair_offsets[result + 1]):
                    label, total = pair_label[pair], base + weight[pair]
                    if pair == held[result] or total < gain[label]:
                        continue
                    if total == gain[label]:
                        tied[entry] |= through[label] != pair
                        continue
                    if gain[label] == _UNREACHED:
                        reached[size], size = label, size + 1
                    else:
                        improved = True
                    gain[label], through[label] = total, pair
        best, last = 0, -1
        for place in range(size):
            label = reached[place]
            old = holder[label]
            total, gain[label] = gain[label] - (weight[old] if old >= 0 else 0), _UNREACHED
            is_lone = old >= 0 and not shared[label]
            tied[entry] |= total == best and not is_lone
            if total > best or (total == best and is_lone and new < pair_result[old]):
                best, last = total, label
        gained[entry], dropped[entry] = -1, new
        if last >= 0 and holder[last] < 0:
            gained[entry], dropped[entry] = last, -1
        elif last >= 0:
            dropped[entry] = pair_result[holder[last]]
            held[dropped[entry]] = -1
        while last >= 0:
            pair, old = through[last], holder[last]
            for kind in range(tp_weight.shape[1]):
                change[entry, kind] += tp_weight[pair, kind] - (
                    tp_weight[old, kind] if old >= 0 else 0.0
                )
            left = held[pair_result[pair]]
            holder[last], held[pair_result[pair]] = pair, pair
            last = pair_label[left] if left >= 0 else -1
    return gained, dropped, change, tied


@helper
def _entry(weights: IntTable, rows: Ints, row: int, column: int) -> int:
    """Of the chosen rows, padded with zeros to a square."""
    return weights[rows[row], column] if row < len(rows) and column < weights.shape[1] else 0


@kernel()
def assign_in_order(weights: IntTable, rows: Ints) -> Ints:
    """The column of each of these rows, by a Hungarian method whose order decides Waymo's ties.

    A column past the table's, or of weight 0, means that the row has none.
    """
    size = max(len(rows), weights.shape[1])
    row_price, column_price = np.zeros(size, np.int64), np.zeros(size, np.int64)
    column_of, row_of = np.full(size, -1, np.int64), np.full(size, -1, np.int64)
    tree, queue = np.empty(size + 1, np.int64), np.empty(size, np.int64)
    parent, rest = np.empty(size, np.int64), np.empty(size, np.int64)
    for row in range(len(rows)):
        for column in range(weights.shape[1]):
            row_price[row] = max(row_price[row], weights[rows[row], column])
    for root in range(size):
        for column in range(size):
            rest[column] = column
        tree[0], match_incrementally, scanned, queued, visited, column = root, 1, 0, 0, 0, -1
        while column < 0 or row_of[column] >= 0:
            if scanned < match_incrementally:
                row, left, scanned, kept = tree[scanned], size - queued, scanned + 1, 0
                for place in range(left):
                    other = rest[place]
                    if row_price[row] + column_price[other] == _entry(weights, rows, row, other):
                        queue[queued], parent[other], queued = other, row, queued + 1
                    else:
                        rest[kept], kept = other, kept + 1
            elif visited < queued:
                column, visited = queue[visited], visited + 1
                tree[match_incrementally], match_incrementally = (
                    row_of[column],
                    match_incrementally + 1,
                )
            else:
                slack = -_UNREACHED
                for member in range(match_incrementally):
                    for place in range(size - queued):
                        row, other = tree[member], rest[place]
                        price = row_price[row] + column_price[other]
                        slack = min(slack, price - _entry(weights, rows, row, other))
                for member in range(match_incrementally):
                    row_price[tree[member]] -= slack
                for place in range(visited):
                    column_price[queue[place]] += slack
                scanned = 0
        while column >= 0:
            row = parent[column]
            row_of[column] = row
            column_of[row], column = column, column_of[row]
    return column_of[: len(rows)]


# The columns of a table of pairs for `follow_tracks`.
OBJECT, TRACK, CELL, LOWEST, HIGHEST, WEIGHT, COUNTS = range(7)


@kernel(label_offsets="F+1 -> L", label_object="L", pair_offsets="F+1 -> P", tp_weight="P K")
def follow_tracks(
    label_offsets: Ints,
    label_object: Ints,
    pair_offsets: Ints,
    pairs: IntTable,
    tp_weight: FloatTable,
    objects: int,
    tracks: int,
    cells: int,
    cutoffs: int,
) -> tuple[Array, Array]:
    """Match frame after frame at each cut-off, remembering which track each object has.

    A pair takes part from its LOWEST cut-off to its HIGHEST. Gives the sums of the matches'
    `tp_weight`, and last their mismatches, as [cell, cut-off, K + 1]. For the last cut-off it also
    gives each pair's earlier track: -2 if it is no match, and -1 if it is one without a mismatch.
    """
    sums = np.zeros((cells, cutoffs, tp_weight.shape[1] + 1))
    track_of = np.full((cutoffs, objects), -1, np.int64)
    object_of = np.full((cutoffs, tracks), -1, np.int64)
    earlier, seen = np.empty(len(pairs), np.int64), np.full(objects, -1, np.int64)
    # An object's or a track's place among those left to assign; -2 if it keeps its partner.
    row_of, column_of = np.empty(objects, np.int64), np.empty(tracks, np.int64)
    row, column = np.empty(len(pairs), np.int64), np.empty(len(pairs), np.int64)
    source, weight = np.empty(len(pairs), np.int64), np.empty(len(pairs))
    chosen, matched = np.empty(len(pairs), np.bool_), np.empty(len(pairs), np.bool_)
    for frame in range(len(label_offsets) - 1):
        first, end = pair_offsets[frame], pair_offsets[frame + 1]
        for label in range(label_offsets[frame], label_offsets[frame + 1]):
            seen[label_object[label]] = frame
        for level in range(cutoffs):
            for pair in range(first, end):
                item, track = pairs[pair, OBJECT], pairs[pair, TRACK]
                row_of[item], column_of[track] = -1, -1
            for pair in range(first, end):
                item, track = pairs[pair, OBJECT], pairs[pair, TRACK]
                is_active = pairs[pair, LOWEST] <= level <= pairs[pair, HIGHEST]
                matched[pair], earlier[pair] = is_active and track_of[level, item] == track, -2
                if matched[pair]:
                    row_of[item], column_of[track], earlier[pair] = -2, -2, -1
            size, rows, columns = 0, 0, 0
            for pair in range(first, end):
                item, track = pairs[pair, OBJECT], pairs[pair, TRACK]
                is_active = pairs[pair, LOWEST] <= level <= pairs[pair, HIGHEST]
                if is_active and row_of[item] != -2 and column_of[track] != -2:
                    if row_of[item] < 0:
                        row_of[item], rows = rows, rows + 1
                    if column_of[track] < 0:
                        column_of[track], columns = columns, columns + 1
                    row[size], column[size], source[size] = row_of[item], column_of[track], pair
                    weight[size], size = pairs[pair, WEIGHT] / 1e6, size + 1
            for at in range(size):
                chosen[at] = size == rows == columns
            if size > min(rows, columns):
                assign(row[:size], column[:size], weight[:size], rows, columns, chosen[:size])
            for at in range(size):
                pair = source[at]
                if chosen[at]:
                    before = track_of[level, pairs[pair, OBJECT]]
                    owner = object_of[level, pairs[pair, TRACK]]
                    is_stolen = owner >= 0 and seen[owner] != frame
                    mismatches = int(before >= 0) + int(is_stolen)
                    sums[pairs[pair, CELL], level, -1] += mismatches * pairs[pair, COUNTS]
                    matched[pair] = True
                    earlier[pair] = pairs[pair, TRACK] if is_stolen and before < 0 else before
            for at in range(size):
                if chosen[at]:
                    item, track = pairs[source[at], OBJECT], pairs[source[at], TRACK]
                    if track_of[level, item] >= 0:
                        object_of[level, track_of[level, item]] = -1
                    if object_of[level, track] >= 0:
                        track_of[level, object_of[level, track]] = -1
                    track_of[level, item], object_of[level, track] = track, item
            for pair in range(first, end):
                for kind in range(tp_weight.shape[1] if matched[pair] else 0):
                    sums[pairs[pair, CELL], level, kind] += tp_weight[pair, kind]
    return sums, earlier


@kernel(offsets_a="F+1 -> A", a="A 4", offsets_b="F+1 -> B", b="B 4")
def sight_pairs(
    offsets_a: Ints, a: FloatTable, offsets_b: Ints, b: FloatTable, most: int
) -> tuple[Ints, Ints, Floats, int]:
    """The pairs whose circles on the ground meet once `a` has slid along its line of sight.

    Rows are x, y, z from the sensor, and a radius. The value is the factor that takes the point
    of `a` nearest to that of `b`. The last result is as for `rectangle_pairs`.
    """
    first, second, factor = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    for is_filling in range(2):
        used = 0
        for frame in range(len(offsets_a) - 1):
            limit = used + most
            for i in range(offsets_a[frame], offsets_a[frame + 1]):
                x, y, z = a[i, 0], a[i, 1], a[i, 2]
                square = max(x * x + y * y + z * z, 1e-6)
                for j in range(offsets_b[frame], offsets_b[frame + 1]):
                    slide = (x * b[j, 0] + y * b[j, 1] + z * b[j, 2]) / square
                    dx, dy, reach = slide * x - b[j, 0], slide * y - b[j, 1], a[i, 3] + b[j, 3]
                    if dx * dx + dy * dy < reach * reach:
                        if is_filling:
                            first[used], second[used], factor[used] = i, j, slide
                        used += 1
            if used > limit:
                return first, second, factor, frame
        if not is_filling:
            first, second = np.empty(used, np.int64), np.empty(used, np.int64)
            factor = np.empty(used)
    return first, second, factor, -1
