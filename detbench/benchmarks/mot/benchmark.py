"""MOTChallenge tracking, from text files, arrays or Parquet shards."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from detbench.analysis.diagnoses import Reading
from detbench.analysis.slices import parse_slices
from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.mot.rules import BENCHMARKS, MotChallenge, half_way
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, as_layout, convert
from detbench.formats import mot, parquet
from detbench.formats.sources import Member, one_file, open_source
from detbench.pipeline import tracking
from detbench.pipeline.reuse import reused
from detbench.pipeline.tracking import Loader, Read, Reader, from_memory, no_boxes
from detbench.results.result import Result

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    Tracks = PathLike | Boxes | ArrayLike | Mapping[str, Boxes | ArrayLike]

ONLY_SEQUENCE = "sequence"


class TruthByName(dict[str, Any]):
    """Each sequence's `TruthFiles`, for a caller that has found them itself."""


def evaluate_mot(
    gt: Tracks,
    results: Tracks,
    *,
    benchmark: str | None = None,
    seqmap: PathLike | Iterable[str] | None = None,
    frame_offset: int = 0,
    gt_frame_offset: int = 0,
    val_half: bool = False,
    multi_class: bool = False,
    iou: float = 0.5,
    layout: Layout | None = None,
    slices: Iterable[str] = (),
    diagnose: bool = True,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Score tracks with HOTA, CLEAR and Identity, as TrackEval does.

    gt, results: a file, folder or zip, a Parquet data set, an array whose rows are those of the
        text format, `Boxes` with ids, or a mapping of sequence names to arrays or `Boxes`.
    benchmark: whose rules apply; by default the names and the ground truth decide.
    seqmap: the sequences to score, or a file that lists them.
    frame_offset, gt_frame_offset: added to the frame numbers, which must then count from 1.
    val_half: score the second half of each sequence, renumbered from 1.
    multi_class: take column 8 as the class on both sides, and score each class apart.
    """
    spelling = {name.lower(): name for name in BENCHMARKS}
    protocol = MotChallenge(
        benchmark and spelling.get(benchmark.lower(), benchmark), iou, multi_class
    )
    wanted = mot.read_seqmap(one_file(seqmap)) if isinstance(seqmap, (str, os.PathLike)) else seqmap
    with ExitStack() as stack:
        truth, answers, native = _find(gt, results, stack, val_half, multi_class)
        if val_half and wanted is None:
            copies = [name for name in truth if re.sub("-(DPM|SDP)$", "-FRCNN", name) != name]
            unused = [name for name in copies if name not in answers]
            truth = {name: read for name, read in truth.items() if name not in unused}
        names, notes = tracking.choose_sequences(truth, answers, wanted)
        readers = {name: (reused(name, truth[name]), answers.get(name, no_boxes)) for name in names}
        reading = Reading(as_layout(layout), native, ("bbox",), None, ranks_by_score=False)
        loader = Loader(reading, frame_offset, gt_frame_offset, diagnose)
        sharded = parquet.is_parquet(gt) and parquet.is_parquet(results)
        return tracking.score_sequences(
            protocol, loader, readers, parse_slices(slices), notes, jobs, scheduler, sharded
        )


def _is_text(given: object) -> bool:
    return isinstance(given, (str, os.PathLike)) and not parquet.is_parquet(given)


def _find(
    gt: Any, results: Any, stack: ExitStack, val_half: bool, multi_class: bool
) -> tuple[dict[str, Reader], dict[str, Reader], BoxFormat]:
    """Readers for each side by sequence name, and how the results write their boxes."""
    source = stack.enter_context(open_source(results)) if _is_text(results) else None
    answers: dict[str, Reader] = {}
    native: BoxFormat = "xywh"
    if not source:
        answers, native = _other_readers(results, is_result=True)
    files: dict[str, mot.TruthFiles] = {}
    if isinstance(gt, TruthByName):
        files = gt
    elif _is_text(gt):
        offered = [member.stem for member in source.members] if source else list(answers)
        files = mot.find_truth(stack.enter_context(open_source(gt)), offered, val_half)
    if files or _is_text(gt):
        truth: dict[str, Reader] = {
            name: partial(read_truth, each, val_half) for name, each in files.items()
        }
    else:
        truth = _other_readers(gt, is_result=False)[0]
        truth = (
            {name: partial(_halved, read) for name, read in truth.items()} if val_half else truth
        )
    if source:
        members = source.text_files(["data"], truth)
        if source.is_one_file and len(truth) == 1:
            members = dict(zip(truth, members.values(), strict=True))
        for name, member in members.items():
            class_names = files[name].names if multi_class and name in files else None
            answers[name] = partial(read_results, member, class_names)
    elif len(truth) == 1 and list(answers) == [ONLY_SEQUENCE]:
        answers = dict(zip(truth, answers.values(), strict=True))
    return truth, answers, native


def _other_readers(given: Any, is_result: bool) -> tuple[dict[str, Reader], BoxFormat]:
    if parquet.is_parquet(given):
        return tracking.shard_readers(given), "xyxy"
    by_name = given if isinstance(given, Mapping) else {ONLY_SEQUENCE: given}
    kinds = {isinstance(each, Boxes) for each in by_name.values()}
    if len(kinds) > 1:
        raise DetbenchError("give all sequences as arrays, or all as Boxes")
    readers: dict[str, Reader] = {
        str(name): partial(_from_memory, each, str(name), is_result)
        for name, each in by_name.items()
    }
    return readers, "xyxy" if kinds == {True} else "xywh"


def _from_memory(given: object, name: str, is_result: bool) -> Read:
    where = f"the {'results' if is_result else 'ground truth'} of {name}"
    if isinstance(given, Boxes):
        return from_memory(given, where, 1)
    boxes = mot.from_rows(given, where, is_result)
    return Read(boxes if is_result else convert(boxes, Layout(), "xywh"), where, [])


def read_results(member: Member, class_names: Member | None = None) -> Read:
    boxes, rows = mot.parse_tracks(member, is_result=True)
    rows.stop_at_problems()
    return Read(
        mot.name_classes(boxes, class_names) if class_names else boxes, member.where, rows.notes
    )


def read_truth(files: mot.TruthFiles, val_half: bool = False) -> Read:
    boxes, rows = mot.parse_tracks(files.rows, is_result=False)
    rows.stop_at_problems()
    boxes = convert(
        mot.name_classes(boxes, files.names) if files.names else boxes, Layout(), "xywh"
    )
    length = mot.sequence_length(files.seqinfo) if files.seqinfo else None
    read = Read(boxes, files.rows.where, rows.notes, length)
    if files.rows.stem != "gt_val_half":
        return _halved(lambda: read) if val_half else read
    # This file is cut already, but the seqinfo.ini beside it seldom is.
    if length and boxes.frames.max(initial=0) <= length - half_way(length):
        return read._replace(length=length - half_way(length))
    return read


def _halved(reader: Reader) -> Read:
    read = reader()
    length = read.length or int(read.boxes.frames.max(initial=0))
    cut = half_way(length)
    boxes = read.boxes.on_frames(read.boxes.frames[read.boxes.frames > cut])
    return read._replace(
        boxes=replace(boxes, frames=boxes.frames - cut), length=max(length - cut, 0)
    )
