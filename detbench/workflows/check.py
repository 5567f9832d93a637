"""Checking a submission without its labels."""

from __future__ import annotations

import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from detbench.analysis import priors
from detbench.analysis.diagnoses import Reading
from detbench.analysis.plausibility import census, census_notes, class_sizes
from detbench.base import limits
from detbench.base.errors import DetbenchError, count, expect
from detbench.base.files import PathLike
from detbench.base.notes import Note
from detbench.benchmarks.kitti.config import OFFICIAL_CLASSES
from detbench.benchmarks.registry import MODULES, find
from detbench.data.boxes import Boxes, locate_typed
from detbench.data.layout import Layout, convert
from detbench.formats import kitti, mot
from detbench.formats.delimited import Rows, fields_of, is_number
from detbench.formats.folders import Folder, Member, open_folder
from detbench.pipeline.interface import Findings, Submission
from detbench.pipeline.joining import Split, split_names
from detbench.scoring.rules import Uses
from detbench.workflows.official_parsers import Fault, line_faults
from detbench.workflows.server_sets import frame_notes

_FRAMES_AT_ONCE = 100
_CLASSES = list(OFFICIAL_CLASSES)
READINGS = {
    "kitti": Reading(Layout(), "xyxy", Uses(("bbox", "3d"), _CLASSES, ranks_by_score=False)),
    "kitti-tracking": Reading(
        Layout(), "xyxy", Uses(("bbox", "3d"), _CLASSES, ranks_by_score=False)
    ),
    "mot": Reading(Layout(), "xywh", Uses(("bbox",), None, ranks_by_score=False)),
}


class _Checked(NamedTuple):
    problems: list[str]
    census: Counter[str]
    notes: list[Note]
    priors: Counter[str]
    last_frames: dict[str, int]  # by sequence


def _recognise(files: list[Member]) -> str:
    """The format that most of the first rows have."""
    votes: Counter[str] = Counter()
    for member in files:
        for line in member.read()[:2000].decode(errors="replace").splitlines()[:5]:
            numbers = [is_number(field) for field in fields_of(line)]
            if len(numbers) >= 6 and all(numbers[3:6]):
                votes["mot" if all(numbers[1:]) and len(numbers) < 15 else "kitti"] += numbers[2]
                votes["kitti-tracking"] += not numbers[2]
        if votes.total() >= 20:
            break
    if not votes.total():
        raise DetbenchError("cannot tell the format from these files; pass --benchmark")
    return votes.most_common(1)[0][0]


def _listed(where: str, faults: Iterable[Fault]) -> dict[tuple[int, str], str]:
    """A message for each cause, by the first line that has it."""
    lines: dict[str, list[int]] = {}
    for line, cause in faults:
        lines.setdefault(cause, []).append(line)
    return {
        (first, cause): f"{where}, line {first}: {cause}"
        + f" (and {count(len(others), 'more line')})" * bool(others)
        for cause, (first, *others) in lines.items()
    }


def _read(benchmark: str, files: dict[str, Member]) -> tuple[Boxes, Rows]:
    if benchmark == "kitti":
        return kitti.parse_objects(files, is_result=True)
    parse = mot.parse_tracks if benchmark == "mot" else kitti.parse_tracks
    return parse(next(iter(files.values())), is_result=True)


def _check_files(benchmark: str, files: dict[str, Member], frames: int | None) -> _Checked:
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
            return _Checked([str(error)], Counter(), [], Counter(), {})
        faults = list(line_faults(benchmark, data.decode(), frames))
        listed |= _listed(member.where, faults)
        faulty.update(line for line, _ in faults)
    try:
        boxes, rows = _read(benchmark, held)
    except DetbenchError as error:
        problems = list(listed.values())[: limits.PROBLEMS_LISTED]
        return _Checked([*problems, str(error)], Counter(), [], Counter(), {})
    listed |= {(each.line, ""): each.message for each in rows.problems if each.line not in faulty}
    problems = [listed[place] for place in sorted(listed)[: limits.PROBLEMS_LISTED]]
    sound = boxes.take(~np.isin(boxes.row, [problem.line for problem in rows.problems]))
    reading = READINGS[benchmark]
    boxes = convert(sound, reading.layout, reading.native)
    found = census(boxes.take(np.zeros(0, np.int64)), boxes, reading.uses)
    is_sequence = benchmark != "kitti" and len(sound)
    last_frames = dict.fromkeys(files, int(sound.frames[sound.frame[-1]])) if is_sequence else {}
    # The reader's notes tell what it forgave, which would contradict a problem.
    return _Checked(
        problems, found, [] if faulty else rows.notes, priors.box_counts(sound), last_frames
    )


def _check_all(
    benchmark: str, files: dict[str, Member], lengths: dict[str, int | None]
) -> Iterator[_Checked]:
    """Frames are tried many at once, since each call of the parser has a fixed cost."""
    items, size = list(files.items()), _FRAMES_AT_ONCE if benchmark == "kitti" else 1
    for start in range(0, len(items), size):
        batch = dict(items[start : start + size])
        together = _check_files(benchmark, batch, None) if len(batch) > 1 else None
        if together and not together.problems:
            yield together
        else:
            yield from (_check_files(benchmark, {n: batch[n]}, lengths.get(n)) for n in batch)


def _misplaced(benchmark: str, source: Folder, files: dict[str, Member]) -> list[str]:
    """The files that the official code would not find, though we do."""
    if source.is_one_file:
        return []
    problems = [
        f"{member.where}: the official code opens only a plain file named {name}.txt"
        for name, member in files.items()
        if not member.where.endswith(".txt")
    ]
    first = next(iter(files.values()))
    if benchmark != "kitti" and first.unpack and (folder := posixpath.dirname(first.name)):
        problems.append(
            f"{source.where}: the files are in the folder {folder}, but TrackEval looks only at "
            "the top of a zip"
        )
    return problems


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 18


def _wanted(benchmark: str, split: Split | None) -> dict[str, int | None]:
    """The names in a split or seqmap, each with its number of frames if that is given."""
    listed = split_names(split)
    lines = [] if listed is None else [str(line) for line in listed]
    if benchmark == "kitti":
        return dict.fromkeys(lines)
    rows = [fields for line in lines if (fields := fields_of(line)) and line.lower() != "name"]
    has_length = benchmark == "kitti-tracking"
    return {
        row[0]: int(row[3]) if has_length and len(row) > 3 and _is_count(row[3]) else None
        for row in rows
    }


def _file_names(wanted: list[str], files: list[str]) -> dict[str, str]:
    """The file of each wanted name that has one. Only the split may have lost leading zeros."""
    places = locate_typed(np.array(files), np.array(wanted, str)).tolist()
    return {
        name: files[place]
        for name, place in zip(wanted, places, strict=True)
        if place >= 0 and len(files[place]) >= len(name)
    }


def _own_checks() -> dict[str, Submission]:
    return {name: own for name in MODULES if (own := find(name).submission)}


def checked_benchmarks() -> list[str]:
    return [*READINGS, *_own_checks()]


def check_submission(
    results: PathLike,
    *,
    benchmark: str | None = None,
    split: Split | None = None,
    gt: PathLike | None = None,
) -> Findings:
    """Every problem in a set of result files, by the strict rules of the official parsers.

    benchmark: the name of its command; by default the files show which.
    split: the frames or sequences that must each have a file. KITTI's seqmap also limits frames.
        For nuScenes, the name of a split. Without one, a note tells if they are not the test set's.
    gt: for nuScenes, the tables that list the split's samples. They need hold no labels.
    """
    if benchmark not in (None, *checked_benchmarks()):
        raise DetbenchError(f"the benchmark must be one of {', '.join(checked_benchmarks())}")
    expect("split", split or (), (Iterable, os.PathLike), "a path or a list of names")
    with open_folder(results) as source:
        for name, own in _own_checks().items():
            if benchmark == name or (not benchmark and own.recognise(source)):
                return own.check(source, split, gt)
        if gt is not None:
            raise DetbenchError("text files are checked against a split, and not against labels")
        return _check_text(source, benchmark, split)


def _check_text(source: Folder, benchmark: str | None, split: Split | None) -> Findings:
    found: Counter[str] = Counter()
    notes, counts, last_frames = [], Counter[str](), dict[str, int]()
    files = source.text_files(kitti.RESULT_FOLDERS)
    benchmark = benchmark or _recognise(list(files.values()))
    wanted = _wanted(benchmark, split)
    present = _file_names(list(wanted), list(files))
    lengths = {file: wanted[name] for name, file in present.items()}
    problems = _misplaced(benchmark, source, files)
    for checked in _check_all(benchmark, files, lengths):
        problems += checked.problems
        found.update(checked.census)
        notes += checked.notes
        counts.update(checked.priors)
        last_frames |= checked.last_frames
    types = {name.casefold() for name in class_sizes(found, "result")}
    if types and types.isdisjoint(map(str.casefold, _CLASSES)):
        problems.append(
            f"{source.where}: no row's type is one of {', '.join(_CLASSES)}, so nothing is scored"
        )
    problems += [f"{name}: there is no result file" for name in wanted if name not in present]
    notes += priors.box_notes(counts, READINGS[benchmark].native)
    notes += census_notes(found, READINGS[benchmark].uses, None)
    if split is None:
        notes += frame_notes(benchmark, files, last_frames)
    return Findings(benchmark, len(files), found["results"], problems, notes)
