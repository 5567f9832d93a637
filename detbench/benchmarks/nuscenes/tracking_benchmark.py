"""nuScenes tracking, registered."""

from detbench.benchmarks.nuscenes import sources
from detbench.benchmarks.nuscenes.options import READING_OPTIONS, TrackingOptions
from detbench.benchmarks.nuscenes.tracking import Tracking
from detbench.data.columns import POINTS, TILT, TIMESTAMP, VELOCITY
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Sequences

HELP = """Score nuScenes tracks: AMOTA, AMOTP and the CLEAR figures.

GT is the data root, an archive of its tables, or Parquet. RESULTS is the submission's JSON file.

\b
Examples:
  detbench nuscenes-tracking data/nuscenes tracking_result.json
  detbench nuscenes-tracking data/nuscenes tracking_result.json --split val --devkit 1.1
"""

BENCHMARK = Benchmark(
    name="nuscenes-tracking",
    help=HELP,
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
