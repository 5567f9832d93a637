"""Detection by centre distance, as nuScenes scores it: the matcher and the sampled curves."""

from __future__ import annotations

import math

import numpy as np

from detbench.base.arrays import Array, ByteTable, Floats, FloatTable, Ints, IntTable
from detbench.kernels.boundary import helper, kernel
from detbench.kernels.matching import FALSE, TRUE


@kernel(pair_offsets="D+1 -> P", pair_label="P", distance="P")
def match_nearest(
    order: Ints, pair_offsets: Ints, pair_label: Ints, distance: Floats, limits: Floats, labels: int
) -> Array:
    """For each detection of `order` and each limit, the nearest untaken label within it, or -1."""
    matched_gt = np.full((len(order), len(limits)), -1, np.int32)
    taken = np.zeros((labels, len(limits)), np.bool_)
    for entry in range(len(order)):
        start, end = pair_offsets[order[entry]], pair_offsets[order[entry] + 1]
        for variant in range(len(limits)):
            best, nearest = -1, limits[variant]
            for pair in range(start, end):
                if distance[pair] < nearest and not taken[pair_label[pair], variant]:
                    best, nearest = pair_label[pair], distance[pair]
            if best >= 0:
                matched_gt[entry, variant], taken[best, variant] = best, True
    return matched_gt


@helper
def _between(x: float, x0: float, y0: float, x1: float, y1: float) -> float:
    """In the very operations of `numpy.interp`."""
    return y0 if x == x0 else (y1 - y0) / (x1 - x0) * (x - x0) + y0


@helper
def _sample_errors(
    score: Floats, matched: Ints, errors: FloatTable, confidence: Floats, out: FloatTable
) -> None:
    """Each error's running mean over the `matched` entries, read off at the confidences."""
    rising = -score[matched]
    place = np.searchsorted(rising, -confidence)
    mean = np.empty(len(matched))
    for kind in range(errors.shape[1]):
        total, known = 0.0, 0
        for at in range(len(matched)):
            if not math.isnan(errors[matched[at], kind]):
                total, known = total + errors[matched[at], kind], known + 1
            mean[at] = total / known if known else 0.0
        for point in range(len(confidence)):
            at = place[point]
            if not known:
                out[kind, point] = 1.0
            elif at == 0 or at == len(matched):
                out[kind, point] = mean[max(at - 1, 0)]
            else:
                below, above = -rising[at], -rising[at - 1]
                out[kind, point] = _between(confidence[point], below, mean[at], above, mean[at - 1])


@kernel(frame="E", score="E", steps="E V", errors="E K", weights="R F", labels="R")
def sampled_curves(
    frame: Ints,
    score: Floats,
    steps: ByteTable,
    errors: FloatTable,
    error_variant: int,
    weights: IntTable,
    labels: Ints,
    grid: Floats,
) -> tuple[Array, Array, Array]:
    """One class's precision and confidence [R, V, grid] and errors [R, K, grid], by recall.

    An entry counts as often as its frame's weight. The errors are those of `error_variant`.
    """
    resamples, variants = len(weights), steps.shape[1]
    precision = np.zeros((resamples, variants, len(grid)))
    confidence = np.zeros((resamples, variants, len(grid)))
    sampled = np.ones((resamples, errors.shape[1], len(grid)))
    # Most entries are false in every variant, and are counted once for all.
    plain = np.ones(len(frame), np.bool_)
    for entry in range(len(frame)):
        for variant in range(variants):
            plain[entry] &= steps[entry, variant] == FALSE
    for row in range(resamples):
        true, false = np.zeros(variants, np.int64), np.zeros(variants, np.int64)
        point, latest = np.zeros(variants, np.int64), np.full(variants, -1, np.int64)
        matched, total = np.empty(labels[row], np.int64), labels[row]
        plain_false, plain_latest = 0, -1
        for entry in range(len(frame)):
            weight = weights[row, frame[entry]]
            if plain[entry]:
                plain_false += weight
                plain_latest = entry if weight else plain_latest
                continue
            for v in range(variants if weight else 0):
                if steps[entry, v] & FALSE:
                    false[v], latest[v] = false[v] + weight, entry
                for _ in range(weight if steps[entry, v] & TRUE else 0):
                    hits, wrong = true[v], false[v] + plain_false
                    if hits == total:
                        break
                    x1 = (hits + 1) / total
                    while point[v] < len(grid) and grid[point[v]] < x1:
                        x, before = grid[point[v]], max(latest[v], plain_latest)
                        p, c = (hits + 1) / (hits + 1 + wrong), score[entry]
                        if before >= 0:
                            p = _between(x, hits / total, hits / (hits + wrong), x1, p)
                            c = _between(x, hits / total, score[before], x1, c)
                        precision[row, v, point[v]], confidence[row, v, point[v]] = p, c
                        point[v] += 1
                    if v == error_variant:
                        matched[hits] = entry
                    true[v], latest[v] = hits + 1, entry
        for v in range(variants):
            if true[v] and point[v] < len(grid) and grid[point[v]] == true[v] / total:
                precision[row, v, point[v]] = true[v] / (true[v] + false[v] + plain_false)
                confidence[row, v, point[v]] = score[max(latest[v], plain_latest)]
            if true[v] and v == error_variant:
                _sample_errors(score, matched[: true[v]], errors, confidence[row, v], sampled[row])
    return precision, confidence, sampled
