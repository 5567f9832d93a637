"""Results of image boxes: COCO JSON, or VOC, YOLO or pixel text, joined to labels in any format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, count, some
from detbench.benchmarks.images.labels import is_path
from detbench.benchmarks.images.options import ImageOptions
from detbench.data.boxes import Boxes, locate_typed
from detbench.data.layout import Layout
from detbench.formats import coco_results, pixel_text, yolo
from detbench.formats.folders import Folder, Member
from detbench.formats.recognise import text_files
from detbench.formats.source import Read, Source, of_frames
from detbench.formats.truth import Truth
from detbench.pipeline.interface import Opening
from detbench.results.result import Note

# COCO's 80 classes have the ids 1 to 90 less these, and Ultralytics writes those ids for them.
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def _by_file_name(truth: Truth, stems: Array) -> Array:
    """Each name's index among the labels' images, or -1."""
    known = np.array(truth.file_stems, str)
    order = np.argsort(known, kind="stable")
    twice = known[order][1:][known[order][1:] == known[order][:-1]]
    if len(twice := np.intersect1d(twice, stems.astype(str))):
        raise DetbenchError(
            f"the results name images by file, and several labelled ones are named {some(twice)}"
        )
    return np.append(order, -1)[locate_typed(known[order], stems)]


def _class_list(options: ImageOptions, truth: Truth | None) -> Mapping[int, str] | None:
    path = options.of_yolo.names or options.of_yolo.gt_names
    return yolo.read_class_list(path) if path else truth and truth.class_list


def _sized(boxes: Boxes, options: ImageOptions, truth: Truth | None) -> dict[str, Layout]:
    """--image-size is meant for the labels alone if they are fractions and these are not."""
    in_pixels = np.abs(boxes["box2d"]).max(initial=0) > yolo.LARGEST_FRACTION
    spent = truth and truth.takes_image_size and in_pixels
    return {"applied": Layout(image_size=options.image_size)} if spent else {}


def _frames_of(
    found: coco_results.Detections, truth: Truth, has_ids: bool
) -> tuple[Array, list[Note]]:
    """Each result's image as the labels name it. File names outrank ids, which may be another's."""
    same_kind = found.image_ids.dtype.kind == truth.boxes.frames.dtype.kind
    if found.file_stems is None and has_ids and same_kind:
        return found.image_ids, []
    names, index = np.unique(
        found.image_ids if found.file_stems is None else found.file_stems, False, True
    )
    place = _by_file_name(truth, names)
    if has_ids and not (place >= 0).any():
        return found.image_ids, []
    if (place < 0).any() and truth.boxes.lists_empty_frames:
        strangers = some(names[place < 0])
        raise DetbenchError(f"{found.where}: results on images that the labels lack: {strangers}")
    if (place < 0).any():
        return names[index], []
    frames = truth.boxes.frames[place[index]]
    moved = len(np.unique(found.image_ids[frames.astype(str) != found.image_ids.astype(str)]))
    message = f"The two sides give {count(moved, 'image')} different ids, so file names join them."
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
        f"{where}: category ids {some(ids, 12)} do not fit a list of {len(names)} classes"
    )


def _classes_of(
    found: coco_results.Detections, ids: list[Any], options: ImageOptions, labels: Source
) -> tuple[list[str], list[Note]]:
    """The class of each category id. Those left as numbers get their names from COCO labels."""
    numbering, own = labels.numbering.get("", {}), found.categories
    numbers = list(map(coco_results.unnamed_category, ids))
    known = {name.casefold() for name in labels.classes}
    if own and (not numbering or any(name.casefold() in known for name in own.values())):
        names = [own.get(each, number) for each, number in zip(ids, numbers, strict=True)]
        if not numbering or names != [numbering.get(number, number) for number in numbers]:
            message = "The two sides number their categories differently, so names join them."
            return names, [Note("joined-by-name", message)] * bool(numbering)
    by_ultralytics = found.file_stems is not None or found.image_ids.dtype.kind == "U"
    listed = _class_list(options, labels.context)
    if numbering and not (listed and by_ultralytics):
        return numbers, []
    if not listed and all(map(str.isdigit, labels.classes)):
        largest = max([0, *map(int, labels.classes), *(n for n in ids if isinstance(n, int))])
        listed = {number: str(number) for number in range(largest + 1)}
    if not listed:
        raise DetbenchError(
            f"{found.where} numbers its classes, and the labels name theirs; pass --names with "
            "the model's class list"
        )
    names, note = _numbered_by_list(ids, listed, found.where)
    return names, [note] * bool(ids)


def _from_json(given: Any, options: ImageOptions, labels: Source | None) -> Source:
    found = coco_results.read_detections(given, options.shape)
    placed = found
    truth, notes = labels.context if labels else coco_results.images_of(found), list[Note]()
    if labels:
        frames, notes = _frames_of(found, truth, bool(labels.numbering))
        placed = found._replace(image_ids=frames)
    sized = truth if truth.boxes.lists_empty_frames else coco_results.images_of(placed)
    boxes, shapes, ids = coco_results.place_detections(placed, sized, options.shape)
    if labels:
        classes, class_notes = _classes_of(found, ids, options, labels)
        boxes, notes = replace(boxes, classes=tuple(classes)), notes + class_notes
    read = Read(boxes, found.where, notes, extra=shapes)
    return of_frames(read, box_format="xywh", by_number=True, **_sized(boxes, options, truth))


def _on_labelled_frames(boxes: Boxes, truth: Truth) -> Boxes:
    """COCO's images go by id, and text files by the picture's name."""
    place = _by_file_name(truth, boxes.frames)
    if (place < 0).all() or np.array_equal(truth.boxes.frames[place], boxes.frames):
        return boxes
    if (place < 0).any():
        if truth.boxes.frames.dtype.kind == "U":
            return boxes
        raise DetbenchError(
            f"results on images that the labels lack: {some(boxes.frames[place < 0])}"
        )
    frames, columns = truth.boxes.frames[place], dict(boxes.columns)
    moved = Boxes.build(frames, boxes.frame, boxes.classes, boxes.label, boxes.row, columns)
    return replace(moved, lists_empty_frames=boxes.lists_empty_frames)


def _in_pixels(boxes: Boxes, options: ImageOptions, truth: Truth) -> Boxes:
    if size := options.of_yolo.image_size:
        return yolo.in_pixels(boxes, boxes.frames, np.tile(size, (len(boxes.frames), 1)))
    sizes = np.vstack([truth.image_sizes, [np.nan] * 2])[_by_file_name(truth, boxes.frames)]
    return yolo.in_pixels(boxes, boxes.frames, sizes)


def _from_text(folder: Folder, options: ImageOptions, labels: Source | None) -> Source:
    truth: Truth | None = labels.context if labels else None
    stems, way = truth.file_stems if truth else [], options.of_yolo.results
    # A model that found nothing leaves an empty folder of YOLO files.
    files = text_files(folder, ["labels", "Main"], stems) if folder.members or not way else {}
    if not truth and (way or not all(map(pixel_text.CLASS_FILE.match, files))):
        raise DetbenchError(f"{folder.where}: only the labels tell how to read this; pass --gt")
    names = _class_list(options, truth)
    if truth and way:
        read = yolo.read_fractions(files, way, folder.where)
    else:
        read = pixel_text.read_results(files, stems, options.score_last, folder.where)
        is_small = len(read.boxes) and np.abs(read.boxes["box2d"]).max() <= 1
        if (
            is_small
            and all(map(str.isdigit, read.boxes.classes))
            and not options.layouts()[1].box_format
        ):
            raise DetbenchError(
                f"{folder.where} holds numbered classes and fractions, as YOLO files do; pass "
                "--yolo score-last or --yolo score-second"
            )
        names = names if options.of_yolo.names or (truth and truth.class_list) else None

    def placed(boxes: Boxes) -> Boxes:
        boxes = yolo.name_classes(boxes, names) if names or way else boxes
        boxes = _in_pixels(boxes, options, truth) if truth and way else boxes
        return _on_labelled_frames(boxes, truth) if truth else boxes

    rivals = {flags: lambda other=other: placed(other()) for flags, other in read.rivals.items()}
    read = read._replace(boxes=placed(read.boxes), rivals=rivals)
    return of_frames(read, **_sized(read.boxes, options, truth))


def _json_in(folder: Folder, options: ImageOptions) -> Member | None:
    """The folder's JSON results, unless its text files are the results."""
    if folder.is_one_file:
        is_text = options.of_yolo.results or folder.ending(".txt")
        return None if is_text and not folder.ending(".json") else folder.members[0]
    listings, texts = folder.ending(".json"), folder.ending(".txt")
    if not listings or (texts and (options.of_yolo.results or not options.prefers_json)):
        return None
    if len(listings) > 1:
        found = some(file.name for file in listings)
        raise DetbenchError(f"{folder.where} holds several JSON files ({found}); give one of them")
    return listings[0]


def open_results(
    given: Any, options: ImageOptions, opening: Opening, labels: Source | None
) -> Source:
    if general := opening.general(given, "results"):
        return general
    if not is_path(given):
        return _from_json(given, options, labels)
    folder = opening.folder(given)
    listing = _json_in(folder, options)
    return _from_json(listing, options, labels) if listing else _from_text(folder, options, labels)
