"""COCO boxes, masks and keypoints: their options and readers."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError, some
from detbench.benchmarks import images
from detbench.benchmarks.coco.rules import IOU_TYPES, THRESHOLDS, Coco, default_caps
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.columns import column
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.formats import coco
from detbench.formats.folders import Folder, Member
from detbench.formats.source import Read, Source, of_frames
from detbench.pipeline.interface import Benchmark, Opening
from detbench.pipeline.options import option

HELP = """Score boxes, masks or keypoints by the COCO rules.

GT and RESULTS are COCO JSON, plain or gzipped, YOLO text files, or Parquet data sets.

\b
Examples:
  detbench coco instances_val2017.json detections.json
  detbench coco gt.json.gz masks.json.gz --iou-type segm
  detbench coco labels/ predictions/ --yolo score-last --names data.yaml --images images/
"""


@dataclass(frozen=True, kw_only=True)
class CocoOptions(images.ImageOptions):
    iou_type: str = option("bbox", IOU_TYPES, "[default: bbox]")
    iou_thresholds: Iterable[float] | None = option(
        None, list[float], "[default: 0.5 to 0.95 in steps of 0.05]"
    )
    max_dets: Iterable[int] | None = option(
        None, list[int], "Caps per image and class. [default: 1,10,100]"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.iou_type not in IOU_TYPES:
            raise DetbenchError(
                f"iou_type must be one of {', '.join(IOU_TYPES)}, not {self.iou_type!r}"
            )


def _rules(options: CocoOptions, labels: Source) -> Coco:
    thresholds = THRESHOLDS if options.iou_thresholds is None else options.iou_thresholds
    caps = default_caps(options.iou_type) if options.max_dets is None else options.max_dets
    return Coco(
        list(dict.fromkeys(labels.classes)),
        options.iou_type,
        sorted(set(map(float, thresholds))),
        sorted(set(map(int, caps))),
    )


def _with_areas(boxes: Boxes, layout: Layout, native: BoxFormat) -> Boxes:
    """COCO takes a box's area from the width and height as written, not from its corners."""
    converted = convert(boxes, layout, native)
    if (layout.box_format or native) != "xyxy" and not layout.image_size:
        with np.errstate(over="ignore"):
            box_area = boxes["box2d"][:, 2] * boxes["box2d"][:, 3]
    elif "box_area" in boxes and not layout.image_size:
        box_area = boxes["box_area"]
    else:
        box_area = overlaps.rectangle_area(converted["box2d"])
    area = (
        np.where(np.isnan(boxes["area"]), box_area, boxes["area"]) if "area" in boxes else box_area
    )
    return converted.with_columns(box_area=box_area, area=area)


def _is_path(given: object) -> bool:
    return isinstance(given, (str, os.PathLike))


def _json_file(folder: Folder, advice: str = "") -> Member:
    files = folder.members if folder.is_one_file else folder.ending(".json")
    if len(files) != 1:
        found = f"several ({some(file.name for file in files)})" if files else f"none{advice}"
        raise DetbenchError(f"{folder.where}: expected one JSON file, and found {found}")
    return files[0]


def _open_labels(given: Any, options: CocoOptions, opening: Opening) -> Source:
    if general := images.general_labels(given, opening):
        return general
    if _is_path(given):
        folder = opening.folder(given)
        if folder.ending(".txt") and not folder.ending(".json"):
            return images.yolo_labels(folder, options.of_yolo)
        given = _json_file(folder)
    truth = coco.read_truth(given, options.iou_type)
    numbers = map(coco.unnamed_category, truth.category_ids.tolist())
    numbering = {"": dict(zip(numbers, truth.boxes.classes, strict=True))}
    return images.from_truth(truth, "the ground truth", box_format="xywh", numbering=numbering)


def _open_results(
    given: Any, options: CocoOptions, opening: Opening, labels: Source | None
) -> Source:
    if general := opening.general(given, "results"):
        return general
    if options.of_yolo.results:
        return images.text_results(opening.folder(given), options.of_yolo, labels)
    if labels and labels.classes and not labels.numbering:
        raise DetbenchError("COCO results need COCO ground truth; for YOLO results, pass --yolo")
    if _is_path(given):
        advice = "; for YOLO files, pass --yolo score-last or --yolo score-second"
        given = _json_file(opening.folder(given), advice)
    found = coco.read_detections(given, options.iou_type)
    truth = labels.context if labels else coco.images_of(found)
    boxes, shapes = coco.place_detections(found, truth, options.iou_type)
    return of_frames(Read(boxes, found.where, extra=shapes), box_format="xywh", by_number=True)


BENCHMARK = Benchmark(
    name="coco",
    help=HELP,
    unit=images.IMAGES,
    options=CocoOptions,
    open_labels=_open_labels,
    open_results=_open_results,
    rules=_rules,
    protocols={"coco": Coco},
    columns=tuple(map(column, ("area", "crowd", "box_area", "unlabelled"))),
    to_internal=_with_areas,
)
