"""Drop-ins for the nuScenes devkit's evaluators, which write the same two JSON files."""

import json
import math
import os
import time
import warnings
from collections.abc import Collection
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

import msgspec
import numpy as np

from detbench.api.evaluate import evaluate
from detbench.api.result import Result
from detbench.base.errors import DetbenchError, first_few
from detbench.base.files import write_file
from detbench.benchmarks.driving import RECALLS
from detbench.benchmarks.nuscenes import submission
from detbench.benchmarks.nuscenes.config import DETECTED, ERRORS, TRACKED, ClassRule, Config
from detbench.core.metrics import escape
from detbench.core.run import Run
from detbench.pipeline.join import MISSING_RESULTS

__all__ = ["DetectionEval", "NuScenesEval", "TrackingEval", "config_factory"]

Json = dict[str, Any]

ERROR_NAMES = dict(
    zip(("trans_err", "scale_err", "orient_err", "vel_err", "attr_err"), ERRORS, strict=True)
)
# What a class gets that reaches no recall; -1 where that depends on the labels.
WORST = {"amota": 0.0, "amotp": 2.0, "recall": 0.0, "motar": 0.0, "gt": -1, "mota": 0.0}
WORST |= {"motp": 2.0, "mt": 0.0, "ml": -1.0, "faf": 500, "tp": 0.0}
WORST |= dict.fromkeys(("fp", "fn", "ids", "frag"), -1.0) | {"tid": 20, "lgd": 20}


def _official_configs() -> dict[str, Json]:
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


def _detection_files(result: Run) -> tuple[Json, Json]:
    """The contents of the devkit's summary and details."""
    ledger: Any = result.ledgers[""]
    rules, names = ledger.rules, ERROR_NAMES
    classes = {name: escape(name) for name in rules.classes}
    errors = {theirs: _value(result, "all", f"m{ours}") for theirs, ours in names.items()}
    # If no class has some error, as cones have no velocity, the devkit counts its score as 0.
    weight = rules.ap_weight + len(errors)
    known = weight - sum(map(math.isnan, errors.values()))
    summary = {
        "label_aps": {
            name: {metres: _value(result, key, f"AP_{metres}m") for metres in rules.distances}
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
    details: Json = {f"{name}:{metres}": None for name in classes for metres in rules.distances}
    for variant, distance in enumerate(rules.distances):
        # The ledger holds the errors at one distance only.
        moved = msgspec.structs.replace(rules, distance=distance)
        matched = ledger if moved == rules else moved.matcher(result.boxes)(None)
        for index, name in enumerate(classes):
            weights = np.ones((1, len(ledger.units)), np.int64)
            _, precision, confidence, sampled = moved.sampling.of_class(matched, index, weights)
            curves = {"recall": RECALLS, "precision": precision[0, variant]}
            curves["confidence"] = confidence[0, variant]
            curves |= zip(names, sampled[0], strict=True)
            details[f"{name}:{distance}"] = {key: curve.tolist() for key, curve in curves.items()}
    return summary, details


def _tracking_files(result: Run) -> tuple[Json, Json]:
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


class _Config(SimpleNamespace):
    def serialize(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "class_names"}


class _Metrics(SimpleNamespace):
    """The entries of a summary or of the details, as attributes."""

    def serialize(self) -> dict[str, Any]:
        return dict(vars(self))


def config_factory(configuration_name: str) -> Any:
    """The settings `detection_cvpr_2019` or `tracking_nips_2019`, under the devkit's names."""
    known = _official_configs()
    if configuration_name not in known:
        raise DetbenchError(f"configuration_name must be one of {', '.join(known)}")
    settings = known[configuration_name]
    return _Config(**settings, class_names=list(settings.get("tracking_names", DETECTED)))


class _Evaluator:
    """The part that both evaluators share. `result` is detbench's, once `evaluate` has run."""

    _BENCHMARK: ClassVar[str]
    result: Result

    def __init__(
        self, config: Any, result_path: str, eval_set: str, output_dir: str, verbose: bool
    ) -> None:
        if not hasattr(config, "serialize"):
            raise DetbenchError(f"config must come from config_factory, not be {config!r}")
        if output_dir is None:
            raise DetbenchError("output_dir is needed")
        self.cfg, self.result_path, self.eval_set = config, result_path, eval_set
        self.output_dir, self.verbose = output_dir, verbose
        self._options: dict[str, Any] = {}

    @cached_property
    def meta(self) -> Any:
        return submission.meta_of(self.result_path)

    def _class_names(self, official: Collection[str], configured: Collection[str]) -> list[str]:
        """The config's `class_names`. Left as they were, they follow its other list of classes."""
        names = list(getattr(self.cfg, "class_names", official))
        if set(names) == set(official):
            names = list(configured)
        if lacking := [name for name in names if name not in self.cfg.serialize()["class_range"]]:
            raise DetbenchError(f"config: class_range must give a range for {first_few(lacking)}")
        return names

    def _score(self, root: str, version: str, names: list[str], **settings: Any) -> dict[str, Any]:
        """Score, and return what the summary says of the run itself."""
        start, given = time.perf_counter(), self.cfg.serialize()
        if given["dist_fcn"] != "center_distance":
            raise DetbenchError("config: dist_fcn must be center_distance")
        classes = {
            name: msgspec.structs.replace(
                DETECTED.get(name, ClassRule()), range=given["class_range"][name]
            )
            for name in names
        }
        config = {"classes": msgspec.to_builtins(classes), "distance": given["dist_th_tp"]}
        config |= {"min_recall": given["min_recall"], "max_boxes": given["max_boxes_per_sample"]}
        options: dict[str, Any] = self._options | {
            "version": version,
            "split": self.eval_set,
            "as_is": True,
        }
        self.result = evaluate(
            self._BENCHMARK, root, self.result_path, config=config | settings, **options
        )
        for note in self.result.notes:
            # The devkit refuses these too, and a framework would log the lower score as real.
            if note.code == MISSING_RESULTS:
                raise DetbenchError(f"{self.result_path}: {note.message.partition(';')[0]}")
            warnings.warn(note.message, stacklevel=4)
        if self.verbose:
            print(self.result)
        return {"eval_time": time.perf_counter() - start, "cfg": given}

    def _write(self, metrics: Any, details: Any) -> dict[str, Any]:
        """Write what `evaluate` gave, which a subclass may have changed, and return the summary."""
        summary: dict[str, Any] = metrics.serialize() | {"meta": self.meta}
        for name, content in (("summary", summary), ("details", details.serialize())):
            path = os.path.join(self.output_dir, f"metrics_{name}.json")
            write_file(path, json.dumps(content, indent=2))
        return summary


class DetectionEval(_Evaluator):
    """The devkit's detection evaluator. Of `nusc` only `dataroot` and `version` are used."""

    _BENCHMARK = "nuscenes"

    def __init__(
        self,
        nusc: Any,
        config: Any,
        result_path: str,
        eval_set: str,
        output_dir: Any = None,
        verbose: bool = True,
    ) -> None:
        super().__init__(config, result_path, eval_set, output_dir, verbose)
        if not hasattr(nusc, "dataroot") or not hasattr(nusc, "version"):
            raise DetbenchError("nusc must have a dataroot and a version, as a NuScenes object has")
        self.nusc = nusc

    def evaluate(self) -> tuple[Any, Any]:
        """The summary and the details, each with `serialize()`."""
        given = self.cfg.serialize()
        settings = {"distances": given["dist_ths"], "min_precision": given["min_precision"]}
        settings["ap_weight"] = given["mean_ap_weight"]
        names = self._class_names(DETECTED, given["class_range"])
        run = self._score(self.nusc.dataroot, self.nusc.version, names, **settings)
        summary, details = _detection_files(self.result)
        return _Metrics(**summary, **run), _Metrics(**details)

    def main(self, plot_examples: int = 0, render_curves: bool = True) -> dict[str, Any]:
        """Write both files, print the scores and return the summary. Nothing is drawn."""
        summary = self._write(*self.evaluate())
        # Scripts look for these lines in their logs.
        print(f"mAP: {summary['mean_ap']:.4f}")
        for name, error in summary["tp_errors"].items():
            print(f"m{ERROR_NAMES.get(name, name)}: {error:.4f}")
        print(f"NDS: {summary['nd_score']:.4f}")
        return summary


class NuScenesEval(DetectionEval):
    """The devkit's older name for `DetectionEval`."""


class TrackingEval(_Evaluator):
    """The devkit's tracking evaluator. Our own `devkit="1.1"` gives the numbers of devkit 1.1."""

    _BENCHMARK = "nuscenes-tracking"

    def __init__(
        self,
        config: Any,
        result_path: str,
        eval_set: str,
        output_dir: str,
        nusc_version: str,
        nusc_dataroot: str,
        verbose: bool = True,
        render_classes: list[str] | None = None,
        *,
        devkit: str = "1.2",
    ) -> None:
        super().__init__(config, result_path, eval_set, output_dir, verbose)
        self._data, self._options = (nusc_dataroot, nusc_version), {"devkit": devkit}

    def evaluate(self) -> tuple[Any, Any]:
        """The summary and the details, each with `serialize()`."""
        given = self.cfg.serialize()
        worst = WORST | dict.fromkeys(("amotp", "motp"), given["dist_th_tp"])
        if given["metric_worst"] != worst:
            raise DetbenchError(
                "config: metric_worst must be the official one, with dist_th_tp for amotp and motp"
            )
        names = self._class_names(TRACKED, given["tracking_names"])
        run = self._score(*self._data, names, thresholds=given["num_thresholds"])
        summary, details = _tracking_files(self.result)
        return _Metrics(**summary, **run), _Metrics(**details)

    def main(self, render_curves: bool = True) -> dict[str, Any]:
        """Write both files and return the summary. Nothing is drawn."""
        return self._write(*self.evaluate())
