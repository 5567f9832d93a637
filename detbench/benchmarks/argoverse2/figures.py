"""A class's AP at each distance, and the sums of the errors of its matches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Ints, IntTable
from detbench.base.parallel import in_threads
from detbench.kernels.matching import TRUE
from detbench.kernels.surround import enveloped_means
from detbench.scoring.detection.ledger import DetectionLedger
from detbench.scoring.detection.scans import (
    Crossings,
    Measure,
    Scan,
    Several,
    Stretch,
    running_sums,
)

# In this form, because 70 * 0.01 is above 0.7, and a recall of 0.7 does not reach it.
_RECALLS: Array = np.arange(101) * 0.01
_EPSILON = 2.0**-52


class Sums(NamedTuple):
    """The last axis of each is the resample."""

    labels: Array
    areas: Array  # by distance
    hits: Array
    errors: Array  # by kind


@dataclass(frozen=True)
class Figures(Measure):
    """The matches of `variant` have so many `kinds` of error."""

    variant: int
    kinds: int

    def matches(self, entries: Columns) -> Ints:
        return np.flatnonzero(entries["steps"][:, self.variant] & TRUE)

    def of(self, ledger: DetectionLedger, weights: IntTable, jobs: int | None) -> list[Sums]:
        def of_class(index: int) -> Sums:
            entries, labels = ledger.of_class(index)
            sizes = weights @ np.bincount(labels["frame"], minlength=len(ledger.units))
            areas = [
                enveloped_means(entries["frame"], steps, weights, sizes, _RECALLS, _EPSILON)
                for steps in entries["steps"].T
            ]
            true = self.matches(entries)
            frame, errors = entries["frame"][true], entries["errors"][true].T.copy()
            hits, sums = np.zeros(len(weights), np.int64), np.zeros((self.kinds, len(weights)))
            for row, weight in enumerate(weights if len(true) else ()):
                # Added in the order of the ranking, which a scan can follow.
                times = weight[frame]
                hits[row], sums[:, row] = times.sum(), (errors * times).cumsum(axis=1)[:, -1]
            return Sums(sizes, np.array(areas), hits, sums)

        return in_threads(of_class, range(len(ledger.rules.class_names)), jobs)

    def scan(self, labels: Ints) -> Scan:
        return _Scan(self, len(labels), int(labels[0]))


class _Precision(Crossings):
    def result(self) -> float:
        """As `enveloped_means`."""
        if not self.all_true:
            return 0.0
        is_passed = self.true > 0
        done = np.where(is_passed, self.true - 1, self.all_true)
        wrong = np.where(is_passed, self.false, self.all_false)
        here, low = np.maximum(self.best, done / (done + wrong + _EPSILON)), done / self.labels
        slope = (self.best - here) / ((done + 1) / self.labels - low)
        shares = (slope * (_RECALLS - low) + here) / len(_RECALLS)
        return float(running_sums(0.0, shares[is_passed | (low == _RECALLS)][::-1])[-1])


class _Scan(Several):
    def __init__(self, figures: Figures, variants: int, labels: int) -> None:
        own = [_Precision(at, labels, _RECALLS, "right", _EPSILON) for at in range(variants)]
        super().__init__(own)
        self._figures, self._labels = figures, labels
        self._hits, self._errors = 0, np.zeros(figures.kinds)

    def descend(self, stretch: Stretch) -> None:
        super().descend(stretch)
        true = self._figures.matches(stretch.entries)
        self._hits += len(true)
        self._errors = running_sums(self._errors, stretch.entries["errors"][true])[-1].copy()

    def result(self) -> Sums:
        sums = self._labels, super().result(), self._hits, self._errors
        return Sums(*(np.array(each)[..., None] for each in sums))
