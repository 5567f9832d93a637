"""COCO's results: a list of detections, or a whole document with images of its own."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Floats, GrowingTable, dense_codes
from detbench.base.errors import DetbenchError, first_few
from detbench.base.parallel import as_they_come
from detbench.data.boxes import Boxes, is_whole, locate
from detbench.data.masks import Encoded, Place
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
from detbench.formats.image_labels import ImageLabels, stem_of
from detbench.formats.json_columns import PIECE_BYTES, STRING, Scanner, short_lists

_NUMBERS: dict[str, Any] = {"image_id": 1, "category_id": 1, "score": 1, "bbox": 4}
_SHAPED = {**_NUMBERS, "segmentation": {"size": 2, "counts": STRING}}
# By whether masks are read, and whether a file name outranks the id. To ask for a number there
# ends the scan at the first entry that names its file, wherever that is.
_SCANNERS = {
    (with_masks, by_name): Scanner(fields | ({"file_name": 1} if by_name else {}))
    for with_masks, fields in ((False, _NUMBERS), (True, _SHAPED))
    for by_name in (False, True)
}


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
    masks: Encoded | None = None  # of a scan, which leaves `shaped` empty


def columns_of(entries: Sequence[Any], where: str) -> tuple[Array, Array, Array, Array]:
    # Fields are spelt out, which Python reads far faster than it does through a getter.
    images = id_array([entry.image_id for entry in entries], f"{where}: image_id")
    categories = id_array([entry.category_id for entry in entries], f"{where}: category_id")
    scores = np.fromiter([entry.score for entry in entries], np.float64, len(entries))
    return images, categories, boxes_of(entries), scores


def scanned(
    listing: bytes, with_masks: bool, where: str, by_name: bool = False
) -> Detections | None:
    """A list in which each entry has plain numbers, and either all or none have a box.

    If masks are wanted, or stand in for the boxes, each must be run-length text.
    """
    found = _SCANNERS[with_masks, by_name].scan(listing)
    if found is None:
        return None
    values = found.values
    ids, box, of_mask = (
        values[:, :2].copy(),
        values[:, 3:7].copy(),
        values[:, 7 : 7 + 4 * with_masks],
    )
    if len(box) and np.isinf(box[0, 0]) and np.isinf(box).all():
        if not with_masks:
            return scanned(listing, True, where, by_name)
        box[:] = np.nan
    elif not np.isfinite(box).all():
        return None
    if not (is_whole(ids).all() and is_whole(of_mask).all() and np.isfinite(values[:, 2]).all()):
        return None
    images, categories = ids.T.astype(np.int64, "C")
    sizes, bounds = np.hsplit(of_mask.astype(np.int64), 2)
    masks = Encoded(found.strings, bounds, sizes) if with_masks else None
    return Detections(where, images, categories, box, values[:, 2].copy(), [], masks=masks)


def _scanned_in_pieces(pieces: Iterable[bytes], with_masks: bool, where: str) -> Detections | None:
    pieces = iter(pieces)
    start = next(pieces, b"").removeprefix(codecs.BOM_UTF8)
    if not start.lstrip().startswith(b"["):
        return None
    numbers, masks, kinds = GrowingTable(), GrowingTable(), set[bool]()
    scan = partial(scanned, with_masks=with_masks, where=where, by_name=True)
    for part in as_they_come(scan, short_lists(chain([start], pieces))):
        if part is None or len(kinds := kinds | {has_boxes(part)}) > 1:
            return None
        numbers.add(
            images=part.image_ids, categories=part.category_ids, box=part.box, score=part.score
        )
        if part.masks:
            part.masks.add_to(masks)
    images, categories, box, score = numbers.columns().values()
    encoded = Encoded(**texts) if (texts := masks.columns()) else None
    return Detections(where, images, categories, box, score, [], masks=encoded)


def has_boxes(found: Detections) -> bool:
    """As in pycocotools, the first result decides how the size of all is measured."""
    return not len(found.box) or not np.isnan(found.box[0, 0])


def read_detections(source: Member | object, iou_type: str) -> Detections:
    if isinstance(source, Detections):
        return source
    where = where_of(source, "the results")
    if isinstance(source, Member) and iou_type != "keypoints":
        source = source.rereadable()
        pieces = source.pieces(PIECE_BYTES, limits.FILE_BYTES)
        if found := _scanned_in_pieces(pieces, iou_type == "segm", where):
            return found
    decoded = decode(contents_of(source), list[ShapedDetection] | Wrapped[ShapedDetection], where)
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


def images_of(found: Detections) -> ImageLabels:
    """A ground truth of nothing but the images that the results name."""
    none, frames = np.zeros(0, np.int64), np.unique(found.image_ids)
    unknown = np.full((len(frames), 2), np.nan)
    return ImageLabels(Boxes(frames, none, (), none, none, {}), unknown, [])


def place_detections(
    found: Detections, truth: ImageLabels, iou_type: str
) -> tuple[Boxes, Any, list[Id]]:
    """The results on the ground truth's images, their shapes, and the id of each class."""
    where, entries, box = found.where, found.shaped, found.box
    frame = locate(truth.boxes.frames, found.image_ids)
    if (frame < 0).any():
        strangers = first_few(np.unique(found.image_ids[frame < 0]))
        raise DetbenchError(f"{where}: results on images that the ground truth lacks: {strangers}")
    ids = found.category_ids
    categories, label = dense_codes(ids) if ids.dtype.kind == "i" else np.unique(ids, False, True)
    classes = map(unnamed_category, categories.tolist())

    boxed, place = has_boxes(found), coco_masks.entries_of(where)
    by_mask = not boxed and (found.masks is not None or entries[0].segmentation is not None)
    if not boxed and not by_mask and not entries[0].keypoints:
        raise DetbenchError(f"{where}: entry 0 has no bbox, segmentation or keypoints")
    columns, shapes = {}, dict[str, Any]()
    if by_mask or iou_type == "segm":
        shapes["segm"] = masks_in(found, truth.image_sizes.take(frame, axis=0), place)
    if iou_type == "keypoints" or not (boxed or by_mask):
        shapes["keypoints"] = points_of(entries, where)
    if by_mask:
        box, columns["area"] = sized_by_masks(box, shapes["segm"], place)
    elif not boxed:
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


def sized_by_masks(box: Array, masks: Encoded, place: Place) -> tuple[Array, Floats]:
    """The boxes and areas when the first result has no box. Any other keeps the box that it has."""
    of_mask, area = masks.measures(place)
    return np.where(np.isnan(box), of_mask, box), area


def masks_in(found: Detections, image_sizes: Array, place: Place) -> Encoded:
    if found.masks:
        coco_masks.check_sizes(found.masks.sizes, image_sizes, place)
        return found.masks
    outlines = [each.segmentation or _box_outline(each.bbox) for each in found.shaped]
    return coco_masks.encode(outlines, image_sizes, place)


def _box_outline(box: Box) -> list[list[float]] | None:
    """A result with no mask is scored by its box."""
    if len(box) < 4:
        return None
    x, y, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return [[x, y, x, bottom, right, bottom, right, y]]
