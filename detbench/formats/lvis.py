"""LVIS's JSON: COCO's, with lists of categories for each image and millions of results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, Flags, dense_codes
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.base.parallel import as_they_come
from detbench.data.boxes import Boxes, locate, name_array
from detbench.data.masks import Encoded, Place
from detbench.formats import coco, coco_masks, coco_results
from detbench.formats.coco_results import Detections
from detbench.formats.folders import Member
from detbench.formats.image_labels import ImageLabels
from detbench.formats.json_columns import PIECE_BYTES, short_lists
from detbench.formats.records import whole_records
from detbench.formats.source import LoadedBoxes

# An entry of an image's two lists is a row of the labels, without a box.
OBJECT, ABSENT, NOT_EXHAUSTIVE = range(3)
LISTS = {ABSENT: "neg_category_ids", NOT_EXHAUSTIVE: "not_exhaustive_category_ids"}
FREQUENCIES = {"r": 1, "c": 2, "f": 3}

_LONGEST_PIECE = 4 * PIECE_BYTES

# Given the ids of images and categories, which of those results need their masks.
Wanted = Callable[[Array, Array], Flags]


def _listed(document: Any, field: str, truth: ImageLabels, where: str) -> tuple[Array, Array]:
    """The frame and class of each entry of one of the images' lists."""
    lists = [getattr(image, field) for image in document.images]
    for image, own in zip(document.images, lists, strict=True):
        if not isinstance(own, list):
            raise DetbenchError(
                f"{where}: image {image.id} has no list {field}, which LVIS's rules need. Labels "
                "without such lists are scored by `detbench coco`"
            )
    frame = locate(truth.boxes.frames, coco.ids_of(document.images, "id", where))
    frame = np.repeat(frame, list(map(len, lists)))
    label = locate(truth.category_ids, name_array([*chain(*lists)], f"{where}: {field}"))
    return frame[label >= 0], label[label >= 0]


def _frequencies(document: Any, where: str) -> Array:
    given = {each.id: str(each.frequency).lower() for each in reversed(document.categories)}
    if lacking := [number for number, letter in given.items() if letter not in FREQUENCIES]:
        raise DetbenchError(
            f"{where}: the frequency of category {first_few(lacking)} is not r, c or f"
        )
    ids = name_array(list(given), where)
    return np.array([FREQUENCIES[each] for each in given.values()], np.int64)[np.argsort(ids)]


def read_truth(source: Member | object, iou_type: str) -> ImageLabels:
    where = coco.where_of(source, "the ground truth")
    document = coco.read_document(source, iou_type)
    truth = coco.truth_of(document, iou_type, where)
    objects = truth.boxes
    lists = [_listed(document, field, truth, where) for field in LISTS.values()]
    frame, label = map(np.concatenate, zip((objects.frame, objects.label), *lists, strict=True))
    sizes = [len(objects), *(len(own) for own, _ in lists)]
    kept = locate(objects.frames, coco.ids_of(document.annotations, "image_id", where)) >= 0
    kept &= locate(truth.category_ids, coco.ids_of(document.annotations, "category_id", where)) >= 0
    ignored = np.array([bool(entry.ignore) for entry in document.annotations], float)
    columns = {**objects.columns, "ignore": ignored[kept][objects.row]}
    if truth.shapes is not None:
        columns |= coco_masks.of_rows(objects, truth.shapes).columns()
    columns = {name: _padded(values, len(frame)) for name, values in columns.items()}
    columns["listing"] = np.repeat([OBJECT, *LISTS], sizes)
    columns["frequency"] = _frequencies(document, where)[label]
    row = np.concatenate([objects.row, np.arange(len(objects), len(frame))])
    boxes = Boxes.build(objects.frames, frame, objects.classes, label, row, columns)
    notes = [note for note in truth.notes if note.code != "pycocotools-differs"]
    if any(entry.id == 0 for entry in document.annotations):
        message = "An annotation has id 0, which the lvis package never matches. Here it counts."
        notes.append(Note("lvis-differs", message))
    return truth._replace(boxes=boxes, shapes=None, notes=notes)


def _padded(values: Array, size: int, rows: Array | None = None) -> Array:
    """A column of this size that is blank but for the first values, or for those `rows`."""
    whole = np.zeros((size, *values.shape[1:]), values.dtype)
    if values.dtype == object:
        whole[:] = ""
    whole[slice(len(values)) if rows is None else rows] = values
    return whole


def _pieces(
    source: Member | list[Any], with_masks: bool, where: str
) -> Iterator[tuple[int, Detections]]:
    """Runs of entries, each with the number of those before it."""

    def scanned(text: bytes) -> tuple[bytes, Detections | None]:
        return text, coco_results.scanned(text, with_masks, where)

    if isinstance(source, Member):
        texts = short_lists(source.pieces(PIECE_BYTES))
    else:
        texts = iter([msgspec.json.encode(coco.contents_of(source))])
    before, held, boxed = 0, b"", True
    for text, found in as_they_come(scanned, texts):
        if held or not found or not (boxed or found.masks):
            text, held = held[:-1] + b"," + text[1:] if held else text, b""
            counting = where + f", counting from its entry {before:,}" * bool(before)
            try:
                entries = coco.decode(text, list[coco.ShapedDetection], counting)
            except DetbenchError as error:
                # The cut may have fallen within an entry, which then waits for the next piece.
                (text, held), problem = whole_records(text), error
                is_invalid = isinstance(error.__cause__, msgspec.ValidationError)
                if is_invalid or len(held) > _LONGEST_PIECE:
                    raise
                entries = coco.decode(text, list[coco.ShapedDetection], counting)
            if held and not entries:
                continue
            found = Detections(where, *coco_results.columns_of(entries, where), entries)
        yield before, found
        boxed = boxed if before else coco_results.has_boxes(found)
        before += len(found.box)
    if held:
        raise problem


def _masks_of(found: Detections, rows: Array, truth: ImageLabels | None, place: Place) -> Encoded:
    shaped = [found.shaped[row] for row in rows.tolist()] if found.shaped else []
    chosen = found._replace(shaped=shaped, masks=found.masks and found.masks.take(rows))
    sizes = _image_sizes(truth, found.image_ids[rows])
    return coco_results.masks_in(chosen, sizes, lambda at: place(rows[at]))


def read_results(
    source: Member | list[Any],
    truth: ImageLabels | None,
    with_masks: bool,
    wanted: Wanted | None,
) -> LoadedBoxes:
    """A list of results, read in pieces. Only the `wanted` masks are kept."""
    where, parts, boxed = coco.where_of(source, "the results"), list[Columns](), True
    for before, found in _pieces(source, with_masks, where):
        image, category, place = (
            found.image_ids,
            found.category_ids,
            coco_masks.entries_of(where, before),
        )
        part = {"image": image, "category": category, "box2d": found.box, "score": found.score}
        boxed, every = boxed if before else coco_results.has_boxes(found), np.arange(len(image))
        if not boxed:
            masks = _masks_of(found, every, truth, place)
            part["box2d"], part["area"] = coco_results.sized_by_masks(found.box, masks, place)
        if with_masks:
            rows = every[wanted(image, category)] if wanted else every
            own = _masks_of(found, rows, truth, place).columns()
            part |= {name: _padded(values, len(image), rows) for name, values in own.items()}
        parts.append(part)
    columns = {name: np.concatenate([part.pop(name) for part in parts]) for name in [*parts[0]]}
    coco.require(columns["box2d"], "bbox of four numbers", where)
    coco.require(columns["score"], "score", where)
    (frames, frame), (ids, label) = (_codes(columns.pop(name)) for name in ("image", "category"))
    classes, row = map(coco_results.unnamed_category, ids.tolist()), np.arange(len(frame))
    boxes = Boxes.build(frames, frame, classes, label, row, columns)
    boxes = boxes.with_columns(position=boxes.row)
    return LoadedBoxes(replace(boxes, lists_empty_frames=False, row_word="entry"), where)


def _image_sizes(truth: ImageLabels | None, images: Array) -> Array:
    """Width and height, or NaN where the labels do not tell."""
    sizes = np.full((len(images), 2), np.nan)
    if truth:
        frame = locate(truth.boxes.frames, images)
        sizes[frame >= 0] = truth.image_sizes[frame[frame >= 0]]
    return sizes


def _codes(ids: Array) -> tuple[Array, Array]:
    return dense_codes(ids) if ids.dtype.kind == "i" else np.unique(ids, return_inverse=True)
