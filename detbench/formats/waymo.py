"""Waymo's `Objects` and `Submission` messages, as columns. Only the fields that score are read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Bytes, Columns, IntTable
from detbench.base.errors import DetbenchError
from detbench.base.parallel import stop_if_abandoned
from detbench.data.boxes import stable_order
from detbench.data.drives import first_rows
from detbench.formats.folders import Member
from detbench.formats.recognise import looks_like
from detbench.kernels import protobuf
from detbench.kernels.protobuf import DELIMITED, EIGHT_BYTES, FIELDS, FOUR_BYTES, PAUSED, VARINT

CAMERAS = ("UNKNOWN", "FRONT", "FRONT_LEFT", "FRONT_RIGHT", "SIDE_LEFT", "SIDE_RIGHT")
_PIECE, _ROWS_PER_SCAN, _LONGEST_FIELD = 1 << 20, 1 << 13, 1 << 22
_FILE, _OBJECT, _LABEL, _BOX, _UNREAD_BOX = range(5)
# The slots of a scanned row. A text has two; a box has x, y, z, length, width, height, heading.
_SCORE, _ZONE, _TIME, _CAMERA, _TYPE, _LEVEL, _POINTS, _HAS_BOX, _ENTERED = range(9)
_CONTEXT, _TEXT, _NUMBERS, _SLOTS = 9, 11, 13, 20
_NO_SCORE = -1
# The wire types of the fields of a Submission. Its field 2 is skipped as a no-label zone is.
_SUBMISSION = dict.fromkeys((1, 9, 10, 12), (VARINT,)) | {14: (VARINT, DELIMITED)}
_SUBMISSION |= dict.fromkeys((3, 4, 5, 6, 11, 13, 16), (DELIMITED,)) | {15: (FOUR_BYTES,)}
_FIXED = {FOUR_BYTES: 4, EIGHT_BYTES: 8}
_WIRES = (VARINT, DELIMITED, *_FIXED)
_TASK, _RESULTS, _IMAGE_TASKS = 1, 11, (1, 3)


class Wanted(NamedTuple):
    """The fields to read.

    Tracks have ids, their own level and no camera; camera-only labels their own box and count.
    """

    tracks: bool = False
    camera_labels: bool = False


class Objects(NamedTuple):
    """The rows of some files, sorted stably by frame.

    frames: the context name, timestamp and camera that each value of the column `frame` means.
    columns: frame, row (from 1), type, box3d, level, points, zone and score, which is NaN where
        it is absent; and id or camera, where wanted.
    """

    frames: list[tuple[str, int, int]]
    columns: Columns

    @classmethod
    def of(cls, frames: Iterable[tuple[str, int, int]], parts: list[Columns]) -> Objects:
        """Sort the parts. They go straight to their places and are emptied, which spares a copy."""
        keys = list(frames)
        by_key = sorted(range(len(keys)), key=keys.__getitem__)
        frame = np.argsort(by_key)[np.concatenate([part.pop("frame") for part in parts])]
        order, place = stable_order(frame, len(keys)), np.empty(len(frame), np.int64)
        place[order] = np.arange(len(frame))
        columns = {n: np.empty((len(frame), *v.shape[1:]), v.dtype) for n, v in parts[0].items()}
        for part in parts:
            places, place = np.split(place, [len(part["type"])])
            is_run = len(places) and (np.diff(places) == 1).all()
            rows = slice(places[0], places[-1] + 1) if is_run else places
            for name, values in columns.items():
                values[rows] = part.pop(name)
        columns |= {"frame": frame[order], "row": order + 1}
        return cls([keys[index] for index in by_key], columns)


def _schema(wanted: Wanted) -> IntTable:
    box = {n: (EIGHT_BYTES, _NUMBERS + slot, 0) for slot, n in enumerate((1, 2, 3, 5, 4, 6, 7))}
    label = {3: (VARINT, _TYPE, 4), 6 if wanted.tracks else 5: (VARINT, _LEVEL, 2)}
    label |= {4: (DELIMITED, _TEXT, 0)} if wanted.tracks else {}
    if wanted.camera_labels:
        label |= {11: (DELIMITED, _TEXT, 0), 13: (VARINT, _POINTS, 0)}
        label |= {1: (DELIMITED, _HAS_BOX, _UNREAD_BOX), 12: (DELIMITED, _HAS_BOX, _BOX)}
    else:
        label |= {1: (DELIMITED, _HAS_BOX, _BOX), 7: (VARINT, _POINTS, 0)}
    entry = {1: (DELIMITED, _ENTERED, _LABEL), 2: (FOUR_BYTES, _SCORE, 0), 3: (VARINT, _ZONE, 0)}
    entry |= {4: (DELIMITED, _CONTEXT, 0), 5: (VARINT, _TIME, 0)}
    entry |= {} if wanted.tracks else {6: (VARINT, _CAMERA, 5)}
    top = {1: (DELIMITED, _ENTERED, _OBJECT), 2: (DELIMITED, -1, 0)}
    messages = {_FILE: top, _OBJECT: entry, _LABEL: label, _BOX: box}
    schema = np.full((5, FIELDS, 3), -1)
    for message, fields in messages.items():
        schema[message, list(fields)] = list(fields.values())
    return schema.reshape(-1, 3)


def _varint(data: Bytes, start: int) -> tuple[int, int]:
    """A number and its end. Raises IndexError where the data ends within it."""
    value = 0
    for place in range(10):
        value |= (int(data[start + place]) & 127) << 7 * place
        if data[start + place] < 128:
            return value, start + place + 1
    return -1, start


def _refusal(member: Member, fault: str, byte: int) -> DetbenchError:
    kind = looks_like(member) if byte == 0 else None
    what = f"It looks like {kind}" if kind else "It is damaged, or another kind of file"
    return DetbenchError(
        f"{member.where} is not a whole Waymo Objects or Submission message: {fault} at byte "
        f"{byte:,}. {what}"
    )


def _past_other_field(
    member: Member, data: Bytes, start: int, offset: int, is_submission: bool
) -> tuple[int, int]:
    """Step over a field of a Submission, or into its results.

    Gives the next place, which is `start` if more data is needed, and the size of results entered.
    """
    try:
        tag, after = _varint(data, start)
        field, wire = tag >> 3, tag & 7
        is_record = field in (1, 2) and wire == DELIMITED
        # Submissions have gained fields over the years. Elsewhere an unknown one means damage.
        wires = _SUBMISSION.get(field, _WIRES if is_submission and field > 0 else ())
        if not is_record and wire not in wires:
            raise _refusal(member, "an unknown field", offset + start)
        value, after = (_FIXED[wire], after) if wire in _FIXED else _varint(data, after)
    except IndexError:
        return start, 0
    size = 0 if wire == VARINT or field == _RESULTS else value
    # The scan has refused any record that is here in full.
    if value < 0 or size > _LONGEST_FIELD or (is_record and after + size <= len(data)):
        raise _refusal(member, "an impossible length", offset + start)
    if (field, wire) == (_TASK, VARINT) and value in _IMAGE_TASKS:
        raise DetbenchError(f"{member.where} is a submission of image boxes; only 3D is scored")
    return after + size if after + size <= len(data) else start, value * (field == _RESULTS)


def _scans(member: Member, schema: IntTable) -> Iterator[tuple[Bytes, IntTable]]:
    """Tables of rows, each with the bytes that its texts point into."""
    blank, rest = np.zeros(_SLOTS, np.int64), b""
    blank[_SCORE] = _NO_SCORE
    offset = results_end = 0
    for piece in member.pieces(_PIECE):
        stop_if_abandoned()
        data, start = np.frombuffer(rest + piece, np.uint8), 0
        while start < len(data):
            table, stop, status = protobuf.scan_records(data, start, schema, blank, _ROWS_PER_SCAN)
            if status != PAUSED:
                raise _refusal(member, "an object that cannot be read", offset + stop)
            if not table[:, _HAS_BOX].all():
                raise _refusal(member, "an object without a box in the part that starts", offset)
            if len(table):
                yield data, table
            if stop == start:
                stop, entered = _past_other_field(member, data, start, offset, results_end > 0)
                if stop == start:
                    break
                if offset + start < results_end:
                    raise _refusal(member, "a field that is no object", offset + start)
                results_end = offset + stop + entered
            start = stop
        rest, offset = data[start:].tobytes(), offset + start
    if rest or offset < results_end:
        raise _refusal(member, "it is cut short", offset)


def _text(data: Bytes, start: int, end: int) -> str:
    return data[start:end].tobytes().decode(errors="backslashreplace")


def _codes(data: Bytes, table: IntTable, slot: int) -> Array:
    return protobuf.text_codes(data, table[:, slot], table[:, slot + 1])


def _cameras(member: Member, data: Bytes, table: IntTable) -> Array:
    """Each label's most visible camera; 0 if it has none, and past the cameras if UNKNOWN."""
    rows, index = first_rows([_codes(data, table, _TEXT)])
    numbers = {name: number or len(CAMERAS) for number, name in enumerate(CAMERAS)} | {"": 0}
    names = [_text(data, *span) for span in table[rows, _TEXT : _TEXT + 2]]
    if unknown := set(names) - numbers.keys():
        raise DetbenchError(f"{member.where}: {min(unknown)[:40]!r} is not a camera's name")
    return np.array([numbers[name] for name in names], np.int8)[index]


def read_objects(members: Sequence[Member], wanted: Wanted) -> Objects:
    frames: dict[tuple[str, int, int], int] = {}
    parts: list[Columns] = []
    schema, total = _schema(wanted), 0
    for member in members:
        for data, table in _scans(member, schema):
            if (total := total + len(table)) > limits.OBJECTS_PER_FILE:
                raise DetbenchError(
                    f"{member.where} passes the limit of {limits.OBJECTS_PER_FILE:,} objects"
                )
            rows, index = first_rows([_codes(data, table, _CONTEXT), *table.T[[_TIME, _CAMERA]]])
            heads = table[rows][:, [_CONTEXT, _CONTEXT + 1, _TIME, _CAMERA]].tolist()
            keys = [(_text(data, start, end), time, camera) for start, end, time, camera in heads]
            codes = [frames.setdefault(key, len(frames)) for key in keys]
            score = table[:, _SCORE].astype(np.uint32).view(np.float32)
            # The bits of "absent" are a NaN too, so one that is written is told by infinity.
            score[np.isnan(score) & (table[:, _SCORE] != _NO_SCORE)] = np.inf
            columns = {
                "frame": np.array(codes, np.int32)[index],
                "type": table[:, _TYPE].astype(np.int8),
                "box3d": table[:, _NUMBERS:].copy().view(np.float64),
                "level": table[:, _LEVEL].astype(np.int8),
                "points": table[:, _POINTS].astype(np.int32),
                "zone": table[:, _ZONE] != 0,
                "score": score,
            }
            columns |= {"id": _codes(data, table, _TEXT)} if wanted.tracks else {}
            columns |= {"camera": _cameras(member, data, table)} if wanted.camera_labels else {}
            parts.append(columns)
    if not total:
        raise DetbenchError(f"{members[0].where} holds no objects")
    return Objects.of(frames, parts)
