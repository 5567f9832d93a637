"""Score object detectors and trackers. docs/api.md describes what is public.

Names are imported on first use, so that a command pays only for what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from detbench.base.version import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from detbench.analysis.explanation import explain as explain
    from detbench.base.errors import DetbenchError as DetbenchError
    from detbench.base.notes import Note as Note
    from detbench.benchmarks.registry import evaluate as evaluate
    from detbench.benchmarks.shorthands import evaluate_coco as evaluate_coco
    from detbench.benchmarks.shorthands import evaluate_kitti as evaluate_kitti
    from detbench.benchmarks.shorthands import (
        evaluate_kitti_tracking as evaluate_kitti_tracking,
    )
    from detbench.benchmarks.shorthands import evaluate_mot as evaluate_mot
    from detbench.benchmarks.shorthands import evaluate_voc as evaluate_voc
    from detbench.data.boxes import Boxes as Boxes
    from detbench.data.layout import Layout as Layout
    from detbench.formats.yolo import Yolo as Yolo
    from detbench.nightly import run_suite as run_suite
    from detbench.regression.comparison import Comparison as Comparison
    from detbench.regression.comparison import compare as compare
    from detbench.regression.leaderboard import Leaderboard as Leaderboard
    from detbench.regression.leaderboard import leaderboard as leaderboard
    from detbench.regression.runs import load_run as load_run
    from detbench.regression.runs import save_run as save_run
    from detbench.report.figures import write_plots as write_plots
    from detbench.report.html import write_html as write_html
    from detbench.report.tables import history_table as history_table
    from detbench.report.tables import write_objects as write_objects
    from detbench.results.ledger import Counts as Counts
    from detbench.results.result import Result as Result
    from detbench.scoring.statistics.classification import (
        evaluate_classifier as evaluate_classifier,
    )
    from detbench.scoring.statistics.correlation import correlate as correlate
    from detbench.workflows.check import check_submission as check_submission
    from detbench.workflows.convert import convert as convert
    from detbench.workflows.streaming import Evaluator as Evaluator

_MODULES = {
    "analysis.explanation": "explain",
    "regression.leaderboard": "Leaderboard leaderboard",
    "workflows.check": "check_submission",
    "workflows.convert": "convert",
    "benchmarks.registry": "evaluate",
    "benchmarks.shorthands": (
        "evaluate_coco evaluate_kitti evaluate_kitti_tracking evaluate_mot evaluate_voc"
    ),
    "workflows.streaming": "Evaluator",
    "data.boxes": "Boxes",
    "scoring.statistics.classification": "evaluate_classifier",
    "scoring.statistics.correlation": "correlate",
    "base.errors": "DetbenchError",
    "formats.yolo": "Yolo",
    "data.layout": "Layout",
    "regression.comparison": "Comparison compare",
    "nightly": "run_suite",
    "regression.runs": "load_run save_run",
    "report.figures": "write_plots",
    "report.html": "write_html",
    "report.tables": "history_table write_objects",
    "results.ledger": "Counts",
    "base.notes": "Note",
    "results.result": "Result",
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
