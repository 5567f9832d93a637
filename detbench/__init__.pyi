# lazy_loader reads this file, and needs its imports to be relative.
from . import geometry as geometry
from .api.comparison import Comparison as Comparison
from .api.comparison import compare as compare
from .api.comparison import run_suite as run_suite
from .api.drawing import draw as draw
from .api.drawing import view as view
from .api.evaluate import evaluate as evaluate
from .api.evaluate import evaluate_coco as evaluate_coco
from .api.evaluate import evaluate_kitti as evaluate_kitti
from .api.evaluate import evaluate_kitti_tracking as evaluate_kitti_tracking
from .api.evaluate import evaluate_mot as evaluate_mot
from .api.evaluate import evaluate_voc as evaluate_voc
from .api.files import check_submission as check_submission
from .api.files import convert as convert
from .api.leaderboard import Leaderboard as Leaderboard
from .api.leaderboard import leaderboard as leaderboard
from .api.read import read as read
from .api.result import Result as Result
from .api.result import explain as explain
from .api.result import load_run as load_run
from .api.statistics import correlate as correlate
from .api.statistics import evaluate_classifier as evaluate_classifier
from .api.streaming import Evaluator as Evaluator
from .base.errors import DetbenchError as DetbenchError
from .base.notes import Note as Note
from .core.ledger import Counts as Counts
from .data.boxes import Boxes as Boxes
from .data.layout import Layout as Layout
from .formats.yolo import Yolo as Yolo
from .regression.runs import save_run as save_run
from .report.figures import plots as plots
from .report.figures import write_plots as write_plots
from .report.pages import write_html as write_html
from .report.tables import history_table as history_table
from .report.tables import write_objects as write_objects

__version__: str
