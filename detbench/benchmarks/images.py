"""2D detection under the COCO and Pascal VOC rules."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np

from detbench.analysis.diagnoses import Reading
from detbench.analysis.slices import parse_slices
from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike
from detbench.benchmarks.coco import shapes as coco_shapes
from detbench.benchmarks.coco.rules import IOU_TYPES, THRESHOLDS, Coco, default_caps
from detbench.benchmarks.voc.rules import Voc
from detbench.data import overlaps
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import BoxFormat, Layout, as_layout, convert
from detbench.formats import coco, voc
from detbench.formats import yolo as yolo_files
from detbench.formats.coco import Truth
from detbench.formats.sources import Source, open_source
from detbench.formats.yolo import Yolo
from detbench.pipeline.detection import Scorer
from detbench.pipeline.joining import Split, check_overlap, join, join_notes, split_names
from detbench.pipeline.reuse import reused
from detbench.results.result import Note, Result


def evaluate_coco(
    gt: PathLike | Boxes | Mapping[str, Any],
    results: PathLike | Boxes | Sequence[Mapping[str, Any]],
    *,
    iou_type: str = "bbox",
    iou_thresholds: Iterable[float] | None = None,
    max_dets: Iterable[int] | None = None,
    yolo: Yolo | None = None,
    layout: Layout | None = None,
    slices: Iterable[str] = (),
    diagnose: bool = True,
    jobs: int | None = None,
) -> Result:
    """Score boxes, masks ("segm") or "keypoints" as pycocotools does.

    gt, results: COCO JSON as a path or as loaded, YOLO text files, or `Boxes`.
    iou_thresholds, max_dets: in place of 0.5 to 0.95, and of the caps 1, 10 and 100.
    """
    if iou_type not in IOU_TYPES:
        raise DetbenchError(f"iou_type must be one of {', '.join(IOU_TYPES)}, not {iou_type!r}")
    yolo, layout = _as_yolo(yolo), as_layout(layout)
    truth = reused("coco", lambda: _coco_truth(gt, iou_type, yolo))()
    notes = list(truth.notes)
    native: BoxFormat = "xyxy"
    shapes: Any = None
    if isinstance(results, Boxes) or yolo.results:
        written, read_notes = _plain_results(results, truth, yolo)
        notes += read_notes
    else:
        written, shapes = _json_results(results, truth, iou_type)
        native = "xywh"
    if iou_type != "bbox" and (truth.shapes is None or native != "xywh"):
        raise DetbenchError(f"{iou_type} needs COCO JSON on both sides")
    if not len(written):
        message = "With no results pycocotools fails. AP is 0 wherever there are labels."
        notes.append(Note("pycocotools-differs", message))
    if not len(truth.boxes):
        notes.append(Note("no-labels", "The ground truth holds no objects."))
    labels, written = _aligned(truth.boxes, written, None, "", notes)

    thresholds = sorted(
        {float(t) for t in (THRESHOLDS if iou_thresholds is None else iou_thresholds)}
    )
    caps = sorted({int(cap) for cap in (default_caps(iou_type) if max_dets is None else max_dets)})
    protocol = Coco(list(dict.fromkeys(labels.classes)), iou_type, thresholds, caps)
    reading = Reading(layout, native, ("bbox",) * (iou_type == "bbox"), protocol.class_names)
    reading = replace(reading, last_guess=_other_columns(yolo))
    to_internal = partial(_with_areas, native=native)
    scorer = Scorer(protocol, reading, parse_slices(slices), diagnose, to_internal)
    paired = scorer.paired(labels, written)
    if iou_type == "segm":
        masks = coco_shapes.mask_overlaps(paired, truth.shapes, shapes)
        paired = replace(paired, overlaps={iou_type: masks})
    if iou_type == "keypoints":
        points = coco_shapes.keypoint_overlaps(paired, truth.shapes, shapes)
        paired = replace(paired, overlaps={iou_type: points})
    settings = msgspec.to_builtins(protocol) | _yolo_settings(yolo)
    del settings["class_names"]
    return scorer.result(scorer.score(paired, written, jobs), paired, settings, notes, jobs)


def evaluate_voc(
    gt: PathLike | Boxes,
    results: PathLike | Boxes,
    *,
    split: Split | None = None,
    iou: float = 0.5,
    yolo: Yolo | None = None,
    layout: Layout | None = None,
    slices: Iterable[str] = (),
    diagnose: bool = True,
    jobs: int | None = None,
) -> Result:
    """Score boxes as the Pascal VOC development kit does.

    gt: VOC's XML files, YOLO labels or `Boxes`.
    results: text files by class or by image, YOLO files or `Boxes`.
    split: the images to score, or a file that lists them; by default those of the ground truth.
    """
    yolo = _as_yolo(yolo)
    truth = reused("voc", lambda: _voc_truth(gt, yolo))()
    written, notes = _plain_results(results, truth, yolo)
    notes = truth.notes + notes
    labels, written = _aligned(truth.boxes, written, split, "--split", notes)
    protocol = Voc(list(dict.fromkeys(labels.classes)), float(iou))
    reading = Reading(as_layout(layout), "xyxy", ("bbox",), protocol.class_names)
    reading = replace(reading, last_guess=_other_columns(yolo))
    scorer = Scorer(protocol, reading, parse_slices(slices), diagnose)
    paired = scorer.paired(labels, written)
    settings = {"protocol": "voc", "iou": protocol.iou, **_yolo_settings(yolo)}
    return scorer.result(scorer.score(paired, written, jobs), paired, settings, notes, jobs)


def _as_yolo(given: Yolo | None) -> Yolo:
    if given is not None and not isinstance(given, Yolo):
        raise DetbenchError(f"yolo must be a detbench.Yolo, not {type(given).__name__}")
    return given or Yolo()


def _other_columns(yolo: Yolo) -> str:
    others = [each for each in yolo_files.SCORE_COLUMNS if yolo.results and each != yolo.results]
    return "".join(f" Are the columns those of --yolo {each}?" for each in others)


def _yolo_settings(yolo: Yolo) -> dict[str, object]:
    return {"yolo": yolo.results} if yolo.results else {}


def _is_path(given: object) -> bool:
    return isinstance(given, (str, os.PathLike))


def _with_areas(boxes: Boxes, layout: Layout, native: BoxFormat) -> Boxes:
    """COCO takes a box's area from the width and height as written, not from its corners."""
    converted = convert(boxes, layout, native)
    box_area = overlaps.rectangle_area(converted["box2d"])
    if (layout.box_format or native) != "xyxy" and not layout.image_size:
        with np.errstate(over="ignore"):
            box_area = boxes["box2d"][:, 2] * boxes["box2d"][:, 3]
    area = (
        np.where(np.isnan(boxes["area"]), box_area, boxes["area"]) if "area" in boxes else box_area
    )
    return converted.with_columns(box_area=box_area, area=area)


def _json_file(source: Source, advice: str = "") -> Any:
    files = source.members if source.is_one_file else source.ending(".json")
    if len(files) != 1:
        found = f"several ({some(file.name for file in files)})" if files else f"none{advice}"
        raise DetbenchError(f"{source.where}: expected one JSON file, and found {found}")
    return files[0]


def _array_truth(boxes: Boxes) -> Truth:
    if len(boxes) and "box2d" not in boxes:
        raise DetbenchError("the ground truth needs box2d")
    unknown = np.full((len(boxes.frames), 2), np.nan)
    return Truth(boxes, unknown, [str(name) for name in boxes.frames.tolist()], [])


def _coco_truth(gt: Any, iou_type: str, yolo: Yolo) -> Truth:
    native: BoxFormat = "xywh"
    if isinstance(gt, Boxes):
        truth, native = _array_truth(gt), "xyxy"
    elif not _is_path(gt):
        truth = coco.read_truth(gt, iou_type)
    else:
        with open_source(gt) as source:
            if source.ending(".txt") and not source.ending(".json"):
                truth, native = _yolo_truth(source, yolo), "xyxy"
            else:
                truth = coco.read_truth(_json_file(source), iou_type)
    return truth._replace(boxes=_with_areas(truth.boxes, Layout(), native))


def _voc_truth(gt: PathLike | Boxes, yolo: Yolo) -> Truth:
    if isinstance(gt, Boxes):
        return _array_truth(gt)
    with open_source(gt) as source:
        if source.ending(".xml"):
            return voc.read_truth(source.by_stem(".xml", ["Annotations"]))
        if source.ending(".txt"):
            return _yolo_truth(source, yolo)
    raise DetbenchError(f"{source.where} holds neither VOC's .xml files nor YOLO's .txt files")


def _yolo_truth(source: Source, yolo: Yolo) -> Truth:
    if not yolo.images and not yolo.image_size:
        raise DetbenchError(
            f"{source.where} holds text files. As YOLO labels they need the image sizes: pass "
            "--images FOLDER or --image-size WIDTH HEIGHT"
        )
    boxes, rows = yolo_files.read_fractions(source.by_stem(".txt", ["labels"]), None)
    boxes = yolo_files.name_classes(boxes, yolo.gt_names or yolo.names)
    frames, sizes = boxes.frames, np.tile(yolo.image_size or (0, 0), (len(boxes.frames), 1))
    if yolo.images:
        frames, sizes = yolo_files.picture_sizes(yolo.images)
    boxes = yolo_files.in_pixels(boxes, frames, sizes).on_frames(frames)
    classes = sorted(set(boxes.classes))
    boxes = replace(boxes, classes=tuple(classes), label=boxes.class_index(classes))
    boxes = replace(boxes, lists_empty_frames=bool(yolo.images))
    return Truth(boxes, sizes, frames.tolist(), rows.notes)


def _json_results(results: Any, truth: Truth, iou_type: str) -> tuple[Boxes, Any]:
    if not len(truth.category_ids) and len(truth.boxes):
        raise DetbenchError("COCO results need COCO ground truth; for YOLO results, pass --yolo")
    if not _is_path(results):
        return coco.place_detections(coco.read_detections(results, iou_type), truth, iou_type)
    with open_source(results) as source:
        file = _json_file(source, "; for YOLO files, pass --yolo score-last or --yolo score-second")
        return coco.place_detections(coco.read_detections(file, iou_type), truth, iou_type)


def _plain_results(results: Any, truth: Truth, yolo: Yolo) -> tuple[Boxes, list[Note]]:
    """Results from arrays or text files, with corner boxes in pixels."""
    if isinstance(results, Boxes):
        return results, []
    with open_source(results) as source:
        files = source.text_files(["labels", "Main"], truth.file_stems)
        if not yolo.results:
            boxes, rows = voc.read_results(files, truth.file_stems)
            return yolo_files.name_classes(boxes, yolo.names) if yolo.names else boxes, rows.notes
        boxes, rows = yolo_files.read_fractions(files, yolo.results)
    boxes = yolo_files.name_classes(boxes, yolo.names or yolo.gt_names)
    if yolo.image_size:
        sizes = np.tile(yolo.image_size, (len(boxes.frames), 1))
        boxes = yolo_files.in_pixels(boxes, boxes.frames, sizes)
    stems = np.array(truth.file_stems, str)
    order = np.argsort(stems)
    place = locate(stems[order], boxes.frames)
    if not yolo.image_size:
        boxes = yolo_files.in_pixels(boxes, stems[order], truth.image_sizes[order])
    if (place >= 0).all():
        # COCO's images go by id, and YOLO's files by the picture's name.
        frames = truth.boxes.frames[order[place]]
        boxes = Boxes.build(
            frames, boxes.frame, boxes.classes, boxes.label, boxes.row, {**boxes.columns}
        )
    return replace(boxes, lists_empty_frames=False), rows.notes


def _aligned(
    gt: Boxes, results: Boxes, split: Split | None, option: str, notes: list[Note]
) -> tuple[Boxes, Boxes]:
    found = join(gt.frames, results.frames, split_names(split), not gt.lists_empty_frames)
    check_overlap(found, "image")
    if len(found.unlabelled):
        raise DetbenchError(
            f"results on images that the ground truth lacks: {some(found.unlabelled)}"
        )
    notes += join_notes(found, "image", option, results.lists_empty_frames)
    return gt.on_frames(found.scored), results.on_frames(found.scored)
