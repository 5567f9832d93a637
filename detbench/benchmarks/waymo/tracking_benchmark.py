"""Waymo tracking, registered."""

from detbench.benchmarks.waymo import lines, sources
from detbench.benchmarks.waymo.options import TYPES, WaymoOptions
from detbench.benchmarks.waymo.tracking import Tracking
from detbench.data.columns import LEVEL, ZONE
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Sequences

HELP = """Score Waymo 3D tracks: MOTA, MOTP, misses, mismatches and false positives.

GT is gt.bin, or the lidar_box folder of version 2. RESULTS is an Objects .bin file or a
leaderboard submission. The labels come first, unlike in the official program.

\b
Examples:
  detbench waymo-tracking gt.bin tracks.bin
  detbench waymo-tracking gt.bin tracks.bin --events errors.csv
"""

BENCHMARK = Benchmark(
    name="waymo-tracking",
    help=HELP,
    unit=Sequences(first_frame=None),
    options=WaymoOptions,
    open=sources.open_segments,
    rules=lambda options, labels: Tracking(options.thresholds(False), tuple(options.among(TYPES))),
    protocols={"waymo-tracking": Tracking},
    columns=(LEVEL, ZONE),
    extras=Extras(official_lines=lines.of_tracking),
)
