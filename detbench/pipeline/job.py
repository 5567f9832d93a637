"""The work on one batch: read, convert, match, and look for mistakes. It runs on any worker."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from detbench.analysis import diagnoses
from detbench.analysis.diagnoses import Reading
from detbench.analysis.layout_search import shifted_frames
from detbench.analysis.slices import Slice
from detbench.base.parallel import both
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes
from detbench.data.layout import BoxFormat, Layout
from detbench.data.paired import Paired
from detbench.formats.source import Reader
from detbench.pipeline.units import Unit, end_to_end, no_results
from detbench.results.ledger import Ledger
from detbench.results.result import Note
from detbench.scoring.rules import Prepared, Rules


class Written(NamedTuple):
    """How one side writes its boxes and numbers its frames."""

    layout: Layout
    box_format: BoxFormat
    frame_offset: int


class Scored(NamedTuple):
    """The ledgers of a batch, by slice, with all else that a result needs of it."""

    ledgers: dict[str, Ledger]
    paired: Paired | None
    sequence: Batch | None
    read_notes: list[Note]
    digest: int
    census: Counter[str]
    diagnoses: list[Note]
    sample: Paired | None  # of a sequence, to be diagnosed together with the others


@dataclass(frozen=True)
class Job:
    """All that is the same for every batch. With `in_shards` no boxes are kept."""

    unit: Unit
    rules: Rules
    to_internal: Callable[[Boxes, Layout, BoxFormat], Boxes]
    hashed: tuple[str, ...]
    labels: Written
    results: Written
    reading: Reading
    slices: list[Slice]
    in_shards: bool
    keeps_tracks: bool
    jobs: int | None

    def score(
        self,
        name: str,
        read_labels: Reader,
        read_results: Reader,
        numbering: Mapping[str, str],
        diagnose: bool,
    ) -> Scored:
        """`name` is a sequence's, and `numbering` names the results' numbered classes."""
        truth, answers = both(read_labels, read_results, self.jobs)
        gt = self._converted(_shifted(truth.boxes, self.labels), self.labels)
        written = _shifted(answers.boxes, self.results)
        written = replace(written, classes=tuple(numbering.get(n, n) for n in written.classes))
        results = self._converted(written, self.results)
        wheres, extras = (truth.where, answers.where), (truth.extra, answers.extra)
        batch = Batch(gt, results, name, truth.length, *wheres, *extras)
        prepared = self.rules.prepare(batch)
        notes = [*truth.notes, *answers.notes]
        if self.unit.is_sequence and read_results is not no_results and not len(results):
            notes.append(Note("empty-sequence", f"There are no boxes in {answers.where}."))

        def matched() -> dict[str, Ledger]:
            ledgers = match_slices(prepared, self.slices, name, self.jobs)
            return (
                {n: each.detached() for n, each in ledgers.items()} if self.in_shards else ledgers
            )

        def checks() -> tuple[int, Counter[str], list[Note], Paired | None]:
            counted = (
                self.unit.digest(gt, name, self.hashed),
                diagnoses.census(results, self.reading),
            )
            sample = self.unit.sample(Paired(gt, written)) if diagnose else None
            if sample and not self.unit.is_sequence:
                return *counted, self._diagnose_frames(sample), None
            return *counted, [], sample

        ledgers, checked = both(matched, checks, self.jobs)
        if self.unit.is_sequence:
            return Scored(ledgers, None, batch if self.keeps_tracks else None, notes, *checked)
        return Scored(ledgers, None if self.in_shards else prepared.paired, None, notes, *checked)

    def _converted(self, boxes: Boxes, written: Written) -> Boxes:
        return self.to_internal(boxes, written.layout, written.box_format)

    def _diagnose_frames(self, sample: Paired) -> list[Note]:
        def rescore(layout: Layout, geometry: str) -> tuple[str, float] | None:
            results = self._converted(sample.results, self.results._replace(layout=layout))
            ledger = self.rules.prepare(Batch(sample.gt, results)).match(None, 1)
            keys = self.rules.headline(ledger)
            keys = [key for key in keys if f"/{geometry}/" in key] or keys
            if not keys:
                return None
            key = max(keys, key=ledger.labels_behind)
            steady = self.rules.meanings.steady(key)
            name = key.removeprefix("all/") if steady == key else key.rpartition("/")[0]
            value = ledger.metrics()[steady]
            return None if value is None else (name, value)

        return diagnoses.diagnose(sample.gt, sample.results, self.reading, rescore)

    def diagnose_sequences(self, samples: list[Paired]) -> list[Note]:
        if not samples:
            return []
        sample = end_to_end(samples)
        results = self._converted(sample.results, self.results)
        geometry, offset = self.rules.uses.geometries[0], self.results.frame_offset
        shift = shifted_frames(sample.gt, results, geometry, offset)
        return diagnoses.diagnose(sample.gt, sample.results, self.reading, None) + shift


def match_slices(
    prepared: Prepared, slices: Sequence[Slice], sequence: str, jobs: int | None
) -> dict[str, Ledger]:
    """The ledger of the whole batch under "", and of each slice under its name."""
    ledgers = {"": prepared.match(None, jobs)}
    for each in slices:
        ledgers[each.name] = prepared.match(each.inside(prepared.paired, sequence or None), jobs)
    return ledgers


def merged(parts: Sequence[Mapping[str, Ledger]], jobs: int | None) -> dict[str, Ledger]:
    return {
        name: first.merge([part[name] for part in parts], jobs) for name, first in parts[0].items()
    }


def _shifted(boxes: Boxes, written: Written) -> Boxes:
    offset = written.frame_offset
    return replace(boxes, frames=boxes.frames + offset) if offset else boxes
