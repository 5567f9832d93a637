"""COCO JSON results, joined to labels by ids where those mean the same, and else by names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detbench.base.arrays import Array, distinct
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.benchmarks.images.options import ImageOptions
from detbench.benchmarks.images.pairing import applied_layout, by_file_name, class_list
from detbench.data.boxes import Boxes, finite_array, locate, locate_typed
from detbench.formats import coco_results
from detbench.formats.image_labels import ImageLabels
from detbench.formats.source import AlternativeParse, LoadedBoxes, Source, of_frames

# COCO's 80 classes have the ids 1 to 90 less these, and Ultralytics writes those ids for them.
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def _frames_of(
    found: coco_results.Detections, truth: ImageLabels, has_ids: bool
) -> tuple[Array, list[Note]]:
    """Each result's image as the labels name it. File names outrank ids, which may be another's."""
    same_kind = found.image_ids.dtype.kind == truth.boxes.frames.dtype.kind
    if found.file_stems is None and has_ids and same_kind:
        return found.image_ids, []
    names, index = np.unique(
        found.image_ids if found.file_stems is None else found.file_stems, False, True
    )
    place = by_file_name(truth, names)
    if has_ids and not (place >= 0).any():
        return found.image_ids, []
    if (place < 0).any() and truth.boxes.lists_empty_frames:
        strangers = first_few(names[place < 0])
        raise DetbenchError(f"{found.where}: results on images that the labels lack: {strangers}")
    if (place < 0).any():
        return names[index], []
    frames = truth.boxes.frames[place[index]]
    moved = len(np.unique(found.image_ids[frames.astype(str) != found.image_ids.astype(str)]))
    message = (
        f"The two sides give {pluralise(moved, 'image')} different ids, so file names join them."
    )
    return frames, [Note("joined-by-name", message)] * bool(moved and has_ids)


def _numbered_by_list(
    ids: list[Any], names: Mapping[int, str], where: str
) -> tuple[list[str], Note]:
    """Ultralytics has counted from 0 and from 1, and for COCO's classes it writes COCO's ids."""
    ways = {
        "count from 1": {number + 1: name for number, name in names.items()},
        "count from 0": names,
        "are COCO's": dict(zip(_COCO_IDS, names.values(), strict=False))
        if len(names) == 80
        else {},
    }
    for way, known in ways.items():
        if all(each in known for each in ids):
            example = "".join(f", so {each} is {known[each]}" for each in ids[:1])
            note = Note("joined-by-name", f"The results' category ids {way}{example}.")
            return [known[each] for each in ids], note
    raise DetbenchError(
        f"{where}: category ids {first_few(ids, 12)} do not fit a list of {len(names)} classes"
    )


def _classes_of(
    found: coco_results.Detections, ids: list[Any], options: ImageOptions, truth: ImageLabels
) -> tuple[list[str], list[Note]]:
    """The class of each category id. Those left as numbers get their names from COCO labels."""
    numbering, own = truth.numbering or {}, found.categories
    numbers = list(map(coco_results.unnamed_category, ids))
    known = {name.casefold() for name in truth.boxes.classes}
    if own and (not numbering or any(name.casefold() in known for name in own.values())):
        names = [own.get(each, number) for each, number in zip(ids, numbers, strict=True)]
        if not numbering or names != [numbering.get(number, number) for number in numbers]:
            message = "The two sides number their categories differently, so names join them."
            return names, [Note("joined-by-name", message)] * bool(numbering)
    by_ultralytics = found.file_stems is not None or found.image_ids.dtype.kind == "U"
    listed = class_list(options, truth)
    if numbering and not (listed and (by_ultralytics or not numbering.keys() >= set(numbers))):
        message = (
            "The class list is not used, since the results are taken to have the labels' own ids. "
            "For Ultralytics' predictions.json, pass --by-file-name."
        )
        return numbers, [Note("joined-by-name", message)] * bool(listed)
    if not listed and all(map(str.isdigit, truth.boxes.classes)):
        largest = max([0, *map(int, truth.boxes.classes), *(n for n in ids if isinstance(n, int))])
        listed = {number: str(number) for number in range(largest + 1)}
    if not listed:
        raise DetbenchError(
            f"{found.where} numbers its classes, and the labels name theirs; pass --names with "
            "the model's class list"
        )
    names, note = _numbered_by_list(ids, listed, found.where)
    return names, [note] * bool(ids)


def _by_their_names(found: coco_results.Detections) -> coco_results.Detections:
    """As Ultralytics means them: it writes a picture's numeric name as its id."""
    return found._replace(file_stems=found.image_ids.astype(str))


def _names_differ(found: coco_results.Detections, truth: ImageLabels) -> bool:
    """Whether every id is also the name of a picture, and not always of the one with that id."""
    if found.file_stems is not None or not truth.file_stems[0].isdigit():
        return False
    stems = np.array(truth.file_stems, str)
    if np.array_equal(locate(truth.boxes.frames, stems), np.arange(len(stems))):
        return False
    ids = distinct(found.image_ids)
    order = np.argsort(stems)
    place = locate_typed(stems[order], ids)
    return bool((place >= 0).all()) and not np.array_equal(truth.boxes.frames[order[place]], ids)


def _placed(
    found: coco_results.Detections, options: ImageOptions, truth: ImageLabels
) -> LoadedBoxes:
    frames, notes = _frames_of(
        found, truth, truth.numbering is not None and not options.by_file_name
    )
    placed = found._replace(image_ids=frames)
    images = truth if truth.boxes.lists_empty_frames else coco_results.images_of(placed)
    boxes, shapes, ids = coco_results.place_detections(placed, images, options.shape)
    classes, class_notes = _classes_of(found, ids, options, truth)
    return LoadedBoxes(
        replace(boxes, classes=tuple(classes)), found.where, notes + class_notes, extra=shapes
    )


def _with_stated_areas(boxes: Boxes, annotations: list[Any]) -> Boxes:
    """`loadRes` gives masks and poses a box as well, so only their `area` tells their size."""
    stated = [each.get("area", np.nan) for each in annotations]
    area = finite_array(stated, "the results' area", or_nan=True)[boxes.row]
    return boxes.with_columns(area=np.where(np.isnan(area), boxes.columns.get("area", area), area))


def from_json(given: Any, options: ImageOptions, truth: ImageLabels | None) -> Source:
    # Of a COCO object only the annotations count: its ids are the labels' own.
    indexed = given.dataset.get("annotations", []) if hasattr(given, "dataset") else None
    found = coco_results.read_detections(given if indexed is None else indexed, options.shape)
    if not truth:
        unplaced = coco_results.place_detections(
            found, coco_results.images_of(found), options.shape
        )
        return of_frames(LoadedBoxes(unplaced[0], found.where), box_format="xywh", by_number=True)
    by_name = replace(options, by_file_name=True)
    is_doubtful = bool(truth.numbering is not None and truth.file_stems) and _names_differ(
        found, truth
    )
    if is_doubtful and (locate(truth.boxes.frames, distinct(found.image_ids)) < 0).any():
        options = by_name
    if options.by_file_name and found.file_stems is None:
        found, is_doubtful = _by_their_names(found), False
    read = _placed(found, options, truth)
    if indexed:
        read = read._replace(boxes=_with_stated_areas(read.boxes, indexed))
    if is_doubtful:
        assumption = (
            "With their image ids taken for the pictures' names, as Ultralytics writes them"
        )

        def other() -> Boxes:
            return _placed(_by_their_names(found), by_name, truth).boxes

        read = read._replace(
            alternatives=[AlternativeParse("image-ids", assumption, {"by_file_name": True}, other)]
        )
    return of_frames(
        read, box_format="xywh", by_number=True, applied=applied_layout(read.boxes, options, truth)
    )
