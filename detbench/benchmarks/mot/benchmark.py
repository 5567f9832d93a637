"""MOTChallenge tracking: its help and its registration."""

import re

from detbench.benchmarks.mot import variants
from detbench.benchmarks.mot.motmetrics import Motmetrics
from detbench.benchmarks.mot.options import MotOptions
from detbench.benchmarks.mot.rules import MotChallenge
from detbench.benchmarks.mot.sources import open_sides
from detbench.formats.source import (
    Source,
)
from detbench.pipeline.benchmark import Benchmark, Extras
from detbench.pipeline.units import Sequences

HELP = """Score MOTChallenge tracks: HOTA, CLEAR and Identity.

GT and RESULTS are two files, folders or zips, or TrackEval's tree. Either may instead be a table
such as a CSV file, or CVAT's XML.

\b
Examples:
  detbench mot MOT17/train/ tracker/
  detbench mot gt.txt output.txt --frame-offset 1 --events events.csv
  detbench mot MOT17/train/ tracker/ --protocol motmetrics
  detbench mot drones/ tracker/ --multi-class
"""


def _rules(options: MotOptions, labels: Source) -> MotChallenge | Motmetrics:
    if options.protocol == "motmetrics":
        return Motmetrics(threshold=options.iou)
    return MotChallenge(
        options.benchmark,
        tuple(sorted({name.casefold() for name in options.own_classes or options.classes or ()})),
        options.max_distance,
        threshold=options.iou,
        with_totals=options.by_class,
        thresholds=options.thresholds("bbox"),
        neighbours={name: others for name, others in options.neighbours().items() if others},
    )


def _video(sequence: str) -> str:
    """The video of a sequence. MOT17 holds each three times, once for each detector."""
    return re.sub("(MOT17.*)-(DPM|FRCNN|SDP)$", r"\1", sequence)


BENCHMARK = Benchmark(
    name="mot",
    help=HELP,
    unit=Sequences(first_frame=1),
    options=MotOptions,
    open=open_sides,
    rules=_rules,
    protocols={"mot": MotChallenge, "mot/motmetrics": Motmetrics},
    group_of=_video,
    extras=Extras(
        variants="detbench.benchmarks.mot.published:variants",
        writer="detbench.formats.writers:mot_tracks",
        class_names=variants.class_names,
        submission="detbench.benchmarks.mot.check:SUBMISSION",
    ),
)
