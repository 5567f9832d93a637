"""Waymo's detection matching, as what each result changes when the score cut-off reaches it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, distinct, group_offsets
from detbench.benchmarks.waymo import breakdowns
from detbench.benchmarks.waymo.breakdowns import FIRST_CAMERA, PARTITIONS, TYPES, Near
from detbench.data.batch import Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.kernels.matching import FALSE, FOUND, TRUE
from detbench.kernels.waymo_curves import REWEIGHED
from detbench.kernels.waymo_matching import assign_in_order, grow_matching

# A matching's counts: hits, false results, and hits on labels of level 1.
COUNTERS = 3
_ROW_BITS = (1 << 31) - 1
_FEW_POINTS, _FORGIVING_IOU = 5, 0.01


class TieCorrection(NamedTuple):
    """The change that the official order of breaking ties makes to the counts, at one result."""

    result: int
    cell: int
    counters: Array


class Matched(NamedTuple):
    """The matches by row. `results` has the entries' columns, and `counted` is by label."""

    results: Columns
    counted: Array
    tie_corrections: list[TieCorrection]


def with_single_scores(results: Boxes) -> Boxes:
    """The results with scores rounded to float32, as those in Waymo's files are."""
    if "score" not in results:
        return results
    most = float(np.finfo(np.float32).max)
    single = results["score"].clip(-most, most).astype(np.float32)
    is_single = (single == results["score"]).all()
    return results if is_single else results.with_columns(score=single.astype(np.float64))


def ranked(rows: Ints, kind: Array | int, score: Floats) -> Ints:
    """These rows by type, falling float32 score from 0 up, and row.

    All three fit one word, and NumPy sorts words ten times as fast as it ranks floats.
    """
    falling = _ROW_BITS - (score[rows].astype(np.float32).view(np.int32) & _ROW_BITS)
    words = (np.asarray(kind, np.int64) - 2 << 31 | falling) << 31 | rows
    words.sort()
    return np.asarray(words & _ROW_BITS)


def kept_labels(gt: Boxes, camera_only: bool) -> Flags:
    """The labels that are not deleted. Others absorb nothing. Without point counts, all stay."""
    kept: Flags = (gt["points"] > 0) | ("points" not in gt)
    return kept & (gt["camera"] > 0) if camera_only else kept


def _is_easy(gt: Boxes) -> Flags:
    level, many = gt["level"], (gt["points"] > _FEW_POINTS) | ("points" not in gt)
    easy: Flags = (level == 1) | ((level != 2) & many)
    return easy


def _heading_accuracy(first_yaw: Floats, second_yaw: Floats) -> Array:
    first, second = (
        ((np.pi / 2 - yaw) % (2 * np.pi) - np.pi).astype(np.float32)
        for yaw in (first_yaw, second_yaw)
    )
    apart = np.abs(first - second).astype(np.float64)
    apart = np.where(apart > np.pi, (2 * np.pi - apart).astype(np.float32), apart)
    return np.asarray((1 - apart / np.pi).clip(0, 1), np.float32)


def _beside_foreign(near: Near, foreign: Flags, results: int) -> Flags:
    """Results whose best overlap in the cell, the last of equals, is with a foreign label."""
    first, second, value = near.pairs.where(near.pairs.value.astype(float) >= _FORGIVING_IOU)
    order = np.lexsort((value, first))
    best = order[np.diff(first[order], append=-1) != 0]
    forgiven = np.zeros(results, bool)
    forgiven[first[best]] = foreign[second[best]]
    return forgiven


class _Problem(NamedTuple):
    """One partition of some frames. A group is a type and cell, or negative for a box outside.

    counted, easy: the labels that count, and those of them at level 1.
    alarm: the results that are false if they stay unmatched.
    """

    paired: Paired
    close: Pairs
    weights: Ints
    tp_weight: Array  # of each close pair
    result_group: Ints
    label_group: Ints
    cutoff: Ints
    counted: Flags
    easy: Flags
    alarm: Flags

    def match_incrementally(self) -> tuple[Ints, Flags, Array, Ints]:
        """Each result's gained label, whether one turns false, and the change in weight.

        Last come the results at which a tie was met.
        """
        size, (first, second, _) = len(self.paired.results), self.close
        offsets = group_offsets(first, size)
        order = ranked(np.flatnonzero(np.diff(offsets)), 0, self.paired.results["score"])
        pairs = offsets, first, second, self.weights, self.tp_weight
        label, dropped, change, tied = grow_matching(order, *pairs, len(self.paired.gt))
        gained, fp = np.full(size, -1), self.alarm.copy()
        tp_weight = np.zeros((size, self.tp_weight.shape[1]))
        gained[order], fp[order] = label, (dropped >= 0) & self.alarm[dropped]
        tp_weight[order] = change
        return gained, fp, tp_weight, order[tied]

    def in_official_order(self, frame: int, group: int) -> tuple[Ints, Array]:
        """A group's results, and its counts and weights at each of their cut-offs, falling.

        Which of equal matchings wins depends on every box of the group, so all take part.
        """
        sides = (self.paired.results, self.result_group), (self.paired.gt, self.label_group)
        rows, labels = (
            start + np.flatnonzero(groups[start:end] == group)
            for boxes, groups in sides
            for start, end in [boxes.offsets[frame : frame + 2]]
        )
        first, second, _ = self.close
        pairs = np.arange(*np.searchsorted(first, [rows[0], rows[-1] + 1]))
        pairs = pairs[self.result_group[first[pairs]] == group]
        places = np.searchsorted(rows, first[pairs]), np.searchsorted(labels, second[pairs])
        weights, totals = np.zeros((len(rows), len(labels)), np.int64), []
        weights[places] = self.weights[pairs]
        for cutoff in distinct(self.cutoff[rows])[::-1]:
            active, column = np.flatnonzero(self.cutoff[rows] >= cutoff), np.full(len(rows), -1)
            column[active] = assign_in_order(weights, active)
            made = pairs[column[places[0]] == places[1]]
            fp = self.alarm[rows[active]].sum() - self.alarm[first[made]].sum()
            counters = self.counted[second[made]].sum(), fp, self.easy[second[made]].sum()
            totals.append([*counters, *self.tp_weight[made].sum(axis=0)])
        return rows, np.array(totals)


def _amended(problem: _Problem, tied: Ints, changes: Sequence[Array]) -> list[TieCorrection]:
    """Set right the groups that met a tie. The last of `changes`, the weight, changes too."""
    frames, groups = problem.paired.results.frame[tied], problem.result_group[tied]
    tie_corrections = []
    for frame, group in sorted(set(zip(frames.tolist(), groups.tolist(), strict=True))):
        rows, totals = problem.in_official_order(frame, group)
        _, heads, index = np.unique(-problem.cutoff[rows], return_index=True, return_inverse=True)
        lacking = np.diff(totals, axis=0, prepend=0)
        np.subtract.at(lacking, index, np.column_stack([change[rows] for change in changes]))
        changes[-1][rows[heads]] += lacking[:, COUNTERS:]
        tie_corrections += [
            TieCorrection(row, group // len(TYPES), counters)
            for row, counters in zip(rows[heads].tolist(), lacking[:, :COUNTERS], strict=True)
            if counters.any()
        ]
    return tie_corrections


def match(
    paired: Paired, inside: Inside, thresholds: Mapping[str, float], camera_only: bool
) -> Matched:
    """Match some frames. A variant is a cell at level 2 and then, unless `camera_only`, level 1."""
    gt, dt = paired.gt, paired.results
    cutoff = breakdowns.last_cutoffs(dt["score"])
    dt_class = np.where(cutoff >= 0, dt.class_index(TYPES), -1)
    gt_class = np.where(kept_labels(gt, camera_only), gt.class_index(TYPES), -1)
    has_results = np.bincount(dt_class + 1, minlength=len(TYPES) + 1)[1:] > 0
    sought = np.flatnonzero(np.append(has_results, False)[gt_class])
    near = breakdowns.near_pairs(Paired(gt.take(sought), dt), camera_only)
    near = near._replace(pairs=near.pairs._replace(second=sought[near.pairs.second]))
    kind = dt_class[near.pairs.first]
    near = near.where((kind == gt_class[near.pairs.second]) & (kind >= 0))
    close = near.close(thresholds, dt, dt_class)
    yaws = dt["box3d"][close.pairs.first, 6], gt["box3d"][close.pairs.second, 6]
    heading = _heading_accuracy(*yaws)
    merits = np.column_stack([heading, close.affinity] if camera_only else [heading])
    partitions, levels = (PARTITIONS, 1) if camera_only else (PARTITIONS[:2], 2)
    variants, is_easy = levels * sum(map(len, partitions)), _is_easy(gt)
    outcome_bits = np.zeros((len(dt), variants), np.uint8)
    counted = np.zeros((len(gt), variants), bool)
    tp_weights, matched_gt, tie_corrections = [], [], []
    for partition, members in enumerate(partitions):
        dt_cell, gt_cell = (breakdowns.cells_in(partition, b["box3d"]) for b in (dt, gt))
        dt_group = np.where(dt_class < 0, -1, dt_cell * len(TYPES) + dt_class)
        gt_group = np.where(gt_class < 0, -1, gt_cell * len(TYPES) + gt_class)
        counts = (gt_group >= 0) & inside.labels
        alarm = (dt_group >= 0) & inside.results & (dt["no_label_zone"] == 0)
        if members[0] >= FIRST_CAMERA:
            foreign = gt["camera"] != gt_cell - FIRST_CAMERA + 1
            together = dt_cell[near.pairs.first] == gt_cell[near.pairs.second]
            alarm &= ~_beside_foreign(near.where(together), foreign, len(dt))
            counts &= ~foreign
        cell = dt_cell[close.pairs.first]
        within = (cell == gt_cell[close.pairs.second]) & (cell >= 0)
        pair_weight = (merits * counts[close.pairs.second, None])[within].astype(np.float64)
        groups, easy = (dt_group, gt_group), counts & is_easy
        pairs = close.pairs.where(within), close.weights()[within], pair_weight
        problem = _Problem(paired, *pairs, *groups, cutoff, counts, easy, alarm)
        gained, fp, tp_weight, tied = problem.match_incrementally()
        tp, tp_easy = np.append(counts, False)[gained], np.append(easy, False)[gained]
        tie_corrections += _amended(problem, tied, (tp, fp, tp_easy, tp_weight))
        step = tp * np.uint8(TRUE) | fp * np.uint8(FALSE)
        for change in tp_weight.T:
            step |= (change != 0) * np.uint8(REWEIGHED)
        for level, (gt_found, due) in enumerate([(tp, counts), (tp_easy, easy)][:levels]):
            bits = step | gt_found * np.uint8(FOUND)
            for member in members:
                outcome_bits[:, member * levels + level] = bits * (dt_cell == member)
                counted[:, member * levels + level] = due & (gt_cell == member)
        tp_weights.append(tp_weight)
        matched_gt.append(gained)
    table = {"class": dt_class, "outcome_bits": outcome_bits, "tp_weight": np.hstack(tp_weights)}
    return Matched(table | {"matched_gt": matched_gt[0]}, counted, tie_corrections)
