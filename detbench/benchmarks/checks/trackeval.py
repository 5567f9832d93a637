"""The lines of a tracker's file that TrackEval refuses, drops or misreads."""

import csv
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from detbench.base import limits
from detbench.base.errors import pluralise
from detbench.benchmarks.checks.text import Fault, as_number, bad_field, has_no_number

# TrackEval allocates 8 bytes for every id up to the largest.
_LARGEST_ID = 1_000_000_000


class TrackFormat(NamedTuple):
    """One benchmark's rows, as TrackEval reads them.

    wanted_fields: the end of a message on a row with fewer than `least_fields`.
    class_of(fields): the class within which ids must differ. It may raise `BadRowError`.
    type_field: the one field that is text, if any.
    drops_negative_ids: whether it passes over such rows, and does not stop at them.
    """

    least_fields: int
    wanted_fields: str
    first_frame: int
    box: range
    class_of: Callable[[list[str]], str]
    type_field: int | None = None
    drops_negative_ids: bool = False


class BadRowError(Exception):
    """A row that TrackEval refuses, with the cause."""


def line_faults(form: TrackFormat, lines: list[str], frames: int | None) -> Iterator[Fault]:
    """The faults in one sequence's file. `frames` is the sequence's length, if it is known."""
    sequence = _Sequence(form, frames)
    for line_number, line in enumerate(lines, 1):
        try:
            sequence.add(line_number, line)
        except (BadRowError, csv.Error) as error:
            if not line.strip():
                yield line_number, "is blank, and TrackEval refuses blank lines, even at the end"
            elif has_no_number(line):
                yield line_number, "is a header or other text, which TrackEval refuses"
            else:
                yield line_number, str(error)
    if sequence.dropped and not sequence.ids:
        yield sequence.dropped[0], "every id is negative, so TrackEval reads the file as empty"


class _Sequence:
    """The rows of one file that TrackEval would have read so far."""

    def __init__(self, form: TrackFormat, frames: int | None) -> None:
        self.form, self.frames = form, frames
        self.dialect: Any = None  # a reader's own, which is far faster to reuse than a class
        self.widths: dict[int, int] = {}  # by frame
        self.ids: dict[tuple[int, int, str], int] = {}  # the line of each frame, id and type
        self.dropped: list[int] = []

    def add(self, line_number: int, line: str) -> None:
        fields = self._fields(line)
        numbers = self._numbers(fields)
        frame, track = int(numbers[0]), int(numbers[1])
        if track < 0 and self.form.drops_negative_ids:
            self.dropped.append(line_number)
            return
        self._check_frame(frame)
        if track < 0:
            raise BadRowError(
                f"id {track} is negative; TrackEval stops, or merges it with another track"
            )
        if track > _LARGEST_ID:
            raise BadRowError(f"the id is above {_LARGEST_ID:,}, which fills TrackEval's memory")
        first = self.ids.setdefault((frame, track, self.form.class_of(fields)), line_number)
        if first != line_number:
            raise BadRowError(f"id {track} is in frame {frame} twice, first on line {first}")
        if (width := self.widths.setdefault(frame, len(fields))) != len(fields):
            raise BadRowError(f"has {len(fields)} fields, but its frame's first row has {width}")

    def _fields(self, line: str) -> list[str]:
        if len(line) > limits.LINE_BYTES:
            raise BadRowError(f"longer than the limit of {limits.LINE_BYTES:,} bytes")
        if self.dialect is None:
            # A header is reported itself, and must not spoil the guess for the rows below it.
            if has_no_number(line):
                raise BadRowError
            try:
                guess = csv.Sniffer().sniff(line + "\n")
                self.dialect = csv.reader([], guess, skipinitialspace=True).dialect
            except (csv.Error, ValueError) as error:
                raise BadRowError("TrackEval cannot tell the separator from it") from error
        fields = next(csv.reader([line], self.dialect))
        if fields and not fields[-1]:
            fields.pop()
        if len(fields) == 1:
            raise BadRowError(
                f"lacks the separator {self.dialect.delimiter!r}, which TrackEval takes from the "
                "first row"
            )
        if len(fields) < self.form.least_fields:
            raise BadRowError(
                f"has {pluralise(len(fields), 'field')}, but {self.form.wanted_fields}"
            )
        return fields

    def _numbers(self, fields: list[str]) -> list[float]:
        numbers = []
        for index, field in enumerate(fields):
            value = 0.0 if index == self.form.type_field else as_number(field)
            if value is None:
                raise BadRowError(bad_field(index, field, "a number"))
            if not math.isfinite(value) and (index < 2 or index in self.form.box):
                raise BadRowError(bad_field(index, field, "a finite number"))
            numbers.append(value)
        return numbers

    def _check_frame(self, frame: int) -> None:
        first = self.form.first_frame
        if frame < first:
            raise BadRowError(f"frame {frame:g}, but frames count from {first}")
        if self.frames is not None and frame >= first + self.frames:
            last = first + self.frames - 1
            raise BadRowError(f"the frame is past the sequence's last, which is {last}")
