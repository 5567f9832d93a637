"""A class's figures from a ranking too long for one machine, which is met a stretch at a time.

A scan goes down the ranking to learn what lies above each stretch, and up again, because precision
is raised to the best that follows. It adds in the order of the kernels, so the bits are the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, IntTable
from detbench.kernels.matching import TRUE

if TYPE_CHECKING:
    from detbench.scoring.detection.ledger import DetectionLedger


@dataclass(frozen=True, eq=False)
class Stretch:
    """Consecutive entries of one class, at least one. `next_score` is NaN at the class's end."""

    entries: Columns
    next_score: float

    @cached_property
    def tie_ends(self) -> Ints:
        """The rows after which the score falls."""
        score = self.entries["score"]
        return np.flatnonzero(score != np.append(score[1:], self.next_score))

    @cached_property
    def steps(self) -> Array:
        """[variant, entry]."""
        return np.ascontiguousarray(self.entries["steps"].T)

    def has(self, variant: int, bit: int) -> Flags:
        flags: Flags = (self.steps[variant] & bit) != 0
        return flags


class Scan:
    """It is given each stretch from the best down, and then each from the worst up.

    It travels between machines, so it keeps only a few numbers of each.
    """

    def descend(self, stretch: Stretch) -> None:
        raise NotImplementedError

    def ascend(self, stretch: Stretch) -> None:
        """Only what depends on the lower entries needs this."""

    def result(self) -> Any:
        raise NotImplementedError


def scanned(scan: Scan, entries: Columns) -> Any:
    """The result for a class that is at hand whole."""
    if len(entries["score"]):
        scan.descend(stretch := Stretch(entries, np.nan))
        scan.ascend(stretch)
    return scan.result()


class Measure:
    """Figures of each class that need its entries. A measure serves as their key."""

    def of(self, ledger: DetectionLedger, weights: IntTable, jobs: int | None) -> Any:
        """The figures by class, with an axis for the rows of weights."""
        raise NotImplementedError

    def scan(self, labels: Ints) -> Scan:
        """For a class with so many labels in each variant: its figures, for one row of ones."""
        raise NotImplementedError


class Several(Scan):
    """Scans that go side by side."""

    def __init__(self, scans: Sequence[Scan]) -> None:
        self.scans = scans

    def descend(self, stretch: Stretch) -> None:
        for scan in self.scans:
            scan.descend(stretch)

    def ascend(self, stretch: Stretch) -> None:
        for scan in self.scans:
            scan.ascend(stretch)

    def result(self) -> Any:
        return [scan.result() for scan in self.scans]


def running_sums(start: Any, values: Array) -> Array:
    """`start`, and its sum with each value in turn. `np.sum` would add in pairs."""
    sums = np.empty((len(values) + 1, *values.shape[1:]), np.result_type(start, values))
    sums[0], sums[1:] = start, values
    return np.cumsum(sums, axis=0, out=sums)


class Sum:
    """The running sum of a column down the ranking, which can be retraced on the way up."""

    def __init__(self) -> None:
        self.total: Any = np.int64(0)
        self._above: list[Any] = []

    def descend(self, values: Array) -> None:
        self._above.append(self.total)
        if values.dtype == bool and values.ndim == 1:
            self.total = self.total + np.count_nonzero(values)
        else:
            self.total = running_sums(self.total, values)[-1].copy()

    def ascend(self, values: Array) -> Array:
        """The sum above the stretch, and then at each of its rows."""
        return running_sums(self._above.pop(), values)


class Area:
    """The area under precision over recall, each value raised to the best after it."""

    def __init__(self) -> None:
        # The width of the highest point so far is known only once the next has come.
        self._sum, self._best, self._true = 0.0, 0.0, 0

    def ascend(self, precision: Floats, true: Ints) -> None:
        best = np.maximum.accumulate(np.append(self._best, precision[::-1]))
        hits = np.append(self._true, true[::-1])
        self._sum = running_sums(self._sum, best[:-1] * (hits[:-1] - hits[1:]))[-1]
        self._best, self._true = best[-1], hits[-1]

    def over(self, labels: int) -> float:
        return float((self._sum + self._best * self._true) / labels) if labels else 0.0


class Crossings(Scan):
    """Where one variant's recall passes each of some levels, with every entry a point.

    On the "left" side a hit passes a level that it only reaches. For each level, `true` and `false`
    count up to the hit that passes it, `score` is that hit's and `score_before` that of the entry
    before, and `best` is the best precision from there on. `true` is 0 if no hit does.
    """

    def __init__(
        self,
        variant: int,
        labels: int,
        levels: Floats,
        side: Literal["left", "right"],
        epsilon: float,
    ) -> None:
        self.variant, self.labels, self.levels = variant, labels, levels
        self.side, self.epsilon = side, epsilon
        self.true, self.false = np.zeros((2, len(levels)), np.int64)
        self.score, self.score_before, self.best = np.zeros((3, len(levels)))
        self.all_true, self.all_false, self.last_score = 0, 0, np.nan
        self.area, self._above = Area(), list[tuple[int, int]]()

    def _hits(self, stretch: Stretch, true_above: int, false_above: int) -> tuple[Ints, ...]:
        """The rows that count, which of those are hits, and the true and false up to each hit."""
        steps = stretch.steps[self.variant]
        rows = np.flatnonzero(steps)
        hits = np.flatnonzero(steps[rows] & TRUE)
        earlier = np.arange(len(hits))
        return rows, hits, true_above + earlier + 1, false_above + hits - earlier

    def descend(self, stretch: Stretch) -> None:
        self._above.append((self.all_true, self.all_false))
        rows, hits, true, false = self._hits(stretch, *self._above[-1])
        score = np.append(self.last_score, stretch.entries["score"][rows])
        self.all_true += len(hits)
        self.all_false += len(rows) - len(hits)
        self.last_score = score[-1]
        if len(hits):
            first = np.searchsorted(true / self.labels, self.levels, self.side)
            new = (first < len(hits)) & (self.true == 0)
            at = first[new]
            self.true[new], self.false[new] = true[at], false[at]
            self.score[new], self.score_before[new] = score[hits[at] + 1], score[hits[at]]

    def ascend(self, stretch: Stretch) -> None:
        _, hits, true, false = self._hits(stretch, *self._above.pop())
        if len(hits):
            self.area.ascend(true / (true + false), true)
            best = np.maximum.accumulate((true / (true + false + self.epsilon))[::-1])[::-1]
            own = (self.true > 0) & (self.true <= true[-1])
            self.best[own] = np.maximum(self.best[own], best[(self.true[own] - true[0]).clip(0)])
