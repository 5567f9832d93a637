"""COCO's results: a list of detections, or a whole document with images of its own."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Floats, dense_codes
from detbench.base.errors import DetbenchError, some
from detbench.data.boxes import Boxes, is_whole, locate
from detbench.formats import coco_masks
from detbench.formats.coco import (
    Box,
    Id,
    ShapedDetection,
    Wrapped,
    boxes_of,
    class_names,
    contents_of,
    decode,
    id_array,
    points_of,
    require,
    where_of,
)
from detbench.formats.folders import Member
from detbench.formats.scanning import Scanner
from detbench.formats.truth import Truth, stem_of

_BETWEEN_ENTRIES = re.compile(rb"}\s*(,)\s*{")
PIECE_BYTES = 1 << 18


def short_lists(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A JSON list as short lists. A cut anywhere but between entries leaves invalid JSON."""
    held: list[bytes] = []
    for piece in pieces:
        if held and (cut := _BETWEEN_ENTRIES.search(piece)):
            yield b"".join([*held, piece[: cut.start(1)], b"]"])
            held = [b"[", piece[cut.end(1) :]]
        else:
            held.append(piece if held else piece.removeprefix(codecs.BOM_UTF8))
    yield b"".join(held)


class Detections(NamedTuple):
    """Results as read, before they meet the ground truth."""

    where: str
    image_ids: Array
    category_ids: Array
    box: Array
    score: Floats
    shaped: list[ShapedDetection]
    file_stems: Array | None = None  # of each result's image, if the file names them all
    categories: Mapping[Id, str] = {}


def columns_of(entries: Sequence[Any], where: str) -> tuple[Array, Array, Array, Array]:
    # Fields are spelt out, which Python reads far faster than it does through a getter.
    images = id_array([entry.image_id for entry in entries], f"{where}: image_id")
    categories = id_array([entry.category_id for entry in entries], f"{where}: category_id")
    scores = np.fromiter([entry.score for entry in entries], np.float64, len(entries))
    return images, categories, boxes_of(entries), scores


def scanned(listing: object) -> tuple[Array, Array, Array, Array] | None:
    """As `columns_of`, from JSON text in which each entry has numbers for all four."""
    values = Scanner({"image_id": 1, "category_id": 1, "bbox": 4, "score": 1}).scan_numbers(listing)
    if values is None or not np.isfinite(values).all() or not is_whole(values[:, :2]).all():
        return None
    images, categories = (values[:, column].astype(np.int64) for column in (0, 1))
    return images, categories, values[:, 2:6].copy(), values[:, 6].copy()


def read_detections(source: Member | object, iou_type: str) -> Detections:
    where, contents = where_of(source, "the results"), contents_of(source)
    is_plain = isinstance(contents, bytes) and b'"file_name"' not in contents[:1000]
    if iou_type == "bbox" and is_plain and (found := scanned(contents)):
        return Detections(where, *found, [])
    decoded = decode(contents, list[ShapedDetection] | Wrapped[ShapedDetection], where)
    whole = Wrapped(decoded) if isinstance(decoded, list) else decoded
    entries, files = whole.annotations, {image.id: image.file_name for image in whole.images}
    names = [entry.file_name or files.get(entry.image_id) for entry in entries]
    stems = {name: stem_of(name) for name in set(names) if name}
    file_stems = np.array([stems[name] for name in names]) if names and all(names) else None
    listed = zip(whole.categories, class_names(whole.categories), strict=True)
    by_id = {category.id: name for category, name in listed}
    return Detections(where, *columns_of(entries, where), entries, file_stems, by_id)


def unnamed_category(category_id: object) -> str:
    return f"category {category_id}"


def images_of(found: Detections) -> Truth:
    """A ground truth of nothing but the images that the results name."""
    none, frames = np.zeros(0, np.int64), np.unique(found.image_ids)
    unknown = np.full((len(frames), 2), np.nan)
    return Truth(Boxes(frames, none, (), none, none, {}), unknown, [])


def place_detections(found: Detections, truth: Truth, iou_type: str) -> tuple[Boxes, Any, list[Id]]:
    """The results on the ground truth's images, their shapes, and the id of each class."""
    where, entries, box = found.where, found.shaped, found.box
    frame = locate(truth.boxes.frames, found.image_ids)
    if (frame < 0).any():
        strangers = some(np.unique(found.image_ids[frame < 0]))
        raise DetbenchError(f"{where}: results on images that the ground truth lacks: {strangers}")
    ids = found.category_ids
    categories, label = dense_codes(ids) if ids.dtype.kind == "i" else np.unique(ids, False, True)
    classes = map(unnamed_category, categories.tolist())

    # As in pycocotools, the first result decides how the size of all is measured.
    has_boxes = not len(box) or not np.isnan(box[0, 0])
    by_mask = not has_boxes and entries[0].segmentation is not None
    if not has_boxes and not by_mask and not entries[0].keypoints:
        raise DetbenchError(f"{where}: entry 0 has no bbox, segmentation or keypoints")
    columns, shapes = {}, dict[str, Any]()
    if by_mask or iou_type == "segm":
        outlines = [e.segmentation or box_outline(e.bbox) for e in entries]
        shapes["segm"] = coco_masks.encode(outlines, truth.image_sizes[frame], where)
    if iou_type == "keypoints" or not (has_boxes or by_mask):
        shapes["keypoints"] = points_of(entries, where)
    if by_mask:
        box, columns["area"] = coco_masks.boxes_and_areas(shapes["segm"])
    elif not has_boxes:
        low, high = (
            shapes["keypoints"][..., :2].min(axis=1),
            shapes["keypoints"][..., :2].max(axis=1),
        )
        box = np.hstack([low, high - low])
    require(box, "bbox of four numbers", where)
    if not len(box) or not np.isnan(found.score).all():
        require(found.score, "score", where)
        columns["score"] = found.score
    columns["box2d"] = box
    table = Boxes.build(truth.boxes.frames, frame, classes, label, np.arange(len(box)), columns)
    # A list of results names only the images in which something was found.
    table = table.on_frames(table.frames[np.diff(table.offsets) > 0])
    return replace(table, lists_empty_frames=False), shapes.get(iou_type), categories.tolist()


def box_outline(box: Box) -> list[list[float]] | None:
    """A result with no mask is scored by its box."""
    if len(box) < 4:
        return None
    x, y, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return [[x, y, x, bottom, right, bottom, right, y]]
