"""`detbench voc`."""

import click

from detbench.cli import options
from detbench.cli.scoring import scoring_command

HELP = """Score boxes by the Pascal VOC rules: 11-point and all-point mAP.

GT holds XML annotations or YOLO labels. RESULTS holds a text file per class, with lines of
`image score xmin ymin xmax ymax`, or per image, with `class` in place of `image`, or YOLO files.

\b
Examples:
  detbench voc VOC2007/ results/ --split VOC2007/ImageSets/Main/test.txt
  detbench voc Annotations/ predictions/ --yolo score-last --names voc.names
"""
SETTINGS = options.together(
    options.path("--split", "The images to score, one a line. [default: those of GT]"),
    click.option("--iou", type=float, help="Matching threshold. [default: 0.5]"),
    options.YOLO,
    options.FLAT_LAYOUT,
)
command = scoring_command(
    "voc", HELP, SETTINGS, options.together(options.OBJECTS, options.EXPLAINING)
)
