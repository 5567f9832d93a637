"""Results of image boxes: COCO JSON, or VOC, YOLO or pixel text, joined to labels in any format."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Cure, Finding, Note, Unscorable
from detbench.base.parallel import run_pair
from detbench.benchmarks.images.json_results import from_json
from detbench.benchmarks.images.labels import open_labels
from detbench.benchmarks.images.options import ImageOptions
from detbench.benchmarks.images.pairing import (
    applied_layout,
    by_category_id,
    by_file_name,
    class_list,
)
from detbench.data.boxes import Boxes
from detbench.formats import pixel_text, yolo
from detbench.formats.coco_results import Detections, read_detections
from detbench.formats.folders import Folder, Member
from detbench.formats.image_labels import ImageLabels
from detbench.formats.recognise import text_files
from detbench.formats.source import Source, of_frames
from detbench.pipeline.benchmark import Input, Sides
from detbench.pipeline.join import FEW

_AS_YOLO = tuple(
    Cure(f"read them as YOLO files, {way}", {"yolo": way}, f"YOLO results, {way}")
    for way in yolo.SCORE_COLUMNS
)


def _id_notes(boxes: Boxes) -> list[Note]:
    """A YOLO confidence is at most 1. Ultralytics' tracker writes an id there without save_conf."""
    scores = boxes["score"]
    message = (
        "The scores are whole numbers above 1, so they are track ids and not confidences. With "
        "Ultralytics, set save_conf as well as save_txt."
    )
    is_ids = not (scores % 1).any() and (scores > 1).any()
    return [Note("scores-like-ids", message)] if is_ids else []


def _on_labelled_frames(boxes: Boxes, truth: ImageLabels) -> Boxes:
    """COCO's images go by id, and text files by the picture's name."""
    place = by_file_name(truth, boxes.frames)
    if (place < 0).all() or np.array_equal(truth.boxes.frames[place], boxes.frames):
        return boxes
    if (place < 0).any():
        if truth.boxes.frames.dtype.kind == "U":
            return boxes
        raise DetbenchError(
            f"results on images that the labels lack: {first_few(boxes.frames[place < 0])}"
        )
    frames, columns = truth.boxes.frames[place], dict(boxes.columns)
    moved = Boxes.build(frames, boxes.frame, boxes.classes, boxes.label, boxes.row, columns)
    return replace(moved, lists_empty_frames=boxes.lists_empty_frames)


def _in_pixels(boxes: Boxes, options: ImageOptions, truth: ImageLabels) -> Boxes:
    if size := options.of_yolo.image_size:
        return yolo.in_pixels(boxes, boxes.frames, np.tile(size, (len(boxes.frames), 1)))
    sizes = np.vstack([truth.image_sizes, [np.nan] * 2])[by_file_name(truth, boxes.frames)]
    return yolo.in_pixels(boxes, boxes.frames, sizes)


def _from_text(folder: Folder, options: ImageOptions, truth: ImageLabels | None) -> Source:
    stems, way = truth.file_stems if truth else [], options.of_yolo.results
    # A model that found nothing leaves an empty folder of YOLO files.
    files = text_files(folder, ["labels", "Main"], stems) if folder.members or not way else {}
    if not truth and (way or not all(map(pixel_text.CLASS_FILE.match, files))):
        raise DetbenchError(f"{folder.where}: only the labels tell how to read this; pass --gt")
    names = class_list(options, truth)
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
            message = "The results have numbered classes and fractions, as YOLO files do."
            if not names and truth and not all(map(str.isdigit, truth.boxes.classes)):
                raise DetbenchError(f"{message} Give the model's class list with --names.")
            raise Unscorable(Finding("text-format", message, _AS_YOLO))
        names = names if options.of_yolo.names or (truth and truth.class_list) else None

    def placed(boxes: Boxes) -> Boxes:
        boxes = yolo.name_classes(boxes, names) if names or way else boxes
        boxes = _in_pixels(boxes, options, truth) if truth and way else boxes
        return _on_labelled_frames(boxes, truth) if truth else boxes

    def lazily(other: Callable[[], Boxes]) -> Callable[[], Boxes]:
        return lambda: placed(other())

    alternatives = [each._replace(read=lazily(each.read)) for each in read.alternatives]
    notes = [*read.notes, *(_id_notes(read.boxes) if way else ())]
    read = read._replace(boxes=placed(read.boxes), alternatives=alternatives, notes=notes)
    return of_frames(read, applied=applied_layout(read.boxes, options, truth))


def json_in(folder: Folder, options: ImageOptions) -> Member | None:
    """The folder's JSON results, unless its text files are the results."""
    if folder.is_one_file:
        is_text = options.of_yolo.results or folder.ending(".txt")
        return None if is_text and not folder.ending(".json") else folder.members[0]
    listings, texts = folder.ending(".json"), folder.ending(".txt")
    if not listings or (texts and (options.of_yolo.results or not options.prefers_json)):
        return None
    if len(listings) > 1:
        found = first_few(file.name for file in listings)
        raise DetbenchError(f"{folder.where} holds several JSON files ({found}); give one of them")
    return listings[0]


def _check_image_size(options: ImageOptions, truth: ImageLabels) -> None:
    sizes = truth.image_sizes[(truth.image_sizes > 0).all(axis=1)]
    others = sizes[(sizes != options.image_size).any(axis=1)]
    if len(others) > FEW * len(sizes):
        message = (
            f"--image-size is not the size of {pluralise(len(others), 'labelled image')}, such as "
            f"one of {others[0, 0]:g} by {others[0, 1]:g}. Leave it out: YOLO files take each "
            "image's size from the labels, and other results must then be in pixels."
        )
        raise Unscorable(Finding("image-size", message))


def open_results(
    results: Input, options: ImageOptions, truth: ImageLabels | None, read: Detections | None = None
) -> Source:
    """`read` are its JSON results, if they have been read already."""
    if truth and options.image_size and not options.as_is:
        _check_image_size(options, truth)
    if general := results.parquet_or_arrays():
        return by_category_id(general, options, truth)
    if read or not results.is_path:
        return from_json(read or results.given, options, truth)
    listing = json_in(folder := results.folder(), options)
    return from_json(listing, options, truth) if listing else _from_text(folder, options, truth)


def open_sides(gt: Input | None, results: Input | None, options: ImageOptions) -> Sides:
    """JSON results are read beside the labels, and joined to them afterwards."""

    def read_json() -> Detections | None:
        listing = json_in(results.folder(), options) if results and results.is_path else None
        return listing and read_detections(listing, options.shape)

    opened, read = run_pair(
        lambda: gt.once(lambda: open_labels(gt, results, options)) if gt else None, read_json
    )
    labels, truth = opened or (None, None)
    return labels, open_results(results, options, truth, read) if results else None
