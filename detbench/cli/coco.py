"""`detbench coco`."""

from detbench.benchmarks.coco.rules import IOU_TYPES
from detbench.cli import options
from detbench.cli.scoring import scoring_command

HELP = """Score boxes, masks or keypoints by the COCO rules.

GT and RESULTS are COCO JSON, plain or gzipped, or YOLO text files.

\b
Examples:
  detbench coco instances_val2017.json detections.json
  detbench coco gt.json.gz masks.json.gz --iou-type segm
  detbench coco labels/ predictions/ --yolo score-last --names data.yaml --images images/
"""
SETTINGS = options.together(
    options.choice("--iou-type", IOU_TYPES, "[default: bbox]"),
    options.listed("--iou-thresholds", float, "[default: 0.5 to 0.95 in steps of 0.05]"),
    options.listed("--max-dets", int, "Caps per image and class. [default: 1,10,100]"),
    options.YOLO,
    options.FLAT_LAYOUT,
)
command = scoring_command(
    "coco", HELP, SETTINGS, options.together(options.OBJECTS, options.EXPLAINING)
)
