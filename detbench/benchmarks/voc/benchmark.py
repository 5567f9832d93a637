"""Pascal VOC: its options and readers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from detbench.base.errors import DetbenchError
from detbench.benchmarks import images
from detbench.benchmarks.voc.rules import Voc
from detbench.data.columns import column
from detbench.formats import voc
from detbench.formats.source import Source
from detbench.pipeline.interface import Benchmark, Opening
from detbench.pipeline.joining import Selection, Split, split_names
from detbench.pipeline.options import option

HELP = """Score boxes by the Pascal VOC rules: 11-point and all-point mAP.

GT holds XML annotations or YOLO labels. RESULTS holds a text file per class, with lines of
`image score xmin ymin xmax ymax`, or per image, with `class` in place of `image`, or YOLO files.
Either may be a Parquet data set.

\b
Examples:
  detbench voc VOC2007/ results/ --split VOC2007/ImageSets/Main/test.txt
  detbench voc Annotations/ predictions/ --yolo score-last --names voc.names
"""


@dataclass(frozen=True, kw_only=True)
class VocOptions(images.ImageOptions):
    split: Split | None = option(
        None, Path, "The images to score, one a line. [default: those of GT]"
    )
    iou: float = option(0.5, float, "Matching threshold. [default: 0.5]")

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.split), "--split")


def _rules(options: VocOptions, labels: Source) -> Voc:
    return Voc(list(dict.fromkeys(labels.classes)), float(options.iou))


def _open_labels(given: Any, options: VocOptions, opening: Opening) -> Source:
    if general := images.general_labels(given, opening):
        return general
    folder = opening.folder(given)
    if folder.ending(".xml"):
        truth = voc.read_truth(folder.by_stem(".xml", ["Annotations"]))
        return images.from_truth(truth, folder.where)
    if folder.ending(".txt"):
        return images.yolo_labels(folder, options.of_yolo)
    raise DetbenchError(f"{folder.where} holds neither VOC's .xml files nor YOLO's .txt files")


def _open_results(
    given: Any, options: VocOptions, opening: Opening, labels: Source | None
) -> Source:
    general = opening.general(given, "results")
    return general or images.text_results(opening.folder(given), options.of_yolo, labels)


BENCHMARK = Benchmark(
    name="voc",
    help=HELP,
    unit=images.IMAGES,
    options=VocOptions,
    open_labels=_open_labels,
    open_results=_open_results,
    rules=_rules,
    protocols={"voc": Voc},
    columns=(column("difficult"), column("position")),
)
