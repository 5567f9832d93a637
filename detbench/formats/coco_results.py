"""COCO's results: a list of detections, or a whole document with images of its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Floats, GrowingTable, dense_codes
from detbench.base.errors import DetbenchError, first_few
from detbench.base.parallel import as_they_come
from detbench.data.boxes import Boxes, is_whole, locate
from detbench.data.masks import Encoded, Place
from detbench.formats import coco, coco_masks, json_columns
from detbench.formats.coco import Box, Detection, Id, Wrapped, decode
from detbench.formats.folders import Member
from detbench.formats.json_columns import STRING, Scanner
from detbench.formats.source import ImageLabels, stem_of, unnamed_category

PIECE_BYTES = 1 << 22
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
    entries: Sequence[Detection] = ()  # as decoded
    masks: Encoded | None = None  # as scanned, which leaves `entries` empty
    file_stems: Array | None = None  # of each result's image, if the file names them all
    categories: Mapping[Id, str] = {}

    @property
    def has_boxes(self) -> bool:
        """Whether the first result has a box. As in pycocotools, it decides how all are sized."""
        return not len(self.box) or not np.isnan(self.box[0, 0])

    @property
    def is_sized_by_masks(self) -> bool:
        return not self.has_boxes and (not self.entries or self.entries[0].segmentation is not None)


def _from_entries(entries: Sequence[Detection], where: str) -> Detections:
    # Fields are spelt out, which Python reads far faster than it does through a getter.
    images = coco.id_array([entry.image_id for entry in entries], f"{where}: image_id")
    categories = coco.id_array([entry.category_id for entry in entries], f"{where}: category_id")
    scores = np.fromiter([entry.score for entry in entries], np.float64, len(entries))
    return Detections(where, images, categories, coco.boxes_of(entries), scores, entries)


def _scan(listing: bytes, with_masks: bool, by_name: bool, where: str) -> Detections | None:
    """Scan a list in which each entry has plain numbers, and either all or none have a box.

    If masks are wanted, or stand in for the boxes, each must be run-length text.
    """
    if (scanned := _SCANNERS[with_masks, by_name].scan(listing)) is None:
        return None
    values = scanned.values
    ids, score, box = values[:, :2].copy(), values[:, 2].copy(), values[:, 3:7].copy()
    of_mask = values[:, 7 : 11 if with_masks else 7]
    if len(box) and np.isinf(box[0, 0]) and np.isinf(box).all():
        if not with_masks:
            return _scan(listing, True, by_name, where)
        box[:] = np.nan
    elif not np.isfinite(box).all():
        return None
    if not (is_whole(ids).all() and is_whole(of_mask).all() and np.isfinite(score).all()):
        return None
    images, categories = ids.T.astype(np.int64, "C")
    sizes, bounds = np.hsplit(of_mask.astype(np.int64), 2)
    masks = Encoded(scanned.strings, bounds, sizes) if with_masks else None
    return Detections(where, images, categories, box, score, masks=masks)


def read_list(
    pieces: Iterable[bytes], with_masks: bool, where: str, by_name: bool = False
) -> Iterator[Detections]:
    """A list of results in parts, each of them scanned if it is plain and decoded otherwise."""
    first, before = None, 0

    def is_enough(part: Detections | None) -> bool:
        """Whether a scan has what sizes the results. It never has keypoints."""
        return not first or first.has_boxes or bool(first.is_sized_by_masks and part and part.masks)

    def decoded(text: bytes) -> Detections:
        counting = f"{where}, counting from its entry {before:,}" if before else where
        return _from_entries(decode(text, list[Detection], counting), counting)

    scans = as_they_come(
        lambda t: (t, _scan(t, with_masks, by_name, where)), json_columns.short_lists(pieces)
    )
    lists = ((text, part if is_enough(part) else None) for text, part in scans)
    with closing(scans):
        for part in json_columns.decode_unscanned(lists, decoded):
            yield part
            first, before = first or part, before + len(part.box)


def _joined(parts: Iterable[Detections], where: str) -> Detections:
    numbers, texts = GrowingTable(), GrowingTable()
    ids, entries = [], list[Any]()
    for part in parts:
        ids.append((part.image_ids, part.category_ids))
        numbers.add(box=part.box, score=part.score)
        entries += part.entries or [None] * len(part.box)
        if part.masks:
            part.masks.add_to(texts)
    images, categories = map(np.concatenate, zip(*ids, strict=True))
    box, score = numbers.columns().values()
    masks = Encoded(**columns) if (columns := texts.columns()) else None
    if not any(entries):
        return Detections(where, images, categories, box, score, masks=masks)
    # Beside decoded entries, each scanned one becomes an entry that holds only its mask.
    outlines = (
        map(coco_masks.RunLengths, masks.sizes.tolist(), masks.texts()) if masks else iter(())
    )
    entries = [entry or Detection(0, 0, segmentation=next(outlines, None)) for entry in entries]
    return Detections(where, images, categories, box, score, entries)


def read_detections(source: Member | object, iou_type: str) -> Detections:
    """Read a file of results, or take a loaded list or document."""
    if isinstance(source, Detections):
        return source
    where, pieces = coco.where_of(source, "the results"), None
    if isinstance(source, Member) and iou_type != "keypoints":
        source = source.rereadable()
        pieces = json_columns.list_pieces(source.pieces(PIECE_BYTES, limits.FILE_BYTES))
    if pieces:
        dt = _joined(read_list(pieces, iou_type == "segm", where, by_name=True), where)
        document = Wrapped(list[Detection]())
    else:
        decoded = decode(coco.contents_of(source), list[Detection] | Wrapped[Detection], where)
        document = Wrapped(decoded) if isinstance(decoded, list) else decoded
        dt = _from_entries(document.annotations, where)
    files = {image.id: image.file_name for image in document.images}
    names = [entry.file_name or files.get(entry.image_id) for entry in dt.entries]
    stems = {name: stem_of(name) for name in set(names) if name}
    file_stems = np.array([stems[name] for name in names if name]) if names and all(names) else None
    listed = zip(document.categories, coco.class_names(document.categories), strict=True)
    by_id = {category.id: name for category, name in listed}
    return dt._replace(file_stems=file_stems, categories=by_id)


def id_codes(ids: Array) -> tuple[Array, Array]:
    """The sorted distinct ids, and the place of each id among them."""
    return dense_codes(ids) if ids.dtype.kind == "i" else np.unique(ids, return_inverse=True)


def images_of(dt: Detections) -> ImageLabels:
    """A ground truth of nothing but the images that the results name."""
    none, frames = np.zeros(0, np.int64), np.unique(dt.image_ids)
    unknown = np.full((len(frames), 2), np.nan)
    return ImageLabels(Boxes(frames, none, (), none, none, {}), unknown, [])


def place_detections(dt: Detections, gt: ImageLabels, iou_type: str) -> tuple[Boxes, Any, list[Id]]:
    """The results on the ground truth's images, their shapes, and the id of each class."""
    where, box = dt.where, dt.box
    frame = locate(gt.boxes.frames, dt.image_ids)
    if (frame < 0).any():
        strangers = first_few(np.unique(dt.image_ids[frame < 0]))
        raise DetbenchError(f"{where}: results on images that the ground truth lacks: {strangers}")
    categories, label = id_codes(dt.category_ids)
    classes = map(unnamed_category, categories.tolist())

    by_mask, place = dt.is_sized_by_masks, coco_masks.entries_of(where)
    by_points = not (dt.has_boxes or by_mask)
    if by_points and not dt.entries[0].keypoints:
        raise DetbenchError(f"{where}: entry 0 has no bbox, segmentation or keypoints")
    columns, shapes = {}, dict[str, Any]()
    if by_mask or iou_type == "segm":
        shapes["segm"] = masks_in(dt, gt.image_sizes.take(frame, axis=0), place)
    if by_points or iou_type == "keypoints":
        shapes["keypoints"] = coco.points_of(dt.entries, where)
    if by_mask:
        box, columns["area"] = sized_by_masks(box, shapes["segm"], place)
    elif by_points:
        points = shapes["keypoints"][..., :2]
        box = np.hstack([points.min(axis=1), np.ptp(points, axis=1)])
    coco.require(box, "bbox of four numbers", where)
    if not len(box) or not np.isnan(dt.score).all():
        coco.require(dt.score, "score", where)
        columns["score"] = dt.score
    columns["box2d"] = box
    table = Boxes.build(gt.boxes.frames, frame, classes, label, np.arange(len(box)), columns)
    # A list of results names only the images in which something was found.
    table = table.on_frames(table.frames[np.diff(table.offsets) > 0])
    return replace(table, lists_empty_frames=False), shapes.get(iou_type), categories.tolist()


def sized_by_masks(box: Array, masks: Encoded, place: Place) -> tuple[Array, Floats]:
    """The boxes and areas when the first result has no box. Any other keeps the box that it has."""
    of_mask, area = masks.measures(place)
    return np.where(np.isnan(box), of_mask, box), area


def masks_in(dt: Detections, image_sizes: Array, place: Place) -> Encoded:
    """The mask of each result, checked against the size of its image."""
    if dt.masks:
        coco_masks.check_sizes(dt.masks.sizes, image_sizes, place)
        return dt.masks
    outlines = [entry.segmentation or _box_outline(entry.bbox) for entry in dt.entries]
    return coco_masks.encode(outlines, image_sizes, place)


def _box_outline(box: Box) -> list[list[float]] | None:
    """The polygon of a box, by which a result with no mask is scored."""
    if len(box) < 4:
        return None
    x, y, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return [[x, y, x, bottom, right, bottom, right, y]]
