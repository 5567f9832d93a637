"""The arrays of `COCOeval.eval`, from our own matches or from the entries of `evalImgs`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Floats, Ints
from detbench.kernels.matching import FALSE, HIT


class Ranked(NamedTuple):
    """The detections of one category by falling score, as matched in one size range.

    rank: each one's place within its image.
    outcomes: `HIT`, `FALSE` or 0 for ignored, as [threshold, detection].
    labels: how many labels count.
    """

    score: Floats
    rank: Ints
    outcomes: Array
    labels: int


def from_entries(entries: Sequence[Any], images: int) -> Iterator[Ranked | None]:
    """Rank each run of `images` entries, which is one category in one size range."""
    for start in range(0, len(entries), images or 1):
        filled = [entry for entry in entries[start : start + images] if entry is not None]
        if not filled:
            yield None
            continue
        scores = [entry["dtScores"] for entry in filled]
        score = np.fromiter(chain.from_iterable(scores), np.float64)
        sizes = np.fromiter(map(len, scores), np.int64)
        rank = np.arange(len(score)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        matched, excused, ignored = (
            np.concatenate([entry[name] for entry in filled], axis=-1) != 0
            for name in ("dtMatches", "dtIgnore", "gtIgnore")
        )
        order = np.argsort(-score, kind="stable")
        outcomes = np.where(matched, np.uint8(HIT), np.uint8(FALSE)) * ~excused
        yield Ranked(score[order], rank[order], outcomes[:, order], int((~ignored).sum()))


def _curve(outcomes: Array, score: Floats, gt: int, levels: Floats) -> tuple[Array, Array, float]:
    """The precision and the score at each recall level, and the final recall."""
    judged = np.flatnonzero(outcomes != 0)
    hits = np.flatnonzero(outcomes[judged] == HIT)
    tp = np.arange(len(hits) + 1)
    # Point 0 is the start of the curve, then comes each hit, and last a point for "never".
    precision, cutoff = np.zeros((2, len(hits) + 2))
    precision[1:-1] = tp[1:] / (hits + 1 + 2.0**-52)
    cutoff[0], cutoff[1:-1] = score[0] if len(score) else 0, score[judged[hits]]
    point = np.searchsorted(tp / gt, levels)
    # pycocotools stops at the first level that is never reached, even if lower ones follow.
    point[np.logical_or.accumulate(point > len(hits))] = -1
    return np.maximum.accumulate(precision[::-1])[::-1][point], cutoff[point], len(hits) / gt


def curves(groups: Iterable[Ranked | None], params: Any, counts: Sequence[int]) -> Columns:
    """Fill the arrays. `counts` are of thresholds, recall levels, categories, sizes and caps."""
    precision, scores = np.full(counts, -1.0), np.full(counts, -1.0)
    recall, levels = np.full([counts[0], *counts[2:]], -1.0), np.asarray(params.recThrs, float)
    for (category, size), group in zip(product(*map(range, counts[2:4])), groups, strict=False):
        if group is None or not group.labels:
            continue
        for cap, most in enumerate(params.maxDets):
            kept = np.flatnonzero(group.rank < most)
            score, place = group.score[kept], (category, size, cap)
            for level, outcomes in enumerate(group.outcomes.take(kept, axis=1)):
                by_recall = (level, slice(None), *place)
                curve = _curve(outcomes, score, group.labels, levels)
                precision[by_recall], scores[by_recall], recall[(level, *place)] = curve
    return {"precision": precision, "recall": recall, "scores": scores}
