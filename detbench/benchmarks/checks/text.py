"""The check of a submission of text files, by the strict rules of its official parser.

Faults are found in the text as written, because detbench's own readers forgive what those do not.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from detbench.analysis.plausibility import anomaly_notes, class_sizes, count_anomalies
from detbench.base import limits
from detbench.base.arrays import add_counts
from detbench.base.errors import DetbenchError, first_few, pluralise
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.benchmarks.checks import Findings, Submission, priors
from detbench.benchmarks.checks.uploads import Upload
from detbench.core.rules import InputRequirements
from detbench.data.boxes import Boxes, locate_typed
from detbench.data.layout import BoxFormat, Layout, convert
from detbench.formats import kitti
from detbench.formats.delimited import Rows, fields_of, is_number
from detbench.formats.folders import Folder, Member
from detbench.formats.recognise import text_files
from detbench.pipeline.join import Split, split_names

_FRAMES_AT_ONCE, _ROWS_TO_RECOGNISE = 100, 20
_BYTE_ORDER_MARK = "\ufeff"
OTHER_SET = " To check for another set, pass --split."
# A line's number, and what is wrong with it.
Fault = tuple[int, str]


class TextFormat(NamedTuple):
    """One benchmark's text files.

    fits: whether a row is of this format, given which of its fields are numbers.
    line_faults(lines, frames): the official parser's faults; `frames` is the sequence's length.
    parse: our own reader, given several frames' files or one sequence's.
    test_set_faults(names, last_frames): how the files differ from those of the server's test set.
    upload(names, listed): the server's files, given the user's and those that a split lists.
    length_in: the number of a sequence's frames, given the fields of its line in a seqmap.
    """

    name: str
    by_sequence: bool
    box_format: BoxFormat
    requirements: InputRequirements
    fits: Callable[[list[bool]], bool]
    line_faults: Callable[[list[str], int | None], Iterable[Fault]]
    parse: Callable[[dict[str, Member]], tuple[Boxes, Rows]]
    test_set_faults: Callable[[Collection[str], Mapping[str, int]], Iterable[str]]
    upload: Callable[[Collection[str], Sequence[str]], Upload]
    length_in: Callable[[list[str]], int | None] = lambda fields: None

    def submission(self) -> Submission:
        return Submission(partial(_recognise, self), partial(_check, self), partial(_pack, self))


def as_number(text: str) -> float | None:
    """The number as Python reads it, or None."""
    try:
        return float(text)
    except ValueError:
        return None


def has_no_number(line: str) -> bool:
    """Whether a line is blank, a header or other text."""
    return all(as_number(word) is None for word in re.split(r'[\s,;"|]+', line))


def bad_field(index: int, text: str, wanted: str) -> str:
    """The cause of a fault in one field."""
    return f"field {index + 1} is {text[:40]!r}, not {wanted}"


def numbered_faults(size: int, digits: int, unit: str, names: Collection[str]) -> Iterator[str]:
    """The ways in which the names differ from KITTI's, which count from 0 with so many digits."""
    wanted = [f"{number:0{digits}}" for number in range(size)]
    faults = []
    if missing := [name for name in wanted if name not in names]:
        faults.append(f"lacks {len(missing):,} of them ({first_few(missing)})")
    if extra := sorted(set(names) - set(wanted)):
        faults.append(f"has {pluralise(len(extra), 'other file')} ({first_few(extra)})")
    if faults:
        yield (
            f"KITTI's test set has {pluralise(size, unit)}, {wanted[0]} to {wanted[-1]}, and the "
            f"submission {' and '.join(faults)}.{OTHER_SET}"
        )


def _recognise(form: TextFormat, folder: Folder) -> bool:
    """Whether at least half of the first rows fit the format."""
    if folder.is_json():
        return False
    starts = (file.read()[:2000] for file in text_files(folder, kitti.RESULT_FOLDERS).values())
    lines = (line for start in starts for line in start.decode(errors="replace").splitlines()[:5])
    rows = ([is_number(field) for field in fields_of(line)] for line in lines)
    boxes = (numbers for numbers in rows if len(numbers) >= 6 and all(numbers[3:6]))
    votes = [form.fits(numbers) for numbers in islice(boxes, _ROWS_TO_RECOGNISE)]
    return 2 * sum(votes) >= len(votes) > 0


def _line_faults(form: TextFormat, text: str, frames: int | None) -> Iterator[Fault]:
    if text.startswith(_BYTE_ORDER_MARK):
        yield 1, "starts with a byte-order mark, which is read as part of the first field"
    lines = re.split(r"\r\n?|\n", text.removeprefix(_BYTE_ORDER_MARK))
    yield from form.line_faults(lines if lines[-1] else lines[:-1], frames)


class _Checked(NamedTuple):
    """The outcome for some files. `anomalies` and `priors` are counts that add up."""

    problems: list[str]
    anomalies: Mapping[str, int] = {}
    notes: Sequence[Note] = ()
    priors: Mapping[str, int] = {}
    last_frames: Mapping[str, int] = {}  # by sequence


def _listed(where: str, faults: Iterable[Fault]) -> dict[tuple[int, str], str]:
    """A message for each cause, by the first line that has it."""
    lines: dict[str, list[int]] = {}
    for line, cause in faults:
        lines.setdefault(cause, []).append(line)
    messages = {}
    for cause, (first, *others) in lines.items():
        more = f" (and {pluralise(len(others), 'more line')})" if others else ""
        messages[first, cause] = f"{where}, line {first}: {cause}{more}"
    return messages


def _check_files(form: TextFormat, files: dict[str, Member], frames: int | None) -> _Checked:
    """The official parser's faults, and those of our own reader on the other lines.

    Only one sequence can be given. Of several frames, the problems show only that there are some.
    """
    listed, faulty, held = dict[tuple[int, str], str](), set[int](), {}
    for name, member in files.items():
        try:
            data = member.read()
            held[name] = member._replace(unpack=partial(bytes, data))
            held[name].text()  # refuses what is not UTF-8, by line
        except DetbenchError as error:
            return _Checked([str(error)])
        faults = list(_line_faults(form, data.decode(), frames))
        listed |= _listed(member.where, faults)
        faulty.update(line for line, _ in faults)
    try:
        boxes, rows = form.parse(held)
    except DetbenchError as error:
        problems = list(listed.values())[: limits.PROBLEMS_LISTED]
        return _Checked([*problems, str(error)])
    listed |= {(bad.line, ""): bad.message for bad in rows.problems if bad.line not in faulty}
    problems = [listed[place] for place in sorted(listed)[: limits.PROBLEMS_LISTED]]
    sound = boxes.take(~np.isin(boxes.row, [problem.line for problem in rows.problems]))
    boxes = convert(sound, Layout(), form.box_format)
    anomalies = count_anomalies(boxes.take(np.zeros(0, np.int64)), boxes, form.requirements)
    is_sequence = form.by_sequence and len(sound)
    last_frames = dict.fromkeys(files, int(sound.frames[sound.frame[-1]])) if is_sequence else {}
    # The reader's notes tell what it forgave, which would contradict a problem.
    notes = [] if faulty else rows.notes
    return _Checked(problems, anomalies, notes, priors.box_counts(sound), last_frames)


def _check_all(
    form: TextFormat, files: dict[str, Member], lengths: dict[str, int | None]
) -> Iterator[_Checked]:
    """Check frames many at once, since each call of the parser has a fixed cost."""
    items, size = list(files.items()), 1 if form.by_sequence else _FRAMES_AT_ONCE
    for start in range(0, len(items), size):
        batch = dict(items[start : start + size])
        together = _check_files(form, batch, None) if len(batch) > 1 else None
        if together and not together.problems:
            yield together
        else:
            yield from (_check_files(form, {n: batch[n]}, lengths.get(n)) for n in batch)


def _server_folder(form: TextFormat, names: Collection[str]) -> str:
    try:
        return form.upload(names, ()).folder
    except DetbenchError:
        return ""


def _misplaced(form: TextFormat, source: Folder, files: dict[str, Member]) -> list[str]:
    """The files that the official code would not find, though we do."""
    if source.is_one_file:
        return []
    problems = [
        f"{member.where}: the official code opens only a plain file named {name}.txt"
        for name, member in files.items()
        if not member.where.endswith(".txt")
    ]
    first = next(iter(files.values()))
    folder = posixpath.dirname(first.name)
    if form.by_sequence and first.unpack and folder not in ("", _server_folder(form, files)):
        problems.append(
            f"{source.where}: the files are in the folder {folder}, but TrackEval looks only at "
            "the top of a zip"
        )
    return problems


def _wanted(form: TextFormat, split: Split | None) -> dict[str, int | None]:
    """The names in a split or seqmap, each with its number of frames if that is given."""
    listed = split_names(split)
    lines = [] if listed is None else [str(line) for line in listed]
    if not form.by_sequence:
        return dict.fromkeys(lines)
    rows = [fields for line in lines if (fields := fields_of(line)) and line.lower() != "name"]
    return {row[0]: form.length_in(row) for row in rows}


def _file_names(wanted: list[str], files: list[str]) -> dict[str, str]:
    """The file of each wanted name that has one. Only the split may have lost leading zeros."""
    places = locate_typed(np.array(files), np.array(wanted, str)).tolist()
    return {
        name: files[place]
        for name, place in zip(wanted, places, strict=True)
        if place >= 0 and len(files[place]) >= len(name)
    }


def _check(form: TextFormat, source: Folder, split: Split | None, gt: PathLike | None) -> Findings:
    if gt is not None:
        raise DetbenchError("text files are checked against a split, and not against labels")
    files = text_files(source, kitti.RESULT_FOLDERS)
    wanted = _wanted(form, split)
    present = _file_names(list(wanted), list(files))
    lengths = {file: wanted[name] for name, file in present.items()}
    problems, notes, last_frames = _misplaced(form, source, files), list[Note](), dict[str, int]()
    parts = list(_check_all(form, files, lengths))
    for part in parts:
        problems += part.problems
        notes += part.notes
        last_frames |= part.last_frames
    anomalies = add_counts(part.anomalies for part in parts)
    scored = form.requirements.classes or ()
    types = {name.casefold() for name in class_sizes(anomalies, "result")}
    if types and types.isdisjoint(map(str.casefold, scored)):
        problems.append(
            f"{source.where}: no row's type is one of {', '.join(scored)}, so nothing is scored"
        )
    problems += [f"{name}: there is no result file" for name in wanted if name not in present]
    notes += priors.box_notes(add_counts(part.priors for part in parts), form.box_format)
    notes += anomaly_notes(anomalies, form.requirements, None)
    if split is None:
        notes += [Note("not-test-set", fault) for fault in form.test_set_faults(files, last_frames)]
    return Findings(form.name, len(files), anomalies["results"], problems, notes)


def _pack(form: TextFormat, source: Folder, split: Split | None) -> tuple[Findings, bytes | None]:
    """Check the upload as the server will see it, wherever its files lay and however packed."""
    files, listed = text_files(source, kitti.RESULT_FOLDERS), list(_wanted(form, split))
    upload = form.upload(files, listed)
    if problems := upload.problems(files):
        return _check(form, source, None, None)._replace(problems=problems, notes=[]), None
    members = [
        files[own]._replace(
            name=f"{name}.txt", where=files[own].where.removesuffix(".gz"), unpack=files[own].read
        )
        if own
        else Member(f"{name}.txt", f"{name}.txt", bytes)
        for name, own in sorted(upload.sources.items())
    ]
    findings = _check(form, Folder(source.where, members), split, None)
    # A fault of one file is in each of its copies.
    problems = list(dict.fromkeys(findings.problems))
    findings = findings._replace(problems=problems, notes=findings.notes + upload.notes(files))
    return findings, None if problems else upload.zipped(files)
