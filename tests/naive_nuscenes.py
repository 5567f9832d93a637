"""nuScenes' matching and figures in plain loops. A box is a dict, and a frame a list of them."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

GRID = np.linspace(0, 1, 101)


def apart(a, b):
    return math.sqrt((a["x"] - b["x"]) ** 2 + (a["y"] - b["y"]) ** 2)


def running_mean(values):
    known = [[v for v in values[: at + 1] if not math.isnan(v)] for at in range(len(values))]
    return [sum(own) / len(own) if own else float(not known[-1]) for own in known]


def detection(labels, results, limit):
    """AP, ATE and AVE of one class."""
    listed = [(box, at) for at, frame in enumerate(results) for box in frame]
    taken, hits, scores, matches = set(), [], [], []
    for box, at in sorted(listed, key=lambda each: each[0]["score"])[::-1]:
        free = [(apart(box, own), n) for n, own in enumerate(labels[at]) if (at, n) not in taken]
        distance, nearest = min(free, default=(math.inf, 0))
        hits.append(distance < limit)
        scores.append(box["score"])
        if hits[-1]:
            taken.add((at, nearest))
            matches.append((box["score"], distance, abs(box["v"] - labels[at][nearest]["v"])))
    if not matches:
        return 0, 1, 1
    true = np.cumsum(hits)
    recall = true / sum(map(len, labels))
    precision = np.interp(GRID, recall, true / np.arange(1, len(hits) + 1), right=0)
    confidence = np.interp(GRID, recall, scores, right=0)
    last = np.flatnonzero(confidence)[-1]
    matched, *errors = zip(*matches, strict=True)
    curves = [np.interp(confidence, matched[::-1], running_mean(e)[::-1]) for e in errors]
    means = [curve[11 : last + 1].mean() if last >= 11 else 1 for curve in curves]
    return np.maximum(precision[11:] - 0.1, 0).mean() / 0.9, *means


def prepared(frames, times):
    """With each track's mean score, and its gaps filled."""
    tracks, filled = {}, [[] for _ in frames]
    for at, frame in enumerate(frames):
        for box in frame:
            filled[at].append(dict(box))
            tracks.setdefault(box["id"], []).append((at, filled[at][-1]))
    for track in tracks.values():
        mean = np.mean([box["score"] for _, box in track])
        for _, box in track:
            box["score"] = mean
        for (start, a), (end, b) in zip(track, track[1:], strict=False):  # noqa: RUF007
            for at in range(start + 1, end):
                w = (times[end] - times[at]) / (times[end] - times[start])
                filled[at].append(b | {k: (1 - w) * a[k] + w * b[k] for k in ("x", "y", "score")})
    return filled


def one_pass(scenes, threshold, old):
    counts, scores = dict.fromkeys(("TP", "IDS", "FP", "FN", "distance"), 0), []
    for labels, results in scenes:
        last = {}
        for truth, frame in zip(labels, results, strict=True):
            boxes, pairs = [box for box in frame if box["score"] >= threshold], {}
            cost = np.array([[apart(a, b) for b in boxes] for a in truth], float)
            cost = np.where(cost < 2, cost, np.nan).reshape(len(truth), len(boxes))
            for i, j in np.ndindex(*cost.shape):
                if last.get(truth[i]["id"]) == boxes[j]["id"] and cost[i, j] < 2:
                    pairs[i], cost[i], cost[:, j] = j, np.nan, np.nan
            if not np.isnan(cost).all():
                most = np.nanmax(cost)
                barred = 2 * most + 1 if old else 2 * min(cost.shape) * (most + 1) + 1
                solved = zip(*linear_sum_assignment(np.nan_to_num(cost, nan=barred)), strict=True)
                pairs |= {i: j for i, j in solved if cost[i, j] < 2}
            for i, j in pairs.items():
                switched = last.get(truth[i]["id"], boxes[j]["id"]) != boxes[j]["id"]
                last[truth[i]["id"]] = boxes[j]["id"]
                counts["IDS" if switched else "TP"] += 1
                counts["distance"] += apart(truth[i], boxes[j])
                scores += [] if switched else [boxes[j]["score"]]
            counts["FN"] += len(truth) - len(pairs)
            counts["FP"] += len(boxes) - len(pairs)
    return counts, scores


def tracking(scenes, old):
    """AMOTA, AMOTP and the counts at the best MOTA, from one class's prepared scenes."""
    total = sum(len(frame) for labels, _ in scenes for frame in labels)
    scores = sorted(one_pass(scenes, -math.inf, old)[1], reverse=True)
    recall = np.arange(1, len(scores) + 1) / total
    targets = [each for each in np.linspace(0.1, 1, 40).round(12) if each <= recall[-1]]
    passes = [one_pass(scenes, each, old)[0] for each in np.interp(targets, recall, scores)]
    motar = [max(0, 1 - c["FP"] / c["TP"]) if c["TP"] else 0 for c in passes]
    motp = [c["distance"] / (c["TP"] + c["IDS"]) if c["TP"] else 2 for c in passes]
    best = min(passes[::-1], key=lambda c: min(total, c["FN"] + c["IDS"] + c["FP"]))
    means = {"AMOTA": sum(motar) / 40, "AMOTP": (sum(motp) + 2 * (40 - len(motp))) / 40}
    return means | {name: best[name] for name in ("TP", "IDS", "FP", "FN")}
