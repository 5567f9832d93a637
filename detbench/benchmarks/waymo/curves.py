"""From one type's ledger entries to its counts at the 101 cut-offs, and from those to AP."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable, check_index, divide
from detbench.base.parallel import in_threads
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


class Counts(NamedTuple):
    """sums: [resample, variant, cut-off, (true, false, found, then the kinds of worth)]."""

    sums: Array
    labels: Array


def weight_columns(variants: int, levels: int, kinds: int) -> Ints:
    """Each variant's first column of worth."""
    return np.array([kinds * PARTITION_OF[at // levels] for at in range(variants)])


def _changes(entries: Columns, grouped: Grouped, levels: int, kinds: int, has_ties: bool) -> Array:
    """What each cut-off, from the highest, adds to the sums of `Counts`; it is the first axis."""
    group, weights = grouped
    variants, cutoff = entries["outcome_bits"].shape[1], last_cutoffs(entries["score"]).clip(0)
    ends = np.cumsum(np.bincount(cutoff, minlength=len(CUTOFFS))[::-1])
    starts = weight_columns(variants, levels, kinds)
    table = entries["frame"], entries["outcome_bits"], entries["tp_weight"]
    sums = sums_by_cutoff(ends, *table, starts, kinds, group, weights)
    sums = sums.reshape(len(CUTOFFS), len(weights), variants, -1)
    if has_ties:
        entry, partition = np.nonzero(entries["ties"].any(axis=2))
        cell, true, false, easy = entries["ties"][entry, partition].T.astype(np.int64)
        check_index(cell, variants // levels, "ties")
        times = weights[:, group[entries["frame"][entry]]].T
        for level, found in enumerate([true, easy][:levels]):
            added = times[..., None] * np.column_stack([true, false, found])[:, None]
            places: Any = (len(CUTOFFS) - 1 - cutoff[entry], slice(None), cell * levels + level)
            np.add.at(sums[..., :3], places, added)
    return sums


def areas(counted: Counts) -> Array:
    """[resample, variant, (AP, then AP by each kind of worth)]."""
    true, false, found, *tp_weight = np.moveaxis(counted.sums, -1, 0)

    def ratio(top: Array, bottom: Array) -> Array:
        """In float32, with a last point at 0."""
        single = divide(top.astype(np.float32), bottom.astype(np.float32), 0).astype(np.float32)
        return np.pad(single.reshape(-1, len(CUTOFFS)), ((0, 0), (0, 1)))

    recall, figures = ratio(true, true + counted.labels[..., None] - found), []
    for top in (true, *tp_weight):
        # Changes that cancel may leave a trace of rounding below 0.
        precision = ratio(top.clip(0), true + false)
        order = np.lexsort((-precision, -recall))
        figures.append(
            filled_areas(*(np.take_along_axis(v, order, 1) for v in (recall, precision)))
        )
    return np.stack(figures, axis=-1).reshape(*counted.labels.shape, -1)


@dataclass(frozen=True)
class Areas(CurveSpec):
    """Each type's `areas`, with so many levels and kinds of worth."""

    levels: int
    kinds: int
    has_ties: bool
    is_slice: bool

    def changes(self, entries: Columns, grouped: Grouped) -> Array:
        return _changes(entries, grouped, self.levels, self.kinds, self.has_ties)

    def from_changes(self, changes: Array, labels: Array) -> Array:
        # The programs give 0 without labels, which in a slice would read as failure.
        blank = np.where(self.is_slice & (labels == 0), np.nan, 0)
        counted = Counts(np.moveaxis(changes.cumsum(axis=0), 0, 2), labels)
        return np.asarray(areas(counted) + blank[..., None])

    def of(self, ledger: DetectionLedger, weights: IntTable) -> list[Array]:
        grouped = Grouped.of(weights)

        def of_type(index: int) -> Array:
            entries, labels = ledger.of_class(index)
            of_label, groups = grouped.group[labels["frame"]], grouped.weights.shape[1]
            sizes = [np.bincount(of_label[own], None, groups) for own in labels["counted"].T]
            changes = self.changes(entries, grouped)
            return self.from_changes(changes, grouped.weights @ np.array(sizes).T)

        return in_threads(of_type, range(len(ledger.rules.class_names)))
