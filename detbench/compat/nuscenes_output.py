"""The nuScenes devkit's settings, summary and details, under its own names."""

from __future__ import annotations

import math
from typing import Any

import msgspec
import numpy as np

from detbench.benchmarks.nuscenes.config import DETECTED, ERRORS, TRACKED, Config
from detbench.benchmarks.nuscenes.sampling import RECALLS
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


def _value(result: Run, name: str, field: str) -> float:
    value = result.metrics[f"{name}/{field}"]
    return math.nan if value is None else float(value)


def of_detection(result: Run) -> tuple[Json, Json]:
    ledger: Any = result.ledgers[""]
    rules, names = ledger.rules, ERROR_NAMES
    classes = {name: escape(name) for name in rules.classes}
    errors = {theirs: _value(result, "all", f"m{ours}") for theirs, ours in names.items()}
    # If no class has some error, as cones have no velocity, the devkit counts its score as 0.
    weight = rules.ap_weight + len(errors)
    known = weight - sum(map(math.isnan, errors.values()))
    summary = {
        "label_aps": {
            name: {each: _value(result, key, f"AP_{each}m") for each in rules.distances}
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
    details: Json = {f"{name}:{each}": None for name in classes for each in rules.distances}
    for variant, distance in enumerate(rules.distances):
        # The ledger holds the errors at one distance only.
        own = msgspec.structs.replace(rules, distance=distance)
        matched = ledger if own == rules else own.matcher(result.boxes)(None)
        for index, name in enumerate(classes):
            weights = np.ones((1, len(ledger.units)), np.int64)
            _, precision, confidence, sampled = own.sampling.of_class(matched, index, weights)
            curves = {"recall": RECALLS, "precision": precision[0, variant]}
            curves |= {
                "confidence": confidence[0, variant],
                **dict(zip(names, sampled[0], strict=True)),
            }
            details[f"{name}:{distance}"] = {key: curve.tolist() for key, curve in curves.items()}
    return summary, details


def of_tracking(result: Run) -> tuple[Json, Json]:
    ledger: Any = result.ledgers[""]
    rules, curves = ledger.rules, ledger.curves()
    by_class = {
        field: {name: _value(result, escape(name), field.upper()) for name in rules.classes}
        for field in WORST
    }
    summary = {"label_metrics": by_class, **{f: _value(result, "all", f.upper()) for f in WORST}}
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
