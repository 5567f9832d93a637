"""Checking a KITTI or MOTChallenge submission without ground truth."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from detbench.analysis.diagnoses import Reading, census, census_notes
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.kitti.config import OFFICIAL_CLASSES
from detbench.benchmarks.mot.rules import id_problems
from detbench.data.boxes import Boxes, locate_typed
from detbench.data.layout import Layout, convert
from detbench.formats import kitti, mot
from detbench.formats.delimited import Rows, fields_of, is_number
from detbench.formats.folders import Member, open_folder
from detbench.pipeline.joining import Split, split_names
from detbench.results.result import Note
from detbench.scoring.rules import Uses
from detbench.scoring.tracking.sequence import repeat_message, repeated_ids

_CLASSES = list(OFFICIAL_CLASSES)
READINGS = {
    "kitti": Reading(Layout(), "xyxy", Uses(("bbox", "3d"), _CLASSES, ranks_by_score=False)),
    "kitti-tracking": Reading(
        Layout(), "xyxy", Uses(("bbox", "3d"), _CLASSES, ranks_by_score=False)
    ),
    "mot": Reading(Layout(), "xywh", Uses(("bbox",), None, ranks_by_score=False)),
}


class Findings(NamedTuple):
    """`problems` would stop an evaluation or a server; `notes` would only lower the score."""

    benchmark: str
    files: int
    boxes: int
    problems: list[str]
    notes: list[Note]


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


def _check_file(benchmark: str, name: str, member: Member) -> tuple[Boxes, Rows, list[str]]:
    if benchmark == "kitti":
        return *kitti.parse_objects({name: member}, is_result=True), []
    first = int(benchmark == "mot")
    boxes, rows = (mot if first else kitti).parse_tracks(member, is_result=True)
    early = rows.numbers[0] < first
    early[np.flatnonzero(early)[1:]] = False
    rows.reject(early, lambda row: f"frame {rows.numbers[0][row]:g}, but frames count from {first}")
    sound = boxes.take(~np.isin(boxes.row, [problem.line for problem in rows.problems]))
    if first:
        return sound, rows, id_problems(sound, member.where, by_class=False)
    repeats = repeated_ids(sound, np.flatnonzero(sound["id"] >= 0), by_class=True)
    return sound, rows, [repeat_message(sound, *pair, member.where) for pair in repeats[:1000]]


def check_submission(
    results: PathLike, *, benchmark: str | None = None, split: Split | None = None
) -> Findings:
    """Every problem in a set of result files.

    benchmark: "kitti", "kitti-tracking" or "mot"; by default the rows show which.
    split: the frames or sequences that must each have a file.
    """
    if benchmark not in (None, *READINGS):
        raise DetbenchError(f"the benchmark must be one of {', '.join(READINGS)}")
    problems: list[str] = []
    found: Counter[str] = Counter()
    notes = []
    with open_folder(results) as source:
        files = source.text_files(kitti.RESULT_FOLDERS)
        benchmark = benchmark or _recognise(list(files.values()))
        reading = READINGS[benchmark]
        for name, member in files.items():
            try:
                boxes, rows, id_faults = _check_file(benchmark, name, member)
            except DetbenchError as error:
                problems.append(str(error))
                continue
            problems += [problem.message for problem in sorted(rows.problems)] + id_faults
            if benchmark == "kitti" and "score" not in boxes:
                problems.append(f"{member.where}: its rows have no score (field 16)")
            found.update(census(convert(boxes, reading.layout, reading.native), reading))
            notes += rows.notes
    if (wanted := split_names(split)) is not None:
        if benchmark != "kitti":
            wanted = np.array([fields_of(str(n))[0] for n in wanted if str(n).lower() != "name"])
        absent = wanted[locate_typed(np.array(list(files)), wanted) < 0]
        problems += [f"{name}: there is no result file" for name in absent]
    notes += census_notes(found, reading)
    return Findings(benchmark, len(files), found["results"], problems, notes)
