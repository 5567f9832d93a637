"""The lines that the official parsers refuse, drop or misread.

This works from the text as written, because detbench's own readers forgive what those do not.
"""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from detbench.base import limits
from detbench.base.errors import count

# A line's number, and what is wrong with it.
Fault = tuple[int, str]

_BYTE_ORDER_MARK = "\ufeff"
# C's whitespace, which unlike Python's has no no-break space.
_DEVKIT_FIELD = re.compile(r"[^ \t\v\f]+")
_DEVKIT_FIELDS = 16
_TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person", "Cyclist", "Tram", "Misc", "DontCare")
_TYPE_BY_SPELLING = {name.lower(): name for name in _TYPES} | {"car_2": "Car"}
# TrackEval allocates 8 bytes for every id up to the largest.
_LARGEST_ID = 1_000_000_000


class _TrackFormat(NamedTuple):
    least_fields: int
    wanted_fields: str
    first_frame: int
    box: range
    type_field: int | None = None


_MOT = _TrackFormat(7, "TrackEval needs 7, the last being the confidence", 1, range(2, 6))
_KITTI_TRACKING = _TrackFormat(17, "KITTI's format has 17 and a score", 0, range(6, 10), 2)


class _BadRowError(Exception):
    """Holds the cause."""


def line_faults(benchmark: str, text: str, frames: int | None = None) -> Iterator[Fault]:
    """The faults of one result file. `frames` is the length of its sequence, if known."""
    if text.startswith(_BYTE_ORDER_MARK):
        yield 1, "starts with a byte-order mark, which is read as part of the first field"
    lines = re.split(r"\r\n?|\n", text.removeprefix(_BYTE_ORDER_MARK))
    if not lines[-1]:
        lines.pop()
    if benchmark == "kitti":
        yield from _devkit_faults(lines)
    else:
        yield from _trackeval_faults(lines, _MOT if benchmark == "mot" else _KITTI_TRACKING, frames)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _has_no_number(line: str) -> bool:
    return all(_number(word) is None for word in re.split(r'[\s,;"|]+', line))


def _bad_field(index: int, text: str, wanted: str) -> str:
    return f"field {index + 1} is {text[:40]!r}, not {wanted}"


def _devkit_faults(lines: list[str]) -> Iterator[Fault]:
    """The devkit scans for a word and 15 numbers, and silently passes over everything else."""
    for place, line in enumerate(lines, 1):
        # Passing over a header or a blank line loses nothing.
        if (cause := _devkit_cause(line)) and not _has_no_number(line):
            yield place, cause


def _devkit_cause(line: str) -> str | None:
    if "," in line or ";" in line:
        return "has commas or semicolons, so the devkit drops it; use spaces and decimal points"
    fields = _DEVKIT_FIELD.findall(line)
    if len(fields) < _DEVKIT_FIELDS:
        return f"has {count(len(fields), 'field')} and no score (field 16), so the devkit drops it"
    if len(fields) > _DEVKIT_FIELDS:
        return (
            f"has {len(fields)} fields, but the devkit takes the first 16 by position; remove what "
            "is extra, such as a track id after the type or a space within it"
        )
    if '"' in fields[0]:
        return "the type is in quotes, which the devkit reads as part of its name"
    for index, field in enumerate(fields[1:], 1):
        value = _number(field) if field.isascii() and "_" not in field else None
        if value is None or not math.isfinite(value):
            return _bad_field(index, field, "a finite number")
    return None


def _trackeval_faults(lines: list[str], form: _TrackFormat, frames: int | None) -> Iterator[Fault]:
    sequence = _Sequence(form, frames)
    for place, line in enumerate(lines, 1):
        try:
            sequence.add(place, line)
        except (_BadRowError, csv.Error) as error:
            if not line.strip():
                yield place, "is blank, and TrackEval refuses blank lines, even at the end"
            elif _has_no_number(line):
                yield place, "is a header or other text, which TrackEval refuses"
            else:
                yield place, str(error)
    if sequence.dropped and not sequence.ids:
        yield sequence.dropped[0], "every id is negative, so TrackEval reads the file as empty"


class _Sequence:
    """What TrackEval would have read of one file so far."""

    def __init__(self, form: _TrackFormat, frames: int | None) -> None:
        self.form, self.frames = form, frames
        self.dialect: Any = None  # a reader's own, which is far faster to reuse than a class
        self.widths: dict[int, int] = {}  # by frame
        self.ids: dict[tuple[int, int, str], int] = {}  # the line of each frame, id and type
        self.dropped: list[int] = []

    def add(self, place: int, line: str) -> None:
        fields = self._fields(line)
        numbers = self._numbers(fields)
        frame, track = int(numbers[0]), int(numbers[1])
        if track < 0 and self.form is _KITTI_TRACKING:
            self.dropped.append(place)
            return
        self._check_frame(frame)
        if track < 0:
            raise _BadRowError(
                f"id {track} is negative; TrackEval stops, or merges it with another track"
            )
        if track > _LARGEST_ID:
            raise _BadRowError(f"the id is above {_LARGEST_ID:,}, which fills TrackEval's memory")
        first = self.ids.setdefault((frame, track, self._class(fields, numbers)), place)
        if first != place:
            raise _BadRowError(f"id {track} is in frame {frame} twice, first on line {first}")
        if (width := self.widths.setdefault(frame, len(fields))) != len(fields):
            raise _BadRowError(f"has {len(fields)} fields, but its frame's first row has {width}")

    def _fields(self, line: str) -> list[str]:
        if len(line) > limits.LINE_BYTES:
            raise _BadRowError(f"longer than the limit of {limits.LINE_BYTES:,} bytes")
        if self.dialect is None:
            # A header is reported itself, and must not spoil the guess for the rows below it.
            if _has_no_number(line):
                raise _BadRowError
            try:
                guess = csv.Sniffer().sniff(line + "\n")
                self.dialect = csv.reader([], guess, skipinitialspace=True).dialect
            except (csv.Error, ValueError) as error:
                raise _BadRowError("TrackEval cannot tell the separator from it") from error
        fields = next(csv.reader([line], self.dialect))
        if fields and not fields[-1]:
            fields.pop()
        if len(fields) == 1:
            raise _BadRowError(
                f"lacks the separator {self.dialect.delimiter!r}, which TrackEval takes from the "
                "first row"
            )
        if len(fields) < self.form.least_fields:
            raise _BadRowError(f"has {count(len(fields), 'field')}, but {self.form.wanted_fields}")
        return fields

    def _numbers(self, fields: list[str]) -> list[float]:
        numbers = []
        for index, field in enumerate(fields):
            value = 0.0 if index == self.form.type_field else _number(field)
            if value is None:
                raise _BadRowError(_bad_field(index, field, "a number"))
            if not math.isfinite(value) and (index < 2 or index in self.form.box):
                raise _BadRowError(_bad_field(index, field, "a finite number"))
            numbers.append(value)
        return numbers

    def _check_frame(self, frame: int) -> None:
        first = self.form.first_frame
        if frame < first:
            raise _BadRowError(f"frame {frame:g}, but frames count from {first}")
        if self.frames is not None and frame >= first + self.frames:
            last = first + self.frames - 1
            raise _BadRowError(f"the frame is past the sequence's last, which is {last}")

    def _class(self, fields: list[str], numbers: list[float]) -> str:
        """The name within which ids must differ."""
        if self.form.type_field is None:
            if len(numbers) > 7 and numbers[7] >= 2:
                raise _BadRowError(
                    "column 8 is 2 or more, which TrackEval refuses as a class other than "
                    "pedestrian; write 1 or -1"
                )
            return ""
        name = fields[self.form.type_field]
        if name.lower() not in _TYPE_BY_SPELLING:
            known = ", ".join(_TYPES)
            raise _BadRowError(f"TrackEval refuses the type {name[:40]!r}; it knows {known}")
        return _TYPE_BY_SPELLING[name.lower()]
