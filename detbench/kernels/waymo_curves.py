"""Counts at fixed score cut-offs, and the area that Waymo's programs take from them."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, ByteTable, Floats, FloatTable, Ints
from detbench.kernels.boundary import kernel
from detbench.kernels.matching import FALSE, FOUND, TRUE

# A further bit of a step: the entry's `tp_weight` belongs to this variant.
REWEIGHED = 16


@kernel(frame="E", steps="E V", tp_weight="E W", worth_start="V")
def sums_by_cutoff(
    ends: Ints,
    frame: Ints,
    steps: ByteTable,
    tp_weight: FloatTable,
    worth_start: Ints,
    kinds: int,
    group: Ints,
    weights: FloatTable,
) -> Array:
    """[run of entries, resample, variant and (true, false, found, then the kinds of worth)].

    The runs stop at `ends`. Frames of one `group` have the same column of `weights`, and are
    added up first, so a resample costs little.
    """
    width = steps.shape[1] * (3 + kinds)
    sums = np.zeros((len(ends), len(weights), width))
    by_group = np.zeros((weights.shape[1], width))
    for run in range(len(ends)):
        for entry in range(ends[run - 1] if run else 0, ends[run]):
            own = group[frame[entry]]
            for variant in range(steps.shape[1]):
                step, at = steps[entry, variant], variant * (3 + kinds)
                by_group[own, at + 1] += (step & FALSE) != 0
                if step & (TRUE | FOUND | REWEIGHED):
                    by_group[own, at] += step & TRUE
                    by_group[own, at + 2] += (step & FOUND) != 0
                    for kind in range(kinds):
                        by_group[own, at + 3 + kind] += tp_weight[
                            entry, worth_start[variant] + kind
                        ]
        for own in range(len(by_group)):
            for resample in range(len(weights)):
                for at in range(width):
                    sums[run, resample, at] += weights[resample, own] * by_group[own, at]
            for at in range(width):
                by_group[own, at] = 0.0
    return sums


@kernel(recall="N C", precision="N C")
def filled_areas(recall: FloatTable, precision: FloatTable) -> Floats:
    """The area under each curve, in the programs' own float32 steps.

    A curve runs from its highest recall down to 0, and among equal recalls from the best
    precision. A gap is bridged at the best precision so far, in steps of 0.05.
    """
    areas, step = np.empty(len(recall)), np.float32(0.05)
    widest = step + np.float32(1e-6)
    for curve in range(len(recall)):
        area = np.float32(0)
        last, best = np.float32(recall[curve, 0]), np.float32(precision[curve, 0])
        for point in range(1, recall.shape[1]):
            now = np.float32(recall[curve, point])
            while last > now:
                is_gap = last - now > widest
                lower = last - step if is_gap else now
                raised = best if is_gap or not now else np.float32(precision[curve, point])
                raised = max(best, raised)
                piece = 0.5 * np.float64(last - lower) * np.float64(best + raised)
                area, last, best = np.float32(np.float64(area) + piece), lower, raised
        areas[curve] = area
    return areas
