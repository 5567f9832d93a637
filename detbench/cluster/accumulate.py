"""Accumulators that several benchmarks use, and their passage along a class's ranked pieces."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from detbench.base.arrays import Columns, Floats, Ints
from detbench.cluster.exchange import Partition
from detbench.cluster.workers import Cluster, Future
from detbench.core.detection.accumulators import Accumulator, Area, Chunk, accumulated, running_sums
from detbench.core.detection.ledger import best_point, counts_on
from detbench.core.ledger import Counts
from detbench.kernels.matching import FALSE, FOUND, TRUE


class AccumulatorGroup(Accumulator):
    """Accumulators that go side by side."""

    def __init__(self, members: Sequence[Accumulator]) -> None:
        self.members = members

    def descend(self, chunk: Chunk) -> None:
        for member in self.members:
            member.descend(chunk)

    def ascend(self, chunk: Chunk) -> None:
        for member in self.members:
            member.ascend(chunk)

    def result(self) -> Any:
        return [member.result() for member in self.members]


class RecallSampler(Accumulator):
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

    def _hits(self, chunk: Chunk, true_above: int, false_above: int) -> tuple[Ints, ...]:
        """The rows that count, which of those are hits, and the true and false up to each hit."""
        outcome_bits = chunk.outcome_bits[self.variant]
        rows = np.flatnonzero(outcome_bits)
        hits = np.flatnonzero(outcome_bits[rows] & TRUE)
        earlier = np.arange(len(hits))
        return rows, hits, true_above + earlier + 1, false_above + hits - earlier

    def descend(self, chunk: Chunk) -> None:
        self._above.append((self.all_true, self.all_false))
        rows, hits, true, false = self._hits(chunk, *self._above[-1])
        score = np.append(self.last_score, chunk.entries["score"][rows])
        self.all_true += len(hits)
        self.all_false += len(rows) - len(hits)
        self.last_score = score[-1]
        if len(hits):
            first = np.searchsorted(true / self.labels, self.levels, self.side)
            new = (first < len(hits)) & (self.true == 0)
            at = first[new]
            self.true[new], self.false[new] = true[at], false[at]
            self.score[new], self.score_before[new] = score[hits[at] + 1], score[hits[at]]

    def ascend(self, chunk: Chunk) -> None:
        _, hits, true, false = self._hits(chunk, *self._above.pop())
        if len(hits):
            self.area.ascend(true / (true + false), true)
            best = np.maximum.accumulate((true / (true + false + self.epsilon))[::-1])[::-1]
            own = (self.true > 0) & (self.true <= true[-1])
            self.best[own] = np.maximum(self.best[own], best[(self.true[own] - true[0]).clip(0)])


class BestCounts(Accumulator):
    """One variant's counts at the best F1, from the best point of each chunk."""

    def __init__(self, variant: int, labels: int) -> None:
        self._variant, self._labels = variant, labels
        self._totals = dict.fromkeys((TRUE, FALSE, FOUND), np.int64(0))
        self._curve = {name: np.zeros(0) for name in ("score", "tp", "fp", "fn")}
        self._has_begun = False

    def descend(self, chunk: Chunk) -> None:
        ends, sums = chunk.tie_ends, {}
        if not self._has_begun:
            # The curve starts with the first entry that changes anything.
            changes = chunk.outcome_bits[self._variant] != 0
            similarity = chunk.entries.get("similarity")
            if similarity is not None and self._variant < similarity.shape[1]:
                changes |= similarity[:, self._variant] != 0
            if not changes.any():
                return
            ends, self._has_begun = ends[ends >= changes.argmax()], True
        for bit, total in self._totals.items():
            running = running_sums(total, chunk.has(self._variant, bit))
            self._totals[bit], sums[bit] = running[-1], running[1:][ends]
        if len(ends):
            curve = {"tp": sums[TRUE], "fp": sums[FALSE], "fn": self._labels - sums[FOUND]}
            best = best_point(curve, self._labels)
            point = {name: column[best] for name, column in curve.items()}
            point["score"] = chunk.entries["score"][ends[best]]
            self._curve = {name: np.append(self._curve[name], point[name]) for name in point}

    def result(self) -> Counts:
        return counts_on(self._curve, self._labels, None)


class Scanning(NamedTuple):
    steps: list[Future]  # only to show progress
    results: list[Future]  # for each strand, a list with the result of each of its classes


def _whole_classes(
    classes: range, starts: list[Callable[[], Accumulator]], piece: Columns
) -> list[Any]:
    results = []
    for index, start in zip(classes, starts, strict=True):
        rows = slice(*np.searchsorted(piece["class"], [index, index + 1]))
        results.append(accumulated(start(), {name: column[rows] for name, column in piece.items()}))
    return results


def _stepped(is_descent: bool, next_score: float, scan: Accumulator, piece: Columns) -> Accumulator:
    if len(piece["score"]):
        scan = copy.deepcopy(scan)
        (scan.descend if is_descent else scan.ascend)(Chunk(piece, next_score))
    return scan


def _result(scan: Accumulator) -> list[Any]:
    return [scan.result()]


def scanning(
    cluster: Cluster,
    partitions: Sequence[Partition],
    pieces: Sequence[Future],
    starts: Sequence[Callable[[], Accumulator]],
) -> Scanning:
    """`starts` gives each class's scan."""
    found, remaining = Scanning([], []), iter(pieces)
    for partition in partitions:
        chunks = [(score, next(remaining)) for score in partition.next_scores]
        own = [starts[index] for index in partition.classes]
        if len(chunks) == 1:
            task = partial(_whole_classes, partition.classes, own)
            found.steps.append(cluster.submit(task, chunks[0][1]))
        else:
            scan = cluster.submit(own[0])
            for is_descent, order in ((True, chunks), (False, chunks[::-1])):
                for score, piece in order:
                    # A chain is the longest path through the work, so it must not wait.
                    step = partial(_stepped, is_descent, score)
                    found.steps.append(scan := cluster.submit(step, scan, piece, urgent=True))
            found.steps.append(cluster.submit(_result, scan))
        found.results.append(found.steps[-1])
    return found
