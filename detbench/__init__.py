"""Score object detectors and trackers. docs/api.md describes what is public.

Names are imported on first use, so that a command pays only for what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from detbench.analysis.explanation import explain as explain
    from detbench.analysis.leaderboard import Leaderboard as Leaderboard
    from detbench.analysis.leaderboard import leaderboard as leaderboard
    from detbench.benchmarks.checking import check_submission as check_submission
    from detbench.benchmarks.converting import convert as convert
    from detbench.benchmarks.images import evaluate_coco as evaluate_coco
    from detbench.benchmarks.images import evaluate_voc as evaluate_voc
    from detbench.benchmarks.kitti import evaluate_kitti as evaluate_kitti
    from detbench.benchmarks.kitti_tracking import (
        evaluate_kitti_tracking as evaluate_kitti_tracking,
    )
    from detbench.benchmarks.mot import evaluate_mot as evaluate_mot
    from detbench.benchmarks.streaming import Evaluator as Evaluator
    from detbench.boxes import Boxes as Boxes
    from detbench.classification import evaluate_classifier as evaluate_classifier
    from detbench.correlation import correlate as correlate
    from detbench.errors import DetbenchError as DetbenchError
    from detbench.formats.yolo import Yolo as Yolo
    from detbench.layout import Layout as Layout
    from detbench.regression.comparison import Comparison as Comparison
    from detbench.regression.comparison import compare as compare
    from detbench.regression.nightly import run_suite as run_suite
    from detbench.regression.runs import load_run as load_run
    from detbench.regression.runs import save_run as save_run
    from detbench.report.figures import write_plots as write_plots
    from detbench.report.html import write_html as write_html
    from detbench.report.tables import write_objects as write_objects
    from detbench.result import Counts as Counts
    from detbench.result import Note as Note
    from detbench.result import Result as Result

_MODULES = {
    "analysis.explanation": "explain",
    "analysis.leaderboard": "Leaderboard leaderboard",
    "benchmarks.checking": "check_submission",
    "benchmarks.converting": "convert",
    "benchmarks.images": "evaluate_coco evaluate_voc",
    "benchmarks.kitti": "evaluate_kitti",
    "benchmarks.kitti_tracking": "evaluate_kitti_tracking",
    "benchmarks.mot": "evaluate_mot",
    "benchmarks.streaming": "Evaluator",
    "boxes": "Boxes",
    "classification": "evaluate_classifier",
    "correlation": "correlate",
    "errors": "DetbenchError",
    "formats.yolo": "Yolo",
    "layout": "Layout",
    "regression.comparison": "Comparison compare",
    "regression.nightly": "run_suite",
    "regression.runs": "load_run save_run",
    "report.figures": "write_plots",
    "report.html": "write_html",
    "report.tables": "write_objects",
    "result": "Counts Note Result",
}
_HOME = {name: module for module, names in _MODULES.items() for name in names.split()}

if not TYPE_CHECKING:
    __all__ = sorted(_HOME)

    def __getattr__(name: str) -> object:
        if name == "geometry":
            return import_module("detbench.geometry")
        if name not in _HOME:
            raise AttributeError(f"module 'detbench' has no attribute {name!r}")
        return getattr(import_module(f"detbench.{_HOME[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "geometry", "__version__"]
