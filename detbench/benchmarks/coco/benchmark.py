"""COCO boxes, masks and keypoints: their options and readers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from detbench.base.errors import DetbenchError
from detbench.benchmarks.coco.rules import IOU_TYPES, Coco, default_caps
from detbench.benchmarks.images.coco_style import THRESHOLDS, with_areas
from detbench.benchmarks.images.options import COLUMNS, IMAGES, ImageOptions
from detbench.benchmarks.images.results import open_sides
from detbench.formats.source import Source
from detbench.pipeline.benchmark import Benchmark
from detbench.pipeline.options import option

HELP = """Score boxes, masks or keypoints by the COCO rules.

GT is COCO JSON, VOC or CVAT XML, or YOLO or pixel text. RESULTS is COCO JSON, or VOC, YOLO or pixel
text. Either may be a Parquet data set.

\b
Examples:
  detbench coco instances_val2017.json detections.json
  detbench coco gt.json.gz masks.json.gz --iou-type segm
  detbench coco labels/ predictions/ --names data.yaml --images images/
"""


@dataclass(frozen=True, kw_only=True)
class CocoOptions(ImageOptions):
    prefers_json: ClassVar[bool] = True

    iou_type: str = option("bbox", IOU_TYPES, "What is compared. [default: bbox]")
    iou_thresholds: Iterable[float] | None = option(
        None, list[float], "The thresholds to average over. [default: 0.5 to 0.95 in steps of 0.05]"
    )
    max_dets: Iterable[int] | None = option(
        None, list[int], "Caps per image and class. [default: 1,10,100]"
    )
    sigmas: Iterable[float] | None = option(
        None, list[float], "Each keypoint's spread, or one for all. [default: COCO's 17]"
    )

    @property
    def shape(self) -> str:
        return self.iou_type

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sigmas is not None and self.iou_type != "keypoints":
            raise DetbenchError("--sigmas goes with --iou-type keypoints")


def _rules(options: CocoOptions, labels: Source) -> Coco:
    thresholds = THRESHOLDS if options.iou_thresholds is None else options.iou_thresholds
    caps = default_caps(options.iou_type) if options.max_dets is None else options.max_dets
    return Coco(
        options.among(labels.origin.classes),
        options.iou_type,
        sorted(set(thresholds)),
        sorted(set(caps)),
        list(options.sigmas or ()),
    )


BENCHMARK = Benchmark(
    name="coco",
    help=HELP,
    unit=IMAGES,
    options=CocoOptions,
    open=open_sides,
    rules=_rules,
    protocols={"coco": Coco},
    columns=COLUMNS,
    to_internal=with_areas,
)
