"""The work on one batch: read, convert, match, and look for mistakes. It runs on any worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detbench.analysis import coverage, diagnoses, plausibility
from detbench.analysis.coverage import Gap
from detbench.analysis.diagnoses import DiagnosisContext
from detbench.analysis.layout_search import other_readings, shifted_frames
from detbench.analysis.row_counts import READ
from detbench.base.arrays import Array, distinct
from detbench.base.notes import Note
from detbench.base.parallel import run_pair
from detbench.core.ledger import Ledger, Part
from detbench.core.rules import AnyRules, Prepared, RowStatus
from detbench.core.run import ClusterTotals
from detbench.core.slices import Slice
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, renamed
from detbench.formats.source import AlternativeParse, LoadedBoxes, Reader
from detbench.pipeline.units import Unit, end_to_end, no_results


class InputFormat(NamedTuple):
    """How one side writes its boxes and numbers its frames."""

    layout: Layout
    box_format: BoxFormat
    frame_offset: int


class Checked(NamedTuple):
    """What was learnt of a batch besides its score."""

    digest: int
    anomalies: Counter[str]
    classes: tuple[dict[str, int], dict[str, int]]  # of the labels and the results, as written
    diagnoses: Sequence[Note] = ()
    sample: Paired | None = None  # of a sequence, to be diagnosed together with the others
    gaps: Sequence[Gap] = ()
    empty_tail: str | None = None


class Scored(NamedTuple):
    """The ledgers of a batch, by slice, with all else that a result needs of it."""

    ledgers: dict[str, Part]
    paired: Paired | None
    sequence: Batch | None
    read_notes: list[Note]
    rows: list[Counter[str]]  # for the tally of each side
    checked: Checked


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """All that is the same for every batch. With `in_shards` no boxes are kept."""

    unit: Unit
    rules: AnyRules
    to_internal: Callable[[Boxes, Layout, BoxFormat], Boxes]
    hashed: tuple[str, ...]
    labels: InputFormat
    results: InputFormat
    reading: DiagnosisContext
    slices: list[Slice]
    in_shards: bool
    keeps_details: bool
    common_frames: bool
    is_sparse: bool  # whether to look for evidence that the results are for a subset

    @property
    def batch_word(self) -> str:
        """What the progress line counts, if anything."""
        return "sequences" if self.unit.is_sequence else "shards" * self.in_shards

    def score(
        self,
        name: str,
        read_labels: Reader,
        read_results: Reader,
        numbering: Mapping[str, str],
        diagnose: bool,
    ) -> Scored:
        """`name` is a sequence's, and `numbering` names the numbered classes."""
        truth, answers = run_pair(read_labels, read_results)
        truth, answers = _shifted(truth, self.labels), _shifted(answers, self.results)
        geometry = "bev" if "3d" in self.rules.requirements.geometries else "bbox"
        notes, gaps, frames_left_out = [*truth.notes, *answers.notes], list[Gap](), 0
        labelled, gt, written, results = self._sides(truth, answers, numbering)
        if self.unit.is_sequence:
            gaps = coverage.gaps_in(gt, results, name)
            is_short = coverage.spans_differ(gt, results)
            if is_short and (renumbered := coverage.renumbering(gt, results, geometry, name)):
                notes, gaps = notes + renumbered, []
            elif self.common_frames:
                truth, answers, frames_left_out = self._in_common(truth, answers, gaps)
                labelled, gt, written, results = self._sides(truth, answers, numbering)
                gaps = []
        wheres, extras = (truth.where, answers.where), (truth.extra, answers.extra)
        batch = Batch(gt, results, name, truth.length, *wheres, *extras)
        batch = replace(batch, keeps_details=self.keeps_details)
        batch = replace(batch, frames_left_out=frames_left_out)
        prepared = self.rules.prepare(batch)
        if self.unit.is_sequence and read_results is not no_results and not len(results):
            notes.append(Note("empty-sequence", f"There are no boxes in {answers.where}."))

        def matched() -> tuple[dict[str, Part], list[Counter[str]]]:
            ledgers = match_slices(prepared, self.slices, name)
            rows = list(map(_rows, (truth, answers), prepared.row_status(ledgers[""])))
            if self.in_shards and self.keeps_details and not self.unit.is_sequence:
                ledgers[""] = _with_causes(ledgers[""], prepared.paired)
            if self.in_shards:
                ledgers = {part: ledger.detached() for part, ledger in ledgers.items()}
            return ledgers, rows

        def checks() -> Checked:
            anomalies = plausibility.count_anomalies(gt, results, self.rules.requirements)
            anomalies.update(plausibility.count_role_signs(truth, answers, self.rules.requirements))
            anomalies["frames left out"] = frames_left_out
            if self.is_sparse:
                anomalies.update(coverage.count_coverage(gt, results, geometry))
            classes = dict.fromkeys(labelled.classes, 1), dict.fromkeys(written.classes, 1)
            evident = [gap for gap in gaps if coverage.is_evident(gap, gt, results, geometry)]
            found = Checked(
                self.unit.digest(gt, name, self.hashed), anomalies, classes, gaps=evident
            )
            if diagnose and not (self.unit.is_sequence or self.in_shards):
                tail = coverage.empty_tail(gt, results, geometry, self.unit.word)
                found = found._replace(empty_tail=tail)
            if not diagnose:
                return found
            sample = self.unit.sample(Paired(gt, written))
            if self.unit.is_sequence:
                return found._replace(sample=sample)
            return found._replace(diagnoses=self._diagnose_frames(sample, answers.alternatives))

        scored, checked = run_pair(matched, checks)
        ledgers, rows = scored
        keeps_boxes = self.keeps_details and not self.in_shards
        paired = prepared.paired if keeps_boxes and not self.unit.is_sequence else None
        # What is scored again has only the boxes to go by, as it has in a saved run.
        bare = replace(batch, gt_extra=None, results_extra=None)
        kept = bare if keeps_boxes and self.unit.is_sequence else None
        return Scored(ledgers, paired, kept, notes, rows, checked)

    def _sides(
        self, truth: LoadedBoxes, answers: LoadedBoxes, numbering: Mapping[str, str]
    ) -> tuple[Boxes, Boxes, Boxes, Boxes]:
        """The labels and then the results, each as written and in the internal convention."""
        labelled = _named(truth.boxes, numbering)
        # A number stands for the labels' class under whatever name the user gives that.
        names = renamed(numbering.values(), self.labels.layout.rename)
        written = _named(answers.boxes, dict(zip(numbering, names, strict=True)))
        gt, results = self._converted(labelled, self.labels), self._converted(written, self.results)
        return labelled, gt, written, results

    def _converted(self, boxes: Boxes, written: InputFormat) -> Boxes:
        return self.to_internal(boxes, written.layout, written.box_format)

    def _in_common(
        self, truth: LoadedBoxes, answers: LoadedBoxes, gaps: Sequence[Gap]
    ) -> tuple[LoadedBoxes, LoadedBoxes, int]:
        """Both sides of a sequence on the frames that both cover, and the number dropped."""
        frames = distinct(truth.boxes.frames, answers.boxes.frames)
        outside = np.isin(frames, [frame for gap in gaps for frame in gap.frames.tolist()])
        dropped = int(outside.sum())
        first = getattr(self.unit, "first_frame", None)
        if first is not None and truth.length is not None:
            past = frames >= first + truth.length
            dropped, outside = int((outside & ~past).sum()), outside | past
        elif not outside.all():
            # Without a stated length, the sequence now ends at the last frame that is left.
            dropped = int(outside[: np.flatnonzero(~outside)[-1]].sum())
        return truth.on_frames(frames[~outside]), answers.on_frames(frames[~outside]), dropped

    def _diagnose_frames(
        self, sample: Paired, alternatives: Sequence[AlternativeParse]
    ) -> list[Note]:
        def internal(read: Callable[[], Boxes]) -> Callable[[], Boxes]:
            return lambda: self._converted(read().on_frames(sample.frames), self.results)

        results = self._converted(sample.results, self.results)
        others = [rival._replace(read=internal(rival.read)) for rival in alternatives]
        found = other_readings(sample.gt, results, others) if others else []
        return found or diagnoses.diagnose(sample.gt, sample.results, self.reading)

    def diagnose_sequences(self, samples: list[Paired]) -> list[Note]:
        if not samples:
            return []
        sample = end_to_end(samples)
        results = self._converted(sample.results, self.results)
        geometry, offset = self.rules.requirements.geometries[0], self.results.frame_offset
        shift = shifted_frames(sample.gt, results, geometry, offset)
        return diagnoses.diagnose(sample.gt, sample.results, self.reading) + shift


class Reduced(NamedTuple):
    """The ledgers that other machines have combined themselves, by slice."""

    ledgers: Mapping[str, Ledger]
    totals: ClusterTotals


# Scores a job's batches on other machines, given their tasks, their units and all units. It returns
# what each batch has scored, and the ledgers if it has reduced them itself.
Executor: TypeAlias = Callable[
    [Job, Sequence[Callable[[Job], Scored]], Sequence[Array], Array],
    tuple[list[Scored], Reduced | None],
]


def match_slices(
    prepared: Prepared[Any], slices: Sequence[Slice], sequence: str
) -> dict[str, Part]:
    """The ledger of the whole batch under "", and of each slice under its name."""
    ledgers = {"": prepared.match(None)}
    for each in slices:
        ledgers[each.name] = prepared.match(each.inside(prepared.paired, sequence or None))
    return ledgers


def combined(rules: AnyRules, parts: Sequence[Mapping[str, Part]]) -> dict[str, Ledger]:
    """The ledger of all batches, for the whole and for each slice."""
    return {name: rules.combine([part[name] for part in parts]) for name in parts[0]}


def _with_causes(ledger: Any, paired: Paired) -> Ledger:
    from detbench.analysis.breakdown import with_causes
    from detbench.analysis.causes import Outcomes

    views = ledger.rules.views(ledger)
    return with_causes(ledger, Outcomes.in_view(ledger, paired, views[0]) if views else None)


def _rows(read: LoadedBoxes, row_status: RowStatus) -> Counter[str]:
    rows = Counter({READ: len(read.boxes) + sum(read.left_out.values()), **read.left_out})
    rows.update(row_status.counts())
    return rows


def _named(boxes: Boxes, numbering: Mapping[str, str]) -> Boxes:
    classes = tuple(numbering.get(name, name) for name in boxes.classes)
    return replace(boxes, classes=classes) if numbering else boxes


def _shifted(read: LoadedBoxes, written: InputFormat) -> LoadedBoxes:
    boxes, offset = read.boxes, written.frame_offset
    return read._replace(boxes=replace(boxes, frames=boxes.frames + offset)) if offset else read
