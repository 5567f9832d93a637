"""TP, FP and FN at a score cut-off, or at the one with the best F1."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Columns, divide
from detbench.core.ledger import Counts, defined


def best_point(curve: Columns, labels: int) -> int:
    due = np.maximum(labels, curve["tp"] + curve["fn"])
    return int(divide(curve["tp"], curve["tp"] + curve["fp"] + due, 0).argmax())


def counts_on(curve: Columns, labels: int, cutoff: float | None) -> Counts:
    """The outcomes at a cut-off, or at the highest of those with the best F1."""
    if cutoff is not None:
        point = int(np.count_nonzero(curve["score"] >= cutoff)) - 1
    elif len(curve["score"]):
        point = best_point(curve, labels)
        cutoff = float(curve["score"][point])
    else:
        point = -1
    true, false, missed = 0, 0, labels
    if point >= 0:
        true, false, missed = (int(curve[name][point]) for name in ("tp", "fp", "fn"))
        labels = max(labels, true + missed)
    ratios = divide([true, true, 2 * true], [true + false, labels, true + false + labels])
    return Counts(cutoff, labels, true, false, missed, *map(defined, ratios.tolist()))
