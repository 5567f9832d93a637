"""`detbench kitti-tracking`."""

import click

from detbench.benchmarks.kitti_tracking.benchmark import PROTOCOLS
from detbench.benchmarks.kitti_tracking.rules import SIMILARITIES
from detbench.cli import options
from detbench.cli.scoring import scoring_command

HELP = """Score KITTI tracks, in 2D or 3D.

The protocol `official` ranks the leaderboard, `ab3dmot` gives sAMOTA as papers print it, and `3d`
gives HOTA, CLEAR and Identity on 3D boxes.

\b
Examples:
  detbench kitti-tracking label_02/ tracker/ --seqmap evaluate_tracking.seqmap.val
  detbench kitti-tracking label_02/ tracker/ --protocol ab3dmot --iou 0.25
  detbench kitti-tracking label_02/ tracker/ --protocol 3d --similarity distance
"""
SETTINGS = options.together(
    options.choice("--protocol", PROTOCOLS, "[default: official]"),
    options.path("--seqmap", "The sequences to score, and their lengths. [default: those of GT]"),
    click.option("--iou", type=float, help="Matching threshold. [default: 0.5 in 2D, 0.25 in 3D]"),
    options.choice("--similarity", SIMILARITIES, "What --protocol 3d matches by. [default: 3d]"),
    click.option("--max-distance", type=float, metavar="METRES", help="For distance. [default: 2]"),
    options.flag("--drift-free", "For ab3dmot: average each track's scores only once."),
    options.listed("--classes", str, "[default: car,pedestrian and in 3D cyclist]"),
    options.FRAME_OFFSETS,
    options.SOLID_LAYOUT,
    options.SCHEDULER,
)
command = scoring_command(
    "kitti-tracking", HELP, SETTINGS, options.together(options.EVENTS, options.OBJECTS)
)
