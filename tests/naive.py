"""Slow, plain twins of the protocols. They import no product code."""

import math

KITTI_LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
NEIGHBOUR = {"Car": "Van", "Pedestrian": "Person_sitting"}


def _spans(numbers, metric):
    """A box with yaw 0, as its extent along each axis."""
    x1, y1, x2, y2, height, width, length, x, y, z = numbers[3:13]
    if metric == "bbox":
        return [(x1, x2), (y1, y2)]
    flat = [(x - length / 2, x + length / 2), (z - width / 2, z + width / 2)]
    return flat if metric == "bev" else [*flat, (y - height, y)]


def _overlap(result, label, metric, own_size=False):
    a, b = _spans(result, metric), _spans(label, metric)
    shared = math.prod(max(0, min(p[1], q[1]) - max(p[0], q[0])) for p, q in zip(a, b, strict=True))
    sizes = [math.prod(high - low for low, high in box) for box in (a, b)]
    return shared and shared / (sizes[0] if own_size else sum(sizes) - shared)


class KittiCell:
    """One class, metric and level, matched afresh at every threshold."""

    def __init__(self, gt, results, name, metric, level, iou):
        least, occlusion, truncation = KITTI_LEVELS[level]
        self.metric, self.iou, self.frames = metric, iou, []
        for labels, found in zip(gt, results, strict=True):
            relevant = [
                (
                    n,
                    kind == name
                    and n[6] - n[4] > least
                    and n[1] <= occlusion
                    and n[0] <= truncation,
                )
                for kind, n in labels
                if kind in (name, NEIGHBOUR.get(name))
            ]
            roles = [
                (n, abs(n[6] - n[4]) < least)
                for kind, n in found
                if kind == name or abs(n[6] - n[4]) < least
            ]
            self.frames.append((relevant, roles, [n for kind, n in labels if kind == "DontCare"]))
        self.labels = sum(counted for labels, _, _ in self.frames for _, counted in labels)

    def _close(self, free, label):
        return [each for each in free if _overlap(each[1], label, self.metric) > self.iou]

    def thresholds(self):
        scores = []
        for labels, found, _ in self.frames:
            free = [(index, *each) for index, each in enumerate(found)]
            for label, counted in labels:
                if close := self._close(free, label):
                    best = max(close, key=lambda each: each[1][14])
                    free.remove(best)
                    scores += [best[1][14]] if counted and not best[2] else []
        chosen, target = [], 0.0
        for rank, score in enumerate(sorted(scores, reverse=True), 1):
            if (
                rank == len(scores)
                or (rank + 1) / self.labels - target >= target - rank / self.labels
            ):
                chosen.append(score)
                target += 1 / 40
        return chosen

    def counts(self, cutoff):
        """TP, FP, FN and the sum of orientation similarities."""
        true = false = missed = similarity = 0
        for labels, found, regions in self.frames:
            free = [(index, *each) for index, each in enumerate(found) if each[0][14] >= cutoff]
            for label, counted in labels:
                close = self._close(free, label)
                normal = [each for each in close if not each[2]]
                if not close:
                    missed += counted
                    continue
                ranked = sorted(normal, key=lambda each: -_overlap(each[1], label, self.metric))
                best = (ranked or close)[0]
                free.remove(best)
                if counted and normal:
                    true += 1
                    similarity += (1 + math.cos(label[2] - best[1][2])) / 2
            for _, numbers, small in free:
                covers = [
                    _overlap(numbers, region, self.metric, own_size=True) for region in regions
                ]
                false += not small and max(covers, default=0) <= self.iou
        return true, false, missed, similarity

    def samples(self, oriented=False):
        raw = []
        for threshold in self.thresholds():
            true, false, _, similarity = self.counts(threshold)
            raw.append(
                (similarity if oriented else true) / (true + false) if true + false else math.nan
            )
        raw += [0.0] * (41 - len(raw))
        return [
            value if math.isnan(value) else max(v for v in raw[slot:] if not math.isnan(v))
            for slot, value in enumerate(raw)
        ]

    def area(self):
        scores = sorted({n[14] for _, found, _ in self.frames for n, _ in found}, reverse=True)
        return area([self.counts(score)[:2] for score in scores], self.labels)


def area(points, labels):
    """The area under the interpolated curve through (TP, FP) points."""
    total, before = 0.0, 0
    for place, (true, _) in enumerate(points):
        if true > before:
            total += (true - before) / labels * max(t / (t + f) for t, f in points[place:])
        before = true
    return total


def voc(labels, results, iou=0.5):
    """11-point and all-point AP, from (image, box, difficult) and (image, box, score)."""

    def overlap(a, b):
        sides = [min(a[k + 2], b[k + 2]) - max(a[k], b[k]) + 1 for k in (0, 1)]
        shared = sides[0] * sides[1] if min(sides) > 0 else 0
        return shared / (sum((r[2] - r[0] + 1) * (r[3] - r[1] + 1) for r in (a, b)) - shared)

    taken, points, true, false = set(), [], 0, 0
    for image, box, _ in sorted(results, key=lambda result: -result[2]):
        near = [
            (overlap(box, other), -index)
            for index, (at, other, _) in enumerate(labels)
            if at == image
        ]
        best, index = max(near, default=(0, 0))
        if best >= iou and labels[-index][2]:
            continue
        if best >= iou and index not in taken:
            true += 1
            taken.add(index)
        else:
            false += 1
        points.append((true, false))
    positives = sum(not label[2] for label in labels)
    best = [
        max((t / (t + f) for t, f in points if t / positives >= k * 0.1), default=0)
        for k in range(11)
    ]
    return sum(best) / 11, area(points, positives)
