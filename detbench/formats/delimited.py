"""Rows of delimited text from many files: joined, and parsed in one pass."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from detbench.base import limits
from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, IntTable
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_turn
from detbench.data.boxes import Boxes, is_whole
from detbench.formats.folders import Member
from detbench.formats.normalise import is_number as is_number
from detbench.formats.normalise import normalise_line
from detbench.formats.source import LoadedBoxes
from detbench.kernels import text as lines

_FIELD = re.compile(r'[^\s,;"]+')
# A line and its fields, as the kernel tells them apart.
_LINE, _QUOTED_OR_PLAIN = re.compile(rb"[^\r\n]*"), re.compile(rb'"([^"]*)"?|([^ \t,;]+)')
_BLANK_BEFORE_TAB = re.compile(rb"(?<![^\t\r\n]) *\t *[^\s]")
_INDENT, _NUMBER_CELL = re.compile(r" *\t"), re.compile(r"\t *[-+.]?\d")
CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f]")
# A value that a program printed in its own way, such as tensor(0.5).
_WRAPPED = re.compile(r"\w\(\s*\[?[-+.\d]")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE | re.ASCII)

_MANY_FILES = 100
_LONGEST_NORMALISED = 100 * limits.LINE_BYTES  # polygons make long lines


def fields_of(line: str) -> list[str]:
    return _FIELD.findall(line)


@dataclass(frozen=True, eq=False, repr=False)
class RowFormat:
    """The shape of a row: `least` to `most` fields, of which those named in `fields` are read.

    usual: the counts of fields that settle where a name with spaces ends.
    unused: fields that no score depends on, which may hold anything.
    words: words that stand for numbers.
    reshape: the fields of a row of another shape as those of this one, or None. Such rows are
        counted in a note, `reshaped`.
    """

    name: str
    fields: tuple[str, ...]
    least: int
    most: int
    text_field: int | None = None
    whole: tuple[int, ...] = ()
    usual: tuple[int, ...] = ()
    unused: tuple[int, ...] = ()
    words: Mapping[str, str] = field(default_factory=dict)
    reshape: Callable[[list[str]], list[str] | None] = lambda fields: None
    reshaped: str = ""
    # Recognises a bad line as belonging to another format, and says so.
    hint: Callable[[list[str]], str] = lambda fields: ""


class Problem(NamedTuple):
    file: int
    line: int
    message: str


@dataclass(eq=False, repr=False)
class Rows:
    """The parsed rows, and the problems found so far. Absent optional fields are NaN."""

    files: Sequence[Member]
    file: Ints
    line: Ints
    field_count: Ints
    numbers: dict[int, Floats] = field(default_factory=dict)
    names: list[str] = field(default_factory=list)
    name: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    problems: list[Problem] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    headers: int = 0

    def __len__(self) -> int:
        return len(self.file)

    def column(self, index: int) -> Floats:
        """A copy, which unlike `numbers` does not keep the whole table in memory."""
        return self.numbers[index].copy()

    def block(self, *fields: int) -> Array:
        return np.column_stack([self.numbers[index] for index in fields])

    def report(self, file: int, line: int, cause: str) -> None:
        message = f"{self.files[file].where}, line {line}: {cause}"
        self.problems.append(Problem(file, line, message))

    def reject(self, bad: Flags, cause: str | Callable[[int], str]) -> None:
        """Record a problem for each flagged row. The cause may depend on the row."""
        for row in np.flatnonzero(bad)[: limits.PROBLEMS_LISTED].tolist():
            self.report(self.file[row], self.line[row], cause(row) if callable(cause) else cause)

    def by_file(self, frames: Iterable[str], columns: Columns) -> Boxes:
        """The boxes, where each file is one of `frames` and the text field is the class."""
        names = np.array(list(frames), str)
        return Boxes.build(names, self.file, self.names, self.name, self.line, columns)

    def as_read(self, boxes: Boxes, where: str, **more: Any) -> LoadedBoxes:
        """The boxes made of these rows, once it is sure that there is no problem."""
        self.stop_at_problems()
        boxes = replace(boxes, row_word="line")
        return LoadedBoxes(boxes, where, self.notes, left_out={"header": self.headers}, **more)

    def note_headers(self, places: list[str]) -> None:
        self.headers = len(places)
        if places:
            message = f"Skipped {pluralise(len(places), 'header or title line')} ({places[0]})."
            self.notes.append(Note("header-skipped", message))

    def note_spare_fields(self, most: int) -> None:
        if len(spare := np.flatnonzero(self.field_count > most)):
            place = f"{self.files[self.file[spare[0]]].where}, line {self.line[spare[0]]}"
            message = (
                f"{pluralise(len(spare), 'row')} with more than {most} fields ({place}). The rest "
                "is not read; if a column was put in before it, remove that."
            )
            self.notes.append(Note("spare-fields", message))

    def stop_at_problems(self) -> None:
        if self.problems:
            others = len({problem[:2] for problem in self.problems}) - 1
            more = f" (and {pluralise(others, 'more bad line')})" if others else ""
            raise DetbenchError(min(self.problems, key=lambda problem: problem[:2]).message + more)


def parse(files: Sequence[Member], form: RowFormat) -> Rows:
    """Read the files. Bad lines become problems; the caller adds its own and then stops."""
    with in_turn(len(files) > _MANY_FILES):
        texts = [member.text().encode() for member in files]
    ends = np.cumsum([len(text) + 1 for text in texts], dtype=np.int64)
    joined = b"\n".join([*texts, b""])
    del texts
    rows = _parse(files, joined, ends, form)
    if not rows.problems:
        return rows
    # If the first bad line has no other reading, the files are refused without more ado.
    file, line, _ = min(rows.problems)
    texts = [joined[start : end - 1] for start, end in pairwise([0, *ends.tolist()])]
    first = texts[file].splitlines()[line - 1].decode()
    if len(first) > _LONGEST_NORMALISED or normalise_line(first, form)[0] == first:
        return rows
    return _parse_normalised(files, texts, form)


def _normalised_lines(text: bytes, form: RowFormat) -> list[tuple[str, bool]]:
    """Normalise each line. One with an empty first cell stays, unless all have such a margin."""
    written = [line.decode() for line in text.splitlines()]
    has_margin = all(_INDENT.match(line) for line in written if _NUMBER_CELL.search(line))
    return [
        (line, False) if _INDENT.match(line) and not has_margin else normalise_line(line, form)
        for line in written
    ]


def _parse_normalised(files: Sequence[Member], texts: list[bytes], form: RowFormat) -> Rows:
    by_file = [_normalised_lines(text, form) for text in texts]
    texts = ["".join(f"{line}\n" for line, _ in pairs).encode() + b"\n" for pairs in by_file]
    rows = _parse(files, b"".join(texts), np.cumsum([len(text) for text in texts]), form)
    if reshaped := sum(changed for pairs in by_file for _, changed in pairs):
        rows.notes.append(Note("rows-reshaped", f"{pluralise(reshaped, 'row')}: {form.reshaped}"))
    return rows


def _parse(files: Sequence[Member], joined: bytes, ends: Ints, form: RowFormat) -> Rows:
    values, origin, size, spans, aside = lines.read_rows(
        np.frombuffer(joined, np.uint8),
        ends,
        len(form.fields),
        -1 if form.text_field is None else form.text_field,
        form.least,
        form.most,
        limits.LINE_BYTES,
        limits.PROBLEMS_LISTED,
    )
    values, (file, line, field_count, start) = values[:, :size], origin[:, :size]
    rows = Rows(files, file.copy(), line.copy(), field_count.copy())
    if b"\t" in joined and _BLANK_BEFORE_TAB.search(joined):
        _reject_blank_cells(rows, joined, ends, form)
    if (kept := _read_the_rest(rows, values, start, joined, form)) is not None:
        values = values[:, kept]
        rows.file, rows.line, rows.field_count = file[kept], line[kept], field_count[kept]
    for index, column in enumerate(values):
        if index == form.text_field:
            _take_names(rows, column, [joined[first:end] for first, end in spans.tolist()])
        else:
            _take_numbers(rows, column, index, form)
    _explain_aside(rows, aside, joined, form)
    return rows


def _reject_blank_cells(rows: Rows, joined: bytes, ends: Ints, form: RowFormat) -> None:
    """Refuse empty cells between tabs, which would move the later cells to the left.

    The kernel takes a run of tabs for one. Tabs only align the columns if every row is indented,
    or as cells there would be too many.
    """
    texts = [joined[start:end].splitlines() for start, end in pairwise([0, *ends.tolist()])]
    places = zip(rows.file.tolist(), rows.line.tolist(), strict=True)
    written = [texts[file][line - 1].rstrip() for file, line in places]
    indented = np.array([line.lstrip(b" ").startswith(b"\t") for line in written], bool)
    has_margin = np.bincount(rows.file, ~indented) == 0
    blanks = np.zeros(len(rows), np.int64)
    for row, line in enumerate(written):
        cells = (line.lstrip() if has_margin[rows.file[row]] else line).split(b"\t")
        if (filled := sum(bool(cell.strip()) for cell in cells)) == rows.field_count[row]:
            blanks[row] = len(cells) - filled
    cause = _cause(lines.EMPTY_FIELD, 0, form)
    advice = "; if the tabs only align the columns, write one between fields"
    rows.reject(
        (blanks > 0) & (rows.field_count + blanks <= form.most),
        lambda row: cause + advice if rows.field_count[row] in form.usual else cause,
    )


def _read_the_rest(
    rows: Rows, values: Array, starts: Ints, joined: bytes, form: RowFormat
) -> Flags | None:
    """Look again at the lines that the kernel marked. If some hold no number, returns the rest."""
    kept = np.ones(len(rows), bool)
    for row in np.flatnonzero(starts >= 0).tolist():
        line = next(_LINE.finditer(joined, starts[row]))[0]
        if b'""' in line.rstrip(b'\t ,;"'):
            rows.report(rows.file[row], rows.line[row], _cause(lines.EMPTY_FIELD, 0, form))
        written = (quoted or plain for quoted, plain in _QUOTED_OR_PLAIN.findall(line))
        fields = [cell.decode().replace("\t", " ") for cell in written if cell][: len(values)]
        for index in np.flatnonzero(np.isnan(values[: len(fields), row])).tolist():
            if not (is_number(text := fields[index]) or _NOT_FINITE.fullmatch(text.strip(" "))):
                cause = f"field {index + 1} ({form.fields[index]}) is {text[:40]!r}, not a number"
                rows.report(rows.file[row], rows.line[row], cause + _hint(form, fields))
                kept[row] = False
                break
            values[index, row] = float(text)
        if len(rows.problems) >= limits.PROBLEMS_LISTED:
            kept[row:] = False
            break
    return None if kept.all() else kept


def _take_names(rows: Rows, codes: Floats, written: list[bytes]) -> None:
    places: dict[str, int] = {}
    index = [places.setdefault(name.decode().replace("\t", " "), len(places)) for name in written]
    rows.names, rows.name = list(places), np.array(index, np.int64)[codes.astype(np.int64)]
    if odd := [place for place, name in enumerate(rows.names) if CONTROL.search(name)]:
        cause = "has a control character, which makes it another name"
        rows.reject(
            np.isin(rows.name, odd), lambda row: f"{rows.names[rows.name[row]][:40]!r} {cause}"
        )


def _take_numbers(rows: Rows, values: Floats, index: int, form: RowFormat) -> None:
    rows.numbers[index] = values
    bad = ~(is_whole(values) if index in form.whole else np.isfinite(values))
    if index >= form.least:
        bad &= rows.field_count > index
    if not bad.any():
        return
    if index not in form.unused:
        kind = "whole number below 2^53" if index in form.whole else "finite number"
        what = f"field {index + 1} ({form.fields[index]})"
        rows.reject(bad, lambda row: f"{what} is {values[row]}, not a {kind}")
    values[bad] = -1 if index in form.unused else 0


def _hint(form: RowFormat, fields: list[str]) -> str:
    if fields and fields[0].startswith("<"):
        return ". This is XML, perhaps tracklets; export text files instead"
    hint = form.hint(fields)
    return hint and f". {hint}"


def _cause(cause: int, field_count: int, form: RowFormat) -> str:
    if cause == lines.TOO_LONG:
        return f"longer than the limit of {limits.LINE_BYTES:,} bytes"
    if cause == lines.MIXED:
        return (
            "mixes separators, as decimal commas between spaces would; write decimal points, or "
            "put semicolons between the fields"
        )
    if cause == lines.EMPTY_FIELD:
        return "has an empty field"
    wanted = str(form.least) if form.least == form.most else f"{form.least} to {form.most}"
    return f"has {pluralise(field_count, 'field')}, but a {form.name} row has {wanted}"


def _explain_aside(rows: Rows, aside: IntTable, joined: bytes, form: RowFormat) -> None:
    """Turn the lines that were set aside into problems, or a note for the true headers."""
    headers = []
    has_rows = np.bincount(rows.file, minlength=len(rows.files)) > 0
    # A file of several lines and no row is not a file of headers.
    lone = np.bincount(aside[aside[:, 2] >= form.least, 0], minlength=len(rows.files)) == 1
    for file, line, field_count, cause, start, end in aside.tolist():
        fields = fields_of(joined[start : min(end, start + 1000)].decode(errors="replace"))
        is_wordy, is_full = cause == lines.HEADER, field_count >= form.least
        cut_short = field_count == 1 and "".join(fields) in rows.names
        if is_wordy and any(map(_NOT_FINITE.fullmatch, fields)):
            rows.report(file, line, "holds no finite number")
        elif is_wordy and (wrapped := next(filter(_WRAPPED.search, fields), None)):
            advice = "convert with float() when writing"
            rows.report(file, line, f"holds {wrapped[:40]!r} for a number; {advice}")
        elif is_wordy and not cut_short and (has_rows[file] or (is_full and lone[file])):
            headers.append(f"{rows.files[file].where}, line {line}")
        else:
            fault = "holds no number" if is_wordy and is_full else _cause(cause, field_count, form)
            rows.report(file, line, fault + _hint(form, fields))
    rows.note_headers(headers)


def read_names(member: Member) -> list[list[str]]:
    """The fields of each line of a small list, such as a split or a seqmap."""
    return [fields for line in member.text().splitlines() if (fields := fields_of(line))]
