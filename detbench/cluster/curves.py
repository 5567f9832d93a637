"""The accumulators that give each benchmark's curves from a ranking spread over workers.

Each kind of `CurveSpec` has one, which must agree with its kernel to the last bit. A ledger whose
rules ask for any other kind is gathered on the client.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from detbench.base.arrays import Array, Floats, Ints, divide
from detbench.benchmarks.argoverse2 import rules as argoverse
from detbench.benchmarks.coco.benchmark import CappedRecall, hit_counts
from detbench.benchmarks.driving import RECALLS
from detbench.benchmarks.kitti.matching import Samples
from detbench.benchmarks.nuscenes.config import ERRORS
from detbench.benchmarks.nuscenes.detection import Sampling
from detbench.benchmarks.waymo.breakdowns import CUTOFFS, last_cutoffs
from detbench.benchmarks.waymo.detection import Areas, Grouped, weight_columns
from detbench.core.detection.accumulators import Accumulator, Area, Chunk, Sum, running_sums
from detbench.core.detection.ledger import CurveSpec, best_point, counts_on
from detbench.core.detection.rules import ClassCurves, with_mean
from detbench.core.ledger import Counts
from detbench.kernels.curves import raise_to_best_after, slot_ranks
from detbench.kernels.matching import FALSE, FOUND, RECORDED, TRUE
from detbench.kernels.waymo_curves import REWEIGHED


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
    """The points at which one variant's recall passes some levels, with every entry a point.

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
        bits = chunk.outcome_bits[self.variant]
        rows = np.flatnonzero(bits)
        hits = np.flatnonzero(bits[rows] & TRUE)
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
            hit = first[new]
            self.true[new], self.false[new] = true[hit], false[hit]
            self.score[new], self.score_before[new] = score[hits[hit] + 1], score[hits[hit]]

    def ascend(self, chunk: Chunk) -> None:
        _, hits, true, false = self._hits(chunk, *self._above.pop())
        if len(hits):
            self.area.ascend(true / (true + false), true)
            best = np.maximum.accumulate((true / (true + false + self.epsilon))[::-1])[::-1]
            past = (self.true > 0) & (self.true <= true[-1])
            self.best[past] = np.maximum(self.best[past], best[(self.true[past] - true[0]).clip(0)])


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


class _RankedCurve(RecallSampler):
    def result(self) -> Floats:
        if not self.labels:
            return np.full(len(self.levels) + 2, np.nan)
        return np.append(self.best, [self.area.over(self.labels), self.all_true / self.labels])


class _RankedCurves(AccumulatorGroup):
    def __init__(self, spec: ClassCurves, labels: Ints) -> None:
        sizes = list(enumerate(labels.tolist()))[spec.variants]
        super().__init__([_RankedCurve(*size, spec.levels, "left", spec.epsilon) for size in sizes])

    def result(self) -> Array:
        return with_mean(np.array([super().result()]))


class _CocoRecall(Accumulator):
    def __init__(self, spec: CappedRecall, labels: Ints) -> None:
        self._spec, self._labels, self._hits = spec, int(labels[0]), np.zeros(len(spec.caps))

    def descend(self, chunk: Chunk) -> None:
        hits, rank = hit_counts(chunk.entries, self._spec.thresholds), chunk.entries["rank"]
        self._hits += [hits[rank < cap].sum() for cap in self._spec.caps]

    def result(self) -> Array:
        return divide(self._hits[:, None], self._labels * self._spec.thresholds)


class _Kitti(AccumulatorGroup):
    def __init__(self, spec: Samples, labels: Ints) -> None:
        sizes = enumerate(labels.tolist())
        super().__init__([_KittiVariant(spec, v, size) for v, size in sizes])

    def result(self) -> Array:
        curves = super().result()
        return np.array([[pair[kind] for kind in (0, 1) for pair in curves if kind < len(pair)]])


class _KittiVariant(Accumulator):
    """The precision of one variant, and its orientation if it has one."""

    def __init__(self, spec: Samples, variant: int, labels: int) -> None:
        oriented = variant < spec.oriented
        self._spec, self._variant, self._labels, self._oriented = spec, variant, labels, oriented
        self._sums = [Sum() for _ in range(3 + oriented)]
        self._areas = [Area() for _ in range(1 + oriented)]
        self._slots = np.zeros((1 + oriented, spec.recall_steps + 1))

    def _columns(self, chunk: Chunk) -> list[Array]:
        columns: list[Array] = [chunk.has(self._variant, bit) for bit in (RECORDED, FALSE, TRUE)]
        if self._oriented:
            columns.append(chunk.entries["similarity"][:, self._variant])
        return columns

    def _ranks(self) -> Ints:
        sampling = self._spec.recall_steps, self._spec.repeat_scores
        return slot_ranks(int(self._sums[0].total), self._labels, *sampling)

    def descend(self, chunk: Chunk) -> None:
        for total, column in zip(self._sums, self._columns(chunk), strict=True):
            total.descend(column)

    def ascend(self, chunk: Chunk) -> None:
        recorded, false, *tops = (
            total.ascend(column)[1:][chunk.tie_ends]
            for total, column in zip(self._sums, self._columns(chunk), strict=True)
        )
        true, judged = tops[0], tops[0] + false
        # A slot takes the highest point that reaches its rank, so a later chunk is overwritten.
        point = np.searchsorted(recorded, self._ranks())
        filled = np.flatnonzero(point < len(recorded))
        for top, area, slots in zip(tops, self._areas, self._slots, strict=True):
            slots[filled] = divide(top[point[filled]], judged[point[filled]])
            area.ascend(top / np.maximum(judged, 1), true)

    def result(self) -> list[Array]:
        curves = []
        for area, slots in zip(self._areas, self._slots, strict=True):
            curves.append(np.append(slots, [area.over(self._labels), self._labels]))
            raise_to_best_after(curves[-1][: len(self._ranks())])
        return curves


def _between(x: Array, x0: Array, y0: Array, x1: Array, y1: Array) -> Array:
    """Linear interpolation, in the very operations of `numpy.interp`."""
    return np.where(x == x0, y0, divide(y1 - y0, x1 - x0) * (x - x0) + y0)


def _nuscenes_curves(sampler: RecallSampler) -> tuple[Floats, Floats]:
    """Precision and confidence, between each hit that passes a recall and the entry before."""
    precision, confidence = np.zeros((2, len(RECALLS)))
    if not sampler.all_true:
        return precision, confidence
    past = sampler.true > 0
    true, false, before = sampler.true[past], sampler.false[past], sampler.score_before[past]
    low, high = (true - 1) / sampler.labels, true / sampler.labels
    for curve, start, end in (
        (precision, divide(true - 1, true - 1 + false), true / (true + false)),
        (confidence, before, sampler.score[past]),
    ):
        curve[past] = np.where(
            np.isnan(before), end, _between(RECALLS[past], low, start, high, end)
        )
    last = sampler.all_true / sampler.labels == RECALLS
    precision[last] = sampler.all_true / (sampler.all_true + sampler.all_false)
    confidence[last] = sampler.last_score
    return precision, confidence


class _NuScenes(Accumulator):
    """nuScenes' curves. The descent finds the confidences, and the ascent the mean errors there."""

    def __init__(self, spec: Sampling, labels: Ints) -> None:
        self._variant, self._labels = spec.variant, int(labels[0])
        self._samplers = [
            RecallSampler(v, self._labels, RECALLS, "right", 0.0) for v in range(len(labels))
        ]
        self._sums, self._known = Sum(), Sum()
        # Of the last match above each chunk.
        self._last_scores = [np.nan]
        self._errors = np.full((len(RECALLS), len(ERRORS)), np.nan)

    def _matches(self, chunk: Chunk) -> tuple[Array, Array, Array]:
        rows = chunk.has(self._variant, TRUE)
        errors = chunk.entries["errors"][rows]
        known = ~np.isnan(errors)
        return chunk.entries["score"][rows], np.where(known, errors, 0.0), known

    def descend(self, chunk: Chunk) -> None:
        for sampler in self._samplers:
            sampler.descend(chunk)
        score, errors, known = self._matches(chunk)
        self._sums.descend(errors)
        self._known.descend(known)
        self._last_scores.append(score[-1] if len(score) else self._last_scores[-1])

    def ascend(self, chunk: Chunk) -> None:
        score, errors, known = self._matches(chunk)
        means = divide(self._sums.ascend(errors), self._known.ascend(known), 0.0)
        self._last_scores.pop()
        confidence = _nuscenes_curves(self._samplers[self._variant])[1]
        place = np.searchsorted(-score, -confidence)
        # The highest match at or below a confidence decides, so a later chunk is overwritten.
        reached = place < len(score)
        row, scores = place[reached], np.append(self._last_scores[-1], score)[:, None]
        lower, upper = (scores[row + 1], means[row + 1]), (scores[row], means[row])
        errors_at = _between(confidence[reached, None], *lower, *upper)
        self._errors[reached] = np.where(np.isnan(scores[row]), means[row + 1], errors_at)

    def result(self) -> tuple[Array, ...]:
        precision, confidence = zip(*map(_nuscenes_curves, self._samplers), strict=True)
        known, below_all = self._known.total, np.isnan(self._errors)
        errors = np.where(below_all, divide(self._sums.total, known), self._errors)
        curves = self._labels, precision, confidence, np.where(known > 0, errors, 1.0).T
        return tuple(np.array([part]) for part in curves)


class _Waymo(Accumulator):
    def __init__(self, spec: Areas, labels: Ints) -> None:
        self._spec, self._labels = spec, labels
        self._changes = np.zeros((len(CUTOFFS), 1, len(labels), 3 + spec.kinds))

    def descend(self, chunk: Chunk) -> None:
        entries, kinds = chunk.entries, self._spec.kinds
        as_one_frame = entries | {"frame": np.zeros_like(entries["frame"])}
        changes = self._spec.changes(as_one_frame, Grouped.of(np.ones((1, 1), np.int64)))
        self._changes[..., :3] += changes[..., :3]
        # A weight is not whole, so it must go on from the sums so far, entry by entry.
        run = len(CUTOFFS) - 1 - last_cutoffs(entries["score"]).clip(0)
        starts = weight_columns(len(self._labels), self._spec.levels, kinds)
        for variant, start in enumerate(starts):
            rows = np.flatnonzero(chunk.has(variant, TRUE | FOUND | REWEIGHED))
            for kind in range(kinds):
                tp_weight = entries["tp_weight"][rows, start + kind]
                np.add.at(self._changes[:, 0, variant, 3 + kind], run[rows], tp_weight)

    def result(self) -> Array:
        return self._spec.from_changes(self._changes, self._labels[None].astype(np.float64))


class _ArgoversePrecision(RecallSampler):
    def result(self) -> float:
        """The average precision, as `enveloped_means` computes it."""
        if not self.all_true:
            return 0.0
        is_passed = self.true > 0
        done = np.where(is_passed, self.true - 1, self.all_true)
        wrong = np.where(is_passed, self.false, self.all_false)
        here = np.maximum(self.best, done / (done + wrong + argoverse.EPSILON))
        low = done / self.labels
        slope = (self.best - here) / ((done + 1) / self.labels - low)
        shares = (slope * (RECALLS - low) + here) / len(RECALLS)
        return float(running_sums(0.0, shares[is_passed | (low == RECALLS)][::-1])[-1])


class _Argoverse(AccumulatorGroup):
    def __init__(self, spec: argoverse.Figures, sizes: Ints) -> None:
        variants, labels = len(sizes), int(sizes[0])
        samplers = [
            _ArgoversePrecision(variant, labels, RECALLS, "right", argoverse.EPSILON)
            for variant in range(variants)
        ]
        super().__init__(samplers)
        self._spec, self._labels = spec, labels
        self._hits, self._errors = 0, np.zeros(spec.kinds)

    def descend(self, chunk: Chunk) -> None:
        super().descend(chunk)
        true = self._spec.matches(chunk.entries)
        self._hits += len(true)
        self._errors = running_sums(self._errors, chunk.entries["errors"][true])[-1].copy()

    def result(self) -> argoverse.Sums:
        sums = self._labels, super().result(), self._hits, self._errors
        return argoverse.Sums(*(np.array(part)[..., None] for part in sums))


# Each is made from a spec and the labels of one class by variant, and gives that class's figures.
ACCUMULATORS: dict[type[CurveSpec], Callable[[Any, Ints], Accumulator]] = {
    ClassCurves: _RankedCurves,
    CappedRecall: _CocoRecall,
    Samples: _Kitti,
    Sampling: _NuScenes,
    Areas: _Waymo,
    argoverse.Figures: _Argoverse,
}
