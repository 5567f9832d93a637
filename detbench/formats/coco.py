"""COCO's JSON: a ground-truth document and a list of results."""

from __future__ import annotations

import codecs
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, Floats, dense_codes
from detbench.base.errors import DetbenchError, count, some
from detbench.data.boxes import Boxes, locate, name_array
from detbench.formats import coco_masks
from detbench.formats.folders import Member
from detbench.results.result import Note

Id = int | float | str
KEYPOINTS = 17
Box = Annotated[tuple[float, ...], msgspec.Meta(max_length=4)]
_NO_BOX = (math.nan,) * 4
_BETWEEN_ENTRIES = re.compile(rb"}\s*(,)\s*{")
_PIECE_BYTES = 1 << 18


class Detection(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: Box = ()
    score: float = math.nan


class ShapedDetection(Detection, gc=False):
    segmentation: coco_masks.Outline | None = None
    keypoints: list[float] = []


class Annotation(Detection, gc=False):
    id: Id | None = None
    area: float = math.nan
    iscrowd: int | float | bool = 0


class ShapedAnnotation(Annotation, gc=False):
    segmentation: coco_masks.Outline | None = None
    keypoints: list[float] = []
    num_keypoints: int | None = None


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: float | None = None
    height: float | None = None


class Category(msgspec.Struct):
    id: Id
    name: str | None = None


Entry = TypeVar("Entry")


class Document(msgspec.Struct, Generic[Entry]):
    images: list[Image]
    categories: list[Category]
    annotations: list[Entry]


class Wrapped(msgspec.Struct, Generic[Entry]):
    annotations: list[Entry]


class Truth(NamedTuple):
    """Ground truth for image benchmarks, with boxes as written."""

    boxes: Boxes
    image_sizes: Array  # [frame, (width, height)], NaN where unknown
    file_stems: list[str]
    notes: list[Note]
    category_ids: Array = np.zeros(0, np.int64)
    shapes: Any = None  # masks or keypoints, by source row


def _contents(source: Member | object) -> object:
    """A file's bytes, or a loaded document as plain values."""
    if isinstance(source, Member):
        return source.read().removeprefix(codecs.BOM_UTF8)
    try:
        plain = msgspec.to_builtins(source, enc_hook=_as_list, builtin_types=(bytes,))
    except (TypeError, RecursionError) as error:
        raise DetbenchError(f"not a COCO document: {error}") from error
    return coco_masks.with_text_counts(plain)


def _decode(contents: object, kind: Any, where: str) -> Any:
    try:
        if isinstance(contents, bytes):
            return msgspec.json.decode(contents, type=kind)
        return msgspec.convert(contents, kind)
    except RecursionError as error:
        raise DetbenchError(f"{where}: the JSON is nested too deeply") from error
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        if not isinstance(contents, bytes):
            raise DetbenchError(f"{where}: {error}") from error
        # Text in another encoding has its own message.
        Member(where, where, lambda: contents).text()
        if at := re.search(r"\(byte (\d+)\)", str(error)):
            near = contents[int(at[1]) :][:12].decode(errors="replace")
            line = contents.count(b"\n", 0, int(at[1])) + 1
            where = f"{where}, line {line}, at {near!r}"
        raise DetbenchError(f"{where}: {error}") from error


def _pieces(listing: bytes) -> Iterator[bytes]:
    """A JSON list as short lists. A cut anywhere but between entries leaves invalid JSON."""
    start, opening = 0, b""
    while cut := _BETWEEN_ENTRIES.search(listing, start + _PIECE_BYTES):
        yield b"".join([opening, listing[start : cut.start(1)], b"]"])
        start, opening = cut.end(1), b"["
    yield opening + listing[start:]


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is not a JSON value")
    return value.tolist()


def _where(source: Member | object, otherwise: str) -> str:
    return source.where if isinstance(source, Member) else otherwise


def _floats(entries: Sequence[Any], field: str) -> Floats:
    return np.fromiter(map(attrgetter(field), entries), np.float64, len(entries))


def _ids(entries: Sequence[Any], field: str, where: str) -> Array:
    return name_array(list(map(attrgetter(field), entries)), f"{where}: {field}")


def _boxes(entries: Sequence[Any]) -> Array:
    boxes = [entry.bbox if len(entry.bbox) == 4 else _NO_BOX for entry in entries]
    return np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)


def _require(values: Array, what: str, where: str) -> None:
    if not np.isfinite(values).all():
        entry = np.argwhere(~np.isfinite(values))[0, 0]
        raise DetbenchError(f"{where}: entry {entry} (from 0) has no {what}")


def _points(entries: Sequence[Any], where: str) -> Array:
    for place, entry in enumerate(entries):
        if len(entry.keypoints) != 3 * KEYPOINTS:
            raise DetbenchError(
                f"{where}: entry {place} (from 0) has {len(entry.keypoints)} keypoint values, not "
                f"the {3 * KEYPOINTS} of COCO's {KEYPOINTS} points"
            )
    points = np.array([entry.keypoints for entry in entries]).reshape(-1, KEYPOINTS, 3)
    _require(points, "finite keypoints", where)
    return points


def _class_names(categories: list[Category]) -> list[str]:
    names = [category.name or str(category.id) for category in categories]
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} ({category.id})"
        for name, category in zip(names, categories, strict=True)
    ]


def _id_notes(entries: list[Annotation]) -> list[Note]:
    ids = [entry.id for entry in entries if entry.id is not None]
    causes = {
        "An annotation has id 0, which pycocotools takes for 'no match'": 0 in ids,
        "Annotation ids repeat, so pycocotools scores the last in place of each": (
            len(set(ids)) < len(ids)
        ),
    }
    return [
        Note("pycocotools-differs", f"{cause}. Here every annotation is scored as written.")
        for cause, holds in causes.items()
        if holds
    ]


def read_truth(source: Member | object, iou_type: str) -> Truth:
    where = _where(source, "the ground truth")
    kind = Document[Annotation] if iou_type == "bbox" else Document[ShapedAnnotation]
    document = _decode(_contents(source), kind, where)
    frames, first = np.unique(_ids(document.images, "id", where), return_index=True)
    images = [document.images[place] for place in first]
    category_ids, first = np.unique(_ids(document.categories, "id", where), return_index=True)
    classes = _class_names([document.categories[place] for place in first])
    sizes = np.array([(image.width, image.height) for image in images], float).reshape(-1, 2)

    entries = document.annotations
    frame = locate(frames, _ids(entries, "image_id", where))
    label = locate(category_ids, _ids(entries, "category_id", where))
    listed = np.flatnonzero((frame >= 0) & (label >= 0))
    notes = _id_notes(entries)
    if len(listed) < len(entries):
        lost = count(len(entries) - len(listed), "annotation")
        notes.append(Note("unlisted-labels", f"Left out {lost} of an unlisted image or category."))
        entries, frame, label = [entries[row] for row in listed], frame[listed], label[listed]
    box, area = _boxes(entries), _floats(entries, "area")
    _require(box, "bbox of four numbers", where)
    if np.isnan(area).any():
        lacking = count(int(np.isnan(area).sum()), "annotation")
        notes.append(Note("no-area", f"{lacking} without an area: the box's area is used."))
    columns = {"box2d": box, "area": area, "crowd": _floats(entries, "iscrowd")}
    shapes: Any = None
    if iou_type == "segm":
        shapes = coco_masks.encode([entry.segmentation for entry in entries], sizes[frame], where)
    if iou_type == "keypoints":
        shapes = _points(entries, where)
        stated = np.array([entry.num_keypoints for entry in entries], float)
        labelled = np.where(np.isnan(stated), (shapes[..., 2] > 0).sum(axis=1), stated)
        columns["unlabelled"] = labelled == 0
    boxes = Boxes.build(frames, frame, classes, label, np.arange(len(entries)), columns)
    files = [image.file_name or str(image.id) for image in images]
    stems = [file.replace("\\", "/").rpartition("/")[2].rsplit(".", 1)[0] for file in files]
    return Truth(boxes, sizes, stems, notes, category_ids, shapes)


class Detections(NamedTuple):
    """Results as read, before they meet the ground truth."""

    where: str
    image_ids: Array
    category_ids: Array
    box: Array
    score: Floats
    shaped: list[ShapedDetection]


def _columns(entries: Sequence[Any], where: str) -> tuple[Array, Array, Array, Array]:
    images, categories = (_ids(entries, field, where) for field in ("image_id", "category_id"))
    return images, categories, _boxes(entries), _floats(entries, "score")


def read_detections(source: Member | object, iou_type: str) -> Detections:
    where, contents = _where(source, "the results"), _contents(source)
    if iou_type == "bbox" and isinstance(contents, bytes):
        # In pieces, few decoded objects live at once, which saves time as well as memory.
        with suppress(DetbenchError):
            parts = [
                _columns(_decode(each, list[Detection], where), where) for each in _pieces(contents)
            ]
            images, categories, box, score = map(np.concatenate, zip(*parts, strict=True))
            if not np.isnan(box[:1]).any():
                return Detections(where, images, categories, box, score, [])
    decoded = _decode(contents, list[ShapedDetection] | Wrapped[ShapedDetection], where)
    entries = decoded if isinstance(decoded, list) else decoded.annotations
    return Detections(where, *_columns(entries, where), entries)


def unnamed_category(category_id: object) -> str:
    return f"category {category_id}"


def images_of(found: Detections) -> Truth:
    """A ground truth of nothing but the images that the results name."""
    none, frames = np.zeros(0, np.int64), np.unique(found.image_ids)
    unknown = np.full((len(frames), 2), np.nan)
    return Truth(Boxes(frames, none, (), none, none, {}), unknown, [], [])


def place_detections(found: Detections, truth: Truth, iou_type: str) -> tuple[Boxes, Any]:
    """The results on the ground truth's images, with numbered classes, and their shapes."""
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
        outlines = [e.segmentation or _outline(e.bbox) for e in entries]
        shapes["segm"] = coco_masks.encode(outlines, truth.image_sizes[frame], where)
    if iou_type == "keypoints" or not (has_boxes or by_mask):
        shapes["keypoints"] = _points(entries, where)
    if by_mask:
        box, columns["area"] = coco_masks.boxes_and_areas(shapes["segm"])
    elif not has_boxes:
        low, high = (
            shapes["keypoints"][..., :2].min(axis=1),
            shapes["keypoints"][..., :2].max(axis=1),
        )
        box = np.hstack([low, high - low])
    _require(box, "bbox of four numbers", where)
    if not len(box) or not np.isnan(found.score).all():
        _require(found.score, "score", where)
        columns["score"] = found.score
    columns["box2d"] = box
    table = Boxes.build(truth.boxes.frames, frame, classes, label, np.arange(len(box)), columns)
    # A list of results names only the images in which something was found.
    table = table.on_frames(table.frames[np.diff(table.offsets) > 0])
    return replace(table, lists_empty_frames=False), shapes.get(iou_type)


def _outline(box: Box) -> list[list[float]] | None:
    """A result with no mask is scored by its box."""
    if len(box) < 4:
        return None
    x, y, right, bottom = box[0], box[1], box[0] + box[2], box[1] + box[3]
    return [[x, y, x, bottom, right, bottom, right, y]]
