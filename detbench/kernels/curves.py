"""Sums over one class's ledger entries, which come in falling score order.

Each row of `weights` counts how often every frame is present: all ones for the score itself,
and a resample for the bootstrap.
"""

from __future__ import annotations

import math

import numpy as np

from detbench.base.arrays import (
    Array,
    Bytes,
    ByteTable,
    FlagTable,
    Floats,
    FloatTable,
    Int32Table,
    Ints,
    IntTable,
)
from detbench.kernels.boundary import helper, inlined, kernel
from detbench.kernels.matching import FALSE, FOUND, RECORDED, TRUE

_POINT, _PEAK = 1, 2
_NEVER = 2**31 - 1
_DOUBT = 1e-3  # of a rank: far above the rounding of any count that fits in 32 bits
_LANES = 16  # resamples that are tested at once


@helper
def _total(frames: Array, weight: Ints) -> int:
    total = 0
    for frame in frames:
        total += weight[frame]
    return total


@helper
def _area(true: Ints, false: Ints, points: int, labels: int) -> float:
    """The area under precision over recall, with each value raised to the best after it."""
    area, best, one = 0.0, 0.0, np.uint64(1)
    # Unsigned indices spare the hot loop numba's test for negative ones.
    point = np.uint64(points)
    while point:
        point -= one
        best = max(best, true[point] / max(true[point] + false[point], 1))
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
        # The rank nearest to the target. Only near halfway do the devkit's roundings decide.
        halfway = target * labels - 0.5
        rank = min(max(rank + 1, math.ceil(halfway - _DOUBT)), scores)
        while (
            rank < scores
            and rank < halfway + _DOUBT
            and (
                (rank + 1) / labels + rank / labels < 2 * target
                if repeats
                else (rank + 1) / labels - target < target - rank / labels
            )
        ):
            rank += 1
        reach = min(rank + 1, scores) / labels + rank / labels + 1e-6 if repeats else 0.0
        is_due = True
        while is_due and filled < len(ranks):
            ranks[filled] = rank
            filled += 1
            target += 1 / recall_steps
            is_due = reach > 2 * target
    return ranks[:filled]


@helper
def raise_to_best_after(slots: Floats) -> None:
    best = 0.0
    for slot in range(len(slots) - 1, -1, -1):
        if not np.isnan(slots[slot]):
            best = max(best, slots[slot])
            slots[slot] = best


@inlined
def _add_row(sums: Array, table: Array, row: int) -> None:
    for resample in range(len(sums)):
        sums[resample] += table[row, resample]


@inlined
def _set_row(table: Array, row: int, values: Array) -> None:
    for resample in range(len(values)):
        table[row, resample] = values[resample]


@inlined
def _share(part: float, total: int) -> float:
    return part / total if total else np.nan


@inlined
def _any_reached(values: Array, marks: Array, first: int) -> bool:
    reached = False
    for lane in range(_LANES):
        reached |= values[np.uint64(first + lane)] >= marks[np.uint64(first + lane)]
    return reached


@helper
def _points(score: Floats, steps: Array, similarity: Array) -> Bytes:
    """The entries that end a point, which is a run of equal scores in which a curve can rise.

    Precision rises until a false positive comes, so only a point before one can be a `_PEAK`.
    """
    ends, last, rises = np.zeros(len(score), np.uint8), -1, False
    for entry in range(len(score)):
        if steps[entry] & FALSE and last >= 0:
            ends[last] = _PEAK
        rises |= (steps[entry] & (TRUE | RECORDED)) != 0
        rises |= len(similarity) > 0 and similarity[entry] != 0
        if rises and (entry + 1 == len(score) or score[entry + 1] != score[entry]):
            ends[entry], last, rises = _POINT, entry, False
    if last >= 0:
        ends[last] = _PEAK
    return ends


@helper
def _areas(top: Array, true: Array, false: Array, points: int) -> Floats:
    """For each resample, the `_area` under `top / (true + false)`, times the number of labels."""
    area, best = np.zeros(true.shape[1]), np.zeros(true.shape[1])
    for falling in range(points):
        point, before = np.uint64(points - falling), np.uint64(points - falling - 1)
        for resample in range(len(area)):
            total = np.int32(true[point, resample] + false[point, resample])
            value = top[point, resample] / (float(total) if total else 1.0)
            best[resample] = value if value > best[resample] else best[resample]
            gained = np.int32(true[point, resample] - true[before, resample])
            area[resample] += best[resample] * float(gained)
    return area


@inlined
def _weighted(sums: Array, by_frame: Array, frame: Ints, flags: Array, bit: int) -> None:
    """Add the weights of the rows whose flags have this bit."""
    for row in range(len(frame)):
        if flags[row] & bit:
            _add_row(sums, by_frame, frame[row])


@helper
def _slot_table(scores: Array, labels: Array, recall_steps: int, repeats: int) -> Array:
    """The `slot_ranks` as [slot, resample], and then `_NEVER`. The width is a whole of `_LANES`."""
    ranks = np.full((recall_steps + 2, -(-len(labels) // _LANES) * _LANES), _NEVER, np.int32)
    for resample in range(len(labels)):
        own = slot_ranks(int(scores[resample]), int(labels[resample]), recall_steps, repeats)
        for slot in range(len(own)):
            ranks[slot, resample] = own[slot]
    return ranks


@helper
def _descend(
    by_frame: Array,
    entries: tuple[Ints, Array, Floats, Bytes],
    least: int,
    ranks: Array,
    at_points: tuple[Array, Array, Array],
    slots: tuple[Array, Array],
) -> tuple[int, Ints]:
    """Add up one variant's entries. Returns the number of points, and of each resample's slots.

    entries: their frames, steps, changes in similarity if any, and `_points`.
    at_points: takes the sums of tp, fp and similarity at the points from the kind `least` up.
    slots: take precision and orientation, as [resample, slot].
    """
    (frame, step, change, ends), resamples = entries, by_frame.shape[1]
    true, false = np.zeros(resamples, np.int32), np.zeros(resamples, np.int32)
    agreed, filled, points = np.zeros(resamples), np.zeros(resamples, np.int64), 0
    due, recorded = ranks[0].copy(), np.zeros(ranks.shape[1], np.int32)
    own_recorded = recorded[:resamples]
    for entry in range(len(frame)):
        if step[entry] & TRUE:
            _add_row(true, by_frame, frame[entry])
        if step[entry] & FALSE:
            _add_row(false, by_frame, frame[entry])
        if step[entry] & RECORDED:
            _add_row(own_recorded, by_frame, frame[entry])
        if len(change) and change[entry]:
            place, agreement = np.uint64(frame[entry]), change[entry]
            for resample in range(resamples):
                agreed[resample] += float(by_frame[place, resample]) * agreement
        if ends[entry] >= least:
            points += 1
            _set_row(at_points[0], points, true)
            _set_row(at_points[1], points, false)
            if len(change):
                _set_row(at_points[2], points, agreed)
        for first in range(0, resamples if ends[entry] else 0, _LANES):
            if not _any_reached(recorded, due, first):
                continue
            for resample in range(first, first + _LANES):
                while recorded[resample] >= due[resample]:
                    slot, total = filled[resample], true[resample] + false[resample]
                    slots[0][resample, slot] = _share(true[resample], total)
                    if len(change):
                        slots[1][resample, slot] = _share(agreed[resample], total)
                    filled[resample], due[resample] = slot + 1, ranks[slot + 1, resample]
    return points, filled


@kernel(frame="E", steps="E V", label_frame="L", counted="L V", score="E", similarity="E S")
def kitti_curves(
    frame: Ints,
    score: Floats,
    steps: ByteTable,
    similarity: FloatTable,
    label_frame: Ints,
    counted: FlagTable,
    by_frame: Int32Table,
    recall_steps: int,
    repeats: int,
) -> Array:
    """[resample, curve, slots + area + labels], with one slot more than there are recall steps.

    The curves are precision for each variant, then orientation for each column of `similarity`,
    which belong to the first variants. `by_frame` has the weights as [frame, resample]: with the
    resamples as the innermost axis of every sum, the processor works on several at once.
    """
    (entries, variants), resamples = steps.shape, by_frame.shape[1]
    curves = np.zeros((variants + similarity.shape[1], resamples, recall_steps + 3))
    # The sums at the points that the area needs, after a row of zeros.
    shape = entries + 1, resamples
    true, false, agreed = np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape)
    true[0] = 0
    for variant in range(variants):
        step, oriented = steps[:, variant].copy(), variant < similarity.shape[1]
        change = similarity[:, variant].copy() if oriented else np.zeros(0)
        labels, scores = np.zeros(resamples, np.int32), np.zeros(resamples, np.int32)
        _weighted(labels, by_frame, label_frame, counted[:, variant], 1)
        _weighted(scores, by_frame, frame, step, RECORDED)
        # Orientation may peak anywhere. The score itself adds every point, as a cluster does.
        least = _POINT if oriented or resamples == 1 else _PEAK
        slots = curves[variant], curves[variant + variants * oriented]
        points, filled = _descend(
            by_frame,
            (frame, step, change, _points(score, step, change)),
            least,
            _slot_table(scores, labels, recall_steps, repeats),
            (true, false, agreed),
            slots,
        )
        for kind in range(1 + oriented):
            area = (
                _areas(agreed, true, false, points) if kind else _areas(true, true, false, points)
            )
            for resample in range(resamples):
                curve, size = slots[kind][resample], labels[resample]
                raise_to_best_after(curve[: filled[resample]])
                curve[-2], curve[-1] = area[resample] / size if size else 0.0, size
    return curves.transpose(1, 0, 2)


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
            curve[-2], curve[-1] = _area(true, false, points, labels), sum_true / labels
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
