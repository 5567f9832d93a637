"""Drop-ins for the nuScenes devkit's evaluators, which write the same two JSON files."""

import importlib
import math
import time
import warnings
from collections.abc import Collection
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, ClassVar, NoReturn

import msgspec

from detbench.api.evaluate import evaluate
from detbench.api.result import Result
from detbench.base.errors import DetbenchError, first_few
from detbench.base.parallel import cached_property
from detbench.benchmarks.nuscenes import devkit_files, submission
from detbench.benchmarks.nuscenes.config import DETECTED, TRACKED, ClassRule
from detbench.benchmarks.nuscenes.devkit_files import ERROR_NAMES, WORST
from detbench.pipeline.join import MISSING_RESULTS

__all__ = ["DetectionEval", "NuScenesEval", "TrackingEval", "config_factory", "install"]


class _Config(SimpleNamespace):
    @staticmethod
    def dist_fcn_callable(gt_box: Any, pred_box: Any) -> float:
        """The distance on the ground between two of the devkit's boxes."""
        return math.dist(gt_box.translation[:2], pred_box.translation[:2])

    def serialize(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "class_names"}


class _Metrics(SimpleNamespace):
    """The entries of a summary or of the details, as attributes."""

    def serialize(self) -> dict[str, Any]:
        return dict(vars(self))


def config_factory(configuration_name: str) -> Any:
    """The settings `detection_cvpr_2019` or `tracking_nips_2019`, under the devkit's names."""
    known = devkit_files.official_configs()
    if configuration_name not in known:
        raise DetbenchError(f"configuration_name must be one of {', '.join(known)}")
    settings = known[configuration_name]
    return _Config(**settings, class_names=list(settings.get("tracking_names", DETECTED)))


def _refuse_boxes(*_: object) -> NoReturn:
    """Scripts filter the devkit's boxes to score a part of a split, which must not go unheeded."""
    raise DetbenchError(
        "detbench does not use the devkit's lists of boxes. To score a part of a split, run the "
        "command with --subset and --devkit-json"
    )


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

    gt_boxes = pred_boxes = tracks_gt = tracks_pred = property(_refuse_boxes, _refuse_boxes)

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
        devkit_files.write_files(self.output_dir, summary, details.serialize())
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
        summary, details = devkit_files.detection_files(self.result, given["dist_ths"])
        return _Metrics(**summary, **run), _Metrics(**details)

    def main(self, plot_examples: int = 0, render_curves: bool = True) -> dict[str, Any]:
        """Write both files, print the scores and return the summary. Nothing is drawn."""
        summary = self._write(*self.evaluate())
        # Scripts look for these lines in their logs.
        print(f"mAP: {summary['mean_ap']:.4f}")
        for name, error in summary["tp_errors"].items():
            print(f"m{ERROR_NAMES.get(name, name)}: {error:.4f}")
        print(f"NDS: {summary['nd_score']:.4f}")
        print("\nPer-class results:")
        print(
            "\t".join([f"{'Object Class':20}", *(f"{n:6}" for n in ("AP", *ERROR_NAMES.values()))])
        )
        for name, ap in summary["mean_dist_aps"].items():
            figures = ap, *summary["label_tp_errors"][name].values()
            print("\t".join([f"{name:20}", *(f"{figure:<6.3f}" for figure in figures)]))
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
        summary, details = devkit_files.tracking_files(self.result)
        return _Metrics(**summary, **run), _Metrics(**details)

    def main(self, render_curves: bool = True) -> dict[str, Any]:
        """Write both files and return the summary. Nothing is drawn."""
        return self._write(*self.evaluate())


def install() -> None:
    """Put our evaluators in the devkit's modules, for code that imports them from there later."""
    detection = importlib.import_module("nuscenes.eval.detection.evaluate")
    vars(detection).update(DetectionEval=DetectionEval, NuScenesEval=NuScenesEval)
    # The devkit's tracking needs motmetrics, which a detector's environment may lack.
    with suppress(ImportError):
        tracking = importlib.import_module("nuscenes.eval.tracking.evaluate")
        vars(tracking).update(TrackingEval=TrackingEval)
