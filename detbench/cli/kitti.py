"""`detbench kitti`."""

from detbench.cli import options
from detbench.cli.scoring import scoring_command

HELP = """Score KITTI object detections: bbox, BEV and 3D AP, and AOS.

GT and RESULTS are folders or zips with one text file per frame, or Parquet data sets.

\b
Examples:
  detbench kitti label_2/ results/ --split val.txt
  detbench kitti label_2.zip results.zip --size-order lhw --json -
  detbench kitti labels/ results/ --config lidar-only.toml --explain
"""
SETTINGS = options.together(
    options.path("--split", "The frames to score, one a line. [default: those of GT]"),
    options.path("--config", "TOML with your own classes, thresholds, levels or conventions."),
    options.flag("--no-levels", "Count every label; for data without image boxes."),
    options.choice("--text-format", ("kitti", "openpcdet"), "The rows' format. [default: kitti]"),
    options.flag("--keep-unlabelled", "Score frames with no label file as having no objects."),
    options.SOLID_LAYOUT,
    options.SCHEDULER,
)
command = scoring_command(
    "kitti",
    HELP,
    SETTINGS,
    options.together(
        options.OBJECTS,
        options.path("--devkit-stats", "Write the devkit's stats_*.txt curve files here.", "DIR"),
        options.EXPLAINING,
    ),
)
