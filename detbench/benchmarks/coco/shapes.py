"""The overlap of COCO masks and of keypoints."""

from collections.abc import Callable
from typing import Any

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes
from detbench.data.masks import Side, shared_masks
from detbench.data.overlaps import Pairs, chained, crowd_ious
from detbench.formats.coco_masks import entries_of, of_rows

_SIGMAS = (
    np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 100 / 10
)


def by_frame(paired: Paired, matrix: Callable[[slice, slice], Array]) -> Pairs:
    """The positive entries of each frame's (result, label) matrix."""
    dt, gt = paired.results.offsets.tolist(), paired.gt.offsets.tolist()
    parts = [Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for frame in range(len(paired.frames)):
        if dt[frame] < dt[frame + 1] and gt[frame] < gt[frame + 1]:
            values = matrix(slice(*dt[frame : frame + 2]), slice(*gt[frame : frame + 2]))
            rows, columns = np.nonzero(values > 0)
            parts.append(Pairs(rows + dt[frame], columns + gt[frame], values[rows, columns]))
    return chained(parts)


def mask_overlaps(paired: Paired, batch: Batch, class_names: list[str]) -> Pairs:
    """The (result, label) IoUs of the masks."""

    def side(boxes: Boxes, masks: Any, where: str) -> Side:
        place = entries_of(where)
        return Side(boxes, of_rows(boxes, masks), lambda row: place(boxes.row[row]))

    results = side(paired.results, batch.results_extra, batch.results_where)
    labels = side(paired.gt, batch.gt_extra, batch.gt_where)
    classes = paired.results.class_index(class_names), paired.gt.class_index(class_names)
    shared, *areas = shared_masks(results, labels, None if batch.keeps_details else classes)
    # As in pycocotools. Sizes can differ only where the labels do not state their images'.
    heights, widths = zip(results.masks.sizes.T, labels.masks.sizes.T, strict=True)
    for dt_size, gt_size in (heights, widths):
        shared = shared.where(dt_size[shared.first] == gt_size[shared.second])
    return crowd_ious(shared, areas[0], areas[1], paired.gt["crowd"] != 0)


def _sigmas(given: list[float], points: int) -> Array:
    if len(given) in (1, points) or (not given and points == len(_SIGMAS)):
        return np.array(given) if given else _SIGMAS
    raise DetbenchError(
        f"the labels have {points} keypoints, and there are {len(given) or len(_SIGMAS)} "
        "sigmas; pass --sigmas with one for each keypoint, or one for all"
    )


def keypoint_overlaps(
    paired: Paired, label_points: Array, result_points: Array, given_sigmas: list[float]
) -> Pairs:
    """Object keypoint similarity. Points are [source row, keypoint, (x, y, visibility)]."""
    if not len(label_points) or not len(result_points):
        return by_frame(paired, lambda dt, gt: np.zeros((0, 0)))
    if label_points.shape[1] != result_points.shape[1]:
        raise DetbenchError(
            f"the labels have {label_points.shape[1]} keypoints, and the results "
            f"{result_points.shape[1]}"
        )
    sigmas = _sigmas(given_sigmas, label_points.shape[1])
    labels, results = label_points[paired.gt.row], result_points[paired.results.row]
    box, area = paired.gt["box2d"], paired.gt["area"]
    extent = box[:, 2:] - box[:, :2]
    low, high = box[:, None, :2] - extent[:, None], box[:, None, 2:] + extent[:, None]

    def matrix(dt: slice, gt: slice) -> Array:
        points, seen = results[dt, None, :, :2], labels[gt, :, 2] > 0
        unlabelled: Array = seen.sum(axis=1) == 0
        outside = np.maximum(0, low[gt] - points) + np.maximum(0, points - high[gt])
        offset = np.where(unlabelled[:, None, None], outside, points - labels[gt, :, :2])
        counts = seen | unlabelled[:, None]
        with np.errstate(all="ignore"):
            error = (offset**2).sum(axis=-1) / (2 * sigmas) ** 2 / (area[gt, None] + 2.0**-52) / 2
            similarity: Array = (np.exp(-error) * counts).sum(axis=-1) / counts.sum(axis=-1)
        return similarity

    return by_frame(paired, matrix)
