"""The work on one batch: read, convert, match, and look for mistakes. It runs on any worker."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detbench.analysis import coverage, diagnoses, plausibility
from detbench.analysis.coverage import Gap
from detbench.analysis.diagnoses import DiagnosisContext
from detbench.analysis.layout_search import other_readings, shifted_detections, shifted_frames
from detbench.analysis.plausibility import READ
from detbench.base.arrays import Array, distinct
from detbench.base.notes import Note
from detbench.base.parallel import in_turn, run_pair
from detbench.core.ledger import Ledger, Part
from detbench.core.rules import AnyRules, Prepared, RowStatus
from detbench.core.run import ClusterTotals
from detbench.core.slices import Slice
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout, renamed
from detbench.formats.source import AlternativeParse, LoadedBoxes, Reader
from detbench.pipeline.units import Unit, end_to_end, no_results

_FEW_BOXES = 10_000  # in a sequence, whose scoring is then many short calls


class InputFormat(NamedTuple):
    """The way that one side writes its boxes and numbers its frames."""

    layout: Layout
    box_format: BoxFormat
    frame_offset: int


class _Side(NamedTuple):
    """The labels or the results of a batch, at each step of their way to the rules.

    loaded: what the reader gave, with the frame offset added.
    as_written: its boxes, with names for numbered classes.
    boxes: those in the internal convention.
    """

    loaded: LoadedBoxes
    as_written: Boxes
    boxes: Boxes


class Checked(NamedTuple):
    """The evidence from one batch on mistakes in the input, and the hash of its labels."""

    digest: int
    anomalies: Counter[str]
    gt_classes: Sequence[str]  # as written
    dt_classes: Sequence[str]
    gaps: Sequence[Gap]
    diagnoses: Sequence[Note] = ()
    sample: Paired | None = None  # of a sequence, to be diagnosed together with the others
    empty_tail: str | None = None
    best_tracks: tuple[str, Mapping[str, Mapping[str, float]]] | None = None


class Scored(NamedTuple):
    """The ledgers of a batch, by slice, with all else that a result needs of it.

    paired, sequence: the boxes of detection or of tracking, if they are kept.
    rows: for the labels and the results, how many rows were read, scored and left out.
    """

    ledgers: dict[str, Part]
    paired: Paired | None
    sequence: Batch | None
    read_notes: list[Note]
    rows: list[Counter[str]]
    checked: Checked


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Job:
    """The settings that are the same for every batch. With `in_shards` no boxes are kept."""

    unit: Unit
    rules: AnyRules
    to_internal: Callable[[Boxes, Layout, BoxFormat], Boxes]
    hashed: tuple[str, ...]
    gt_format: InputFormat
    dt_format: InputFormat
    diagnosis_context: DiagnosisContext
    slices: list[Slice]
    in_shards: bool
    keeps_details: bool
    common_frames: bool
    is_sparse: bool  # whether to look for evidence that the results are for a subset
    labels_by_rows: bool  # whether the labels have only the frames that their rows name
    labels_are_tracks: bool
    free_frames: bool  # as in `Batch`

    @property
    def batch_word(self) -> str:
        """The noun that the progress line counts in, or "" for no progress line."""
        if self.unit.is_sequence:
            return "sequences"
        return "shards" if self.in_shards else ""

    @property
    def _geometry(self) -> str:
        """The overlap by which the checks of coverage tell that two boxes are of one object."""
        return "bev" if "3d" in self.rules.requirements.geometries else "bbox"

    def score(
        self,
        name: str,
        read_gt: Reader,
        read_dt: Reader,
        numbering: Mapping[str, str],
        diagnose: bool,
    ) -> Scored:
        """Score one batch. `name` is a sequence's, and `numbering` names the numbered classes."""
        gt, dt = run_pair(read_gt, read_dt)
        with in_turn(self.unit.is_sequence and len(gt.boxes) + len(dt.boxes) < _FEW_BOXES):
            return self._score(name, gt, dt, read_dt is not no_results, numbering, diagnose)

    def _score(
        self,
        name: str,
        gt_loaded: LoadedBoxes,
        dt_loaded: LoadedBoxes,
        has_results: bool,
        numbering: Mapping[str, str],
        diagnose: bool,
    ) -> Scored:
        gt_loaded = _shifted(gt_loaded, self.gt_format.frame_offset)
        dt_loaded = _shifted(dt_loaded, self.dt_format.frame_offset)
        gt, dt = self._sides(gt_loaded, dt_loaded, numbering)
        notes = [*gt_loaded.notes, *dt_loaded.notes]

        # A gap is a stretch of a sequence's frames that only one side covers.
        gaps: list[Gap] = []
        frames_left_out = 0
        if self.unit.is_sequence:
            gaps = coverage.gaps_in(gt.boxes, dt.boxes, name)
            renumbered = coverage.unpaired_times(gt.boxes, dt.boxes, name)
            if not renumbered and coverage.spans_differ(gt.boxes, dt.boxes):
                renumbered = coverage.renumbering(gt.boxes, dt.boxes, self._geometry, name)
            if renumbered:
                notes, gaps = notes + renumbered, []
            elif self.common_frames:
                frames, frames_left_out = self._common_frames(gt_loaded, dt_loaded, gaps)
                gt, dt = self._sides(
                    gt_loaded.on_frames(frames), dt_loaded.on_frames(frames), numbering
                )
                gaps = []
            if has_results and not len(dt.boxes):
                notes.append(Note("empty-sequence", f"There are no boxes in {dt_loaded.where}."))

        batch = Batch(
            gt=gt.boxes,
            results=dt.boxes,
            name=name,
            length=gt.loaded.length,
            gt_where=gt.loaded.where,
            results_where=dt.loaded.where,
            gt_extra=gt.loaded.extra,
            results_extra=dt.loaded.extra,
            keeps_details=self.keeps_details,
            frames_left_out=frames_left_out,
            free_frames=self.free_frames,
        )
        prepared = self.rules.prepare(batch)
        matched, checked = run_pair(
            lambda: self._match(prepared, name, gt, dt),
            lambda: self._check(batch, gt, dt, gaps, diagnose),
        )

        ledgers, rows = matched
        scored = Scored(ledgers, None, None, notes, rows, checked)
        if self.in_shards or not self.keeps_details:
            return scored
        if self.unit.is_sequence:
            # What is scored again has only the boxes to go by, as it has in a saved run.
            return scored._replace(sequence=replace(batch, gt_extra=None, results_extra=None))
        return scored._replace(paired=prepared.paired)

    def _sides(
        self, gt: LoadedBoxes, dt: LoadedBoxes, numbering: Mapping[str, str]
    ) -> tuple[_Side, _Side]:
        """Name the numbered classes of both sides, and convert their boxes."""
        gt_named = _named(gt.boxes, numbering)
        # A number stands for the labels' class under whatever name the user gives that.
        names = renamed(numbering.values(), self.gt_format.layout.rename)
        dt_named = _named(dt.boxes, dict(zip(numbering, names, strict=True)))
        return (
            _Side(gt, gt_named, self._converted(gt_named, self.gt_format)),
            _Side(dt, dt_named, self._converted(dt_named, self.dt_format)),
        )

    def _converted(self, boxes: Boxes, input_format: InputFormat) -> Boxes:
        return self.to_internal(boxes, input_format.layout, input_format.box_format)

    def _common_frames(
        self, gt: LoadedBoxes, dt: LoadedBoxes, gaps: Sequence[Gap]
    ) -> tuple[Array, int]:
        """The frames of a sequence that both sides cover, and the number of the others."""
        frames = distinct(gt.boxes.frames, dt.boxes.frames)
        outside = np.isin(frames, [frame for gap in gaps for frame in gap.frames.tolist()])
        first = getattr(self.unit, "first_frame", None)
        if first is not None and gt.length is not None:
            past_end = frames >= first + gt.length
            return frames[~outside & ~past_end], int((outside & ~past_end).sum())
        # Without a stated length, the sequence now ends at the last frame that is left.
        end = len(frames) if outside.all() else np.flatnonzero(~outside)[-1]
        return frames[~outside], int(outside[:end].sum())

    def _match(
        self, prepared: Prepared[Any], name: str, gt: _Side, dt: _Side
    ) -> tuple[dict[str, Part], list[Counter[str]]]:
        """Match the whole batch and each slice, and count what became of each side's rows."""
        ledgers = match_slices(prepared, self.slices, name)
        gt_status, dt_status = prepared.row_status(ledgers[""])
        rows = [_row_counts(gt.loaded, gt_status), _row_counts(dt.loaded, dt_status)]
        if self.in_shards:
            if self.keeps_details and not self.unit.is_sequence:
                ledgers[""] = _with_causes(ledgers[""], prepared.paired)
            ledgers = {part: ledger.detached() for part, ledger in ledgers.items()}
        return ledgers, rows

    def _check(
        self, batch: Batch, gt: _Side, dt: _Side, gaps: Sequence[Gap], diagnose: bool
    ) -> Checked:
        """Hash the labels, and gather the evidence of mistakes in the input."""
        requirements, geometry = self.rules.requirements, self._geometry
        anomalies = plausibility.count_anomalies(gt.boxes, dt.boxes, requirements)
        anomalies.update(plausibility.count_role_signs(gt.loaded, dt.loaded, requirements))
        anomalies["frames left out"] = batch.frames_left_out
        if self.is_sparse:
            anomalies.update(coverage.count_coverage(gt.boxes, dt.boxes, geometry))
        if self.labels_by_rows:
            anomalies.update(coverage.count_unlabelled(gt.boxes, dt.boxes))
        checked = Checked(
            digest=self.unit.digest(gt.boxes, batch.name, self.hashed),
            anomalies=anomalies,
            gt_classes=gt.as_written.classes,
            dt_classes=dt.as_written.classes,
            gaps=[gap for gap in gaps if coverage.is_evident(gap, gt.boxes, dt.boxes, geometry)],
        )
        if self.labels_are_tracks and not self.in_shards and "id" in gt.boxes:
            from detbench.analysis.best_tracks import best_tracks

            classes = requirements.classes or ()
            checked = checked._replace(best_tracks=best_tracks(batch.paired(), classes))
        if not diagnose:
            return checked
        sample = self.unit.sample(Paired(gt.boxes, dt.as_written))
        if self.unit.is_sequence:
            return checked._replace(sample=sample)
        if not self.in_shards:
            tail = coverage.empty_tail(gt.boxes, dt.boxes, geometry, self.unit.word)
            checked = checked._replace(empty_tail=tail)
        notes = self._diagnose_frames(sample, dt.loaded.alternatives)
        if (self.labels_by_rows or self.labels_are_tracks) and "score" in dt.boxes:
            notes += shifted_detections(batch.paired(), geometry)
        return checked._replace(diagnoses=notes)

    def _diagnose_frames(
        self, sample: Paired, alternatives: Sequence[AlternativeParse]
    ) -> list[Note]:
        def on_sample(parse_boxes: Callable[[], Boxes]) -> Callable[[], Boxes]:
            return lambda: self._converted(parse_boxes().on_frames(sample.frames), self.dt_format)

        dt = self._converted(sample.results, self.dt_format)
        parses = [parse._replace(read=on_sample(parse.read)) for parse in alternatives]
        notes = other_readings(sample.gt, dt, parses) if parses else []
        return notes or diagnoses.diagnose(sample.gt, sample.results, self.diagnosis_context)

    def diagnose_sequences(self, samples: list[Paired]) -> list[Note]:
        """Look for mistakes in the samples of all sequences together."""
        if not samples:
            return []
        sample = end_to_end(samples)
        dt = self._converted(sample.results, self.dt_format)
        geometry = self.rules.requirements.geometries[0]
        shift = shifted_frames(sample.gt, dt, geometry, self.dt_format.frame_offset)
        return diagnoses.diagnose(sample.gt, sample.results, self.diagnosis_context) + shift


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
    for data_slice in slices:
        ledgers[data_slice.name] = prepared.match(
            data_slice.inside(prepared.paired, sequence or None)
        )
    return ledgers


def combined(rules: AnyRules, parts: Sequence[Mapping[str, Part]]) -> dict[str, Ledger]:
    """The ledger of all batches, for the whole and for each slice."""
    return {name: rules.combine([part[name] for part in parts]) for name in parts[0]}


def _with_causes(ledger: Any, paired: Paired) -> Ledger:
    from detbench.analysis.breakdown import with_causes
    from detbench.analysis.causes import Outcomes

    views = ledger.rules.views(ledger)
    return with_causes(ledger, Outcomes.in_view(ledger, paired, views[0]) if views else None)


def _row_counts(loaded: LoadedBoxes, row_status: RowStatus) -> Counter[str]:
    rows = Counter({READ: len(loaded.boxes) + sum(loaded.left_out.values()), **loaded.left_out})
    rows.update(row_status.counts())
    return rows


def _named(boxes: Boxes, numbering: Mapping[str, str]) -> Boxes:
    classes = tuple(numbering.get(name, name) for name in boxes.classes)
    return replace(boxes, classes=classes) if numbering else boxes


def _shifted(loaded: LoadedBoxes, offset: int) -> LoadedBoxes:
    if not offset:
        return loaded
    return loaded._replace(boxes=replace(loaded.boxes, frames=loaded.boxes.frames + offset))
