"""A drop-in for OpenPCDet's KITTI evaluation, with the devkit's numbers and no CUDA."""

from itertools import product
from typing import Any

from detbench.compat.annotations import LEVELS, METRICS, Annotations, kitti_curves, metric_line

__all__ = ["get_official_eval_result"]


def get_official_eval_result(
    gt_annos: Annotations,
    dt_annos: Annotations,
    current_classes: Any,
    PR_detail_dict: dict[str, Any] | None = None,
) -> tuple[str, dict[str, float]]:
    """The printed text, and R40 in per cent under keys such as `Car_3d/moderate_R40`."""
    curves = kitti_curves(gt_annos, dt_annos, current_classes)
    metrics = METRICS if curves.has_aos else METRICS[:3]
    if PR_detail_dict is not None:
        PR_detail_dict.update({metric: curves.samples[metric] for metric in metrics})
    text, values = "", {}
    for index, name in enumerate(curves.classes):
        for loose, (points, title) in product((0, 1), ((11, "AP"), (40, "AP_R40"))):
            text += f"{name} {title}@{curves.thresholds(index, loose)}:\n"
            for metric in metrics:
                text += metric_line(metric, "AP", curves.percent(metric, points)[index, :, loose])
        for metric, (place, level) in product(reversed(metrics), enumerate(LEVELS)):
            key = f"{name}_{metric.replace('bbox', 'image')}/{level}_R40"
            values[key] = float(curves.percent(metric, 40)[index, place, 0])
    return text, values
