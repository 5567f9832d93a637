"""COCO's JSON: its records, their decoding, and the ground-truth document."""

import codecs
import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Generic, TypeVar

import msgspec
import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.data.boxes import Boxes, locate, name_array
from detbench.formats import coco_masks
from detbench.formats.folders import Member
from detbench.formats.json_columns import decode_json, parse_error
from detbench.formats.recognise import looks_like
from detbench.formats.source import ImageLabels, stem_of
from detbench.formats.voc import size_in

Id = int | float | str
Box = Annotated[tuple[float, ...], msgspec.Meta(max_length=4)]
_NO_BOX = (math.nan,) * 4
# Stands in for NaN. With null, a field such as `area` or `iscrowd` would pass for absent.
_NO_NUMBER = b'{"NaN": null}'


class Placed(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: Box = ()


class Detection(Placed, gc=False):
    score: float = math.nan
    segmentation: coco_masks.Outline | None = None
    keypoints: list[float] = []
    file_name: str | None = None


class Annotation(Placed, gc=False):
    id: Id | None = None
    area: float | None = None
    iscrowd: int | float | bool | None = 0
    ignore: Any = None


class ShapedAnnotation(Annotation, gc=False):
    segmentation: coco_masks.Outline | None = None
    keypoints: list[float] = []
    num_keypoints: int | None = None


class Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str | None = None
    width: Any = None
    height: Any = None
    neg_category_ids: Any = None
    not_exhaustive_category_ids: Any = None


class Category(msgspec.Struct):
    id: Id
    name: Id | None = None
    frequency: Any = None


Entry = TypeVar("Entry")


class Document(msgspec.Struct, Generic[Entry]):
    images: list[Image]
    categories: list[Category]
    annotations: list[Entry]


class Wrapped(msgspec.Struct, Generic[Entry]):
    annotations: list[Entry]
    images: list[Image] = []
    categories: list[Category] = []


def contents_of(source: Member | object) -> object:
    """A file's bytes, or a loaded document as plain values."""
    if isinstance(source, Member):
        return source.read().removeprefix(codecs.BOM_UTF8)
    try:
        plain = msgspec.to_builtins(source, enc_hook=_as_list, builtin_types=(bytes,))
    except (TypeError, RecursionError) as error:
        raise DetbenchError(f"not a COCO document: {error}") from error
    return coco_masks.with_text_counts(plain)


def decode(contents: object, kind: Any, where: str) -> Any:
    """Decode the outcome of `contents_of` as `kind`."""
    try:
        if isinstance(contents, bytes):
            return decode_json(contents, kind, strict=False, nan=_NO_NUMBER)
        return msgspec.convert(contents, kind, strict=False)
    except RecursionError as error:
        raise DetbenchError(f"{where}: the JSON is nested too deeply") from error
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        if isinstance(contents, bytes):
            raise DetbenchError(_diagnosis(contents, error.__cause__ or error, where)) from error
        raise DetbenchError(f"{where}: {error}") from error


def _diagnosis(text: bytes, error: BaseException, where: str) -> str:
    member, fault = Member(where, where, lambda: text), parse_error(error)
    if not text.strip():
        return f"{where} is empty"
    if not text.lstrip().startswith((b"{", b"[")) and (kind := looks_like(member)):
        return f"{where} is not JSON. It looks like {kind}"
    # Text in another encoding has its own message.
    member.text()
    if fault.path.endswith("bbox") and re.search(rb'"bbox"\s*:\s*\[([^],]+,){4}[^],]+]', text):
        return (
            f"{where} has boxes of five numbers, as Detectron2 writes rotated ones. These rules "
            "are for upright boxes; `detbench dota` scores these files, and gives COCO's AP too"
        )
    if fault.got == "array" and not fault.path:
        return f"{where} is a list, as results are; the labels come first"
    if fault.byte is None:
        return f"{where}: {error}"
    near = text[fault.byte : fault.byte + 12].decode(errors="replace")
    line = text.count(b"\n", 0, fault.byte) + 1
    return f"{where}, line {line}, at {near!r}: {error}"


def _as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is not a JSON value")
    return value.tolist()


def where_of(source: Member | object, otherwise: str) -> str:
    return source.where if isinstance(source, Member) else otherwise


def ids_of(entries: Sequence[Any], field: str, where: str) -> Array:
    return id_array(list(map(attrgetter(field), entries)), f"{where}: {field}")


def id_array(ids: list[Any], name: str) -> Array:
    # Whole numbers, the usual case, are taken far faster when NumPy need not work out their type.
    with suppress(TypeError, OverflowError):
        return np.frombuffer(array("q", ids), np.int64)
    return name_array(ids, name)


def boxes_of(entries: Sequence[Any]) -> Array:
    boxes = [entry.bbox for entry in entries]
    # No box has more than four numbers, so the total tells whether one has fewer.
    if sum(map(len, boxes)) < 4 * len(boxes):
        boxes = [box if len(box) == 4 else _NO_BOX for box in boxes]
    return np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)


def require(values: Array, what: str, where: str) -> None:
    """Refuse the first entry whose values are not all finite."""
    if not np.isfinite(values).all():
        entry = np.argwhere(~np.isfinite(values))[0, 0]
        raise DetbenchError(f"{where}: entry {entry} (from 0) has no {what}")


def points_of(entries: Sequence[Any], where: str) -> Array:
    """The keypoints, as [entry, point, (x, y, visibility)]."""
    size = max(3, len(entries[0].keypoints) // 3 * 3) if entries else 3
    for place, entry in enumerate(entries):
        if len(entry.keypoints) != size:
            raise DetbenchError(
                f"{where}: entry {place} (from 0) has {len(entry.keypoints)} keypoint values, not "
                f"{size}; every entry needs x, y and visibility for the same points"
            )
    points = np.array([entry.keypoints for entry in entries]).reshape(-1, size // 3, 3)
    require(points, "finite keypoints", where)
    return points


def class_names(categories: list[Category]) -> list[str]:
    """The name of each category, with its id if another has that name too."""
    names = [
        str(category.id if category.name in (None, "") else category.name)
        for category in categories
    ]
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} ({category.id})"
        for name, category in zip(names, categories, strict=True)
    ]


def _id_notes(entries: list[Annotation]) -> list[Note]:
    ids, causes = [entry.id for entry in entries if entry.id is not None], []
    if 0 in ids:
        causes.append("An annotation has id 0, which pycocotools takes for 'no match'")
    if len(set(ids)) < len(ids):
        causes.append("Annotation ids repeat, so pycocotools scores the last in place of each")
    ending = "Here every annotation is scored as written."
    return [Note("pycocotools-differs", f"{cause}. {ending}") for cause in causes]


def _side(given: object) -> float:
    return given if isinstance(given, int) and given < 2**53 else size_in([str(given)])[0]


def read_document(source: Member | object, iou_type: str) -> tuple[Document[Any], ImageLabels]:
    """A ground-truth document as decoded, and its labels."""
    kind = Document[Annotation] if iou_type == "bbox" else Document[ShapedAnnotation]
    where = where_of(source, "the ground truth")
    document = decode(contents_of(source), kind, where)
    return document, _labels_of(document, iou_type, where)


def read_gt(source: Member | object, iou_type: str) -> ImageLabels:
    document, gt = read_document(source, iou_type)
    if all(image.neg_category_ids is None for image in document.images):
        return gt
    message = (
        "These are LVIS labels, in which each image is checked for only some categories. These "
        "rules count a result of any other as false; `detbench lvis` gives the official figures."
    )
    return gt._replace(notes=[Note("lvis-labels", message), *gt.notes])


def _labels_of(document: Document[Any], iou_type: str, where: str) -> ImageLabels:
    frames, first = np.unique(ids_of(document.images, "id", where), return_index=True)
    images = [document.images[place] for place in first]
    category_ids, first = np.unique(ids_of(document.categories, "id", where), return_index=True)
    classes = class_names([document.categories[place] for place in first])
    sizes = np.array([(_side(i.width), _side(i.height)) for i in images], float).reshape(-1, 2)

    entries = document.annotations
    frame = locate(frames, ids_of(entries, "image_id", where))
    label = locate(category_ids, ids_of(entries, "category_id", where))
    listed = np.flatnonzero((frame >= 0) & (label >= 0))
    notes = _id_notes(entries)
    if len(listed) < len(entries):
        lost = pluralise(len(entries) - len(listed), "annotation")
        notes.append(Note("unlisted-labels", f"Left out {lost} of an unlisted image or category."))
        entries, frame, label = [entries[row] for row in listed], frame[listed], label[listed]
    box, area = boxes_of(entries), np.array([entry.area for entry in entries], float)
    shapes: Any = None
    if iou_type == "segm":
        outlines, place = [entry.segmentation for entry in entries], coco_masks.entries_of(where)
        shapes = coco_masks.encode(outlines, sizes[frame], place)
        if np.isnan(box).any():
            box = np.where(np.isnan(box), shapes.measures(place)[0], box)
    require(box, "bbox of four numbers", where)
    if np.isnan(area).any():
        lacking = pluralise(int(np.isnan(area).sum()), "annotation")
        notes.append(Note("no-area", f"{lacking} without an area: the box's area is used."))
    columns = {
        "box2d": box,
        "area": area,
        "crowd": np.nan_to_num(np.array([entry.iscrowd for entry in entries], float)),
    }
    if iou_type == "keypoints":
        shapes = points_of(entries, where)
        stated = np.array([entry.num_keypoints for entry in entries], float)
        labelled = np.where(np.isnan(stated), (shapes[..., 2] > 0).sum(axis=1), stated)
        columns["unlabelled"] = labelled == 0
    boxes = Boxes.build(frames, frame, classes, label, np.arange(len(entries)), columns)
    stems = [stem_of(image.file_name or str(image.id)) for image in images]
    left_out = {"unlisted image or category": len(document.annotations) - len(entries)}
    return ImageLabels(boxes, sizes, stems, notes, category_ids, shapes, left_out)
