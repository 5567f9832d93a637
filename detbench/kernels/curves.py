"""Sums over one class's ledger entries, which come in falling score order.

Each row of `weights` counts how often every frame is present: all ones for the score itself,
and a resample for the bootstrap.
"""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import (
    Array,
    Bytes,
    ByteTable,
    FlagTable,
    Floats,
    FloatTable,
    Ints,
    IntTable,
)
from detbench.kernels.boundary import helper, kernel
from detbench.kernels.matching import FALSE, FOUND, RECORDED, TRUE


@helper
def _total(frames: Array, weight: Ints) -> int:
    total = 0
    for frame in frames:
        total += weight[frame]
    return total


@helper
def _area(top: Array, true: Ints, false: Ints, points: int, labels: int) -> float:
    """The area under `top / (true + false)` over recall, each value raised to the best after it."""
    area, best, one = 0.0, 0.0, np.uint64(1)
    # Unsigned indices spare the hot loop numba's test for negative ones.
    point = np.uint64(points)
    while point:
        point -= one
        best = max(best, top[point] / max(true[point] + false[point], 1))
        area += best * (true[point] - (true[point - one] if point else 0))
    return area / labels if labels else 0.0


@helper
def slot_ranks(scores: int, labels: int, recall_steps: int, repeats: int) -> Ints:
    """Which of pass 1's scores, counted from 1, are the cut-offs of the slots. KITTI has 41.

    With `repeats` a score fills every slot that its recall is nearest to, in the very arithmetic of
    the kits that do so.
    """
    ranks = np.empty(recall_steps + 1, np.int64)
    target, rank, filled = 0.0, 0, 0
    while rank < scores and filled < len(ranks):
        # Ranks well below the target are certain to be skipped.
        rank = min(max(rank + 1, int(target * labels) - 2), scores)
        while rank < scores and (
            (rank + 1) / labels + rank / labels < 2 * target
            if repeats
            else (rank + 1) / labels - target < target - rank / labels
        ):
            rank += 1
        reach = min(rank + 1, scores) / labels + rank / labels + 1e-6
        is_due = True
        while is_due and filled < len(ranks):
            ranks[filled] = rank
            filled += 1
            target += 1 / recall_steps
            is_due = repeats != 0 and reach > 2 * target
    return ranks[:filled]


@helper
def raise_to_best_after(slots: Floats) -> None:
    best = 0.0
    for slot in range(len(slots) - 1, -1, -1):
        if not np.isnan(slots[slot]):
            best = max(best, slots[slot])
            slots[slot] = best


@helper
def _sample_kitti(
    slots: Floats, top: Array, true: Ints, false: Ints, recorded: Ints, ranks: Ints
) -> None:
    """Fill the slots that have a rank. `recorded` counts the scores of pass 1 up to each point."""
    point = 0
    for slot in range(len(ranks)):
        while recorded[point] < ranks[slot]:
            point += 1
        total = true[point] + false[point]
        slots[slot] = top[point] / total if total else np.nan
    raise_to_best_after(slots[: len(ranks)])


@kernel(frame="E", steps="E V", label_frame="L", counted="L V", score="E", similarity="E S")
def kitti_curves(
    frame: Ints,
    score: Floats,
    steps: ByteTable,
    similarity: FloatTable,
    label_frame: Ints,
    counted: FlagTable,
    weights: IntTable,
    recall_steps: int,
    repeats: int,
) -> Array:
    """[resample, curve, slots + area + labels], with one slot more than there are recall steps.

    The curves are precision for each variant, then orientation for each column of `similarity`,
    which belong to the first variants.
    """
    entries, variants = steps.shape
    curves = np.zeros((len(weights), variants + similarity.shape[1], recall_steps + 3))
    kept_frame, kept_step = np.empty(entries, np.uint32), np.empty(entries, np.uint8)
    kept_similarity, ends_point = np.zeros(entries), np.zeros(entries + 1, np.uint8)
    true, false = np.empty(entries + 1, np.int64), np.empty(entries + 1, np.int64)
    recorded, agreed = np.empty(entries + 1, np.int64), np.empty(entries + 1)
    for variant in range(variants):
        label_frames = label_frame[counted[:, variant]].astype(np.uint32)
        oriented = variant < similarity.shape[1]
        # A point is the end of a run of equal scores in which a curve can rise.
        kept, rises = 0, False
        for entry in range(entries):
            step, change = steps[entry, variant], similarity[entry, variant] if oriented else 0.0
            if step or change:
                kept_frame[kept], kept_step[kept] = frame[entry], step
                kept_similarity[kept], ends_point[kept] = change, 0
                kept += 1
                rises = rises or change != 0 or (step & (TRUE | RECORDED)) != 0
            if rises and (entry + 1 == entries or score[entry + 1] != score[entry]):
                ends_point[kept - 1], rises = 1, False
        for resample in range(len(weights)):
            weight = weights[resample]
            points, sum_true, sum_false, sum_recorded, sum_agreed = 0, 0, 0, 0, 0.0
            for index in range(np.uint64(kept)):
                times, step = weight[kept_frame[index]], kept_step[index]
                sum_true += times * (step & TRUE)
                sum_false += times * ((step & FALSE) != 0)
                sum_recorded += times * ((step & RECORDED) != 0)
                at = np.uint64(points)
                true[at], false[at], recorded[at] = sum_true, sum_false, sum_recorded
                if oriented:
                    sum_agreed += times * kept_similarity[index]
                    agreed[at] = sum_agreed
                points += ends_point[index]
            labels = _total(label_frames, weight)
            curve = curves[resample, variant]
            ranks = slot_ranks(recorded[points - 1] if points else 0, labels, recall_steps, repeats)
            _sample_kitti(curve, true, true, false, recorded, ranks)
            curve[-2], curve[-1] = _area(true, true, false, points, labels), labels
            if oriented:
                curve = curves[resample, variants + variant]
                _sample_kitti(curve, agreed, true, false, recorded, ranks)
                curve[-2], curve[-1] = _area(agreed, true, false, points, labels), labels
    return curves


@kernel(frame="E", steps="E V", label_frame="L", counted="L V")
def ranked_curves(
    frame: Ints,
    steps: ByteTable,
    label_frame: Ints,
    counted: FlagTable,
    weights: IntTable,
    levels: Floats,
    epsilon: float,
) -> Array:
    """[resample, variant, precision at each recall level + area + recall], for COCO and VOC.

    Every entry is a point of the curve, tied or not. With no labels, all is NaN.
    """
    entries, variants = steps.shape
    curves = np.zeros((len(weights), variants, len(levels) + 2))
    kept_frame, kept_true = np.empty(entries + 1, np.uint32), np.empty(entries + 1, np.uint8)
    true, false = np.empty(entries + 1, np.int64), np.empty(entries + 1, np.int64)
    for variant in range(variants):
        label_frames = label_frame[counted[:, variant]].astype(np.uint32)
        kept = 0
        for entry in range(entries):
            step = steps[entry, variant]
            kept_frame[np.uint64(kept)], kept_true[np.uint64(kept)] = frame[entry], step & TRUE
            kept += step != 0
        for resample in range(len(weights)):
            weight, curve = weights[resample], curves[resample, variant]
            labels = _total(label_frames, weight)
            if labels == 0:
                for column in range(len(curve)):
                    curve[column] = np.nan
                continue
            points, sum_true, sum_all = 0, 0, 0
            for index in range(kept):
                times = weight[kept_frame[index]]
                sum_all += times
                if kept_true[index]:
                    sum_true += times
                    true[points], false[points] = sum_true, sum_all - sum_true
                    points += 1
            best, point = 0.0, points - 1
            for level in range(len(levels) - 1, -1, -1):
                while point >= 0 and true[point] / labels >= levels[level]:
                    if true[point]:
                        best = max(best, true[point] / ((false[point] + true[point]) + epsilon))
                    point -= 1
                curve[level] = best
            curve[-2], curve[-1] = _area(true, true, false, points, labels), sum_true / labels
    return curves


@kernel(score="E", steps="E")
def running_totals(score: Floats, steps: Bytes, similarity: Floats) -> FloatTable:
    """Rows of cut-off, true, false, found and similarity, with a column for each distinct score."""
    totals = np.empty((5, len(score)))
    points, true, false, found, agreed, changed = 0, 0, 0, 0, 0.0, False
    for entry in range(len(score)):
        step, change = steps[entry], similarity[entry] if len(similarity) else 0.0
        true += (step & TRUE) != 0
        false += (step & FALSE) != 0
        found += (step & FOUND) != 0
        agreed += change
        changed = changed or step != 0 or change != 0
        if changed and (entry + 1 == len(score) or score[entry + 1] != score[entry]):
            totals[0, points], totals[1, points], totals[2, points] = score[entry], true, false
            totals[3, points], totals[4, points] = found, agreed
            points, changed = points + 1, False
    return totals[:, :points]
