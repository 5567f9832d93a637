"""KITTI's text rows, one file per frame or per sequence, and OpenPCDet's LiDAR variant."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from detbench.base.arrays import Array, Columns, dense_codes
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.data.boxes import Boxes
from detbench.formats.delimited import RowFormat, Rows, is_number, parse, read_names
from detbench.formats.folders import Member, one_file

LABEL_FOLDERS = ("label_2", "label_02", "labels", "label")
RESULT_FOLDERS = ("data", "submit")
_AB3DMOT_HINT = "This looks like AB3DMOT's input detections, which are not in KITTI's order"
_MOT_HINT = "This looks like a MOTChallenge row"
_DEEPSTREAM_HINT = "field 2 looks like a track id, as DeepStream's tracker writes it"
_FIELDS = (
    "type",
    "truncation",
    "occlusion",
    "alpha",
    "x1",
    "y1",
    "x2",
    "y2",
    "h",
    "w",
    "l",
    "x",
    "y",
    "z",
    "rotation_y",
    "score",
)


def _object_hint(fields: list[str]) -> str:
    numbers = [is_number(text) for text in fields]
    if len(fields) > 20 and not all(numbers[14:17]):
        return "Several rows run together in one line; write a line end after each"
    if numbers[:3] == [True, True, False]:
        return "This looks like KITTI tracking (frame and id first)"
    if len(fields) == 15 and all(numbers):
        return _AB3DMOT_HINT
    if numbers[:8] == [True] * 7 + [False]:
        return "This looks like OpenPCDet's LiDAR format"
    if numbers[:2] == [False, False] and len(fields) > 15:
        return "If the class name holds a space, put it in double quotes"
    return ""


def _tracking_hint(fields: list[str]) -> str:
    if len(fields) in (15, 16) and not is_number(fields[0]):
        return "This looks like a KITTI object row"
    if 6 <= len(fields) <= 10 and all(map(is_number, fields)):
        return _MOT_HINT
    return ""


_OBJECT = RowFormat("KITTI object", _FIELDS, 15, 17, text_field=0, hint=_object_hint)
_LIDAR_FIELDS = ("x", "y", "z", "dx", "dy", "dz", "heading", "name", "score")
_OPENPCDET = RowFormat("OpenPCDet", _LIDAR_FIELDS, 8, 9, text_field=7)
_TRACKED = RowFormat("DeepStream", ("type", "id", *_FIELDS[1:]), 17, 17, 0, usual=(17,))
_TRACKING = RowFormat(
    "KITTI tracking", ("frame", "id", *_FIELDS), 10, 19, 2, whole=(0, 1), hint=_tracking_hint
)
_LABELS = replace(_OBJECT, usual=(15,), unused=(15,))
# By text format, the rows of labels and of results. No score uses a result's truncation.
OBJECT_ROWS = {
    "kitti": (_LABELS, replace(_OBJECT, usual=(16,), unused=(1, 2))),
    "openpcdet": (replace(_OPENPCDET, usual=(8,), unused=(8,)), replace(_OPENPCDET, usual=(9,))),
    "deepstream": (_LABELS, replace(_TRACKED, unused=(1, 2, 3))),
}
TRACK_ROWS = (
    replace(_TRACKING, usual=(17,), unused=(17,)),
    replace(_TRACKING, usual=(18,), unused=(3, 4)),
)


def _kitti_columns(rows: Rows, first: int, is_result: bool, is_3d: bool = True) -> Columns:
    """The columns of a KITTI row whose type is field `first`."""
    columns = {"alpha": rows.column(first + 3), "box2d": rows.block(*range(first + 4, first + 8))}
    if is_3d:
        columns["box3d"] = rows.block(*(first + index for index in (11, 12, 13, 8, 9, 10, 14)))
    if not is_result:
        columns |= {"truncation": rows.column(first + 1), "occlusion": rows.column(first + 2)}
    return columns


def _scores(rows: Rows, index: int) -> Columns:
    """The score column. Either every row has one, or none."""
    absent = rows.field_count <= index
    if len(rows) and absent.all():
        return {}
    rows.reject(absent, "has no score, unlike other rows; is it cut short?")
    return {"score": rows.column(index)}


def parse_objects(
    files: Mapping[str, Member], is_result: bool, text_format: str = "kitti"
) -> tuple[Boxes, Rows]:
    """Parse a file for each frame. The boxes are as written, and sound if there are no problems."""
    form = OBJECT_ROWS[text_format][is_result]
    rows = parse(list(files.values()), form)
    if text_format == "openpcdet":
        columns = {"box3d": rows.block(*range(7))}
    elif "id" in form.fields:
        columns = _kitti_columns(rows, 1, is_result)
    else:
        columns = _kitti_columns(rows, 0, is_result)
        _reject_shifted(rows)
        if _has_track_ids(rows):
            rows.reject(np.arange(len(rows)) == 0, f"has 17 fields, and {_DEEPSTREAM_HINT}")
        rows.note_spare_fields(16)
    if is_result:
        columns |= _scores(rows, len(form.fields) - 1)
    return rows.by_file(files, columns), rows


def has_scores(rows: Rows, form: RowFormat) -> bool:
    """Whether every row of some labels has the last field too, which is a result's score."""
    scores = rows.numbers[len(form.fields) - 1]
    return len(rows) > 0 and not np.isnan(scores).any() and bool(np.ptp(scores))


def other_format(files: Mapping[str, Member], is_result: bool, text_format: str) -> str | None:
    """The format that files fit, which are not in this one."""
    for name in (name for name in OBJECT_ROWS if name != text_format):
        rows = parse_objects(files, is_result, name)[1]
        if not rows.problems and (name != "deepstream" or (is_result and _has_track_ids(rows))):
            return name
    return None


def _reject_shifted(rows: Rows) -> None:
    """Refuse rows whose type is a number not for a numbered class, but for another layout."""
    numbered = np.array([is_number(name) for name in rows.names], bool)[rows.name]
    # In AB3DMOT's detections the third field is x1, which is no occlusion level.
    occlusion = rows.numbers[2]
    shifted = numbered & ((occlusion > 4) | (occlusion != np.trunc(occlusion)))
    cause = f"the type is a number and so is every other field. {_AB3DMOT_HINT}"
    rows.reject(shifted, cause)


def _has_track_ids(rows: Rows) -> bool:
    """Whether an id follows the type, so that alpha stands where x1 belongs, and then the box."""
    if not len(rows) or (rows.field_count != 17).any():
        return False
    track, alpha, x1, y1, x2, y2 = (rows.numbers[index] for index in (1, 4, 5, 6, 7, 8))
    return bool(((track % 1 == 0) & (np.abs(alpha) <= 10) & (x1 <= x2) & (y1 <= y2)).all())


def _reject_mot_rows(rows: Rows) -> None:
    """Refuse MOTChallenge's ten fields: a left edge for the type, and no box at the end."""
    x1, y1, x2, y2 = (rows.numbers[index] for index in range(6, 10))
    if all(map(is_number, rows.names)) and ((x2 <= x1) | (y2 <= y1)).all():
        rows.reject(np.arange(len(rows)) == 0, f"has no type and no image box. {_MOT_HINT}")


def parse_tracks(member: Member, is_result: bool) -> tuple[Boxes, Rows]:
    """Parse one sequence. Rows of ten fields have an image box only."""
    rows = parse([member], TRACK_ROWS[is_result])
    # Some trackers add a field after the score, which is harmless while the score looks like one.
    if ((rows.numbers[17] < 0) | (rows.numbers[17] > 1)).any():
        rows.note_spare_fields(18)
    is_3d = not len(rows) or rows.field_count.max() > 10
    if is_3d:
        rule = "a KITTI tracking row has 17 or 18"
        rows.reject(
            rows.field_count < 17, lambda row: f"has {rows.field_count[row]} fields, but {rule}"
        )
    else:
        _reject_mot_rows(rows)
    columns = _kitti_columns(rows, 2, is_result, is_3d) | {"id": rows.numbers[1].astype(np.int64)}
    if is_result:
        columns |= _scores(rows, 17)
    return numbered_frames(rows.numbers[0], rows.names, rows.name, rows.line, columns), rows


def numbered_frames(
    frame: Array, classes: list[str], label: Array, row: Array, columns: Columns
) -> Boxes:
    """A sequence's table. It lists only the frames in use, however high they are numbered."""
    frames, index = dense_codes(frame.astype(np.int64))
    boxes = Boxes.build(frames, index, classes, label, row, columns)
    return replace(boxes, lists_empty_frames=False)


def read_split(path: PathLike) -> list[str]:
    """Frame names, one a line. Words above a list of numbers are a heading."""
    lines = [line.strip(' \t,;"') for line in one_file(path).text().splitlines()]
    names = [line.removesuffix(".txt") for line in lines if line]
    body = list(dropwhile(lambda name: not any(map(str.isdigit, name)), names))
    return body if body and all(map(str.isdigit, body)) else names


def read_seqmap(member: Member) -> dict[str, int]:
    """Each sequence's number of frames, from lines of `name empty first count`."""
    lengths = {}
    for place, fields in enumerate(read_names(member)):
        if place == 0 and not any(map(is_number, fields)):
            continue
        if len(fields) != 4 or not is_number(fields[3]) or not 0 <= float(fields[3]) < 1e12:
            line = " ".join(fields)[:60]
            raise DetbenchError(f"{member.where}: expected `name empty 0 frames`, not {line!r}")
        lengths[fields[0]] = int(float(fields[3]))
    return lengths
