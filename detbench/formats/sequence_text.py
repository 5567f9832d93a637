"""A tracker's input detections, and MOTChallenge's labels as other rules read them."""

import posixpath
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from detbench.data.layout import CAMERA, BoxFormat, renamed
from detbench.formats import mot
from detbench.formats.column_names import Request
from detbench.formats.contents import ANY_CLASS, Contents
from detbench.formats.delimited import RowFormat, parse
from detbench.formats.folders import Folder, Member
from detbench.formats.kitti import RESULT_FOLDERS, numbered_frames
from detbench.formats.recognise import is_companion, text_files
from detbench.formats.source import Files, LoadedBoxes, of_sequences

_AB3DMOT_FIELDS = "frame class x1 y1 x2 y2 score h w l x y z rotation_y alpha"
_AB3DMOT = RowFormat("AB3DMOT detection", tuple(_AB3DMOT_FIELDS.split()), 15, 15, whole=(0, 1))
_AB3DMOT_CLASSES = {1: "Pedestrian", 2: "Car", 3: "Cyclist"}


def _contents(
    folder: Folder, read: Callable[[Member], LoadedBoxes], first_frame: int, box_format: BoxFormat
) -> Contents:
    """A file for each sequence, or MOTChallenge's <sequence>/det/det.txt."""
    in_tree = (m for m in folder.ending("/det.txt") if m.name.endswith("/det/det.txt"))
    files = {posixpath.basename(m.name.removesuffix("/det/det.txt")): m for m in in_tree}
    files = files or text_files(folder, RESULT_FOLDERS)
    readers = {name: partial(read, m) for name, m in files.items() if not is_companion(m)}
    source = of_sequences(readers, Files(is_bare=folder.is_one_file), box_format)
    return Contents.of_sequences(source, first_frame)


def mot_results(folder: Folder, request: Request) -> Contents:
    """MOTChallenge's results, or its detections, whose id is -1."""
    contents = _contents(folder, mot.read_scored, 1, "xywh")
    return contents.with_classes(renamed(contents.boxes.classes, {mot.NO_CLASS: ANY_CLASS}))


def _ab3dmot(member: Member) -> LoadedBoxes:
    rows = parse([member], _AB3DMOT)
    mot.reject_high_frames(rows)
    rows.reject(
        ~np.isin(rows.numbers[1], list(_AB3DMOT_CLASSES)),
        "field 2 (class) is none of AB3DMOT's for KITTI: 1 Pedestrian, 2 Car and 3 Cyclist",
    )
    rows.stop_at_problems()
    columns = {"box2d": rows.block(2, 3, 4, 5), "box3d": rows.block(10, 11, 12, 7, 8, 9, 13)}
    columns |= {"score": rows.column(6), "alpha": rows.column(14)}
    classes = list(_AB3DMOT_CLASSES.values())
    boxes = numbered_frames(rows.numbers[0], classes, rows.numbers[1] - 1, rows.line, columns)
    return rows.as_read(boxes, member.where)


def ab3dmot_detections(folder: Folder, request: Request) -> Contents:
    """The detections that AB3DMOT tracks, a file for each sequence."""
    contents = _contents(folder, _ab3dmot, 0, "xyxy")
    return replace(contents, origin=contents.origin.changed(implied=CAMERA))


def as_pedestrians(labels: Contents) -> Contents:
    """MOTChallenge's labels for other rules. Distractors become pedestrians that are flagged 0.

    Labels that score further classes have numbers of their own, and stay as they are.
    """
    boxes = labels.boxes
    is_scored = np.trunc(boxes["flag"]) != 0
    if not boxes.is_class(["1", mot.NO_CLASS])[is_scored].all():
        return labels
    is_kept = boxes.is_class(["1", mot.NO_CLASS, *mot.DISTRACTORS])
    names = (
        np.full(len(labels.frames), labels.name) if labels.sequences is None else labels.sequences
    )
    is_kept |= boxes.is_class(["6"]) & (np.char.find(names, "MOT20") >= 0)[boxes.frame]
    flagged = labels.with_boxes(boxes.with_columns(flag=is_scored.astype(float)))
    return flagged.without(~is_kept, "flagged 0").with_classes(["pedestrian"] * len(boxes.classes))
