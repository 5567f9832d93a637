"""The joining of results to the labels: by ids where those mean the same, and else by names."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from detbench.base.arrays import Array, distinct
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Note
from detbench.benchmarks.images.options import ImageOptions
from detbench.data.boxes import Boxes, finite_array, locate, locate_typed
from detbench.data.layout import LARGEST_FRACTION, Layout, renamed
from detbench.formats import coco_results, yolo
from detbench.formats.coco_results import Detections
from detbench.formats.source import (
    AlternativeParse,
    ImageLabels,
    LoadedBoxes,
    Source,
    of_frames,
    unnamed_category,
)


def by_file_name(gt: ImageLabels, stems: Array) -> Array:
    """Each name's index among the labels' images, or -1."""
    known = np.array(gt.file_stems, str)
    order = np.argsort(known, kind="stable")
    twice = known[order][1:][known[order][1:] == known[order][:-1]]
    if len(twice := np.intersect1d(twice, stems.astype(str))):
        raise DetbenchError(
            "the results name images by file, and several labelled ones are named "
            f"{first_few(twice)}"
        )
    return np.append(order, -1)[locate_typed(known[order], stems)]


def refuse_unlabelled(stems: Array, where: str = "") -> NoReturn:
    """Refuse pictures that have no id. The pipeline would pair their names with other ids."""
    message = f"results on images that the labels lack: {first_few(stems)}"
    raise DetbenchError(f"{where}: {message}" if where else message)


def class_list(options: ImageOptions, gt: ImageLabels | None) -> Mapping[int, str] | None:
    """The names of numbered classes, from the options or else from the labels' export."""
    path = options.of_yolo.names or options.of_yolo.gt_names
    return yolo.read_class_list(path) if path else gt and gt.class_list


def applied_layout(boxes: Boxes, options: ImageOptions, gt: ImageLabels | None) -> Layout:
    """The image size, if it is meant for the labels alone: they are fractions and these are not."""
    spent = gt and gt.takes_image_size and boxes["box2d"].max(initial=0) > LARGEST_FRACTION
    return Layout(image_size=options.image_size if spent else None)


def by_category_id(results: Source, options: ImageOptions, gt: ImageLabels | None) -> Source:
    """The results, with their classes taken for ids if more of them fit as ids than as names."""
    if not gt or not gt.numbering or results.origin.by_number:
        return results
    numbering, classes = gt.numbering, results.all_classes()
    label_layout, layout = options.layouts()
    known = {name.casefold() for name in renamed(gt.boxes.classes, label_layout.rename)}
    names = [name for name in renamed(classes, layout.rename) if name.casefold() in known]
    # A class that the user renames goes by that name.
    unchanged = {a for a, b in zip(classes, renamed(classes, layout.rename), strict=True) if a == b}
    ids = [name for name in classes if name in unchanged and unnamed_category(name) in numbering]
    if len(ids) <= len(names):
        return results
    example = f"so {ids[0]} is {numbering[unnamed_category(ids[0])]}"
    note = Note("joined-by-name", f"The results' classes are taken for category ids, {example}.")
    return results.amended(partial(_numbered, set(ids), note)).with_origin(by_number=True)


def _numbered(ids: set[str], note: Note, loaded: LoadedBoxes) -> LoadedBoxes:
    classes = tuple(
        unnamed_category(name) if name in ids else name for name in loaded.boxes.classes
    )
    return loaded._replace(
        boxes=replace(loaded.boxes, classes=classes), notes=[*loaded.notes, note]
    )


def _frames_of(dt: Detections, gt: ImageLabels, has_ids: bool) -> tuple[Array, list[Note]]:
    """Each result's image as the labels name it. File names outrank ids, which may be another's."""
    same_kind = dt.image_ids.dtype.kind == gt.boxes.frames.dtype.kind
    if dt.file_stems is None and has_ids and same_kind:
        return dt.image_ids, []
    names, index = np.unique(dt.image_ids if dt.file_stems is None else dt.file_stems, False, True)
    place = by_file_name(gt, names)
    if has_ids and not (place >= 0).any():
        return dt.image_ids, []
    if (place < 0).any() and gt.boxes.lists_empty_frames:
        refuse_unlabelled(names[place < 0], dt.where)
    if (place < 0).any():
        return names[index], []
    frames = gt.boxes.frames[place[index]]
    moved = len(np.unique(dt.image_ids[frames.astype(str) != dt.image_ids.astype(str)]))
    message = (
        f"The two sides give {pluralise(moved, 'image')} different ids, so file names join them."
    )
    return frames, [Note("joined-by-name", message)] if moved and has_ids else []


def _classes_of(
    dt: Detections, ids: list[Any], options: ImageOptions, gt: ImageLabels
) -> tuple[list[str], list[Note]]:
    """The class of each category id. Those left as numbers get their names from COCO labels."""
    numbering, stated = gt.numbering or {}, dt.categories
    numbers = list(map(unnamed_category, ids))
    known = {name.casefold() for name in gt.boxes.classes}
    if stated and (not numbering or any(name.casefold() in known for name in stated.values())):
        names = [stated.get(key, number) for key, number in zip(ids, numbers, strict=True)]
        if not numbering or names != [numbering.get(number, number) for number in numbers]:
            message = "The two sides number their categories differently, so names join them."
            return names, [Note("joined-by-name", message)] if numbering else []
    by_ultralytics = dt.file_stems is not None or dt.image_ids.dtype.kind == "U"
    listed = class_list(options, gt)
    if numbering and not (listed and (by_ultralytics or not numbering.keys() >= set(numbers))):
        message = (
            "The class list is not used, since the results are taken to have the labels' own ids. "
            "For Ultralytics' predictions.json, pass --by-file-name."
        )
        return numbers, [Note("joined-by-name", message)] if listed else []
    if not listed and options.layouts()[1].rename.keys() & set(map(str, ids)):
        return list(map(str, ids)), []
    if not listed and gt.boxes.classes and all(map(str.isdigit, gt.boxes.classes)):
        largest = max([0, *map(int, gt.boxes.classes), *(n for n in ids if isinstance(n, int))])
        listed = {number: str(number) for number in range(largest + 1)}
    if not listed:
        raise DetbenchError(
            f"{dt.where} numbers its classes, and the labels name theirs; pass --names with "
            "the model's class list"
        )
    names, note = yolo.names_of_ids(ids, listed, dt.where)
    return names, [note] if ids else []


def _by_their_names(dt: Detections) -> Detections:
    """The results as Ultralytics means them: it writes a picture's numeric name as its id."""
    return dt._replace(file_stems=dt.image_ids.astype(str))


def _names_differ(dt: Detections, gt: ImageLabels) -> bool:
    """Whether every id is also the name of a picture, and not always of the one with that id."""
    if gt.numbering is None or dt.file_stems is not None:
        return False
    if not (gt.file_stems and gt.file_stems[0].isdigit()):
        return False
    stems = np.array(gt.file_stems, str)
    if np.array_equal(locate(gt.boxes.frames, stems), np.arange(len(stems))):
        return False
    ids = distinct(dt.image_ids)
    order = np.argsort(stems)
    place = locate_typed(stems[order], ids)
    return bool((place >= 0).all()) and not np.array_equal(gt.boxes.frames[order[place]], ids)


def _placed(dt: Detections, options: ImageOptions, gt: ImageLabels) -> LoadedBoxes:
    has_ids = gt.numbering is not None and not options.by_file_name
    frames, notes = _frames_of(dt, gt, has_ids)
    placed = dt._replace(image_ids=frames)
    images = gt if gt.boxes.lists_empty_frames else coco_results.images_of(placed)
    boxes, shapes, ids = coco_results.place_detections(placed, images, options.shape)
    classes, class_notes = _classes_of(dt, ids, options, gt)
    boxes = replace(boxes, classes=tuple(classes))
    return LoadedBoxes(boxes, dt.where, notes + class_notes, extra=shapes)


def _with_stated_areas(boxes: Boxes, annotations: list[Any]) -> Boxes:
    """The boxes with their `area`. `loadRes` gives masks and poses a box too, which is no guide."""
    stated = [entry.get("area", np.nan) for entry in annotations]
    area = finite_array(stated, "the results' area", or_nan=True)[boxes.row]
    return boxes.with_columns(area=np.where(np.isnan(area), boxes.columns.get("area", area), area))


def from_json(given: Any, options: ImageOptions, gt: ImageLabels | None) -> Source:
    """A source for results as a JSON file, a list, or a pycocotools object."""
    # Of a COCO object only the annotations count: its ids are the labels' own.
    indexed = given.dataset.get("annotations", []) if hasattr(given, "dataset") else None
    dt = coco_results.read_detections(given if indexed is None else indexed, options.shape)
    if not gt:
        unplaced = coco_results.place_detections(dt, coco_results.images_of(dt), options.shape)
        return of_frames(LoadedBoxes(unplaced[0], dt.where), box_format="xywh", by_number=True)
    by_name = replace(options, by_file_name=True)
    is_doubtful = _names_differ(dt, gt)
    if is_doubtful and (locate(gt.boxes.frames, distinct(dt.image_ids)) < 0).any():
        options = by_name
    if options.by_file_name and dt.file_stems is None:
        dt, is_doubtful = _by_their_names(dt), False
    loaded = _placed(dt, options, gt)
    if indexed:
        loaded = loaded._replace(boxes=_with_stated_areas(loaded.boxes, indexed))
    if is_doubtful:
        assumption = (
            "With their image ids taken for the pictures' names, as Ultralytics writes them"
        )

        def other() -> Boxes:
            return _placed(_by_their_names(dt), by_name, gt).boxes

        alternative = AlternativeParse("image-ids", assumption, {"by_file_name": True}, other)
        loaded = loaded._replace(alternatives=[alternative])
    applied = applied_layout(loaded.boxes, options, gt)
    return of_frames(loaded, box_format="xywh", by_number=True, applied=applied)
