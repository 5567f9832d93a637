"""TP, FP and FN at a score cut-off, or at the one with the best F1."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Columns, divide
from detbench.kernels.matching import FALSE, FOUND, TRUE
from detbench.results.ledger import Counts
from detbench.results.result import defined
from detbench.scoring.detection.scans import Scan, Stretch, running_sums


def _best_point(curve: Columns, labels: int) -> int:
    due = np.maximum(labels, curve["tp"] + curve["fn"])
    return int(divide(curve["tp"], curve["tp"] + curve["fp"] + due, 0).argmax())


def counts_on(curve: Columns, labels: int, cutoff: float | None) -> Counts:
    """The outcomes at a cut-off, or at the highest of those with the best F1."""
    if cutoff is not None:
        point = int(np.count_nonzero(curve["score"] >= cutoff)) - 1
    elif len(curve["score"]):
        point = _best_point(curve, labels)
        cutoff = float(curve["score"][point])
    else:
        point = -1
    true, false, missed = 0, 0, labels
    if point >= 0:
        true, false, missed = (int(curve[name][point]) for name in ("tp", "fp", "fn"))
        labels = max(labels, true + missed)
    ratios = divide([true, true, 2 * true], [true + false, labels, true + false + labels])
    return Counts(cutoff, labels, true, false, missed, *map(defined, ratios.tolist()))


class BestCounts(Scan):
    """One variant's counts at the best F1, from the best point of each stretch."""

    def __init__(self, variant: int, labels: int) -> None:
        self._variant, self._labels = variant, labels
        self._totals = dict.fromkeys((TRUE, FALSE, FOUND), np.int64(0))
        self._curve = {name: np.zeros(0) for name in ("score", "tp", "fp", "fn")}
        self._has_begun = False

    def descend(self, stretch: Stretch) -> None:
        ends, sums = stretch.tie_ends, {}
        if not self._has_begun:
            # The curve starts with the first entry that changes anything.
            changes = stretch.steps[self._variant] != 0
            similarity = stretch.entries.get("similarity")
            if similarity is not None and self._variant < similarity.shape[1]:
                changes |= similarity[:, self._variant] != 0
            if not changes.any():
                return
            ends, self._has_begun = ends[ends >= changes.argmax()], True
        for bit, total in self._totals.items():
            running = running_sums(total, stretch.has(self._variant, bit))
            self._totals[bit], sums[bit] = running[-1], running[1:][ends]
        if len(ends):
            curve = {"tp": sums[TRUE], "fp": sums[FALSE], "fn": self._labels - sums[FOUND]}
            best = _best_point(curve, self._labels)
            point = {name: column[best] for name, column in curve.items()}
            point["score"] = stretch.entries["score"][ends[best]]
            self._curve = {name: np.append(self._curve[name], point[name]) for name in point}

    def result(self) -> Counts:
        return counts_on(self._curve, self._labels, None)
