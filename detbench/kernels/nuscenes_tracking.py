"""CLEAR matching by distance as py-motmetrics does it, at several score thresholds."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Flags, Floats, Ints, IntTable
from detbench.kernels.assignment import assign
from detbench.kernels.boundary import kernel

# The columns that `count_passes` gives.
COUNTS = ("TP", "IDS", "FP", "FN", "frames", "MT", "ML", "FRAG", "found", "first", "longest")
TP, IDS, FP, FN, FRAMES, MT, ML, FRAG, FOUND, FIRST, LONGEST = range(len(COUNTS))


@kernel(
    label_offsets="F+1 -> L",
    label_object="L",
    result_offsets="F+1 -> D",
    track="D",
    score="D",
    pair_offsets="L+1 -> P",
    pair_result="P",
    distance="P",
)
def match_passes(
    label_offsets: Ints,
    label_object: Ints,
    result_offsets: Ints,
    track: Ints,
    score: Floats,
    pair_offsets: Ints,
    pair_result: Ints,
    distance: Floats,
    thresholds: Floats,
    most_pairs_first: int,
) -> tuple[Array, Array]:
    """For each threshold and label, its pair (or -1) and the track that it left (or -1).

    An object keeps the track that it last had, through any gap. The assignment of the rest makes
    as many pairs as it can if `most_pairs_first`, as motmetrics does from 1.2 on.
    """
    shape = (len(thresholds), len(label_object))
    paired, replaced = np.full(shape, -1, np.int64), np.full(shape, -1, np.int64)
    free, column_of = np.empty(len(track), np.bool_), np.empty(len(track), np.int64)
    row, column = np.empty(len(distance), np.int64), np.empty(len(distance), np.int64)
    source, weight = np.empty(len(distance), np.int64), np.empty(len(distance))
    chosen = np.empty(len(distance), np.bool_)
    for level in range(len(thresholds)):
        last = np.full(len(label_object), -1, np.int64)
        for frame in range(len(label_offsets) - 1):
            first, end = label_offsets[frame], label_offsets[frame + 1]
            columns = 0
            for result in range(result_offsets[frame], result_offsets[frame + 1]):
                free[result], column_of[result] = score[result] >= thresholds[level], columns
                columns += free[result]
            for label in range(first, end):
                for result in range(result_offsets[frame], result_offsets[frame + 1]):
                    if track[result] == last[label_object[label]] and free[result]:
                        for pair in range(pair_offsets[label], pair_offsets[label + 1]):
                            if pair_result[pair] == result:
                                paired[level, label], free[result] = pair, False
                        break
            size, farthest = 0, 0.0
            for label in range(first, end):
                for pair in range(pair_offsets[label], pair_offsets[label + 1]):
                    if paired[level, label] < 0 and free[pair_result[pair]]:
                        row[size], column[size] = label - first, column_of[pair_result[pair]]
                        source[size], chosen[size] = pair, False
                        size, farthest = size + 1, max(farthest, distance[pair])
            if not size:
                continue
            # What leaving a label unpaired costs, in metres.
            forbidden = 2 * farthest + 1
            if most_pairs_first:
                forbidden = 2 * min(end - first, columns) * (farthest + 1) + 1
            for at in range(size):
                weight[at] = forbidden - distance[source[at]]
            assign(row[:size], column[:size], weight[:size], end - first, columns, chosen[:size])
            for at in range(size):
                if chosen[at]:
                    label, now = first + row[at], track[pair_result[source[at]]]
                    before = last[label_object[label]]
                    paired[level, label], last[label_object[label]] = source[at], now
                    replaced[level, label] = -1 if before == now else before
    return paired, replaced


@kernel(
    label_offsets="F+1 -> L",
    label_object="L",
    label_counts="L",
    result_offsets="F+1 -> D",
    score="D",
    result_counts="D",
    pair_result="P",
    distance="P",
    thresholds="T",
    paired="T L",
    replaced="T L",
)
def count_passes(
    label_offsets: Ints,
    label_object: Ints,
    label_counts: Flags,
    result_offsets: Ints,
    score: Floats,
    result_counts: Flags,
    pair_result: Ints,
    distance: Floats,
    thresholds: Floats,
    paired: IntTable,
    replaced: IntTable,
) -> tuple[Array, Array]:
    """For each threshold, the `COUNTS` and the sum of the distances.

    "found" is the objects ever paired. Over those, "first" sums the misses before the first
    pairing and "longest" the longest run of misses.
    """
    counts, total = np.zeros((len(thresholds), len(COUNTS)), np.int64), np.zeros(len(thresholds))
    for level in range(len(thresholds)):
        own, taken = counts[level], np.zeros(len(score), np.bool_)
        seen, hits = np.zeros(len(label_object), np.int64), np.zeros(len(label_object), np.int64)
        run, longest = np.zeros(len(label_object), np.int64), np.zeros(len(label_object), np.int64)
        for frame in range(len(label_offsets) - 1):
            used = False
            for label in range(label_offsets[frame], label_offsets[frame + 1]):
                pair, item = paired[level, label], label_object[label]
                if pair >= 0:
                    taken[pair_result[pair]] = True
                if not label_counts[label]:
                    continue
                used, seen[item] = True, seen[item] + 1
                if pair < 0:
                    own[FN], run[item] = own[FN] + 1, run[item] + 1
                    longest[item] = max(longest[item], run[item])
                    continue
                own[TP if replaced[level, label] < 0 else IDS] += 1
                own[FRAG] += hits[item] > 0 and run[item] > 0
                own[FIRST] += 0 if hits[item] else run[item]
                total[level] += distance[pair]
                hits[item], run[item] = hits[item] + 1, 0
            for result in range(result_offsets[frame], result_offsets[frame + 1]):
                if score[result] >= thresholds[level] and result_counts[result] > taken[result]:
                    used, own[FP] = True, own[FP] + 1
            own[FRAMES] += used
        for item in range(len(seen)):
            if seen[item]:
                own[MT] += hits[item] / seen[item] >= 0.8
                own[ML] += hits[item] / seen[item] < 0.2
                own[FOUND] += hits[item] > 0
                own[LONGEST] += longest[item] if hits[item] else 0
    return counts, total
