"""Labels of image boxes, as COCO JSON, VOC or CVAT XML, or text, wherever an export has them."""

import os
import posixpath
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.benchmarks.formats import OF_IMAGES
from detbench.benchmarks.images.options import ImageOptions
from detbench.benchmarks.readers import open_other
from detbench.data.boxes import Boxes, locate
from detbench.data.layout import Layout
from detbench.formats import coco, pixel_text, voc, yolo
from detbench.formats.folders import Folder, Member
from detbench.formats.recognise import is_companion, text_files
from detbench.formats.source import (
    ImageLabels,
    LoadedBoxes,
    Source,
    of_frames,
    stem_of,
    unnamed_category,
)
from detbench.pipeline.benchmark import Input, OpenFiles

JsonReader = Callable[[Any, str], ImageLabels]
# The labels' source, with what results need to be joined to it.
OpenLabels = tuple[Source, ImageLabels]

_NAMED_IMAGE = re.compile(rb'"(?:file_name|image_id)"\s*:\s*"([^"]+)"')
# COCO has a file of each kind for a split.
_OFFICIAL_KIND = re.compile(r"(instances|person_keypoints|captions|stuff|panoptic)(?=_|$)")
_CLASS_LISTS = (
    "data.yaml",
    "data.yml",
    "dataset.yaml",
    "obj.names",
    "classes.txt",
    "classes.names",
)


def _opened(labels: ImageLabels, where: str, **facts: Any) -> OpenLabels:
    loaded = LoadedBoxes(labels.boxes, where, labels.notes, left_out=labels.left_out)
    stems = zip(map(str, labels.boxes.frames.tolist()), labels.file_stems, strict=False)
    facts["file_names"] = {
        n: stem for n, stem in stems if stem and stem.lstrip("0") != n.lstrip("0")
    }
    return of_frames(loaded._replace(extra=labels.shapes), **facts), labels


def own_formats(side: Input, options: ImageOptions) -> list[str]:
    if options.shape != "bbox":
        # Masks and keypoints are only in JSON, whatever else lies beside it.
        return ["coco"]
    # Six numbers in a row of labels are more likely MOTChallenge's than a result.
    return [name for name in OF_IMAGES if side.is_results or name != "pixel-results"]


def _from_other(gt: Input, options: ImageOptions) -> OpenLabels | None:
    """Labels in any other format, whose frames are the names of the pictures."""
    given, listed = gt.given, options.of_yolo.gt_names or options.of_yolo.names
    names = yolo.read_class_list(listed) if listed else None
    if not (source := open_other(gt, options, own_formats(gt, options), class_list=names)):
        return None
    if (
        isinstance(given, Boxes)
        and len(given)
        and not {"box2d", "box3d" if "box3d" in options.needs.shapes else "mask"}
        & given.columns.keys()
    ):
        raise DetbenchError("the ground truth needs box2d")
    classes = source.all_classes()
    none = np.zeros(0, np.int64)
    frames = Boxes(source.units, none, classes, none, none, {})
    frames = replace(frames, lists_empty_frames=source.origin.lists_empty)
    sizes = getattr(source.storage, "image_sizes", None)
    sizes = np.full((len(source.units), 2), np.nan) if sizes is None else sizes
    if pictures := options.of_yolo.images:
        stems, known = yolo.picture_sizes(yolo.pictures_in(gt.files.folder(pictures)))
        sizes = np.vstack([known, [np.nan, np.nan]])[locate(stems, source.units)]
    labels = ImageLabels(frames, sizes, source.units.astype(str).tolist())
    numbering = source.origin.numbering.get("")
    return source.with_origin(classes=classes), labels._replace(numbering=numbering)


def _images_named(member: Member) -> set[str]:
    return {stem_of(name.decode(errors="replace")) for name in _NAMED_IMAGE.findall(member.read())}


def _offered(results: Input | None) -> Collection[str]:
    """The images that the results seem to be of, which tell one split of an export from another."""
    if not (results and results.is_path):
        return ()
    members = results.folder().members
    listings = [member for member in members if member.name.lower().endswith(".json")]
    return {member.stem for member in members}.union(*map(_images_named, listings))


def _holds_labels(member: Member) -> bool:
    return re.search(rb'"annotations"\s*:', member.read()) is not None


def _one_of(files: list[Member], folder: Folder, results: Input | None, iou_type: str) -> Member:
    kind = "person_keypoints" if iou_type == "keypoints" else "instances"
    stems = {file.stem for file in files}
    files = [
        file
        for file in files
        if (wanted := _OFFICIAL_KIND.sub(kind, file.stem)) == file.stem or wanted not in stems
    ]
    if len(files) > 1:
        files = list(filter(_holds_labels, files)) or files
    if len(files) > 1:
        offered = _offered(results)
        files = [file for file in files if not _images_named(file).isdisjoint(offered)] or files
    if len(files) > 1:
        names = first_few(file.name for file in files)
        raise DetbenchError(f"{folder.where} holds several label files ({names}); give one of them")
    return files[0]


def _json_source(read_json: JsonReader, options: ImageOptions, given: Any) -> OpenLabels:
    labels = read_json(given, options.shape)
    numbers = map(unnamed_category, labels.category_ids.tolist())
    numbering = dict(zip(numbers, labels.boxes.classes, strict=True))
    labels = labels._replace(numbering=numbering)
    where = coco.where_of(given, "the ground truth")
    return _opened(labels, where, box_format="xywh", numbering={"": numbering})


def _from_xml(folder: Folder, results: Input | None) -> OpenLabels:
    members = folder.members if folder.is_one_file else folder.ending(".xml")
    if voc.is_cvat(members[0]):
        return _opened(voc.read_cvat(_one_of(members, folder, results, "bbox")), folder.where)
    several = posixpath.dirname(members[0].name) != posixpath.dirname(members[-1].name)
    files = folder.by_stem(".xml", ["Annotations"], _offered(results) if several else ())
    return _opened(voc.read_gt(files), folder.where)


def _pictures_beside(folder: Folder, label_file: Member, open_files: OpenFiles) -> list[Member]:
    """An export's pictures: in the labels' folder, or in one with `images` for `labels`."""
    home = posixpath.dirname(label_file.name)
    places = (home, re.sub(r"(^|/)labels(?=/|$)", r"\1images", home))
    pictures = [m for m in yolo.pictures_in(folder) if posixpath.dirname(m.name) in places]
    beside = re.sub(r"labels(?=([/\\][^/\\]+)?$)", "images", os.path.abspath(folder.where))
    if not pictures and beside != os.path.abspath(folder.where) and os.path.isdir(beside):
        return yolo.pictures_in(open_files.folder(beside))
    return pictures


def _from_text(gt: Input, results: Input | None, options: ImageOptions) -> OpenLabels:
    folder, open_files = gt.folder(), gt.files
    listed = [m for m in folder.members if folder.is_one_file or not is_companion(m)]
    several = len({posixpath.dirname(m.name) for m in listed if m.name.endswith(".txt")}) > 1
    wanted = _offered(results) if several else ()
    files = text_files(folder._replace(members=listed), ["labels"], wanted)
    given, size = options.of_yolo, options.image_size
    class_list, applied = given.gt_names or given.names, Layout(image_size=size)
    names = yolo.read_class_list(class_list) if class_list else None
    if not pixel_text.holds_fractions(files):
        loaded = pixel_text.read_labels(files, folder.where)
        boxes = _sorted_classes(yolo.name_classes(loaded.boxes, names))
        sizes = np.tile(size or (np.nan, np.nan), (len(files), 1))
        labels = ImageLabels(boxes, sizes, list(files), loaded.notes, left_out=loaded.left_out)
        return _opened(labels._replace(class_list=names), folder.where, applied=applied)
    notes, pictures = [], yolo.pictures_in(open_files.folder(given.images)) if given.images else []
    if not given.images and not size:
        pictures = _pictures_beside(folder, next(iter(files.values())), open_files)
        lists = [
            m for name in _CLASS_LISTS for m in folder.members if m.name.split("/")[-1] == name
        ]
        if pictures and lists and not names:
            names = yolo.read_class_list(lists[0])
            notes.append(Note("export", f"The class names are those of {lists[0].where}."))
        if not pictures:
            raise DetbenchError(
                f"{folder.where} holds YOLO labels, which need the image sizes: pass --images "
                "FOLDER or --image-size WIDTH HEIGHT"
            )
    loaded = yolo.read_fractions(files, None, folder.where)
    frames, sizes = loaded.boxes.frames, np.tile(size or (0, 0), (len(loaded.boxes.frames), 1))
    if pictures or given.images:
        frames, sizes = yolo.picture_sizes(pictures)
    boxes = yolo.in_pixels(yolo.name_classes(loaded.boxes, names), frames, sizes).on_frames(frames)
    boxes = replace(_sorted_classes(boxes), lists_empty_frames=bool(pictures))
    notes += loaded.notes
    labels = ImageLabels(boxes, sizes, frames.tolist(), notes, left_out=loaded.left_out)
    labels = labels._replace(class_list=names, takes_image_size=True)
    return _opened(labels, folder.where, applied=applied, names_files=True)


def _sorted_classes(boxes: Boxes) -> Boxes:
    classes = sorted({name.casefold(): name for name in sorted(boxes.classes)}.values())
    return replace(boxes, classes=tuple(classes), label=boxes.class_index(classes))


def open_labels(
    gt: Input, results: Input | None, options: ImageOptions, read_json: JsonReader = coco.read_gt
) -> OpenLabels:
    """Open labels in any format. The results tell which split of an export is meant."""
    iou_type, from_json = options.shape, partial(_json_source, read_json, options)
    if opened := _from_other(gt, options):
        return opened
    if not gt.is_path:
        # pycocotools' COCO objects hold their document as `dataset`.
        return from_json(getattr(gt.given, "dataset", gt.given))
    folder = gt.folder()
    has_xml, listings = folder.ending(".xml"), folder.ending(".json")
    if has_xml or folder.ending(".txt"):
        # Exports put other JSON beside their labels, such as Label Studio's notes.json.
        listings = list(filter(_holds_labels, listings))
    if has_xml and not (listings and options.prefers_json):
        return _from_xml(folder, results)
    if listings or (folder.is_one_file and not folder.ending(".txt")):
        return from_json(_one_of(listings or folder.members, folder, results, iou_type))
    return _from_text(gt, results, options)
