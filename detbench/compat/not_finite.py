"""Finite boxes that score as NaN and infinite ones do in the Python ports of KITTI's devkit.

The ports check nothing, so what becomes of such a box follows from every comparison with NaN
being false.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from detbench.base.arrays import Array, Columns, Flags
from detbench.core.detection.ledger import DetectionLedger
from detbench.data.boxes import Boxes
from detbench.kernels.matching import RECORDED

_LARGEST = float(np.finfo(float).max)
# Far apart, so that a stretched result neither matches a stretched label nor lies within it.
_LABEL_REACH, _RESULT_REACH = 1e15, 1e45
_FOOTPRINT, _UPRIGHT = [0, 2, 4, 5, 6], [1, 3]


def rows(columns: Columns) -> Flags:
    """The boxes with a value that is NaN or infinite."""
    flags: Flags = ~np.isfinite(np.column_stack(list(columns.values()))).all(axis=1)
    return flags


def substitutes(columns: Columns, is_result: bool) -> Columns:
    """The columns, all finite. A NaN score passes every cut-off, so it becomes the highest."""
    finite = {
        name: np.nan_to_num(values, nan=_LARGEST if name == "score" else 0.0)
        for name, values in columns.items()
    }
    finite["box2d"] = _stretched(columns["box2d"], _RESULT_REACH if is_result else _LABEL_REACH)
    if "box3d" in columns:
        # A box with no height or level is still whole when seen from above.
        for part in (_FOOTPRINT, _UPRIGHT):
            broken = ~np.isfinite(columns["box3d"][:, part]).all(axis=1)
            finite["box3d"][np.flatnonzero(broken)[:, None], part] = 0
    return finite


def _stretched(box2d: Array, reach: float) -> Array:
    """An unknown side moves far out, which leaves no IoU and is never too small for a level."""
    unknown = np.isnan(box2d)
    # Two equal infinities give no height, and an infinity may meet the side that moved out.
    with np.errstate(all="ignore"):
        no_height = np.isnan(box2d[:, 3] - box2d[:, 1])
    unknown[:, 1::2] |= no_height[:, None] & np.isinf(box2d[:, 1::2])
    bounded = np.nan_to_num(box2d, posinf=reach, neginf=-reach)
    return np.where(unknown, [-reach, -reach, reach, reach], bounded)


def ranked_last(results: Boxes, chosen: Flags) -> Boxes:
    """The results, with the chosen ones scored too low to give a cut-off."""
    return results.with_columns(score=np.where(chosen, -_LARGEST, results["score"]))


def with_cutoffs_of(ledger: DetectionLedger, other: DetectionLedger) -> DetectionLedger:
    """The counts of one ledger, sampled where another of the same boxes samples its own.

    A NaN score counts at every cut-off but never gives one, which no single number does.
    """
    own, theirs = (np.lexsort((e["box"], e["class"])) for e in (ledger.entries, other.entries))
    steps = ledger.entries["outcome_bits"] & ~np.uint8(RECORDED)
    steps[own] |= other.entries["outcome_bits"][theirs] & RECORDED
    return replace(ledger, entries={**ledger.entries, "outcome_bits": steps})
