"""The best HOTA and MOTA that a tracker could reach by choosing among some detections.

Such a tracker gives each labelled object's detection that object's id, drops every other one, and
neither moves a box nor adds one.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from detbench.base.arrays import Floats, Ints, dense_codes
from detbench.core.text import Cell, Sheet
from detbench.core.tracking.hota import ALPHAS
from detbench.core.tracking.sequence import EPSILON, Tracks
from detbench.data import overlaps
from detbench.data.batch import Paired

# The least IoU of a match, as in `mot` and `kitti-tracking`.
_THRESHOLDS = {"bbox": 0.5, "3d": 0.25}
_MORE_THAN_ANY_IOU = 1000
Best = Mapping[str, Mapping[str, float]]


def _hota(objects: Ints, lengths: Ints, iou: Floats) -> float:
    """HOTA if boxes of these IoUs have the ids of these objects, which have so many labels."""
    kept, values = np.bincount(objects, minlength=len(lengths)), []
    for alpha in ALPHAS:
        tp = np.bincount(objects[iou >= alpha - EPSILON], minlength=len(lengths))
        # DetA times AssA, in which the number of true positives cancels.
        association = (tp * tp / (lengths + kept - tp)).sum()
        values.append(np.sqrt(association / (lengths.sum() + len(iou) - tp.sum())))
    return float(np.mean(values))


def _of_class(tracks: Tracks, threshold: float) -> dict[str, float]:
    gt, close = tracks.gt.boxes, tracks.close(threshold)
    most = tracks.assign(close._replace(value=close.value + _MORE_THAN_ANY_IOU))
    # An id names an object only within its sequence.
    _, scene = dense_codes(gt["scene"][tracks.gt.rows].astype(np.int64))
    _, objects = dense_codes(scene * len(tracks.gt.names) + tracks.gt.ids)
    lengths, best = np.bincount(objects), 0.0
    # A loose box is true at the low thresholds and false at the high ones, so it may not pay.
    for least in ALPHAS[ALPHAS < 0.51]:
        near = tracks.close(least)
        near = near.where(tracks.assign(near))
        best = max(best, _hota(objects[near.first], lengths, near.value))
    return {
        "HOTA": best,
        "MOTA": int(np.count_nonzero(most)) / len(tracks.gt),
        "labels": len(tracks.gt),
    }


def best_tracks(paired: Paired, classes: Sequence[str]) -> tuple[str, Best]:
    """The overlap that is matched, and the figures of each class that has labels."""
    gt, dt = paired.gt, paired.results
    has_2d = all(overlaps.rectangle_area(side["box2d"]).any() for side in (gt, dt) if len(side))
    geometry = "bbox" if has_2d or "box3d" not in gt else "3d"
    everything = Tracks.of(paired, overlaps.ious(gt, dt, geometry))
    # The labels that the tracking benchmarks count.
    counted = (gt["flag"] != 0) & (gt["truncation"] < 1) & (gt["occlusion"] < 3) & (gt["id"] >= 0)
    best = {}
    for name in classes:
        if (labels := counted & gt.is_class([name])).any():
            best[name] = _of_class(
                everything.keep(labels, dt.is_class([name])), _THRESHOLDS[geometry]
            )
    return geometry, best


def sheet(geometry: str, best: Best) -> Sheet:
    rows: list[list[Cell]] = [[name, f["labels"], f["HOTA"], f["MOTA"]] for name, f in best.items()]
    matched = f"{'image' if geometry == 'bbox' else '3D'} IoU {_THRESHOLDS[geometry]:g}"
    caption = (
        "That is with perfect ids and every false box dropped, and with no box moved or added.\n"
        f"MOTA matches at {matched}."
    )
    title = "The best that a tracker can do with these detections, in per cent"
    return Sheet(title, ["class", "labels", "HOTA", "MOTA"], rows, caption)
