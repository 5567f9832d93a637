"""What the 2D benchmarks share: YOLO files on either side, and results as plain text."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError
from detbench.data.boxes import Boxes, locate
from detbench.formats import voc
from detbench.formats import yolo as yolo_files
from detbench.formats.coco import Truth
from detbench.formats.folders import Folder
from detbench.formats.source import Read, Source, of_frames
from detbench.formats.yolo import Yolo
from detbench.pipeline.interface import Opening
from detbench.pipeline.options import Flag, Options
from detbench.pipeline.units import Frames

IMAGES = Frames("image", strict=True)
YOLO_FLAGS = {
    "yolo": Flag(tuple(yolo_files.SCORE_COLUMNS), "The results are YOLO files, laid out so."),
    "names": Flag(Path, "Class list (.names or YAML) for results with numbered classes."),
    "gt_names": Flag(Path, "Class list for YOLO labels, if it differs."),
    "images": Flag(Path, "The pictures of YOLO labels, for their names and sizes.", "DIR"),
}


@dataclass(frozen=True, kw_only=True)
class ImageOptions(Options):
    yolo: Yolo | None = None

    def __post_init__(self) -> None:
        if self.yolo is not None and not isinstance(self.yolo, Yolo):
            raise DetbenchError(f"yolo must be a detbench.Yolo, not {type(self.yolo).__name__}")

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return cls.own_flags() | YOLO_FLAGS | super().flags()

    @classmethod
    def gathered(cls, flat: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(flat)
        size = given.pop("image_size", None) if "yolo" in given else None
        results, names, gt_names, images = (given.pop(name, None) for name in YOLO_FLAGS)
        yolo = Yolo(results, names, gt_names, images, size)
        return super().gathered(given) | {"yolo": yolo}

    @property
    def of_yolo(self) -> Yolo:
        return self.yolo or Yolo()

    def recorded(self) -> dict[str, object]:
        return {"yolo": self.of_yolo.results} if self.of_yolo.results else {}


def from_truth(truth: Truth, where: str, **facts: Any) -> Source:
    read = Read(truth.boxes, where, truth.notes, extra=truth.shapes)
    return of_frames(read, context=truth, **facts)


def general_labels(given: Any, opening: Opening) -> Source | None:
    """Labels from arrays or Parquet, which know no file names or sizes of pictures."""
    source = opening.general(given, "ground truth")
    if source is None:
        return None
    if isinstance(given, Boxes) and len(given) and "box2d" not in given:
        raise DetbenchError("the ground truth needs box2d")
    classes = source.classes or tuple(source.context.classes() if source.context else ())
    none = np.zeros(0, np.int64)
    frames = Boxes(source.units, none, classes, none, none, {})
    unknown = np.full((len(source.units), 2), np.nan)
    truth = Truth(frames, unknown, source.units.astype(str).tolist(), [])
    return replace(source, classes=classes, context=truth)


def yolo_labels(folder: Folder, yolo: Yolo) -> Source:
    if not yolo.images and not yolo.image_size:
        raise DetbenchError(
            f"{folder.where} holds text files. As YOLO labels they need the image sizes: pass "
            "--images FOLDER or --image-size WIDTH HEIGHT"
        )
    boxes, rows = yolo_files.read_fractions(folder.by_stem(".txt", ["labels"]), None)
    boxes = yolo_files.name_classes(boxes, yolo.gt_names or yolo.names)
    frames, sizes = boxes.frames, np.tile(yolo.image_size or (0, 0), (len(boxes.frames), 1))
    if yolo.images:
        frames, sizes = yolo_files.picture_sizes(yolo.images)
    boxes = yolo_files.in_pixels(boxes, frames, sizes).on_frames(frames)
    classes = sorted(set(boxes.classes))
    boxes = replace(boxes, classes=tuple(classes), label=boxes.class_index(classes))
    boxes = replace(boxes, lists_empty_frames=bool(yolo.images))
    return from_truth(Truth(boxes, sizes, frames.tolist(), rows.notes), folder.where)


def text_results(folder: Folder, yolo: Yolo, labels: Source | None) -> Source:
    """Results from VOC's or YOLO's text files, with corner boxes in pixels."""
    stems = labels.context.file_stems if labels else []
    files = folder.text_files(["labels", "Main"], stems)
    if not labels and (yolo.results or not all(map(voc.CLASS_FILE.match, files))):
        raise DetbenchError(f"{folder.where}: only the labels tell how to read this; pass --gt")
    if not labels or not yolo.results:
        boxes, rows = voc.read_results(files, stems)
        boxes = yolo_files.name_classes(boxes, yolo.names) if yolo.names else boxes
        return of_frames(Read(boxes, folder.where, rows.notes))
    boxes, rows = yolo_files.read_fractions(files, yolo.results)
    boxes = _in_pixels(yolo_files.name_classes(boxes, yolo.names or yolo.gt_names), yolo, labels)
    others = [each for each in yolo_files.SCORE_COLUMNS if each != yolo.results]
    return of_frames(
        Read(replace(boxes, lists_empty_frames=False), folder.where, rows.notes),
        last_guess="".join(f" Are the columns those of --yolo {each}?" for each in others),
    )


def _in_pixels(boxes: Boxes, yolo: Yolo, labels: Source) -> Boxes:
    truth: Truth = labels.context
    if yolo.image_size:
        sizes = np.tile(yolo.image_size, (len(boxes.frames), 1))
        boxes = yolo_files.in_pixels(boxes, boxes.frames, sizes)
    stems = np.array(truth.file_stems, str)
    order = np.argsort(stems)
    place = locate(stems[order], boxes.frames)
    if not yolo.image_size:
        boxes = yolo_files.in_pixels(boxes, stems[order], truth.image_sizes[order])
    if (place < 0).any():
        return boxes
    # COCO's images go by id, and YOLO's files by the picture's name.
    frames = labels.units[order[place]]
    return Boxes.build(
        frames, boxes.frame, boxes.classes, boxes.label, boxes.row, {**boxes.columns}
    )
