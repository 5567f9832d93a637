"""A class's precision, confidence and errors at nuScenes' 101 recalls."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Array, Floats, Ints, IntTable, divide
from detbench.base.parallel import in_threads
from detbench.benchmarks.nuscenes.config import ERRORS
from detbench.kernels.centres import sampled_curves
from detbench.kernels.matching import TRUE
from detbench.scoring.detection.ledger import DetectionLedger
from detbench.scoring.detection.scans import Crossings, Measure, Scan, Stretch, Sum

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
RECALLS: Array = np.arange(101) * 0.01


@dataclass(frozen=True)
class Sampling(Measure):
    """The errors are those of `variant`."""

    variant: int

    def of_class(self, ledger: DetectionLedger, index: int, weights: IntTable) -> tuple[Array, ...]:
        """Its labels in each resample, and its precision, confidence and errors by recall."""
        entries, labels = ledger.of_class(index)
        sizes = weights @ np.bincount(labels["frame"], minlength=len(ledger.units))
        table = entries["frame"], entries["score"], entries["steps"], entries["errors"]
        return sizes, *sampled_curves(*table, self.variant, weights, sizes, RECALLS)

    def of(
        self, ledger: DetectionLedger, weights: IntTable, jobs: int | None
    ) -> list[tuple[Array, ...]]:
        indices = range(len(ledger.rules.class_names))
        return in_threads(lambda index: self.of_class(ledger, index, weights), indices, jobs)

    def scan(self, labels: Ints) -> Scan:
        return _Scan(self.variant, len(labels), int(labels[0]))


def _between(x: Array, x0: Array, y0: Array, x1: Array, y1: Array) -> Array:
    """In the very operations of `numpy.interp`."""
    return np.where(x == x0, y0, divide(y1 - y0, x1 - x0) * (x - x0) + y0)


def _curves(found: Crossings) -> tuple[Floats, Floats]:
    """Precision and confidence, between each hit that passes a recall and the entry before."""
    precision, confidence = np.zeros((2, len(RECALLS)))
    if not found.all_true:
        return precision, confidence
    own = found.true > 0
    true, false, before = found.true[own], found.false[own], found.score_before[own]
    low, high = (true - 1) / found.labels, true / found.labels
    for curve, start, end in (
        (precision, divide(true - 1, true - 1 + false), true / (true + false)),
        (confidence, before, found.score[own]),
    ):
        curve[own] = np.where(np.isnan(before), end, _between(RECALLS[own], low, start, high, end))
    last = found.all_true / found.labels == RECALLS
    precision[last] = found.all_true / (found.all_true + found.all_false)
    confidence[last] = found.last_score
    return precision, confidence


class _Scan(Scan):
    """The descent finds the confidences, and the ascent the running mean errors at those."""

    def __init__(self, variant: int, variants: int, labels: int) -> None:
        self._variant, self._labels = variant, labels
        self._crossings = [Crossings(at, labels, RECALLS, "right", 0.0) for at in range(variants)]
        self._sums, self._known = Sum(), Sum()
        # Of the last match above each stretch.
        self._last_scores = [np.nan]
        self._errors = np.full((len(RECALLS), len(ERRORS)), np.nan)

    def _matches(self, stretch: Stretch) -> tuple[Array, Array, Array]:
        rows = stretch.has(self._variant, TRUE)
        errors = stretch.entries["errors"][rows]
        known = ~np.isnan(errors)
        return stretch.entries["score"][rows], np.where(known, errors, 0.0), known

    def descend(self, stretch: Stretch) -> None:
        for each in self._crossings:
            each.descend(stretch)
        score, errors, known = self._matches(stretch)
        self._sums.descend(errors)
        self._known.descend(known)
        self._last_scores.append(score[-1] if len(score) else self._last_scores[-1])

    def ascend(self, stretch: Stretch) -> None:
        score, errors, known = self._matches(stretch)
        means = divide(self._sums.ascend(errors), self._known.ascend(known), 0.0)
        self._last_scores.pop()
        confidence = _curves(self._crossings[self._variant])[1]
        place = np.searchsorted(-score, -confidence)
        # The highest match at or below a confidence decides, so a later stretch is overwritten.
        own = place < len(score)
        at, scores = place[own], np.append(self._last_scores[-1], score)[:, None]
        found = _between(
            confidence[own, None], scores[at + 1], means[at + 1], scores[at], means[at]
        )
        self._errors[own] = np.where(np.isnan(scores[at]), means[at + 1], found)

    def result(self) -> tuple[Array, ...]:
        precision, confidence = zip(*map(_curves, self._crossings), strict=True)
        known, below_all = self._known.total, np.isnan(self._errors)
        errors = np.where(below_all, divide(self._sums.total, known), self._errors)
        curves = self._labels, precision, confidence, np.where(known > 0, errors, 1.0).T
        return tuple(np.array([each]) for each in curves)
