"""Slow, plain twins of the DOTA and LVIS protocols. They import no product code."""

import numpy as np
import shapely
from pycocotools import mask


def polygon_iou(first, second):
    a, b = (shapely.Polygon(np.reshape(each, (4, 2))) for each in (first, second))
    shared = a.intersection(b).area
    return shared / (a.area + b.area - shared)


def sampled_precision(outcomes, labels, levels):
    """The mean over the recall levels of the best precision from there on."""
    true = np.cumsum(outcomes)
    points = [(hits / labels, hits / seen) for seen, hits in enumerate(true, 1)]
    return np.mean([max([p for r, p in points if r >= level], default=0) for level in levels])


def dota(labels, results):
    """For one class, from (image, corners, difficult) and (image, corners, score)."""
    results = sorted(results, key=lambda result: -result[2])
    overlaps = [
        {at: polygon_iou(corners, own[1]) for at, own in enumerate(labels) if own[0] == image}
        for image, corners, _ in results
    ]
    counted = sum(not label[2] for label in labels)
    taken, outcomes = set(), []
    for ious in overlaps:
        best = max(ious, key=ious.get, default=None)
        if best is None or ious[best] <= 0.5:
            outcomes.append(0)
        elif not labels[best][2]:
            outcomes.append(best not in taken)
            taken.add(best)
    graded = []
    for threshold in range(50, 100, 5):
        taken, own = set(), []
        for ious in overlaps:
            close = [at for at, iou in ious.items() if iou >= threshold / 100 and at not in taken]
            if free := [at for at in close if not labels[at][2]]:
                taken.add(max(free, key=ious.get))
            own += [1] if free else [] if close else [0]
        graded.append(sampled_precision(own, counted, np.linspace(0, 1, 101)))
    official = sampled_precision(outcomes, counted, [level * 0.1 for level in range(11)])
    return {"AP_11point": official, "AP50_95": np.mean(graded)}


def _lvis_outcomes(objects, results, loose, iou_type, threshold):
    """(score, whether true) for the results of one image and category that are not ignored."""
    key, taken = "bbox" if iou_type == "bbox" else "segmentation", set()
    for result in results:
        ious = [mask.iou([result[key]], [each[key]], [0])[0, 0] for each in objects]
        close = [at for at, iou in enumerate(ious) if iou >= threshold and at not in taken]
        best = max(close, key=lambda at: (not objects[at]["ignore"], ious[at], at), default=None)
        taken.add(best)
        if not (loose if best is None else objects[best]["ignore"]):
            yield result["score"], best is not None


def lvis(gt, results, iou_type, capped_by, cap):
    """Each category's AP. The cap is on the results that share the field `capped_by`."""
    kept = []
    for result in sorted(results, key=lambda each: -each["score"]):
        kept += [result] * (sum(each[capped_by] == result[capped_by] for each in kept) < cap)
    found = {}
    for category in gt["categories"]:
        number, by_threshold = category["id"], []
        labels = [a for a in gt["annotations"] if a["category_id"] == number and a["area"] > 0]
        counted = sum(not each["ignore"] for each in labels)
        for threshold in np.linspace(0.5, 0.95, 10) if counted else ():
            outcomes = []
            for image in gt["images"]:
                objects = [each for each in labels if each["image_id"] == image["id"]]
                own = [
                    r for r in kept if (r["image_id"], r["category_id"]) == (image["id"], number)
                ]
                if objects or number in image["neg_category_ids"]:
                    loose = number in image["not_exhaustive_category_ids"]
                    outcomes += _lvis_outcomes(objects, own, loose, iou_type, threshold)
            ranked = [true for _, true in sorted(outcomes, key=lambda each: -each[0])]
            by_threshold.append(sampled_precision(ranked, counted, np.linspace(0, 1, 101)))
        found[f"{category['name']}/AP"] = np.mean(by_threshold) if counted else None
    return found
