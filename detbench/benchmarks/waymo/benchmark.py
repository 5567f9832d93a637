"""Waymo detection, registered."""

from detbench.benchmarks.waymo import lines, sources
from detbench.benchmarks.waymo.detection import CameraOnly, Detection
from detbench.benchmarks.waymo.options import TYPES, DetectionOptions
from detbench.data.columns import CAMERA, LEVEL, POINTS, SCENE, ZONE
from detbench.data.drives import drive_of
from detbench.formats.source import Source
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Frames

HELP = """Score Waymo 3D detections: AP and APH by type, level and range.

GT is gt.bin, or the lidar_box folder of version 2. RESULTS is an Objects .bin file or a
leaderboard submission. The labels come first, unlike in the official program.

\b
Examples:
  detbench waymo gt.bin results.bin
  detbench waymo cam_gt.bin results.bin --camera-only
  detbench waymo validation/lidar_box results.bin --iou Vehicle=0.5 --official-lines
"""


class _SolidFrames(Frames):
    """The columns of image boxes mean nothing here, and would double the time of the hash."""

    hashed = ("box3d",)


def _rules(options: DetectionOptions, labels: Source) -> Detection:
    kind = CameraOnly if options.camera_only else Detection
    return kind(options.thresholds(options.camera_only), tuple(options.among(TYPES)))


BENCHMARK = Benchmark(
    name="waymo",
    help=HELP,
    unit=_SolidFrames(),
    options=DetectionOptions,
    open=sources.open_frames,
    rules=_rules,
    protocols={rules.protocol: rules for rules in (Detection, CameraOnly)},
    columns=(POINTS, SCENE, LEVEL, ZONE, CAMERA),
    group_of=drive_of,
    extras=Extras(reading_options=("camera_only",), official_lines=lines.of_detection),
)
