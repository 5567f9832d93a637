"""From the scored batches to a `Run`: its metrics, signature, counts of rows and notes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from detbench.analysis import coverage
from detbench.analysis.plausibility import anomaly_notes, column_notes, rename_notes, silent_classes
from detbench.analysis.row_counts import SIDES, row_count_notes, row_counts
from detbench.base.arrays import Array, add_counts
from detbench.base.errors import pluralise
from detbench.base.notes import Finding, Note
from detbench.base.parallel import in_threads
from detbench.core.ledger import Ledger, Part, caveats_in, compute_metrics
from detbench.core.rules import AnyRules, Report
from detbench.core.run import Run, TrackingMatches, matches_of
from detbench.core.slices import Slice, slice_notes, slice_sheets, slice_signature
from detbench.data.batch import Batch, Paired
from detbench.data.layout import changes
from detbench.pipeline.job import Job, Reduced, Scored, combined, match_slices
from detbench.pipeline.join import (
    Missing,
    Selection,
    missing_results,
)
from detbench.pipeline.options import Options


class Joined(NamedTuple):
    """The units to score.

    is_sparse: whether so many have no result that the results may be for a part of them.
    may_be_cut: whether frames without results may not have been run, and no split is stated.
    not_common: the labelled units that `common_frames` has left out.
    rows: for each side, the rows of the units that are not scored.
    """

    scored: Array
    selection: Selection
    is_sparse: bool
    notes: list[Note]
    rows: list[dict[str, int]]
    labels_not_read: int
    may_be_cut: bool
    not_common: int


def _once_each(notes: list[Note]) -> list[Note]:
    """Merge the notes that repeat for many files."""
    alike: dict[object, list[Note]] = {}
    for note in notes:
        is_each = note.code in (
            "header-skipped",
            "spare-fields",
            "frames-renumbered",
        ) or isinstance(note, Finding)
        alike.setdefault(note.code if is_each else note, []).append(note)
    return [
        msgspec.structs.replace(
            first, message=f"{first.message} So too in {pluralise(len(others), 'more file')}."
        )
        if others != [first] * len(others)
        else first
        for first, *others in alike.values()
    ]


def _input_notes(job: Job, parts: list[Scored], joined: Joined, options: Options) -> list[Note]:
    checked = [part.checked for part in parts]
    notes = _once_each([note for part in parts for note in part.read_notes])
    notes += coverage.gap_notes([gap for each in checked for gap in each.gaps])
    notes += [note for each in checked for note in each.diagnoses]
    notes += job.diagnose_sequences(
        [c.sample for c in checked if c.sample and len(c.sample.results)]
    )
    anomalies = add_counts(each.anomalies for each in checked)
    notes += anomaly_notes(anomalies, job.rules.requirements, options.classes)
    notes += column_notes(anomalies, job.rules.requirements)
    subset, tail = coverage.subset_evidence(anomalies, job.unit.word), checked[0].empty_tail
    if evidence := subset or (tail if joined.may_be_cut else None):
        notes.append(missing_results(evidence, are_many=True))
    elif tail:
        notes.append(Note("sparse-results", f"{tail}."))
    left_out = {job.unit.word: joined.not_common, "frame": anomalies["frames left out"]}
    if not job.unit.is_sequence:
        left_out = {job.unit.word: joined.not_common}
    if sizes := [pluralise(size, word) for word, size in left_out.items() if size]:
        notes.append(Note("common-frames", f"Left out {' and '.join(sizes)} that one side lacks."))
    for side, (written, flag) in enumerate(
        [(job.labels, "--gt-rename"), (job.results, "--rename")]
    ):
        seen = add_counts(each.classes[side] for each in checked)
        notes += rename_notes(seen, written.layout.rename, flag)
    return notes


def assemble(
    job: Job, parts: list[Scored], reduced: Reduced | None, joined: Joined, options: Options
) -> Run:
    rules = job.rules
    checked = [part.checked for part in parts]
    ledgers = reduced.ledgers if reduced else combined(rules, [part.ledgers for part in parts])
    whole, metrics = ledgers[""], compute_metrics(ledgers)
    rules.metric_specs.require(metrics)
    report = rules.report(whole, {key: v for key, v in metrics.items() if "@" not in key})
    headline = list(report.headline)
    signature = rules.signature(whole) | options.recorded()
    signature |= {"label_layout": own} if (own := changes(job.labels.layout)) else {}
    signature |= {
        "layout": changes(job.results.layout),
        **slice_signature(job.slices),
        # Rules under which results can add units count only the labelled ones.
        job.unit.plural: signature.get(job.unit.plural, len(whole.units)),
        "ground_truth": f"{sum(each.digest for each in checked) % 2**64:016x}",
    }
    rows = {
        side: row_counts(add_counts([joined.rows[at], *(part.rows[at] for part in parts)]), unread)
        for at, (side, unread) in enumerate(zip(SIDES, (joined.labels_not_read, 0), strict=True))
    }
    notes = joined.notes + _input_notes(job, parts, joined, options)
    notes += _scoring_notes(rules, whole, rows, report, options)
    notes = [n.note(joined.selection) if isinstance(n, Missing) else n for n in notes]
    sliced = slice_sheets(ledgers, metrics, headline, rules.metric_specs)
    sequences = [part.sequence for part in parts if part.sequence]
    matches = matches_of(rules, job.slices, ledgers, parts[0].paired, sequences)
    caveats = {"caveats": marked} if (marked := caveats_in(ledgers)) else {}
    return Run(
        signature,
        metrics,
        (*notes, *slice_notes(ledgers)),
        sheets=(*report.sheets, *sliced),
        headline=tuple(headline),
        details={"rows": rows, **report.details, **caveats},
        plain_curves=whole.curves() if "intervals" in rules.unsupported else {},
        matches=reduced.totals if reduced else matches,
    )


def _scoring_notes(
    rules: AnyRules, ledger: Ledger, rows: Mapping[str, Any], report: Report, options: Options
) -> list[Note]:
    warnings = {
        (side, reason): warning
        for (side, reason), warning in rules.exclusion_warnings.items()
        if not (options.classes and reason == "class not scored")
    }
    notes = row_count_notes(rows, warnings) + list(report.notes)
    has_mean = any(key.startswith("all/") for key in report.headline)
    return notes + (silent_classes(ledger.by_class()) if has_mean else [])


def batches_of(run: Run) -> list[Batch]:
    """A run's sequences, or one batch of all its frames. Empty if it has kept no boxes."""
    if isinstance(run.matches, TrackingMatches):
        return list(run.matches.sequences)
    boxes = run.boxes
    return [Batch(boxes.gt, boxes.results, overlaps=boxes.overlaps)] if boxes else []


def replayed(run: Run, rules: AnyRules, slices: Sequence[Slice], batches: list[Batch]) -> Run:
    """The run with the figures of these batches. Its notes and tables stay as they were."""

    def score(batch: Batch) -> tuple[Paired, dict[str, Part]]:
        prepared = rules.prepare(batch)
        return prepared.paired, match_slices(prepared, slices, batch.name)

    boxes, parts = zip(*in_threads(score, batches), strict=True)
    ledgers = combined(rules, parts)
    metrics = compute_metrics(ledgers)
    return replace(
        run,
        metrics=metrics,
        details={**run.details, **rules.report(ledgers[""], metrics).details},
        matches=matches_of(rules, slices, ledgers, boxes[0], batches),
    )
