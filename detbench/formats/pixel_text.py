"""Plain text files of image boxes: VOC's results by class, boxes by image, and tracks by frame."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from detbench.base.arrays import Array
from detbench.base.errors import DetbenchError, first_few
from detbench.data.boxes import Boxes, is_whole, locate_typed
from detbench.data.layout import LARGEST_FRACTION
from detbench.formats.delimited import RowFormat, Rows, fields_of, is_number, parse
from detbench.formats.folders import Member
from detbench.formats.kitti import numbered_frames
from detbench.formats.recognise import NO_CONFIDENCE, is_companion
from detbench.formats.source import LoadedBoxes, score_elsewhere

CLASS_FILE = re.compile(r"^((comp\d+.*?_)?det_[^_]+|[Tt]ask2)_")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LABELS = RowFormat(
    "pixel label",
    ("class", *_CORNERS, "difficult"),
    5,
    6,
    text_field=0,
    usual=(5, 6),
    words={"difficult": "1"},
)
_NAME = re.compile(r"(.+)_(\d{1,9})")
_ROWS = RowFormat("YOLO track", ("class", "cx", "cy", "w", "h", "id or score", "id"), 5, 7, 0)


def _hint(fields: list[str]) -> str:
    if len(fields) >= 15:
        return "This looks like a row of KITTI's"
    if len(fields) != 5:
        return ""
    if all(is_number(text) and abs(float(text)) <= LARGEST_FRACTION for text in fields[1:]):
        return NO_CONFIDENCE
    return "A result needs a score; are these the labels?"


_RESULTS = RowFormat("VOC result", ("name", "score", *_CORNERS), 6, 6, 0, usual=(6,), hint=_hint)


def holds_fractions(files: Mapping[str, Member]) -> bool:
    """Whether most of the first rows give their box as fractions of the image, as YOLO does.

    The reader of either kind refuses rows of the other, so a wrong guess gives no score.
    """
    lines = (line for member in files.values() for line in member.text().splitlines())
    rows = (fields_of(line.replace(",", ".") if ";" in line else line)[1:] for line in lines)
    boxes = ([abs(float(text)) for text in row if is_number(text)][:4] for row in rows)
    largest = [max(box) for box in islice((box for box in boxes if len(box) == 4), 50)]
    return not largest or bool(np.median(largest) <= LARGEST_FRACTION)


def read_labels(files: Mapping[str, Member], where: str) -> LoadedBoxes:
    """Rows of `class left top right bottom`, and then the word `difficult` or a flag if need be."""
    rows = parse(list(files.values()), _LABELS)
    difficult = np.nan_to_num(rows.numbers[5])
    cause = "field 6 is neither `difficult`, 0 nor 1; are these results, with a score?"
    rows.reject((difficult != 0) & (difficult != 1), cause)
    box = rows.block(1, 2, 3, 4)
    in_fractions = (box.min(axis=1) > 0) & (box.min(axis=1) < 1) & (box.max(axis=1) <= 1)
    rows.reject(in_fractions, "is in fractions of the image, unlike the first rows")
    return rows.as_read(rows.by_file(files, {"box2d": box, "difficult": difficult}), where)


def _table(rows: Rows, stems: list[str], by_image: bool, score_last: bool) -> Boxes:
    score, *box = (5, 1, 2, 3, 4) if score_last else (1, 2, 3, 4, 5)
    columns = {"score": rows.numbers[score], "box2d": rows.block(*box)}
    if by_image:
        return rows.by_file(stems, columns)
    classes = [CLASS_FILE.sub("", stem) for stem in stems]
    columns["position"] = np.arange(len(rows), dtype=float)
    frames = np.array(rows.names, str)
    boxes = Boxes.build(frames, rows.name, classes, rows.file, rows.line, columns)
    return replace(boxes, lists_empty_frames=False)


def _names_any(images: Array, names: Collection[str]) -> bool:
    return bool((locate_typed(images, np.array(list(names), str)) >= 0).any())


def read_results(
    files: Mapping[str, Member], images: Collection[str], score_last: bool, where: str
) -> LoadedBoxes:
    """Read a file for each image if they are named after images, and else for each class."""
    files = {name: file for name, file in files.items() if not is_companion(file)}
    # Beside the upright boxes of DOTA's task 2 may lie the oriented ones of task 1.
    files = {
        name: file for name, file in files.items() if not name.lower().startswith("task1_")
    } or files
    known = np.array(sorted(images), str)
    by_image = _names_any(known, files)
    rows = parse(list(files.values()), _RESULTS)
    rows.stop_at_problems()
    if len(rows) and images and not by_image and not _names_any(known, rows.names):
        raise DetbenchError(
            f"{where}: neither its files ({first_few(files)}) nor the first fields of their rows "
            f"({first_few(rows.names)}) name an image of the labels ({first_few(known)})"
        )
    table = partial(_table, rows, list(files), by_image)
    other = score_elsewhere({"score_last": True}, partial(table, True))
    return rows.as_read(table(score_last), where, alternatives=[] if score_last else [other])


def by_video(
    files: Mapping[str, Member], sequences: Collection[str]
) -> dict[str, dict[int, Member]]:
    """Each video's files by frame; empty if these are not such files."""
    names = [_NAME.fullmatch(stem) for stem in files]
    if not all(names) or not files.keys().isdisjoint(sequences) or not holds_fractions(files):
        return {}
    videos: dict[str, dict[int, Member]] = {}
    for name, member in zip(filter(None, names), files.values(), strict=True):
        videos.setdefault(name[1], {})[int(name[2])] = member
    return videos


def read_video(files: Mapping[int, Member], where: str) -> LoadedBoxes:
    rows = parse(list(files.values()), _ROWS)
    ids = np.where(rows.field_count == 7, rows.numbers[6], rows.numbers[5])
    untracked = ~is_whole(np.nan_to_num(ids, nan=0.5))
    cause = "has no track id as its last field; these are detections, so run `yolo track`"
    rows.reject(untracked, cause)
    box = rows.block(1, 2, 3, 4)
    in_pixels = np.abs(box).max(axis=1) > LARGEST_FRACTION
    rows.reject(in_pixels, "YOLO boxes are fractions, not pixels")
    rows.stop_at_problems()
    columns = {"id": ids.astype(np.int64), "box2d": box}
    columns |= {"score": rows.numbers[5]} if (rows.field_count == 7).all() else {}
    frame = np.array(list(files))[rows.file]
    return rows.as_read(numbered_frames(frame, rows.names, rows.name, rows.line, columns), where)
