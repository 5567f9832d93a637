"""From one type's ledger entries to its counts at the 101 cut-offs, and from those to AP."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable, check_index, divide
from detbench.benchmarks.waymo.cells import CUTOFFS, PARTITION_OF, last_cutoffs
from detbench.kernels.cutoffs import filled_areas, sums_by_cutoff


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


def counts(
    entries: Columns, labels: Columns, grouped: Grouped, levels: int, kinds: int, has_ties: bool
) -> Counts:
    group, weights = grouped
    variants, cutoff = entries["steps"].shape[1], last_cutoffs(entries["score"]).clip(0)
    ends = np.cumsum(np.bincount(cutoff, minlength=len(CUTOFFS))[::-1])
    starts = np.array([kinds * PARTITION_OF[at // levels] for at in range(variants)])
    table = entries["frame"], entries["steps"], entries["worth"]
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
    of_label = group[labels["frame"]]
    sizes = [np.bincount(of_label[own], None, weights.shape[1]) for own in labels["counted"].T]
    return Counts(np.moveaxis(sums.cumsum(axis=0), 0, 2), weights @ np.array(sizes).T)


def areas(counted: Counts) -> Array:
    """[resample, variant, (AP, then AP by each kind of worth)]."""
    true, false, found, *worth = np.moveaxis(counted.sums, -1, 0)

    def ratio(top: Array, bottom: Array) -> Array:
        """In float32, with a last point at 0."""
        single = divide(top.astype(np.float32), bottom.astype(np.float32), 0).astype(np.float32)
        return np.pad(single.reshape(-1, len(CUTOFFS)), ((0, 0), (0, 1)))

    recall, figures = ratio(true, true + counted.labels[..., None] - found), []
    for top in (true, *worth):
        # Changes that cancel may leave a trace of rounding below 0.
        precision = ratio(top.clip(0), true + false)
        order = np.lexsort((-precision, -recall))
        figures.append(
            filled_areas(*(np.take_along_axis(v, order, 1) for v in (recall, precision)))
        )
    return np.stack(figures, axis=-1).reshape(*counted.labels.shape, -1)
