"""Results of image boxes: COCO JSON, or VOC, YOLO or pixel text, joined to labels in any format."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.notes import Cure, Finding, Note, Unscorable
from detbench.base.parallel import run_pair
from detbench.benchmarks.images import pairing
from detbench.benchmarks.images.labels import OpenLabels, open_labels, own_formats
from detbench.benchmarks.images.options import ImageOptions
from detbench.benchmarks.readers import format_of, open_other
from detbench.data.boxes import Boxes, locate
from detbench.formats import pixel_text, yolo
from detbench.formats.coco_results import Detections, read_detections
from detbench.formats.folders import Folder, Member
from detbench.formats.recognise import text_files
from detbench.formats.source import ImageLabels, InMemory, Source, of_frames
from detbench.pipeline.benchmark import Input, Sides
from detbench.pipeline.join import FEW

_AS_YOLO = tuple(
    Cure(f"read them as YOLO files, {way}", {"yolo": way}, f"YOLO results, {way}")
    for way in yolo.SCORE_COLUMNS
)


def _id_notes(boxes: Boxes) -> list[Note]:
    """A note on scores that are ids, which Ultralytics' tracker writes without save_conf."""
    scores = boxes["score"]
    message = (
        "The scores are whole numbers above 1, so they are track ids and not confidences. With "
        "Ultralytics, set save_conf as well as save_txt."
    )
    is_ids = not (scores % 1).any() and (scores > 1).any()
    return [Note("scores-like-ids", message)] if is_ids else []


def _on_labelled_frames(boxes: Boxes, gt: ImageLabels) -> Boxes:
    """The boxes under their images' ids, since text files go by the picture's name."""
    place = pairing.by_file_name(gt, boxes.frames)
    if (place < 0).all() or np.array_equal(gt.boxes.frames[place], boxes.frames):
        return boxes
    if (place < 0).any():
        if gt.boxes.frames.dtype.kind == "U":
            return boxes
        pairing.refuse_unlabelled(boxes.frames[place < 0])
    frames, columns = gt.boxes.frames[place], dict(boxes.columns)
    moved = Boxes.build(frames, boxes.frame, boxes.classes, boxes.label, boxes.row, columns)
    return replace(moved, lists_empty_frames=boxes.lists_empty_frames)


def _in_pixels(boxes: Boxes, options: ImageOptions, gt: ImageLabels) -> Boxes:
    if size := options.of_yolo.image_size:
        return yolo.in_pixels(boxes, boxes.frames, np.tile(size, (len(boxes.frames), 1)))
    sizes = np.vstack([gt.image_sizes, [np.nan] * 2])[pairing.by_file_name(gt, boxes.frames)]
    return yolo.in_pixels(boxes, boxes.frames, sizes)


def _lacking_for_yolo(options: ImageOptions, gt: ImageLabels, has_names: bool) -> list[str]:
    """What only the user can tell of YOLO results, in words."""
    lacking = []
    if not (has_names or options.layouts()[1].rename or all(map(str.isdigit, gt.boxes.classes))):
        lacking.append("the model's class list with --names")
    is_sized = options.of_yolo.image_size or options.layouts()[1].image_size
    if not (is_sized or (gt.image_sizes > 0).any()):
        lacking.append("the size of the images with --image-size WIDTH HEIGHT")
    return lacking


def _from_text(folder: Folder, options: ImageOptions, gt: ImageLabels | None) -> Source:
    stems, way = gt.file_stems if gt else [], options.of_yolo.results
    # A model that found nothing leaves an empty folder of YOLO files.
    files = text_files(folder, ["labels", "Main"], stems) if folder.members or not way else {}
    if not gt and (way or not all(map(pixel_text.CLASS_FILE.match, files))):
        raise DetbenchError(f"{folder.where}: only the labels tell how to read this; pass --gt")
    names = pairing.class_list(options, gt)
    if gt and way:
        loaded = yolo.read_fractions(files, way, folder.where)
    else:
        loaded = pixel_text.read_results(files, stems, options.score_last, folder.where)
        is_small = len(loaded.boxes) and np.abs(loaded.boxes["box2d"]).max() <= 1
        is_numbered = all(map(str.isdigit, loaded.boxes.classes))
        if is_small and is_numbered and not options.layouts()[1].box_format:
            message = "The results have numbered classes and fractions, as YOLO files do."
            if gt and (lacking := _lacking_for_yolo(options, gt, bool(names))):
                raise DetbenchError(f"{message} Give {' and '.join(lacking)}.")
            raise Unscorable(Finding("text-format", message, _AS_YOLO))
        names = names if options.of_yolo.names or (gt and gt.class_list) else None

    def placed(boxes: Boxes) -> Boxes:
        boxes = yolo.name_classes(boxes, names) if names or way else boxes
        boxes = _in_pixels(boxes, options, gt) if gt and way else boxes
        return _on_labelled_frames(boxes, gt) if gt else boxes

    def lazily(other: Callable[[], Boxes]) -> Callable[[], Boxes]:
        return lambda: placed(other())

    alternatives = [parse._replace(read=lazily(parse.read)) for parse in loaded.alternatives]
    notes = [*loaded.notes, *(_id_notes(loaded.boxes) if way else ())]
    loaded = loaded._replace(boxes=placed(loaded.boxes), alternatives=alternatives, notes=notes)
    return of_frames(loaded, applied=pairing.applied_layout(loaded.boxes, options, gt))


def json_in(folder: Folder, options: ImageOptions) -> Member | None:
    """The folder's JSON results, unless its text files are the results."""
    if folder.is_one_file:
        is_text = options.of_yolo.results or folder.ending(".txt")
        return None if is_text and not folder.ending(".json") else folder.members[0]
    listings, texts = folder.ending(".json"), folder.ending(".txt")
    if not listings or (texts and (options.of_yolo.results or not options.prefers_json)):
        return None
    if len(listings) > 1:
        names = first_few(file.name for file in listings)
        raise DetbenchError(f"{folder.where} holds several JSON files ({names}); give one of them")
    return listings[0]


def _check_image_size(options: ImageOptions, gt: ImageLabels) -> None:
    sizes = gt.image_sizes[(gt.image_sizes > 0).all(axis=1)]
    others = sizes[(sizes != options.image_size).any(axis=1)]
    if len(others) > FEW * len(sizes):
        message = (
            f"--image-size is not the size of {pluralise(len(others), 'labelled image')}, such as "
            f"one of {others[0, 0]:g} by {others[0, 1]:g}. Leave it out: YOLO files take each "
            "image's size from the labels, and other results must then be in pixels."
        )
        raise Unscorable(Finding("image-size", message))


def _by_image_ids(results: Source, gt: ImageLabels) -> Source:
    """Results in memory under the ids of COCO's labels, if they go by the pictures' names."""
    is_by_id = (
        results.units.dtype.kind == "i" and (locate(gt.boxes.frames, results.units) >= 0).all()
    )
    if is_by_id or gt.boxes.frames.dtype.kind != "i":
        return results
    loaded = results.reader(results.units)()
    named = of_frames(loaded._replace(boxes=_on_labelled_frames(loaded.boxes, gt)))
    return results.renamed_units(named.units, named.reader)


def _from_other(
    results: Input, options: ImageOptions, labels: Source | None, gt: ImageLabels | None
) -> Source | None:
    # With COCO's labels, a name is a picture's and a number an id, so neither finds the other.
    has_ids = bool(
        gt
        and gt.numbering is not None
        and labels
        and isinstance(labels.storage, InMemory)
        and not labels.storage.listing
    )
    paired = labels and has_ids and replace(labels, units=labels.units[:0])
    names = pairing.class_list(options, gt)
    if options.of_yolo.results and results.is_path and not options.columns:
        return None
    source = open_other(
        results, options, own_formats(results, options), paired or labels, class_list=names
    )
    if source and gt and has_ids and getattr(source.storage, "listing", None):
        source = _by_image_ids(source, gt)
    return source and pairing.by_category_id(source, options, gt)


def open_results(
    results: Input,
    options: ImageOptions,
    opened: OpenLabels | None,
    detections: Detections | None = None,
) -> Source:
    """Open results in any format. `detections` are their JSON, if it has been read already."""
    labels, gt = opened or (None, None)
    if gt and options.image_size and not options.as_is:
        _check_image_size(options, gt)
    if not detections and (source := _from_other(results, options, labels, gt)):
        return source
    if detections or not results.is_path:
        return pairing.from_json(detections or results.given, options, gt)
    listing = json_in(folder := results.folder(), options)
    return pairing.from_json(listing, options, gt) if listing else _from_text(folder, options, gt)


def open_sides(gt: Input | None, results: Input | None, options: ImageOptions) -> Sides:
    """Open both sides. JSON results are read beside the labels, and joined to them afterwards."""

    def read_json() -> Detections | None:
        if not (results and results.is_path) or options.columns:
            return None
        form = format_of(results, own_formats(results, options))
        listing = json_in(results.folder(), options) if form and form.name == "coco" else None
        return listing and read_detections(listing, options.shape)

    opened, detections = run_pair(
        lambda: gt.once(lambda: open_labels(gt, results, options)) if gt else None, read_json
    )
    labels = opened[0] if opened else None
    return labels, open_results(results, options, opened, detections) if results else None
