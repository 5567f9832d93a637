"""`detbench mot`."""

import click

from detbench.benchmarks.mot.rules import BENCHMARKS
from detbench.cli import options
from detbench.cli.scoring import scoring_command

HELP = """Score MOTChallenge tracks: HOTA, CLEAR and Identity.

GT and RESULTS are two files, folders or zips, TrackEval's tree, or Parquet data sets.

\b
Examples:
  detbench mot MOT17/train/ tracker/
  detbench mot gt.txt output.txt --frame-offset 1 --events events.csv
  detbench mot MOT17/train/ bytetrack/ --val-half
"""
SETTINGS = options.together(
    options.choice("--benchmark", BENCHMARKS, "Whose rules apply. [default: from names and GT]"),
    options.path("--seqmap", "The sequences to score, one a line. [default: those of GT]"),
    options.FRAME_OFFSETS,
    options.flag("--val-half", "Score the second half of each sequence, renumbered from 1."),
    options.flag("--multi-class", "Take column 8 as the class, and score each class apart."),
    click.option("--iou", type=float, help="Threshold of CLEAR and Identity. [default: 0.5]"),
    options.FLAT_LAYOUT,
    options.SCHEDULER,
)
command = scoring_command("mot", HELP, SETTINGS, options.together(options.EVENTS, options.OBJECTS))
