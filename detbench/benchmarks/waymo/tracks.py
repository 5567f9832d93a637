"""One segment's tracks, followed at each score cut-off."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Ints, dense_codes
from detbench.benchmarks.waymo import breakdowns
from detbench.benchmarks.waymo.breakdowns import CUTOFFS, FIRST_CAMERA, TYPES, Near
from detbench.core.tracking import outcomes
from detbench.core.tracking.sequence import Tracks
from detbench.data.batch import Inside, Paired
from detbench.data.overlaps import Pairs
from detbench.kernels.waymo_matching import HIGHEST, LOWEST, TRACK, follow_tracks

_GROUPS = FIRST_CAMERA * len(TYPES)
_OF_OUTCOMES = ("id", "no_label_zone")
# Each has the axes [type, cell, cut-off]. "easy" is the matches of labels of level 1.
COUNTS = ("matches", "easy", "cost", "false", "mismatches")


def _lowest_cutoffs(key: Ints, highest: Ints) -> Ints:
    """Each row's lowest cut-off. Of rows with one key only the first in play counts."""
    lowest, order = np.zeros(len(key), np.int64), np.argsort(key, kind="stable")
    repeats = np.diff(key[order]) == 0
    if repeats.any():
        start = (len(CUTOFFS) + 1) * np.cumsum(np.r_[0, ~repeats])
        reached = np.maximum.accumulate(start + highest[order] + 1) - start
        lowest[order[1:][repeats]] = reached[:-1][repeats]
    return lowest


class _Partition(NamedTuple):
    """Cells that share no box. A group is a cell and a type. Results count from `lowest` up."""

    label_group: Ints
    result_group: Ints
    lowest: Ints
    close: Pairs
    label_object: Ints
    table: Array  # of the close pairs, for the kernel


class Segment:
    """One segment's boxes of the scored types, and their candidate pairs in each partition."""

    def __init__(
        self, given: Paired, thresholds: Mapping[str, float], types: Sequence[str]
    ) -> None:
        gt, results = (side.take(side.is_class(types)) for side in (given.gt, given.results))
        self.paired = Paired(gt, results)
        self.kinds = gt.class_index(TYPES), results.class_index(TYPES)
        self.highest = breakdowns.last_cutoffs(results["score"])
        near = breakdowns.near_pairs(self.paired, False)
        near = near.where(self.kinds[1][near.pairs.first] == self.kinds[0][near.pairs.second])
        close = near.close(thresholds, results, self.kinds[1])
        ids = dense_codes(gt["id"])[1], dense_codes(results["id"])[1]
        self.partitions = [self._partition(index, close, ids) for index in range(2)]

    def _partition(self, partition: int, near: Near, ids: tuple[Ints, Ints]) -> _Partition:
        gt, results = self.paired.gt, self.paired.results
        label_group, result_group = (
            breakdowns.cells_in(partition, side["box3d"]) * len(TYPES) + kind
            for side, kind in zip((gt, results), self.kinds, strict=True)
        )
        # Each cell has a memory of its own, so an id is another object or track in each.
        label_object = dense_codes(ids[0] * _GROUPS + label_group)[1]
        track = ids[1] * _GROUPS + result_group
        lowest = _lowest_cutoffs(results.frame * _GROUPS * len(results) + track, self.highest)
        near = near.where(result_group[near.pairs.first] == label_group[near.pairs.second])
        first, second, _ = near.pairs
        places = label_object[second], dense_codes(track[first])[1], result_group[first]
        table = np.column_stack([*places, lowest[first], self.highest[first], near.weights()])
        return _Partition(label_group, result_group, lowest, near.pairs, label_object, table)

    def _follow(
        self, part: _Partition, table: Array, counted: Flags, tp_weight: Array, cutoffs: int
    ) -> tuple[Array, Array]:
        offsets = np.searchsorted(part.close.first, self.paired.results.offsets)
        sizes = part.label_object.max(initial=0) + 1, table[:, TRACK].max(initial=0) + 1
        pairs = offsets, np.column_stack([table, counted]), tp_weight
        labels = self.paired.gt.offsets, part.label_object
        return follow_tracks(*labels, *pairs, *sizes, _GROUPS, cutoffs)

    def vanishing(self) -> Flags:
        """The results that an earlier one with their id hides at every cut-off, in every cell."""
        return np.asarray(np.all([part.lowest > self.highest for part in self.partitions], axis=0))

    def counts(self, inside: Inside) -> Columns:
        """The `COUNTS`, and the labels of each level as [type, cell]."""
        gt, results = self.paired.gt, self.paired.results
        easy = inside.labels & (gt["level"] != 2)
        alarm = inside.results & (results["no_label_zone"] == 0)
        sums, due = np.zeros((_GROUPS, len(CUTOFFS), len(COUNTS))), np.zeros((2, _GROUPS), int)
        for part in self.partitions:
            first, second, iou = part.close
            counted, cost = inside.labels[second], 1 - iou.astype(np.float64)
            tp_weight = np.column_stack(
                [counted, easy[second], cost * counted, -1.0 * alarm[first]]
            )
            sums += self._follow(part, part.table, counted, tp_weight, len(CUTOFFS))[0]
            rows, width = np.flatnonzero(alarm & (part.lowest <= self.highest)), len(CUTOFFS) + 1
            start, stop = (
                np.bincount(part.result_group[rows] * width + edge[rows], None, _GROUPS * width)
                for edge in (part.lowest, self.highest + 1)
            )
            sums[..., COUNTS.index("false")] += (start - stop).reshape(-1, width).cumsum(1)[:, :-1]
            due += [np.bincount(part.label_group[f], None, _GROUPS) for f in (inside.labels, easy)]
        by_type = sums.reshape(FIRST_CAMERA, len(TYPES), len(CUTOFFS), -1).transpose(3, 1, 0, 2)
        counts = {
            name: values if name == "cost" else values.astype(np.int64)
            for name, values in zip(COUNTS, by_type, strict=True)
        }
        labels = due.reshape(2, FIRST_CAMERA, len(TYPES)).T
        results_in = np.bincount(self.kinds[1][inside.results], None, len(TYPES))
        return counts | {"due": labels, "labels": labels[:, 0, 0], "results": results_in}

    def whole_cell(self) -> Segment:
        """A copy with no more than `outcomes` needs, since it waits for all the segments."""
        kept = copy(self)
        gt, results = (
            replace(side, columns={n: v for n, v in side.columns.items() if n in _OF_OUTCOMES})
            for side in (self.paired.gt, self.paired.results)
        )
        kept.paired, kept.partitions = Paired(gt, results), self.partitions[:1]
        return kept

    def outcomes(self, cutoffs: Ints) -> list[Columns]:
        """The outcomes of each type's boxes in its whole cell, at that type's cut-off."""
        part, (gt, results) = self.partitions[0], (self.paired.gt, self.paired.results)
        cutoff = cutoffs[self.kinds[1]]
        active = (part.lowest <= cutoff) & (cutoff <= self.highest)
        first, second, iou = part.close
        table = part.table.copy()
        table[:, LOWEST], table[:, HIGHEST] = 0, active[first] - 1
        earlier = self._follow(part, table, active[first], np.zeros((len(first), 0)), 1)[1]
        tracks = Tracks.of(self.paired, Pairs(second, first, iou))
        id_of_track = np.full(len(first) + 1, -1)
        id_of_track[table[:, TRACK]] = tracks.dt.ids[first]
        # Timelines need frames that count up, and results alone add none before the labels'.
        labelled = np.diff(gt.offsets) > 0
        number = np.argsort(np.argsort(~labelled, kind="stable"))
        tables = []
        for index in range(len(TYPES)):
            made = np.flatnonzero((earlier > -2) & (self.kinds[1][first] == index))
            matches = Pairs(second[made], first[made], iou[made].astype(np.float64))
            fp = active & (self.kinds[1] == index) & (results["no_label_zone"] == 0)
            replaced = id_of_track[earlier[made]]
            table_of = outcomes.outcomes(tracks, matches, replaced, self.kinds[0] == index, fp)
            time = table_of["frame"]
            frame = number[np.searchsorted(gt.frames, time)]
            tables.append(table_of | {"frame": frame, "timestamp": time})
        return tables
