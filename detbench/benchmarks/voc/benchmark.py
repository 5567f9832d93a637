"""Pascal VOC: its rules, options and registration. docs/coco-voc.md states the rules."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Ints, IntTable
from detbench.base.errors import DetbenchError
from detbench.base.parallel import cached_property
from detbench.benchmarks.images.coco_style import VocStyleRules
from detbench.benchmarks.images.options import COLUMNS, IMAGES, ImageOptions
from detbench.benchmarks.images.results import open_sides
from detbench.benchmarks.summaries import class_metrics, class_rows
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, View
from detbench.core.detection.rules import ELEVEN_LEVELS, ClassCurves, mean_over_classes
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.core.rules import ExclusionWarning, ExclusionWarnings, InputRequirements, Report
from detbench.core.text import Sheet
from detbench.data import overlaps
from detbench.data.batch import Inside, Paired
from detbench.data.overlaps import Pairs
from detbench.formats.source import Source
from detbench.kernels.matching import match_voc
from detbench.pipeline.benchmark import Benchmark
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import option

HELP = """Score boxes by the Pascal VOC rules: 11-point and all-point mAP.

GT and RESULTS may be in any format that `detbench coco` reads. VOC's own results are a text file
per class, with lines of `image score xmin ymin xmax ymax`, or per image, with `class` in place of
`image`.

\b
Examples:
  detbench voc VOC2007/ results/
  detbench voc Annotations/ predictions/ --names voc.names
"""
_FIELDS = ("AP_11point", "AP_all")
_CURVES = ClassCurves(ELEVEN_LEVELS, 0.0, slice(None))


class Voc(VocStyleRules, frozen=True, tag="voc", tag_field="protocol"):
    """The rules of the VOC devkit, at one IoU threshold."""

    iou: float

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        dict.fromkeys(_FIELDS, SCORE), default_keys=["all/*"], main="AP_all"
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "difficult"): ExclusionWarning(0.5, "`detbench coco` counts difficult objects too.")
    }

    def __post_init__(self) -> None:
        if not 0 < self.iou <= 1:
            raise DetbenchError(f"the IoU threshold must be above 0 and at most 1, not {self.iou}")
        super().__post_init__()

    @property
    def requirements(self) -> InputRequirements:
        columns = {"difficult": "Any value but 0 marks a difficult object."}
        return InputRequirements(
            ("bbox",), self.class_names, columns=columns, takes_class_list=True
        )

    @property
    def variants(self) -> list[str]:
        return [""]

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        # Both corners are inside the box, so every length is one pixel more.
        return overlaps.ious(paired.results, paired.gt, "bbox", pad=1.0)

    def candidates(self, paired: Paired, dt_class: Ints, gt_class: Ints) -> Pairs:
        pairs = self.overlaps(paired, "bbox")
        return pairs.where(dt_class[pairs.first] == gt_class[pairs.second])

    def outcomes(self, order: Ints, pairs: Pairs, inside: Inside) -> tuple[Array, Array]:
        return match_voc(order, *pairs.by_first(len(inside.results)), self.iou, *inside)

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [_CURVES]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        curves = np.asarray(ledger.curves_for(_CURVES, weights))[:, :, 0]
        means = dict(zip(_FIELDS, mean_over_classes(curves).T, strict=False))
        by_class = {field: curves[..., place] for place, field in enumerate(_FIELDS)}
        return class_metrics(means, self.class_names, by_class)

    def views(self, ledger: DetectionLedger) -> list[View]:
        return [View(0, "", "bbox", [self.iou] * len(self.class_names), f"IoU {self.iou:g}")]

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "voc", "iou": self.iou}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        rows = class_rows(ledger, metrics, _FIELDS, with_mean=True)
        title = f"Pascal VOC AP in per cent at IoU {self.iou:g}, images: {len(ledger.units):,}"
        caption = "VOC2007 figures are 11-point; from VOC2010 on they are all-point."
        sheet = Sheet(title, ["class", "labels", "11-point", "all-point"], rows, caption)
        return Report(["all/AP_all", "all/AP_11point"], [sheet])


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
