"""The detection matchers. Each meets the detections in falling score order and records a step.

A step says what changes when the score cut-off reaches that detection. Entry `e` of `order` is a
detection `d`, whose overlaps are `pair_offsets[d]` to `pair_offsets[d + 1]`, by ascending label.
"""

from __future__ import annotations

import math

import numpy as np

from detbench.base.arrays import Array, ByteTable, Flags, FlagTable, Floats, FloatTable, Ints
from detbench.kernels.boundary import inlined, kernel

# A step (a ledger's `outcome_bits`) adds a tp, an fp, a label found, or a KITTI recall threshold.
TRUE, FALSE, FOUND, RECORDED = 1, 2, 4, 8
HIT = TRUE | FOUND

# The roles of KITTI labels and results.
IRRELEVANT, COUNTED, ABSORBING = 0, 1, 2
NORMAL, SMALL = 1, 2
LOWEST_KITTI_SCORE = -1e7


@kernel(
    order="E",
    score="D",
    pair_offsets="D+1 -> P",
    pair_label="P",
    pair_overlap="P",
    label_roles="L V",
    entry_roles="E V",
    forgiven="E",
    label_alpha="L",
)
def match_kitti(
    order: Ints,
    score: Floats,
    pair_offsets: Ints,
    pair_label: Ints,
    pair_overlap: Floats,
    threshold: float,
    label_roles: ByteTable,
    entry_roles: ByteTable,
    forgiven: Flags,
    label_alpha: Floats,
    alpha: Floats,
) -> tuple[ByteTable, Array, FloatTable]:
    """Steps, the label that each step finds, and the change in orientation similarity, by level.

    The devkit matches afresh at each cut-off: labels choose in file order. One more detection
    changes that matching along a single chain. The first label that prefers it takes it and frees
    its old choice for the labels after it, and so on, so following the chain is a full re-match.
    With no angles in `alpha` the similarity stays 0.
    """
    labels, levels = label_roles.shape
    steps = np.zeros((len(order), levels), np.uint8)
    matched_gt = np.full((len(order), levels), -1, np.int32)
    similarity = np.zeros((len(order), levels))
    for level in range(levels):
        taken_in_pass_1 = np.zeros(labels, np.bool_)
        held = np.full(labels, -1, np.int64)
        held_merit, held_similarity = np.zeros(labels), np.zeros(labels)
        for entry in range(len(order)):
            if entry_roles[entry, level] == IRRELEVANT:
                continue
            step, detection = 0, order[entry]
            # Pass 1: labels taking the best score is the same as scores taking the first label.
            if score[detection] > LOWEST_KITTI_SCORE:
                for pair in range(pair_offsets[detection], pair_offsets[detection + 1]):
                    label = pair_label[pair]
                    role = label_roles[label, level]
                    if pair_overlap[pair] > threshold and role and not taken_in_pass_1[label]:
                        taken_in_pass_1[label] = True
                        if role == COUNTED and entry_roles[entry, level] == NORMAL:
                            step = RECORDED
                        break
            free, passed = entry, -1
            while free >= 0:
                detection, normal = order[free], entry_roles[free, level] == NORMAL
                taker, merit = -1, 0.0
                for pair in range(pair_offsets[detection], pair_offsets[detection + 1]):
                    label = pair_label[pair]
                    close = pair_overlap[pair] > threshold
                    if label <= passed or not close or not label_roles[label, level]:
                        continue
                    # Small results are a last resort, and all equally good.
                    merit = pair_overlap[pair] if normal else 0.0
                    if (
                        held[label] < 0
                        or merit > held_merit[label]
                        or (merit == held_merit[label] and detection < order[held[label]])
                    ):
                        taker = label
                        break
                if taker < 0:
                    if normal and not forgiven[free]:
                        step |= FALSE
                    break
                if label_roles[taker, level] == COUNTED:
                    if held[taker] < 0:
                        step |= FOUND
                    if normal and held_merit[taker] == 0:
                        step |= TRUE
                    if (step & HIT) and matched_gt[entry, level] < 0:
                        matched_gt[entry, level] = taker
                    if normal and len(alpha):
                        agreement = (1 + math.cos(label_alpha[taker] - alpha[detection])) / 2
                        similarity[entry, level] += agreement - held_similarity[taker]
                        held_similarity[taker] = agreement
                held_merit[taker], passed = merit, taker
                free, held[taker] = held[taker], free
            steps[entry, level] = step
    return steps, matched_gt, similarity


@kernel(group="E", frame="E")
def rank_in_frame(group: Ints, frame: Ints, frames: int) -> Ints:
    """How many earlier entries share each entry's group and frame. Groups are contiguous."""
    rank = np.empty(len(frame), np.int64)
    seen, seen_group = np.zeros(frames, np.int64), np.full(frames, -1, np.int64)
    for entry in range(len(frame)):
        at = frame[entry]
        if seen_group[at] != group[entry]:
            seen_group[at], seen[at] = group[entry], 0
        rank[entry] = seen[at]
        seen[at] += 1
    return rank


@inlined
def _fill_as_unmatched(steps: ByteTable, order: Ints, inside: FlagTable, levels: int) -> None:
    for entry in range(np.uint64(len(order))):
        for size in range(inside.shape[1]):
            step = FALSE * inside[np.uint64(order[entry]), np.uint64(size)]
            for level in range(levels):
                steps[entry, np.uint64(size * levels + level)] = step


@inlined
def _take_if_free(
    steps: ByteTable,
    entry: int,
    label: int,
    is_crowd: bool,
    counted: FlagTable,
    taken: FlagTable,
    levels: int,
    reached: int,
) -> None:
    """Nearly every detection that is close to a label is close to only one, and has no choice."""
    row, own = np.uint64(entry), np.uint64(label)
    for size in range(counted.shape[1]):
        step = HIT * counted[own, size]
        for column in range(np.uint64(size * levels), np.uint64(size * levels + reached)):
            steps[row, column] = steps[row, column] if taken[own, column] else step
            taken[own, column] = not is_crowd


@kernel(
    pair_offsets="D+1 -> P",
    pair_label="P",
    pair_overlap="P",
    crowd="L",
    counted="L S",
    inside="D S",
)
def match_coco(
    order: Ints,
    pair_offsets: Ints,
    pair_label: Ints,
    pair_overlap: Floats,
    thresholds: Floats,
    crowd: Flags,
    counted: FlagTable,
    inside: FlagTable,
    recorded: int,
) -> tuple[ByteTable, Array]:
    """Steps by size range and threshold, and the label taken in the first `recorded` of those.

    `counted` and `inside` say, by size range, which labels and detections belong to it.
    """
    ranges, levels, least = counted.shape[1], len(thresholds), np.minimum(thresholds, 1 - 1e-10)
    steps = np.empty((len(order), ranges * levels), np.uint8)
    matched_gt = np.full((len(order), recorded), -1, np.int32)
    taken = np.zeros((len(crowd), ranges * levels), np.bool_)
    _fill_as_unmatched(steps, order, inside, levels)
    for entry in range(len(order)):
        start, end = pair_offsets[order[entry]], pair_offsets[order[entry] + 1]
        if start == end:
            continue
        closest, reached = 0.0, 0
        for pair in range(start, end):
            closest = max(closest, pair_overlap[pair])
        while reached < levels and closest >= least[reached]:
            reached += 1
        if reached and end == start + 1:
            label = pair_label[start]
            for column in range(recorded):
                if column % levels < reached and not taken[label, column]:
                    matched_gt[entry, column] = label
            _take_if_free(steps, entry, label, crowd[label], counted, taken, levels, reached)
            continue
        for size in range(ranges):
            for level in range(reached):
                best, best_overlap, best_counts = -1, least[level], False
                column = size * levels + level
                for pair in range(start, end):
                    label, overlap = pair_label[pair], pair_overlap[pair]
                    if overlap < least[level] or taken[label, column]:
                        continue
                    counts = counted[label, size]
                    if counts > best_counts or (counts == best_counts and overlap >= best_overlap):
                        best, best_overlap, best_counts = label, overlap, counts
                if best >= 0:
                    taken[best, column] = not crowd[best]
                    steps[entry, column] = HIT if best_counts else 0
                    if column < recorded:
                        matched_gt[entry, column] = best
    return steps, matched_gt


@kernel(pair_offsets="D+1 -> P", pair_label="P", pair_overlap="P", inside="D")
def match_voc(
    order: Ints,
    pair_offsets: Ints,
    pair_label: Ints,
    pair_overlap: Floats,
    threshold: float,
    counted: Flags,  # the labels that must be found
    inside: Flags,  # the detections that are false positives if they match nothing
) -> tuple[ByteTable, Array]:
    """Each detection's step and matched label. It tries its best label only, taken or not."""
    steps = np.zeros((len(order), 1), np.uint8)
    matched_gt = np.full((len(order), 1), -1, np.int32)
    taken = np.zeros(len(counted), np.bool_)
    for entry in range(len(order)):
        detection = order[entry]
        best, best_overlap = -1, 0.0
        for pair in range(pair_offsets[detection], pair_offsets[detection + 1]):
            if pair_overlap[pair] > best_overlap:
                best, best_overlap = pair_label[pair], pair_overlap[pair]
        if best < 0 or best_overlap < threshold or taken[best]:
            steps[entry, 0] = FALSE if inside[detection] else 0
        elif counted[best]:
            taken[best] = True
            steps[entry, 0], matched_gt[entry, 0] = HIT, best
    return steps, matched_gt
