"""The registrations of Waymo detection and tracking, and what the official programs print."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from detbench.benchmarks.waymo import sources
from detbench.benchmarks.waymo.breakdowns import (
    CELLS,
    FIRST_CAMERA,
    TYPES,
    DetectionOptions,
    WaymoOptions,
    prefix,
)
from detbench.benchmarks.waymo.detection import CameraOnly, Detection
from detbench.benchmarks.waymo.tracking import Tracking
from detbench.core.run import Run
from detbench.data.columns import CAMERA, LEVEL, POINTS, SCENE, ZONE
from detbench.data.drives import drive_of
from detbench.formats.source import Source
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Frames, Sequences

HELP = """Score Waymo 3D detections: AP and APH by type, level and range.

GT is gt.bin, or the lidar_box folder of version 2. RESULTS is an Objects .bin file or a
leaderboard submission. The labels come first, unlike in the official program.

\b
Examples:
  detbench waymo gt.bin results.bin
  detbench waymo cam_gt.bin results.bin --camera-only
  detbench waymo validation/lidar_box results.bin --iou Vehicle=0.5 --official-lines
"""
TRACKING_HELP = """Score Waymo 3D tracks: MOTA, MOTP, misses, mismatches and false positives.

GT is gt.bin, or the lidar_box folder of version 2. RESULTS is an Objects .bin file or a
leaderboard submission. The labels come first, unlike in the official program.

\b
Examples:
  detbench waymo-tracking gt.bin tracks.bin
  detbench waymo-tracking gt.bin tracks.bin --events errors.csv
"""

_RANGES = ("[0, 30)", "[30, 50)", "[50, +inf)")
_BREAKDOWNS = {
    "OBJECT_TYPE": {0: ""},
    "RANGE": {1 + index: f"_{name}" for index, name in enumerate(_RANGES)},
    "CAMERA": {i: f"_{CELLS[i].replace('_', '-')}" for i in range(FIRST_CAMERA, len(CELLS))},
}


def _lines(result: Run, fields: Sequence[str]) -> Iterator[str]:
    for breakdown, suffixes in _BREAKDOWNS.items():
        for name, cell, level in ((n, c, level) for n in TYPES for c in suffixes for level in "12"):
            keys = [f"{prefix(name, cell, f'L{level}')}/{field}" for field in fields]
            if keys[0] in result.metrics:
                figures = " ".join(
                    f"[{field.replace('AP', 'mAP')} {result.metrics[key]:g}]"
                    for field, key in zip(fields, keys, strict=True)
                )
                yield f"{breakdown}_TYPE_{name.upper()}{suffixes[cell]}_LEVEL_{level}: {figures}"


def _detection_lines(result: Run) -> str:
    is_plain = result.signature["protocol"] == "waymo"
    fields = ("AP", "APH") if is_plain else ("LET-APL", "LET-AP", "LET-APH")
    return "\n".join([f"{result.details['examples']} examples found.", "", *_lines(result, fields)])


def _tracking_lines(result: Run) -> str:
    return "\n".join(["", *_lines(result, ("MOTA", "MOTP", "Miss", "Mismatch", "FP"))])


class _Frames3d(Frames):
    """Frames whose hash leaves out the columns of image boxes, which would double its time."""

    hashed = ("box3d",)


def _rules(options: DetectionOptions, labels: Source) -> Detection:
    kind = CameraOnly if options.camera_only else Detection
    return kind(options.thresholds(options.camera_only), tuple(options.among(TYPES)))


BENCHMARK = Benchmark(
    name="waymo",
    help=HELP,
    unit=_Frames3d(),
    options=DetectionOptions,
    open=sources.open_frames,
    rules=_rules,
    protocols={rules.protocol: rules for rules in (Detection, CameraOnly)},
    columns=(POINTS, SCENE, LEVEL, ZONE, CAMERA),
    group_of=drive_of,
    extras=Extras(reading_options=("camera_only",), official_lines=_detection_lines),
)
TRACKING = Benchmark(
    name="waymo-tracking",
    help=TRACKING_HELP,
    unit=Sequences(first_frame=None),
    options=WaymoOptions,
    open=sources.open_segments,
    rules=lambda options, labels: Tracking(options.thresholds(False), tuple(options.among(TYPES))),
    protocols={"waymo-tracking": Tracking},
    columns=(LEVEL, ZONE),
    extras=Extras(official_lines=_tracking_lines),
)
