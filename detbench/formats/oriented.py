"""Oriented boxes as text: the DOTA kit's labels and results, and YOLO-OBB files."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from detbench.base.errors import DetbenchError, first_few
from detbench.data.boxes import Boxes
from detbench.data.layout import LARGEST_FRACTION
from detbench.formats.delimited import RowFormat, is_number, parse
from detbench.formats.folders import Member
from detbench.formats.recognise import NO_CONFIDENCE, holds_rows, is_companion
from detbench.formats.source import LoadedBoxes, stem_of

_CORNERS = tuple(f"{axis}{corner}" for corner in "1234" for axis in "xy")
_HEADING = re.compile(rb"(?i)\A(?:[^\w\r\n]*(?:imagesource|gsd|acquisition dates?):[^\r\n]*\s*)+")
_TASK = re.compile(r"(?i)^task1_")
_AS_YOLO = "For YOLO-OBB files, pass --format yolo-obb"
_UPRIGHT = "This looks like an upright box, as in DOTA's task 2"


def _label_hint(fields: list[str]) -> str:
    if len(fields) == 10 and not is_number(fields[0]) and is_number(fields[8]):
        return "This looks like a result; the labels come first"
    return _UPRIGHT if len(fields) in (5, 6) else ""


def _result_hint(fields: list[str]) -> str:
    hints = {
        6: _UPRIGHT,
        7: "A box by centre, size and angle must be written as its four corners",
        9: "A result needs its image's name and a score",
    }
    return hints.get(len(fields), "")


def _yolo_hint(fields: list[str]) -> str:
    if _HEADING.match(" ".join(fields).encode()) or not all(map(is_number, fields[8:9])):
        return "This looks like the DOTA kit's format: pass --format dota"
    if len(fields) == 9:
        return NO_CONFIDENCE
    return "This looks like an upright YOLO box" if len(fields) in (5, 6) else ""


_LABELS = RowFormat(
    "DOTA label", (*_CORNERS, "class", "difficult"), 9, 10, 8, usual=(9, 10), hint=_label_hint
)
_RESULTS = RowFormat("DOTA result", ("image", "score", *_CORNERS), 10, 10, 0, hint=_result_hint)
_YOLO_LABELS = RowFormat("YOLO-OBB label", ("class", *_CORNERS), 9, 9, 0, usual=(9,))
_YOLO_RESULTS = RowFormat("YOLO-OBB result", ("class", *_CORNERS, "score"), 10, 11, 0, usual=(10,))


def _without_heading(member: Member) -> Member:
    """The file with the kit's heading blanked. Its lines stay, so that line numbers hold."""

    def blank(heading: re.Match[bytes]) -> bytes:
        return re.sub(rb"[^\r\n]+", b"", heading[0])

    return member._replace(unpack=lambda: _HEADING.sub(blank, member.read()))


def read_labels(files: Mapping[str, Member], where: str) -> LoadedBoxes:
    """Read a file for each image, of `x1 y1 ... x4 y4 class difficult`."""
    files = {name: file for name, file in files.items() if not is_companion(file)}
    rows = parse([_without_heading(member) for member in files.values()], _LABELS)
    is_fraction = np.array([is_number(name) and "." in name for name in rows.names], bool)
    quad = rows.block(*range(8))
    rows.reject(
        is_fraction[rows.name] & (np.abs(quad[:, 1:]) <= LARGEST_FRACTION).all(axis=1),
        lambda row: f"field 9 (class) is {rows.names[rows.name[row]]}. {_AS_YOLO}",
    )
    columns = {"quad": quad, "difficult": np.nan_to_num(rows.numbers[9])}
    return rows.as_read(rows.by_file(files, columns), where)


def read_results(files: Mapping[str, Member], images: Collection[str], where: str) -> LoadedBoxes:
    """Read a file for each class, of `image score x1 y1 ... x4 y4`."""
    if any(map(_TASK.match, files)):
        # Beside them may lie a read-me, and the upright boxes of task 2.
        files = {s: f for s, f in files.items() if _TASK.match(s) or holds_rows(f, least=9)}
    classes = [_TASK.sub("", stem) for stem in files]
    if twice := [name for name, uses in Counter(map(str.casefold, classes)).items() if uses > 1]:
        raise DetbenchError(f"{where} has two files for the class {twice[0]}; remove one")
    if by_image := sorted(files.keys() & set(images)):
        raise DetbenchError(
            f"{where} has files named after images ({first_few(by_image)}), but the kit's results "
            f"are a file for each class, Task1_<class>.txt. {_AS_YOLO}, with labels in that format"
        )
    rows = parse(list(files.values()), _RESULTS)
    frames, frame = np.unique(np.array(list(map(stem_of, rows.names)), str), return_inverse=True)
    columns = {"quad": rows.block(*range(2, 10)), "score": rows.numbers[1]}
    columns["position"] = np.arange(len(rows), dtype=float)
    boxes = Boxes.build(frames, frame[rows.name], classes, rows.file, rows.line, columns)
    return rows.as_read(replace(boxes, lists_empty_frames=False), where)


def read_yolo(files: Mapping[str, Member], is_result: bool, where: str) -> LoadedBoxes:
    """Read a file for each image, of `class x1 y1 ... x4 y4` in fractions, and any score."""
    files = {name: file for name, file in files.items() if not is_companion(file)}
    form = replace(_YOLO_RESULTS if is_result else _YOLO_LABELS, hint=_yolo_hint)
    rows = parse(list(files.values()), form)
    columns = {"quad": rows.block(*range(1, 9))}
    rows.reject(
        np.median(np.abs(columns["quad"]), axis=1) > LARGEST_FRACTION,
        "YOLO-OBB corners are fractions of the image, not pixels",
    )
    if is_result:
        columns["score"] = rows.numbers[9]
    # No file means no box.
    return rows.as_read(replace(rows.by_file(files, columns), lists_empty_frames=False), where)
