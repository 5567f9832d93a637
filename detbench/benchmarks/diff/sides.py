"""The reading of a reference and a candidate without labels, and their joining by frame."""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from detbench.base.arrays import Array, Columns, Flags, distinct
from detbench.base.errors import DetbenchError, first_few
from detbench.benchmarks.adapting import with_convention
from detbench.benchmarks.diff.options import DiffOptions
from detbench.benchmarks.formats import FORMATS, TABLE, Format
from detbench.benchmarks.readers import format_of, glimpse_of
from detbench.benchmarks.reading import converter, read_alone, stated_or_recognised, where_of
from detbench.data import drives
from detbench.data.boxes import Boxes
from detbench.data.columns import NO_BOX3D, is_sliced_column
from detbench.data.layout import LARGEST_FRACTION, Layout, as_layout, overlay
from detbench.data.overlaps import hulls, rectangle_area
from detbench.formats import pixel_text, yolo
from detbench.formats.as_frames import short_names
from detbench.formats.column_names import Request
from detbench.formats.contents import Contents, full_names
from detbench.formats.folders import Folder
from detbench.formats.recognise import text_files
from detbench.formats.source import LoadedBoxes, of_frames, unnamed_category
from detbench.pipeline.benchmark import Input, OpenFiles
from detbench.pipeline.units import Frames

_COMPARED = ("box2d", "box3d", "quad", "score", "id", "velocity")
_FOR_SLICES = ("points", "occlusion")


class Side(NamedTuple):
    """One side: as written, and with its boxes in the internal convention."""

    form: Format
    contents: Contents
    layout: Layout
    boxes: Boxes

    def relaid(self, rows: Array, layout: Layout) -> Columns:
        """The shapes of some rows, if the file is read in another layout."""
        written, native = self.contents.boxes.take(rows), self.contents.box_format
        return dict(converter(self.form)(written, overlay(self.layout, layout), native).columns)


def _yolo(folder: Folder, way: str | None) -> LoadedBoxes:
    """YOLO results. Unless it is stated, the score is where it leaves the boxes in the image."""
    files = text_files(folder, ["labels"])
    loaded = yolo.read_fractions(files, way or "score-last", folder.where)

    def inside(boxes: Boxes) -> int:
        reach = np.abs(boxes["box2d"][:, :2] - 0.5) + boxes["box2d"][:, 2:] / 2
        return int((reach < 0.51).all(axis=1).sum())

    other = loaded.alternatives[0].read()
    is_other = not way and inside(other) > inside(loaded.boxes) + 0.1 * len(other)
    return loaded._replace(boxes=other) if is_other else loaded


def _pixel_rows(folder: Folder, score_last: bool) -> LoadedBoxes:
    """Rows of image boxes. The first field of a file for each class takes many more values."""
    files = text_files(folder, ["Main"])
    loaded = pixel_text.read_results(files, files, score_last, folder.where)
    is_by_class = all(map(pixel_text.CLASS_FILE.match, files))
    if is_by_class or len(loaded.boxes.classes) > max(len(files), len(loaded.boxes) / 20, 20):
        return pixel_text.read_results(files, (), score_last, folder.where)
    return loaded


def _is_empty(side: Input) -> bool:
    if not side.is_path:
        return isinstance(side.given, list) and not side.given
    members = side.folder().members
    return all(member.read().strip() in (b"", b"[]") for member in members)


def _contents(side: Input, request: Request, options: DiffOptions) -> tuple[Format, Contents]:
    given = side.given
    if isinstance(given, Boxes):
        return TABLE, replace(
            Contents.of_frames(of_frames(LoadedBoxes(given, where_of(side)))), is_converted=True
        )
    # KITTI's rows come first, as they do when scoring, which spares them the test of every format.
    form = format_of(side, ["kitti"])
    is_loaded_json = isinstance(given, list) and not form
    stated = "coco" if is_loaded_json else "yolo" if options.yolo and side.is_path else None
    # With a table on one side only, the columns are meant for that.
    is_table = bool(request.stated) and side.is_path and (not form or glimpse_of(side).is_table)
    if stated or is_table or not form:
        form = FORMATS[stated] if stated else stated_or_recognised(side, None, is_table)
    if form.name == "yolo":
        source = of_frames(_yolo(side.folder(), options.yolo), "cxcywh")
    elif form.name == "pixel-results":
        source = of_frames(_pixel_rows(side.folder(), options.score_last))
    else:
        if form.name == "yolo-tracks":
            size = request.layout.image_size or (1, 1)
            request = request._replace(layout=Layout(image_size=size))
        # Only the reader of Waymo's tracks keeps the ids, and it takes detections too.
        request = request._replace(is_tracking=form.name == "waymo")
        gt = options.gt if form.in_map_frame else None
        return form, with_convention(read_alone(side, form, request, {}, gt), form, request, None)
    return form, Contents.of_frames(source)


def _has_tracks(boxes: Boxes) -> bool:
    """Whether the ids recur from frame to frame, and tell a frame's boxes apart."""
    ids = boxes["id"].astype(np.int64)
    within_frames = len(drives.first_rows([boxes.frame, boxes.label, ids])[0])
    is_one_each = within_frames > 0.9 * len(ids) and (ids != -1).any()
    return bool(is_one_each and len(distinct(ids)) < within_frames)


def _without_placeholders(boxes: Boxes) -> Boxes:
    """The columns that are compared or sliced by, less any that holds only placeholders."""
    if "quad" in boxes and "box2d" not in boxes:
        boxes = boxes.with_columns(box2d=hulls(boxes["quad"]))
    box3d = boxes["box3d"]
    is_real = {
        "box3d": ((box3d[:, 0] != NO_BOX3D[0]) & (box3d[:, 3:6] > 0).all(axis=1)).any(),
        "box2d": (rectangle_area(boxes["box2d"]) != 0).any(),
        "id": "id" in boxes and _has_tracks(boxes),
    }
    columns = {
        name: values.astype(np.int64) if name == "id" else values
        for name, values in boxes.columns.items()
        if is_real.get(name, name in (*_COMPARED, *_FOR_SLICES) or is_sliced_column(name))
    }
    return replace(boxes, columns=columns)


def read_side(given: Any, name: str, options: DiffOptions) -> Side:
    """The reference or the candidate, in any format."""
    stated, sliced = options.layout_of(name), options.sliced if name == "reference" else ()
    request = Request(True, stated=options.columns_of(name), layout=stated, sliced=sliced)
    with OpenFiles() as files:
        side = Input(given, True, files, Frames(), ())
        read = None if _is_empty(side) else _contents(side, request, options)
    if not read or not len(read[1].boxes):
        where = f"the {name}, {given}," if side.is_path else f"the {name}"
        raise DetbenchError(f"{where} holds no box, so there is nothing to compare")
    form, contents = read
    classes = [name.removeprefix(unnamed_category("")) for name in contents.boxes.classes]
    known = yolo.read_class_list(options.names) if options.names else None
    if known and classes != list(contents.boxes.classes) and all(map(str.isdecimal, classes)):
        classes = yolo.names_of_ids(list(map(int, classes)), known, contents.where)[0]
    contents = contents.with_classes(yolo.class_name(name, known) for name in classes)
    shapes = [contents.boxes[name] for name in ("box2d", "quad") if name in contents.boxes]
    is_pixels = any(shape.max() > LARGEST_FRACTION for shape in shapes)
    if is_pixels and not as_layout(getattr(options, f"{name}_layout")).image_size:
        # The size that is given for both sides is meant for the one in fractions.
        stated = msgspec.structs.replace(stated, image_size=None)
    layout = contents.layout(stated)
    boxes = converter(form)(contents.boxes, layout, contents.box_format)
    return Side(form, contents, layout, _without_placeholders(boxes))


def frame_names(reference: Contents, candidate: Contents) -> tuple[Array, Array]:
    """Both sides' frames, under names that are equal where they mean the same frame."""
    frames = [short_names(reference.frames, None)]
    frames.append(short_names(candidate.frames, np.sort(frames[0])))
    if reference.first_frame is not None and candidate.first_frame is not None:
        frames[1] = frames[1] + reference.first_frame - candidate.first_frame
    sequences = [side.sequences for side in (reference, candidate)]
    # Two files of one sequence each are of the same one, whatever their names.
    if any(names is None for names in sequences):
        is_one = all(names is None or len(set(names.tolist())) == 1 for names in sequences)
        sequences = [None, None] if is_one else sequences
    if sequences[0] is None or sequences[1] is None:
        keys = [[str(name).lstrip("0") for name in own.tolist()] for own in frames]
    else:
        keys = [_keys(*side) for side in zip(sequences, frames, strict=True)]
    frames = [
        own if within is None else full_names(within, own)
        for within, own in zip(sequences, frames, strict=True)
    ]
    spelt = dict(zip(keys[0], frames[0].tolist(), strict=True))
    if spelt.keys().isdisjoint(keys[1]):
        raise DetbenchError(
            f"the reference ({first_few(frames[0])}) and the candidate ({first_few(frames[1])}) "
            "have no frame in common; they are paired by name"
        )
    others = map(spelt.get, keys[1], frames[1].tolist())
    names = np.array([*frames[0].tolist(), *others])
    return names[: len(keys[0])], names[len(keys[0]) :]


def _keys(sequences: Any, frames: Array) -> list[str]:
    """Each frame's sequence and name, without the leading zeros that a spreadsheet may strip."""
    names = zip(sequences.tolist(), frames.tolist(), strict=True)
    return [f"{sequence.lstrip('0')}/{str(frame).lstrip('0')}" for sequence, frame in names]


def on_shared(
    boxes: Boxes, names: Array, frames: Array, classes: tuple[str, ...], wanted: Flags
) -> Boxes:
    """The wanted boxes on the frames and classes of both sides. `position` is the row each had.

    Within a frame they are sorted by a hash, so that the order of a file decides no tie.
    """
    frame = frames.searchsorted(names)[boxes.frame]
    shared = replace(
        boxes, frames=frames, frame=frame, classes=classes, label=boxes.class_index(classes)
    )
    rows = np.flatnonzero(wanted)
    hashes = shared.take(rows).row_hashes(name for name in _COMPARED if name in boxes)
    rows = rows[np.lexsort((hashes, frame[rows]))]
    shared = shared.take(rows).with_columns(position=rows)
    return drives.with_scenes(shared) if drives.SEPARATOR in str(frames[0]) else shared
