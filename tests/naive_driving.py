"""Slow, plain twins of the Waymo and Argoverse 2 protocols. They import no product code.

A box is a dict. Waymo's are 2 m wide and high and stand in a row along x, so that IoU is plain.
"""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
from scipy.optimize import linear_sum_assignment

CUTOFFS = [np.float32(k * 0.01) for k in range(101)]
BANDS = {"": (0, math.inf), "0-30/": (0, 30), "30-50/": (30, 50), "50-inf/": (50, math.inf)}


def _iou(a, b):
    ends = [(box["x"] - box["length"] / 2, box["x"] + box["length"] / 2) for box in (a, b)]
    shared = max(0, min(ends[0][1], ends[1][1]) - max(ends[0][0], ends[1][0]))
    return np.float32(shared / (a["length"] + b["length"] - shared))


def _weight(a, b, least):
    iou = _iou(a, b)
    return int(float(iou * np.float32(1e6)) + 0.5) if iou >= np.float32(least) else 0


def _hungarian(weights, labels):
    """The pairs that the official order of search makes."""
    size = max(len(weights), labels)
    table = np.zeros((size, size), int)
    table[: len(weights), :labels] = np.reshape(weights, (len(weights), labels))
    table = table.tolist()
    u, v, owner = [max(row) for row in table], [0] * size, {}
    for root in range(size):
        tree, visited, parent = [root], [], {}
        while True:
            for row in tree:
                for column in range(size):
                    if u[row] + v[column] == table[row][column]:
                        parent.setdefault(column, row)
            column = next((each for each in parent if each not in visited), None)
            if column is None:
                rest = [each for each in range(size) if each not in visited]
                slack = min(u[row] + v[each] - table[row][each] for row in tree for each in rest)
                u = [price - slack * (row in tree) for row, price in enumerate(u)]
                v = [price + slack * (each in visited) for each, price in enumerate(v)]
            elif column in owner:
                visited.append(column)
                tree.append(owner[column])
            else:
                break
        held = {row: each for each, row in owner.items()}
        while column is not None:
            owner[column], column = parent[column], held.get(parent[column])
    return [(row, column) for column, row in owner.items() if table[row][column]]


def _area(points):
    best_at = {0: 0}
    for recall, precision in points:
        best_at[recall] = max(best_at.get(recall, 0), precision)
    curve, best = [], 0
    for recall in sorted(best_at, reverse=True):
        while curve and curve[-1][0] - recall > 0.05 + 1e-6:
            curve.append((curve[-1][0] - 0.05, best))
        best = max(best, best_at[recall]) if recall else best
        curve.append((recall, best))
    return sum((a[0] - b[0]) * (a[1] + b[1]) / 2 for a, b in pairwise(curve))


def _cells(gt, results):
    frames = sorted({box["frame"] for box in gt + results})
    for band, (low, high) in BANDS.items():
        yield (
            band,
            [
                [
                    [b for b in side if b["frame"] == frame and low <= b["x"] < high]
                    for side in (gt, results)
                ]
                for frame in frames
            ],
        )


def waymo_detection(gt, results, least):
    figures = {}
    for band, frames in _cells([box for box in gt if box["points"]], results):
        totals, known = [Counter() for _ in CUTOFFS], {}
        for total, cutoff in zip(totals, CUTOFFS, strict=True):
            for frame, (labels, found) in enumerate(frames):
                found = [box for box in found if np.float32(box["score"]) >= cutoff]
                if (frame, len(found)) not in known:
                    weights = [[_weight(a, b, least) for b in labels] for a in found]
                    known[frame, len(found)] = dict(_hungarian(weights, len(labels)))
                pairs = known[frame, len(found)]
                missed = [box for at, box in enumerate(labels) if at not in pairs.values()]
                total.update(
                    AP=len(pairs),
                    APH=sum(found[a]["turned"] == labels[b]["turned"] for a, b in pairs.items()),
                    false=sum(not box["zone"] for at, box in enumerate(found) if at not in pairs),
                    L1=sum(box["points"] > 5 for box in missed),
                    L2=len(missed),
                )
        for level in ("L1", "L2"):
            for field in ("AP", "APH"):
                figures[f"{band}{level}/{field}"] = _area(
                    (t["AP"] / (t["AP"] + t[level]), t[field] / (t["AP"] + t["false"]))
                    for t in totals
                    if t["AP"]
                )
    return figures


def _follow(frames, cutoff, least):
    total, memory = Counter(), {}
    for labels, given in frames:
        labels, found = {box["id"]: box for box in labels}, {}
        for box in given:
            if np.float32(box["score"]) >= cutoff:
                found.setdefault(box["id"], box)
        pairs = {
            item: track
            for item, track in memory.items()
            if item in labels and track in found and _weight(labels[item], found[track], least)
        }
        items = [item for item in labels if item not in pairs]
        tracks = [track for track in found if track not in pairs.values()]
        weights = np.array([[_weight(labels[i], found[t], least) for t in tracks] for i in items])
        weights = weights.reshape(len(items), len(tracks))
        for row, column in zip(*linear_sum_assignment(weights, maximize=True), strict=True):
            if weights[row, column]:
                pairs[items[row]] = tracks[column]
        for item, track in pairs.items():
            total["Mismatch"] += memory.get(item, track) != track
            total["Mismatch"] += any(t == track and i not in labels for i, t in memory.items())
            total["cost"] += 1 - float(_iou(labels[item], found[track]))
        memory = {i: t for i, t in memory.items() if t not in pairs.values()} | pairs
        missed = [box for item, box in labels.items() if item not in pairs]
        total.update(
            pairs=len(pairs),
            FP=sum(not box["zone"] for track, box in found.items() if track not in pairs.values()),
            L1=sum(box["level"] != 2 for box in missed),
            L2=len(missed),
        )
    return total


def waymo_tracking(gt, results, least):
    figures = {}
    # Between two scores nothing changes.
    cutoffs = [CUTOFFS[0], *sorted({np.float32(box["score"] + 0.01) for box in results})]
    for band, frames in _cells(gt, results):
        totals = [_follow(frames, cutoff, least) for cutoff in cutoffs]
        for level in ("L1", "L2"):
            best = dict.fromkeys(("MOTA", "MOTP", "Miss", "Mismatch", "FP"), 0)
            for total in totals:
                if size := np.float32(total["pairs"] + total[level]):
                    miss, false, wrong = (
                        np.float32(total[n]) / size for n in (level, "FP", "Mismatch")
                    )
                    if (mota := np.float32(1) - (miss + false + wrong)) > best["MOTA"]:
                        own = mota, total["cost"] / total["pairs"], miss, wrong, false
                        best = dict(zip(best, map(float, own), strict=True))
            figures |= {f"{band}{level}/{field}": value for field, value in best.items()}
    return figures


def argoverse(gt, results):
    """AP and ATE of one category, from each box's frame, centre and score."""
    ranked, taken, distances = sorted(results, key=lambda b: (-b["score"], b["frame"])), set(), []
    for box in ranked:
        near = [(math.dist(box["centre"], label["centre"]), at) for at, label in enumerate(gt)]
        near = [(apart, at) for apart, at in near if gt[at]["frame"] == box["frame"]]
        apart, label = min(near, default=(math.inf, None))
        distances.append(math.inf if label in taken else apart)
        taken.add(label)
    areas = []
    for limit in (0.5, 1, 2, 4):
        hits = np.cumsum(np.array(distances) < limit)
        envelope = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
        areas.append(np.interp(np.arange(101) * 0.01, hits / len(gt), envelope, right=0).mean())
    return {"AP": np.mean(areas), "ATE": np.mean([d for d in distances if d < 2] or [2])}
