"""The nuScenes tracking figures, from counts with the axes [class, resample, threshold].

The last threshold is the lowest matched score, and the others belong to the target recalls.
"""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Array, Columns, Floats, Ints, divide
from detbench.core.detection.ranked import mean_over_classes

_SUMMED = ("MT", "ML", "TP", "FP", "FN", "IDS", "FRAG")
# What the devkit takes a sample to last, whatever the timestamps say.
_SECONDS = 0.5


def score_thresholds(scores: Floats, labels: int, targets: Floats) -> Floats:
    """The score at each target recall, or NaN if it is not reached, and then the lowest score."""
    if not len(scores):
        return np.append(np.full(len(targets), np.nan), -np.inf)
    falling, recall = np.sort(scores)[::-1], np.arange(1, len(scores) + 1) / labels
    return np.append(np.interp(targets, recall, falling, right=np.nan), falling[-1])


def by_threshold(counts: Columns) -> dict[str, Array]:
    """The CLEAR figures at every threshold."""
    labels, tp = counts["labels"][..., None], counts["TP"]
    wrong, share = counts["FN"] + counts["IDS"] + counts["FP"], divide(tp, labels)
    return {
        "RECALL": divide(tp + counts["IDS"], labels),
        "MOTAR": np.maximum(0, 1 - divide(wrong - (1 - share) * labels, share * labels)),
        "GT": labels + 0 * tp,
        "MOTA": np.maximum(0, 1 - divide(wrong, labels)),
        "MOTP": divide(counts["distance"], tp + counts["IDS"]),
        "FAF": divide(counts["FP"], counts["frames"]) * 100,
        **{name: counts[name] for name in _SUMMED},
        "TID": divide(_SECONDS * counts["first"], counts["found"]),
        "LGD": divide(_SECONDS * counts["longest"], counts["found"]),
    }


def reported(mota: Array, thresholds: Array) -> Ints:
    """The threshold of the best MOTA, on a tie the lowest; the last if no target is reached."""
    usable = ~np.isnan(thresholds)
    usable[:, -1] = ~usable[:, :-1].any(axis=1)
    ranked = np.where(usable[:, None], np.nan_to_num(mota), -1)
    best: Ints = thresholds.shape[1] - 1 - ranked[..., ::-1].argmax(axis=-1)
    return best


def over_targets(
    values: Array, worst: float, recall: Array, usual: Array, thresholds: Array, targets: Floats
) -> Array:
    """The mean over the target recalls.

    `recall` is that of the first pass at each threshold, and `usual` the same without resampling.
    In a resample a threshold stands for another recall, so the targets are interpolated.
    """
    values, levels = np.where(np.isnan(values), worst, values), recall.copy()
    levels[..., :-1] = targets + (recall - usual)[..., :-1]
    means = np.empty(values.shape[:2])
    for index, row in np.ndindex(*means.shape):
        known = ~np.isnan(thresholds[index])
        rising = np.maximum.accumulate(levels[index, row, known])
        at_targets = np.interp(targets, rising, values[index, row, known])
        means[index, row] = np.where(targets <= recall[index, row, -1], at_targets, worst).mean()
    return means


def when_unreached(counts: Columns, distance: float) -> dict[str, Array | float]:
    """The devkit's figures for a class that has labels but reaches no target."""
    return {
        **dict.fromkeys(("RECALL", "MOTAR", "MOTA", "MT", "TP"), 0.0),
        **dict.fromkeys(("FP", "IDS", "FRAG"), np.nan),
        **dict.fromkeys(("GT", "FN"), counts["labels"]),
        "MOTP": distance,
        "FAF": 500.0,
        "TID": 20.0,
        "LGD": 20.0,
        "ML": counts["objects"],
    }


def over_classes(field: str, values: Array) -> Array:
    """The overall figure: a sum for counts, and otherwise a mean."""
    if field not in _SUMMED:
        return mean_over_classes(values)
    return np.where(np.isnan(values).all(axis=0), np.nan, np.nansum(values, axis=0))
