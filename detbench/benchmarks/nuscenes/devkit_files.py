"""The devkit's metrics_summary.json and metrics_details.json, which frameworks read back."""

import json
import math
import os
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from detbench.base.errors import DetbenchError
from detbench.base.files import write_file
from detbench.benchmarks.driving import RECALLS
from detbench.benchmarks.nuscenes.config import DETECTED, ERRORS, TRACKED, Config
from detbench.core.metrics import escape
from detbench.core.run import Run

Json = dict[str, Any]

ERROR_NAMES = dict(
    zip(("trans_err", "scale_err", "orient_err", "vel_err", "attr_err"), ERRORS, strict=True)
)
# What a class gets that reaches no recall; -1 where that depends on the labels.
WORST = {"amota": 0.0, "amotp": 2.0, "recall": 0.0, "motar": 0.0, "gt": -1, "mota": 0.0}
WORST |= {"motp": 2.0, "mt": 0.0, "ml": -1.0, "faf": 500, "tp": 0.0}
WORST |= dict.fromkeys(("fp", "fn", "ids", "frag"), -1.0) | {"tid": 20, "lgd": 20}
_SUMS = ("mt", "ml", "tp", "fp", "fn", "ids", "frag")


def official_configs() -> dict[str, Json]:
    usual = Config()
    ranges = {name: int(rule.range or 0) for name, rule in DETECTED.items()}
    shared = {"dist_fcn": "center_distance", "dist_th_tp": usual.distance}
    shared |= {"min_recall": usual.min_recall, "max_boxes_per_sample": usual.max_boxes}
    detection: Json = {"class_range": ranges, "dist_ths": list(usual.distances)}
    detection |= {"min_precision": usual.min_precision, "mean_ap_weight": int(usual.ap_weight)}
    tracking: Json = {
        "tracking_names": list(TRACKED),
        "pretty_tracking_names": {name: name.capitalize() for name in TRACKED},
        "tracking_colors": {name: f"C{list(DETECTED).index(name)}" for name in TRACKED},
        "class_range": {name: size for name, size in ranges.items() if name in TRACKED},
        "metric_worst": dict(WORST),
        "num_thresholds": usual.thresholds,
    }
    tracking["tracking_colors"]["bicycle"] = "C9"
    return {"detection_cvpr_2019": detection | shared, "tracking_nips_2019": tracking | shared}


def _settings_of(run: Run) -> Json:
    """The run's settings under the devkit's names."""
    ledger: Any = run.ledgers[""]
    rules = ledger.rules
    own = {"class_range": {name: rule.range for name, rule in rules.classes.items()}}
    own |= {"dist_th_tp": rules.distance, "min_recall": rules.min_recall}
    if run.signature["protocol"] == "nuscenes-tracking":
        tracking = {"tracking_names": list(rules.classes), "num_thresholds": rules.thresholds}
        return official_configs()["tracking_nips_2019"] | own | tracking
    detection = {"dist_ths": list(rules.distances), "min_precision": rules.min_precision}
    detection["mean_ap_weight"] = rules.ap_weight
    return official_configs()["detection_cvpr_2019"] | own | detection


def _value(result: Run, name: str, field: str) -> float:
    value = result.metrics[f"{name}/{field}"]
    return math.nan if value is None else float(value)


def detection_files(result: Run, distances: Sequence[float]) -> tuple[Json, Json]:
    """The devkit's summary and details. Its keys spell the distances as these do, 1 or 1.0."""
    ledger: Any = result.ledgers[""]
    if not result.boxes or set(ledger.rules.errors) != set(ERRORS):
        raise DetbenchError(
            "the devkit's files need all five errors, and input that is not sharded"
        )
    rules, names = ledger.rules, ERROR_NAMES
    classes = {name: escape(name) for name in rules.classes}
    errors = {theirs: _value(result, "all", f"m{ours}") for theirs, ours in names.items()}
    # If no class has some error, as cones have no velocity, the devkit counts its score as 0.
    weight = rules.ap_weight + len(errors)
    known = weight - sum(map(math.isnan, errors.values()))
    summary = {
        "label_aps": {
            name: {metres: _value(result, key, f"AP_{float(metres)}m") for metres in distances}
            for name, key in classes.items()
        },
        "mean_dist_aps": {name: _value(result, key, "AP") for name, key in classes.items()},
        "mean_ap": _value(result, "all", "mAP"),
        "label_tp_errors": {
            name: {theirs: _value(result, key, ours) for theirs, ours in names.items()}
            for name, key in classes.items()
        },
        "tp_errors": errors,
        "tp_scores": {name: max(0.0, 1 - value) for name, value in errors.items()},
        "nd_score": _value(result, "all", "NDS") * (known / weight),
    }
    details: Json = {f"{name}:{metres}": None for name in classes for metres in distances}
    for variant, distance in enumerate(distances):
        # The ledger holds the errors at one distance only.
        moved = msgspec.structs.replace(rules, distance=float(distance))
        matched = ledger if moved == rules else moved.matcher(result.boxes)(None)
        for index, name in enumerate(classes):
            weights = np.ones((1, len(ledger.units)), np.int64)
            _, precision, confidence, sampled = moved.sampling.of_class(matched, index, weights)
            curves = {"recall": RECALLS, "precision": precision[0, variant]}
            curves["confidence"] = confidence[0, variant]
            curves |= zip(names, sampled[0], strict=True)
            details[f"{name}:{distance}"] = {key: curve.tolist() for key, curve in curves.items()}
    return summary, details


def tracking_files(result: Run) -> tuple[Json, Json]:
    ledger: Any = result.ledgers[""]
    rules, curves = ledger.rules, ledger.curves()
    by_class = {
        field: {name: _value(result, escape(name), field.upper()) for name in rules.classes}
        for field in WORST
    }
    summary = {"label_metrics": by_class, **{f: _value(result, "all", f.upper()) for f in WORST}}
    # The devkit's sum over no class is 0.
    summary |= {f: 0.0 for f in _SUMS if result.metrics[f"all/{f.upper()}"] is None}
    details = {}
    for name, thresholds in zip(rules.classes, ledger.thresholds, strict=True):
        curve = curves[escape(name)]
        reached = len(curve["target"])
        lists = {"confidence": thresholds[:-1], "recall_hypo": rules.targets}
        if np.isinf(thresholds[-1]):
            lists["recall_hypo"] = thresholds[:-1]
        for field in list(WORST)[2:]:
            rest = math.nan if reached else by_class[field][name]
            lists[field] = np.append(
                curve[field.upper()], np.full(rules.thresholds - reached, rest)
            )
        details[name] = {key: values[::-1].tolist() for key, values in lists.items()}
    return summary, details


def write_files(folder: str, summary: Json, details: Json) -> None:
    for name, content in (("summary", summary), ("details", details)):
        write_file(os.path.join(folder, f"metrics_{name}.json"), json.dumps(content, indent=2))


def export(run: Run, folder: str) -> None:
    """Write both files for `--devkit-json`. The summary lacks only the submission's `meta`."""
    settings = _settings_of(run)
    is_detection = "dist_ths" in settings
    files = detection_files(run, settings["dist_ths"]) if is_detection else tracking_files(run)
    write_files(folder, files[0] | {"eval_time": 0.0, "cfg": settings}, files[1])
