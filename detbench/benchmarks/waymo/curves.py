"""Waymo's AP: from one type's entries to its counts at the 101 cut-offs, and from those to AP."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable, check_index, divide
from detbench.base.parallel import in_threads
from detbench.benchmarks.summaries import blank_in_slice
from detbench.benchmarks.waymo.breakdowns import CUTOFFS, PARTITION_OF, last_cutoffs
from detbench.core.detection.ledger import CurveSpec, DetectionLedger
from detbench.kernels.waymo_curves import filled_areas, sums_by_cutoff


class Grouped(NamedTuple):
    """Weights on runs of frames that every resample treats alike, such as segments."""

    group: Ints
    weights: Array

    @classmethod
    def of(cls, weights: IntTable) -> Grouped:
        is_new = np.diff(weights, axis=1, prepend=-1).any(axis=0)
        return cls(np.cumsum(is_new) - 1, weights[:, is_new].astype(np.float64))


def weight_columns(variants: int, levels: int, kinds: int) -> Ints:
    """Each variant's first column of `tp_weight`."""
    return np.array([kinds * PARTITION_OF[variant // levels] for variant in range(variants)])


def _areas(sums: Array, labels: Array) -> Array:
    """AP, and AP by each kind of weight, as [resample, variant, kind].

    sums: [resample, variant, cut-off, (tp, fp, labels found, then each kind of weight)].
    """
    tp, fp, gt_found, *tp_weight = np.moveaxis(sums, -1, 0)

    def ratio(top: Array, bottom: Array) -> Array:
        """The ratio in float32, with a last point at 0."""
        single = divide(top.astype(np.float32), bottom.astype(np.float32), 0).astype(np.float32)
        return np.pad(single.reshape(-1, len(CUTOFFS)), ((0, 0), (0, 1)))

    recall, figures = ratio(tp, tp + labels[..., None] - gt_found), []
    for top in (tp, *tp_weight):
        # Changes that cancel may leave a trace of rounding below 0.
        precision = ratio(top.clip(0), tp + fp)
        order = np.lexsort((-precision, -recall))
        curve = (np.take_along_axis(values, order, 1) for values in (recall, precision))
        figures.append(filled_areas(*curve))
    return np.stack(figures, axis=-1).reshape(*labels.shape, -1)


@dataclass(frozen=True)
class Areas(CurveSpec):
    """A request for each type's APs, with so many levels and kinds of `tp_weight`."""

    levels: int
    kinds: int
    has_ties: bool
    is_slice: bool

    def changes(self, entries: Columns, grouped: Grouped) -> Array:
        """The amounts that each cut-off, from the highest, adds to the sums: the first axis."""
        (group, weights), levels = grouped, self.levels
        variants, cutoff = entries["outcome_bits"].shape[1], last_cutoffs(entries["score"]).clip(0)
        ends = np.cumsum(np.bincount(cutoff, minlength=len(CUTOFFS))[::-1])
        starts = weight_columns(variants, levels, self.kinds)
        table = entries["frame"], entries["outcome_bits"], entries["tp_weight"]
        sums = sums_by_cutoff(ends, *table, starts, self.kinds, group, weights)
        sums = sums.reshape(len(CUTOFFS), len(weights), variants, -1)
        if self.has_ties:
            entry, partition = np.nonzero(entries["ties"].any(axis=2))
            cell, tp, fp, easy = entries["ties"][entry, partition].T.astype(np.int64)
            check_index(cell, variants // levels, "ties")
            times = weights[:, group[entries["frame"][entry]]].T
            for level, gt_found in enumerate([tp, easy][:levels]):
                added = times[..., None] * np.column_stack([tp, fp, gt_found])[:, None]
                places: Any = (len(CUTOFFS) - 1 - cutoff[entry], slice(None), cell * levels + level)
                np.add.at(sums[..., :3], places, added)
        return sums

    def from_changes(self, changes: Array, labels: Array) -> Array:
        areas = _areas(np.moveaxis(changes.cumsum(axis=0), 0, 2), labels)
        return blank_in_slice(areas, labels[..., None], self.is_slice)

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[Array]:
        grouped = Grouped.of(weights)

        def of_type(index: int) -> Array:
            entries, labels = ledger.of_class(index)
            of_label, groups = grouped.group[labels["frame"]], grouped.weights.shape[1]
            sizes = [np.bincount(of_label[rows], None, groups) for rows in labels["counted"].T]
            changes = self.changes(entries, grouped)
            return self.from_changes(changes, grouped.weights @ np.array(sizes).T)

        return in_threads(of_type, range(len(ledger.rules.class_names)))
