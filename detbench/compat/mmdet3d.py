"""A drop-in for mmdetection3d's KITTI evaluation, with the devkit's numbers and no CUDA."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError
from detbench.compat.annotations import LEVELS, METRICS, Annotations, kitti_curves, metric_line

__all__ = ["kitti_eval"]
_KEY_NAMES = {"3d": "3D", "bev": "BEV", "bbox": "2D"}


def _lines(label: str, rows: dict[str, Array]) -> str:
    return "".join(metric_line(metric, label, row) for metric, row in rows.items())


def _values(name: str, label: str, ending: str, rows: dict[str, Array]) -> dict[str, float]:
    return {
        f"KITTI/{name}_{short}_{label}_{level}{ending}": float(rows[metric][place])
        for (place, level), (metric, short) in product(enumerate(LEVELS), _KEY_NAMES.items())
        if metric in rows
    }


def kitti_eval(
    gt_annos: Annotations,
    dt_annos: Annotations,
    current_classes: Any,
    eval_types: Sequence[str] = ("bbox", "bev", "3d"),
) -> tuple[str, dict[str, float]]:
    """The text, and AP in per cent under keys like `KITTI/Car_3D_AP40_moderate_strict`."""
    if not eval_types or not set(eval_types) <= set(METRICS):
        raise DetbenchError(f"eval_types must be some of {', '.join(METRICS)}")
    curves = kitti_curves(gt_annos, dt_annos, current_classes)
    metrics = [metric for metric in METRICS[:3] if metric in eval_types]
    if curves.has_aos and curves.labels_have_alpha and "bbox" in metrics:
        metrics.append("aos")
    text, values = "", dict[str, float]()
    for points in (11, 40):
        label = f"AP{points}"
        tables = {metric: curves.percent(metric, points) for metric in metrics}
        text += f"\n{'-' * 11} {label} Results {'-' * 12}\n\n"
        for (index, name), loose in product(enumerate(curves.classes), (0, 1)):
            rows = {metric: table[index, :, loose] for metric, table in tables.items()}
            text += f"{name} {label}@{curves.thresholds(index, loose)}:\n{_lines(label, rows)}"
            values |= _values(name, label, "_loose" if loose else "_strict", rows)
        if len(curves.classes) > 1:
            rows = {metric: table[:, :, 0].mean(axis=0) for metric, table in tables.items()}
            text += f"\nOverall {label}@{', '.join(LEVELS)}:\n{_lines(label, rows)}"
            values |= _values("Overall", label, "", rows)
    return text, values
