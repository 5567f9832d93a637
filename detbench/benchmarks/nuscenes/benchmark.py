"""nuScenes detection, registered."""

from detbench.benchmarks.nuscenes import sources
from detbench.benchmarks.nuscenes.detection import Detection
from detbench.benchmarks.nuscenes.options import READING_OPTIONS, DetectionOptions
from detbench.data.columns import ATTRIBUTE, POINTS, SCENE, TILT, VELOCITY, column
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Frames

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
