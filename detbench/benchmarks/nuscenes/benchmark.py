"""The registrations of nuScenes detection and tracking."""

from detbench.benchmarks.nuscenes import sources
from detbench.benchmarks.nuscenes.config import READING_OPTIONS, DetectionOptions, TrackingOptions
from detbench.benchmarks.nuscenes.detection import Detection
from detbench.benchmarks.nuscenes.tracking import Tracking
from detbench.data.columns import ATTRIBUTE, POINTS, SCENE, TILT, TIMESTAMP, VELOCITY, column
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Frames, Sequences

HELP = """Score nuScenes detections: NDS, mAP and the five errors.

GT is the data root, an archive of its tables, or Parquet. RESULTS is the submission's JSON file.

\b
Examples:
  detbench nuscenes data/nuscenes results_nusc.json
  detbench nuscenes data/nuscenes results_nusc.json --split val --slice distance --explain
  detbench nuscenes labels/ results/ --config centre-distance.toml
"""

BENCHMARK = Benchmark(
    name="nuscenes",
    help=HELP,
    unit=Frames("sample"),
    options=DetectionOptions,
    open=sources.open_samples,
    rules=lambda options, labels: Detection.of(options.settings, labels.origin.split),
    protocols={"nuscenes": Detection},
    columns=(VELOCITY, POINTS, SCENE, ATTRIBUTE, TILT, column("position")),
    extras=Extras(
        reading_options=READING_OPTIONS, submission="detbench.benchmarks.nuscenes.check:DETECTIONS"
    ),
)
TRACKING_HELP = """Score nuScenes tracks: AMOTA, AMOTP and the CLEAR figures.

GT is the data root, an archive of its tables, or Parquet. RESULTS is the submission's JSON file.

\b
Examples:
  detbench nuscenes-tracking data/nuscenes tracking_result.json
  detbench nuscenes-tracking data/nuscenes tracking_result.json --split val --devkit 1.1
"""

TRACKING = Benchmark(
    name="nuscenes-tracking",
    help=TRACKING_HELP,
    unit=Sequences(first_frame=0),
    options=TrackingOptions,
    open=sources.open_scenes,
    rules=lambda options, labels: Tracking.of(
        options.settings, options.devkit, labels.origin.split
    ),
    protocols={"nuscenes-tracking": Tracking},
    columns=(VELOCITY, POINTS, TILT, TIMESTAMP),
    extras=Extras(
        reading_options=READING_OPTIONS, submission="detbench.benchmarks.nuscenes.check:TRACKS"
    ),
)
