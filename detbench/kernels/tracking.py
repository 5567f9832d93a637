"""The parts of the tracking metrics that carry state from frame to frame, or from pair to pair."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Flags, Floats, Ints
from detbench.kernels.assignment import assign
from detbench.kernels.boundary import kernel

CARRY_OVER_BONUS = 1000.0


@kernel(
    pair_offsets="F+1 -> P",
    row="P",
    column="P",
    rows="F",
    columns="F",
    similarity="P",
    pair_object="P",
    pair_track="P",
)
def match_clear(
    pair_offsets: Ints,
    row: Ints,
    column: Ints,
    similarity: Floats,
    rows: Ints,
    columns: Ints,
    pair_object: Ints,
    pair_track: Ints,
    objects: int,
) -> tuple[Flags, Ints, int]:
    """The matched pairs, the track that each one replaced (or -1), and how many runs began."""
    chosen, replaced = np.zeros(len(row), np.bool_), np.full(len(row), -1, np.int64)
    last_track, last_step = np.full(objects, -1, np.int64), np.full(objects, -2, np.int64)
    weight = np.empty(len(row))
    step, runs = 0, 0
    for frame in range(len(rows)):
        # A frame with an empty side does not count as a step, so matches carry across it.
        if rows[frame] == 0 or columns[frame] == 0:
            continue
        start, end = pair_offsets[frame], pair_offsets[frame + 1]
        for pair in range(start, end):
            item = pair_object[pair]
            carried = last_step[item] == step - 1 and last_track[item] == pair_track[pair]
            weight[pair] = CARRY_OVER_BONUS * carried + similarity[pair]
        here = slice(start, end)
        assign(row[here], column[here], weight[here], rows[frame], columns[frame], chosen[here])
        for pair in range(start, end):
            if chosen[pair]:
                item = pair_object[pair]
                if last_track[item] != pair_track[pair]:
                    replaced[pair] = last_track[item]
                runs += last_step[item] != step - 1
                last_track[item], last_step[item] = pair_track[pair], step
        step += 1
    return chosen, replaced, runs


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
    """py-motmetrics' matching: for each threshold and label, its pair and the track it left, or -1.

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
            # What leaving a label unpaired costs.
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


@kernel(rows_by_object="R", row_object="R", pair_offsets="R+1 -> P", pair_track="P")
def number_links(
    rows_by_object: Ints, row_object: Ints, pair_offsets: Ints, pair_track: Ints, tracks: int
) -> tuple[Ints, Ints, Ints]:
    """Number the (object, track) links that occur, by object: each pair's link, and their ends."""
    link = np.empty(len(pair_track), np.int64)
    link_object, link_track = np.empty_like(link), np.empty_like(link)
    latest = np.full(tracks, -1, np.int64)
    links = 0
    for row in rows_by_object:
        for pair in range(pair_offsets[row], pair_offsets[row + 1]):
            track = pair_track[pair]
            if latest[track] < 0 or link_object[latest[track]] != row_object[row]:
                link_object[links], link_track[links] = row_object[row], track
                latest[track] = links
                links += 1
            link[pair] = latest[track]
    return link, link_object[:links], link_track[:links]


@kernel(offsets="O+1 -> N", track="N", ignored="N")
def follow_labels(offsets: Ints, track: Ints, ignored: Flags) -> tuple[Ints, int, Floats]:
    """AB3DMOT's walk along each labelled object, given its matched track (or -1) frame by frame.

    Returns the track that each switch left (or -1), the fragmentations, and the share of each
    object that was tracked, which is NaN for one that is ignored throughout.
    """
    replaced = np.full(len(track), -1, np.int64)
    share = np.full(len(offsets) - 1, np.nan)
    fragments = 0
    for item in range(len(offsets) - 1):
        start, end = offsets[item], offsets[item + 1]
        last = track[start]
        tracked, counted = int(last >= 0), int(not ignored[start])
        for at in range(start + 1, end):
            counted += not ignored[at]
            if ignored[at]:
                last = -1
            elif track[at] >= 0:
                if last >= 0 and track[at - 1] >= 0 and track[at] != last:
                    replaced[at] = last
                goes_on = at + 1 == end or (last >= 0 and track[at + 1] >= 0)
                fragments += track[at] != track[at - 1] and goes_on
                tracked, last = tracked + 1, track[at]
        if counted:
            share[item] = tracked / counted
    return replaced, fragments, share
