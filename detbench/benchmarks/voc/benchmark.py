"""Pascal VOC: its options and readers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from detbench.benchmarks.images.options import COLUMNS, IMAGES, ImageOptions
from detbench.benchmarks.images.results import open_sides
from detbench.benchmarks.voc.rules import Voc
from detbench.formats.source import Source
from detbench.pipeline.benchmark import Benchmark
from detbench.pipeline.flags import option
from detbench.pipeline.join import Selection, Split, split_names

HELP = """Score boxes by the Pascal VOC rules: 11-point and all-point mAP.

GT and RESULTS may be in any format that `detbench coco` reads. VOC's own results are a text file
per class, with lines of `image score xmin ymin xmax ymax`, or per image, with `class` in place of
`image`.

\b
Examples:
  detbench voc VOC2007/ results/
  detbench voc Annotations/ predictions/ --names voc.names
"""


@dataclass(frozen=True, kw_only=True)
class VocOptions(ImageOptions):
    split: Split | None = option(
        None,
        Path,
        "The images to score, one a line. [default: a list in ImageSets, or those of GT]",
    )
    iou: float = option(0.5, float, "Matching threshold. [default: 0.5]")

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.split), "--split")


def _rules(options: VocOptions, labels: Source) -> Voc:
    return Voc(options.among(labels.origin.classes), float(options.iou))


BENCHMARK = Benchmark(
    name="voc",
    help=HELP,
    unit=IMAGES,
    options=VocOptions,
    open=open_sides,
    rules=_rules,
    protocols={"voc": Voc},
    columns=COLUMNS,
)
