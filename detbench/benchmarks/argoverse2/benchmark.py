"""Argoverse 2, registered."""

from detbench.benchmarks.argoverse2 import sources
from detbench.benchmarks.argoverse2.options import ArgoverseOptions
from detbench.benchmarks.argoverse2.rules import CATEGORIES, Argoverse
from detbench.data.columns import IN_REGION, POINTS, SCENE, TILT
from detbench.data.drives import drive_of
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Frames

HELP = """Score Argoverse 2 3D detections: AP, ATE, ASE, AOE and CDS.

GT is the split's folder, with each log's labels, poses and map; with --no-roi, one Feather table
will do. RESULTS is the submission's Feather table.

\b
Examples:
  detbench argoverse2 av2/sensor/val detections.feather
  detbench argoverse2 val_anno.feather detections.feather --no-roi --max-range 200
"""

BENCHMARK = Benchmark(
    name="argoverse2",
    help=HELP,
    unit=Frames(),
    options=ArgoverseOptions,
    open=sources.open_sides,
    rules=lambda options, labels: Argoverse(
        not options.no_roi, options.max_range, tuple(options.among(CATEGORIES))
    ),
    protocols={"argoverse2": Argoverse},
    columns=(POINTS, SCENE, TILT, IN_REGION),
    group_of=drive_of,
    extras=Extras(reading_options=("no_roi",)),
)
