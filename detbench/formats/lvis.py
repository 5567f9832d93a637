"""LVIS's JSON: COCO's, with lists of categories for each image and millions of results."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, Flags
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.data.boxes import Boxes, locate, name_array
from detbench.data.masks import Encoded, Place
from detbench.formats import coco, coco_masks, coco_results
from detbench.formats.coco_results import Detections
from detbench.formats.folders import Member
from detbench.formats.source import ImageLabels, LoadedBoxes, unnamed_category

# An entry of an image's two lists is a row of the labels, without a box.
OBJECT, ABSENT, NOT_EXHAUSTIVE = range(3)
LISTS = {ABSENT: "neg_category_ids", NOT_EXHAUSTIVE: "not_exhaustive_category_ids"}
FREQUENCIES = {"r": 1, "c": 2, "f": 3}

# Given the ids of images and categories, which of those results need their masks.
Wanted = Callable[[Array, Array], Flags]


def _listed(
    document: coco.Document[Any], field: str, gt: ImageLabels, where: str
) -> tuple[Array, Array]:
    """The frame and class of each entry of one of the images' lists."""
    lists = [getattr(image, field) for image in document.images]
    for image, ids in zip(document.images, lists, strict=True):
        if not isinstance(ids, list):
            raise DetbenchError(
                f"{where}: image {image.id} has no list {field}, which LVIS's rules need. Labels "
                "without such lists are scored by `detbench coco`"
            )
    frame = locate(gt.boxes.frames, coco.ids_of(document.images, "id", where))
    frame = np.repeat(frame, list(map(len, lists)))
    label = locate(gt.category_ids, name_array([*chain(*lists)], f"{where}: {field}"))
    return frame[label >= 0], label[label >= 0]


def _frequencies(document: coco.Document[Any], where: str) -> Array:
    categories = reversed(document.categories)
    given = {category.id: str(category.frequency).lower() for category in categories}
    if lacking := [number for number, letter in given.items() if letter not in FREQUENCIES]:
        raise DetbenchError(
            f"{where}: the frequency of category {first_few(lacking)} is not r, c or f"
        )
    ids = name_array(list(given), where)
    return np.array([FREQUENCIES[letter] for letter in given.values()], np.int64)[np.argsort(ids)]


def read_gt(source: Member | object, iou_type: str) -> ImageLabels:
    where = coco.where_of(source, "the ground truth")
    document, gt = coco.read_document(source, iou_type)
    objects = gt.boxes
    lists = [_listed(document, field, gt, where) for field in LISTS.values()]
    frame, label = map(np.concatenate, zip((objects.frame, objects.label), *lists, strict=True))
    sizes = [len(objects), *(len(rows) for rows, _ in lists)]
    kept = locate(objects.frames, coco.ids_of(document.annotations, "image_id", where)) >= 0
    kept &= locate(gt.category_ids, coco.ids_of(document.annotations, "category_id", where)) >= 0
    ignored = np.array([bool(entry.ignore) for entry in document.annotations], float)
    columns = {**objects.columns, "ignore": ignored[kept][objects.row]}
    if gt.shapes is not None:
        columns |= coco_masks.of_rows(objects, gt.shapes).columns()
    columns = {name: _padded(values, len(frame)) for name, values in columns.items()}
    columns["listing"] = np.repeat([OBJECT, *LISTS], sizes)
    columns["frequency"] = _frequencies(document, where)[label]
    row = np.concatenate([objects.row, np.arange(len(objects), len(frame))])
    boxes = Boxes.build(objects.frames, frame, objects.classes, label, row, columns)
    notes = [note for note in gt.notes if note.code != "pycocotools-differs"]
    if any(entry.id == 0 for entry in document.annotations):
        message = "An annotation has id 0, which the lvis package never matches. Here it counts."
        notes.append(Note("lvis-differs", message))
    return gt._replace(boxes=boxes, shapes=None, notes=notes)


def _padded(values: Array, size: int, rows: Array | None = None) -> Array:
    """A column of this size that is blank but for the first values, or for those `rows`."""
    whole = np.zeros((size, *values.shape[1:]), values.dtype)
    if values.dtype == object:
        whole[:] = ""
    whole[slice(len(values)) if rows is None else rows] = values
    return whole


def _masks_of(dt: Detections, rows: Array, gt: ImageLabels | None, place: Place) -> Encoded:
    """The masks of some rows. Where the labels do not tell an image's size, any is taken."""
    sizes = np.full((len(rows), 2), np.nan)
    if gt:
        frame = locate(gt.boxes.frames, dt.image_ids[rows])
        sizes[frame >= 0] = gt.image_sizes[frame[frame >= 0]]
    entries = [dt.entries[row] for row in rows.tolist()] if dt.entries else []
    chosen = dt._replace(entries=entries, masks=dt.masks and dt.masks.take(rows))
    return coco_results.masks_in(chosen, sizes, lambda index: place(rows[index]))


def read_results(
    source: Member | list[Any], gt: ImageLabels | None, with_masks: bool, wanted: Wanted | None
) -> LoadedBoxes:
    """A list of results, read in pieces. Only the `wanted` masks are kept."""
    if isinstance(source, Member):
        pieces = source.pieces(coco_results.PIECE_BYTES)
    else:
        pieces = iter([msgspec.json.encode(coco.contents_of(source))])
    where, parts = coco.where_of(source, "the results"), list[Columns]()
    before, has_boxes = 0, True
    for dt in coco_results.read_list(pieces, with_masks, where):
        place, rows = coco_masks.entries_of(where, before), np.arange(len(dt.box))
        has_boxes = has_boxes if before else dt.has_boxes
        part = {"image": dt.image_ids, "class": dt.category_ids, "box2d": dt.box, "score": dt.score}
        if not has_boxes:
            masks = _masks_of(dt, rows, gt, place)
            part["box2d"], part["area"] = coco_results.sized_by_masks(dt.box, masks, place)
        if with_masks:
            rows = rows[wanted(dt.image_ids, dt.category_ids)] if wanted else rows
            for name, values in _masks_of(dt, rows, gt, place).columns().items():
                part[name] = _padded(values, len(dt.box), rows)
        parts.append(part)
        before += len(dt.box)
    columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in [*parts[0]]}
    coco.require(columns["box2d"], "bbox of four numbers", where)
    coco.require(columns["score"], "score", where)
    frames, frame = coco_results.id_codes(columns.pop("image"))
    ids, label = coco_results.id_codes(columns.pop("class"))
    classes = map(unnamed_category, ids.tolist())
    boxes = Boxes.build(frames, frame, classes, label, np.arange(len(frame)), columns)
    boxes = boxes.with_columns(position=boxes.row)
    return LoadedBoxes(replace(boxes, lists_empty_frames=False, row_word="entry"), where)
