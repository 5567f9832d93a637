"""What every tracking benchmark does: each sequence is read and scored apart, then merged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detbench.analysis import diagnoses
from detbench.analysis.diagnoses import Reading
from detbench.analysis.layout_search import shifted_frames
from detbench.analysis.slices import Slice, slice_notes, slice_sheets, slice_signature
from detbench.base import limits
from detbench.base.arrays import Columns, add_counts
from detbench.base.errors import DetbenchError, some
from detbench.base.files import PathLike
from detbench.data.boxes import Boxes, concatenate
from detbench.data.layout import changes, convert
from detbench.data.paired import Paired
from detbench.formats import parquet
from detbench.pipeline.detection import ground_truth_hash
from detbench.pipeline.joining import check_overlap, join, join_notes
from detbench.pipeline.workers import run_shards
from detbench.results.result import Note, Result, measure
from detbench.scoring.tracking import outcomes
from detbench.scoring.tracking.ledger import TrackingLedger, count_sequence
from detbench.scoring.tracking.protocol import TrackingProtocol
from detbench.scoring.tracking.sequence import Sequence

_HASHED = ("id", "box2d", "box3d", "truncation", "occlusion", "flag")
_SAMPLED_SEQUENCES, _SAMPLED_FRAMES = 12, 25
NO_LABELS = Note(
    "no-labels",
    "No label counts: the ground truth is empty, or the rules removed all of it. For MOT data "
    "with classes of its own, pass --multi-class or --benchmark MOT15.",
)


class Read(NamedTuple):
    """One side of a sequence. Labels are in the internal convention, results as written."""

    boxes: Boxes
    where: str
    notes: list[Note]
    length: int | None = None


Reader = Callable[[], Read]


def no_boxes() -> Read:
    return Read(Boxes.from_arrays([], [], box2d=[], id=[], score=[]), "the results", [])


def from_memory(boxes: Boxes, where: str, first_frame: int) -> Read:
    if not isinstance(boxes, Boxes):
        raise DetbenchError(f"{where} must be detbench.Boxes, not {type(boxes).__name__}")
    if len(boxes) and ("id" not in boxes or boxes.frames.dtype.kind != "i"):
        raise DetbenchError(f"{where} needs an id for each box, and whole numbers for frames")
    boxes = boxes.with_columns(id=boxes["id"].astype(np.int64))
    length = int(boxes.frames.max(initial=0)) + 1 - first_frame
    return Read(boxes, where, [], length if boxes.lists_empty_frames else None)


def _from_shard(shard: parquet.Shard, name: str) -> Read:
    table, where = shard.table(), f"{shard.where}, sequence {name}"
    read = from_memory(parquet.to_boxes(table, where), where, 0)
    stated = "sequence_length" in table.column_names and table["sequence_length"][0].as_py()
    return read._replace(length=int(stated) if stated else None)


def shard_readers(path: PathLike) -> dict[str, Reader]:
    """A reader for each sequence of a Parquet data set."""
    whole, keys = parquet.survey(path, "sequence", distinct=True)
    names = sorted(set(keys))
    return {
        str(name): partial(_from_shard, whole.between(name, after), str(name))
        for name, after in zip(names, [*names[1:], None], strict=False)
    }


def choose_sequences(
    truth: Mapping[str, object], answers: Mapping[str, object], wanted: Iterable[str] | None
) -> tuple[list[str], list[Note]]:
    listed = None if wanted is None else np.array(list(wanted), str)
    if listed is not None and not len(listed):
        raise DetbenchError("the seqmap lists nothing")
    found = join(np.array(sorted(truth), str), np.array(sorted(answers), str), listed, False)
    check_overlap(found, "sequence")
    return found.scored.tolist(), join_notes(found, "sequence", "--seqmap")


class Inspected(NamedTuple):
    """What notes and the signature need of one sequence."""

    digest: int
    census: Counter[str]
    sample: Paired
    notes: list[Note]


@dataclass(frozen=True)
class Loader:
    """Turns the two sides as read into a sequence in the internal convention."""

    reading: Reading
    frame_offset: int
    gt_frame_offset: int
    diagnose: bool

    def __post_init__(self) -> None:
        if max(abs(self.frame_offset), abs(self.gt_frame_offset)) > limits.FRAME_NUMBER:
            raise DetbenchError(f"a frame offset is above the limit of {limits.FRAME_NUMBER:,}")

    def load(self, name: str, read_gt: Reader, read_results: Reader) -> tuple[Sequence, Inspected]:
        truth, answers = read_gt(), read_results()
        gt = replace(truth.boxes, frames=truth.boxes.frames + self.gt_frame_offset)
        written = replace(answers.boxes, frames=answers.boxes.frames + self.frame_offset)
        results = convert(written, self.reading.layout, self.reading.native)
        sequence = Sequence(name, gt, results, truth.length, truth.where, answers.where)
        middle = max(0, (len(written.frames) - _SAMPLED_FRAMES) // 2)
        window = written.frames[middle : middle + _SAMPLED_FRAMES]
        notes = truth.notes + answers.notes
        if read_results is not no_boxes and not len(results):
            notes = [*notes, Note("empty-sequence", f"There are no boxes in {answers.where}.")]
        digest = gt.digest([column for column in _HASHED if column in gt], f"{name}/")
        sample = Paired(gt, written).on_frames(window)
        return sequence, Inspected(digest, diagnoses.census(results, self.reading), sample, notes)

    def notes(self, parts: list[Inspected]) -> list[Note]:
        census = add_counts(part.census for part in parts)
        notes = [note for part in parts for note in part.notes]
        samples = [part.sample for part in parts if len(part.sample.results)]
        if self.diagnose and samples:
            notes += self._diagnoses(samples[:: -(-len(samples) // _SAMPLED_SEQUENCES)])
        return notes + diagnoses.census_notes(census, self.reading)

    def _diagnoses(self, samples: list[Paired]) -> list[Note]:
        def end_to_end(tables: list[Boxes]) -> Boxes:
            gap = 4 * limits.FRAME_NUMBER
            return concatenate(
                [replace(t, frames=t.frames + i * gap) for i, t in enumerate(tables)]
            )

        gt = end_to_end([sample.gt for sample in samples])
        written = end_to_end([sample.results for sample in samples])
        results = convert(written, self.reading.layout, self.reading.native)
        shift = shifted_frames(gt, results, self.reading.geometries[0], self.frame_offset)
        return diagnoses.diagnose(gt, written, self.reading, None) + shift

    def signature(self, parts: list[Inspected]) -> dict[str, object]:
        return {
            "layout": changes(self.reading.layout),
            "frame_offset": self.frame_offset,
            "sequences": len(parts),
            "ground_truth": ground_truth_hash(sum(part.digest for part in parts)),
        }


class Counted(NamedTuple):
    """One scored sequence. `counts` is by slice and then class."""

    frames: int
    counts: dict[str, dict[str, Columns]]
    outcomes: dict[str, Columns]
    rules: str
    tallies: dict[str, int]
    inspected: Inspected


def _score_sequence(
    protocol: TrackingProtocol,
    loader: Loader,
    slices: list[Slice],
    keep_outcomes: bool,
    name: str,
    read_gt: Reader,
    read_results: Reader,
) -> Counted:
    sequence, inspected = loader.load(name, read_gt, read_results)
    paired, frames, by_class, rules, tallies = protocol.prepare(sequence)
    whole = {
        key: count_sequence(each, protocol.threshold, frames) for key, each in by_class.items()
    }
    counts = {"": {key: each[0] for key, each in whole.items()}}
    for part in slices:
        inside, counts[part.name] = part.inside(paired, name), {}
        for key, tracks in by_class.items():
            outside = ~inside.labels[tracks.gt.rows], ~inside.results[tracks.found.rows]
            kept = tracks.without_ignored(protocol.threshold, *outside)
            counts[part.name][key] = count_sequence(kept, protocol.threshold, frames)[0]
    found = {key: each[1] for key, each in whole.items() if keep_outcomes}
    return Counted(frames, counts, found, rules, tallies, inspected)


def _unlabelled_notes(ledger: TrackingLedger) -> list[Note]:
    labels, found = (ledger.counts[name].sum(axis=1) for name in ("GT_Dets", "Dets"))
    if not labels.any():
        return [NO_LABELS]
    strange = [name for at, name in enumerate(ledger.classes) if found[at] and not labels[at]]
    message = (
        f"No label is of the results' class {some(strange)}, which still enters the averages. "
        "Column 8 must hold the class (-1 is none); --rename OLD=NEW maps it."
    )
    return [Note("unknown-class", message)] if strange and ledger.with_totals else []


def score_sequences(
    protocol: TrackingProtocol,
    loader: Loader,
    readers: Mapping[str, tuple[Reader, Reader]],
    slices: list[Slice],
    notes: list[Note],
    jobs: int | None,
    scheduler: str | None,
    sharded: bool,
) -> Result:
    """With `sharded` input only the counts are kept, so memory does not grow with the data."""
    if scheduler and not sharded:
        raise DetbenchError("a scheduler needs both sides as Parquet; see `detbench convert`")
    score = partial(_score_sequence, protocol, loader, slices, not sharded)
    tasks = [partial(score, name, *pair) for name, pair in readers.items()]
    scored = dict(zip(readers, run_shards(tasks, "sequences", jobs, scheduler), strict=True))
    frames = {name: each.frames for name, each in scored.items()}
    ledgers = {
        part: TrackingLedger.merge(
            {name: each.counts[part] for name, each in scored.items()},
            frames,
            protocol.with_totals,
            bool(part),
        )
        for part in ["", *(each.name for each in slices)]
    }
    tallies = add_counts(each.tallies for each in scored.values())
    rules = sorted({each.rules for each in scored.values()})
    inspected = [each.inspected for each in scored.values()]
    whole, metrics = ledgers[""], measure(ledgers)
    notes = notes + _unlabelled_notes(whole)
    sheets = whole.sheets(metrics, f"{' and '.join(rules)} rules")
    tables = [(name, key, table) for name in scored for key, table in scored[name].outcomes.items()]
    return Result(
        protocol.settings(rules) | slice_signature(slices) | loader.signature(inspected),
        metrics,
        (*notes, *loader.notes(inspected), *protocol.notes(rules, tallies), *slice_notes(ledgers)),
        sheets=(*sheets, *slice_sheets(ledgers, metrics, whole.headline())),
        headline=tuple(whole.headline()),
        ledgers=ledgers,
        objects=None if sharded else outcomes.table(tables),
    )
