"""The `Run` of some scored batches, and of the batches that a run has kept, scored again."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from detbench.analysis import coverage, plausibility
from detbench.analysis.plausibility import READ, SIDES
from detbench.base.arrays import add_counts
from detbench.base.errors import pluralise
from detbench.base.notes import Finding, Note
from detbench.base.parallel import in_threads
from detbench.core.ledger import Ledger, Part, caveats_in, compute_metrics
from detbench.core.metrics import is_measurement
from detbench.core.rules import AnyRules, Report
from detbench.core.run import Run, TrackingMatches, matches_of
from detbench.core.slices import Slice, slice_notes, slice_sheets, slice_signature
from detbench.data.batch import Batch, Paired
from detbench.data.layout import changes
from detbench.formats.source import Origin
from detbench.pipeline.job import Job, Reduced, Scored, combined, match_slices
from detbench.pipeline.join import Join, Missing, Selection, missing_results
from detbench.pipeline.options import Options

_NOTES_BY_FILE = ("header-skipped", "spare-fields", "frames-renumbered")


class Joined(NamedTuple):
    """The units to score, with the user's choice of them and the notes on the others.

    may_be_cut: whether frames without results may not have been run, and no split is stated.
    labelled: the number of scored frames that the labels name, if results may add others.
    is_own: whether the labels are a table of a LiDAR's boxes, which no benchmark's are.
    origin: that of the labels.
    """

    units: Join
    selection: Selection
    notes: list[Note]
    may_be_cut: bool
    labelled: int | None
    is_own: bool
    origin: Origin


class Unscored(NamedTuple):
    """One side's units that are not scored: their rows by reason, or their number if unread."""

    rows: Mapping[str, int]
    units_not_read: int = 0


def _merged_repeats(notes: list[Note]) -> Iterator[Note]:
    """Merge the notes that repeat for many files."""
    alike: dict[object, list[Note]] = {}
    for note in notes:
        is_by_file = note.code in _NOTES_BY_FILE or (
            isinstance(note, Finding) and note.code != "format"
        )
        alike.setdefault(note.code if is_by_file else note, []).append(note)
    for first, *others in alike.values():
        message = first.message
        if any(other != first for other in others):
            message += f" So too in {pluralise(len(others), 'more file')}."
        yield msgspec.structs.replace(first, message=message)


def _input_notes(job: Job, parts: list[Scored], joined: Joined, options: Options) -> list[Note]:
    checks = [part.checked for part in parts]
    notes = list(_merged_repeats([note for part in parts for note in part.read_notes]))
    notes += coverage.gap_notes([gap for check in checks for gap in check.gaps], len(checks))
    notes += [note for check in checks for note in check.diagnoses]
    samples = [check.sample for check in checks if check.sample and len(check.sample.results)]
    notes += job.diagnose_sequences(samples)
    anomalies = add_counts(check.anomalies for check in checks)
    notes += plausibility.anomaly_notes(
        anomalies, job.rules.requirements, options.classes, joined.is_own
    )
    notes += plausibility.column_notes(anomalies, job.rules.requirements)
    subset, tail = coverage.subset_evidence(anomalies, job.unit.word), checks[0].empty_tail
    if evidence := subset or (tail if joined.may_be_cut else None):
        notes.append(missing_results(evidence, are_many=True))
    elif tail:
        notes.append(Note("sparse-results", f"{tail}."))
    for note in coverage.unlabelled_notes(anomalies, job.unit.word):
        is_chosen = options.common_frames or joined.selection.is_stated
        notes += [] if is_chosen and isinstance(note, Finding) else [note]
    left_out = []
    if options.common_frames and not joined.selection.is_stated:
        left_out.append((len(joined.units.unscored_gt), job.unit.word))
    left_out.append((anomalies["frames left out"], "frame"))
    if sizes := [pluralise(size, word) for size, word in left_out if size]:
        notes.append(Note("common-frames", f"Left out {' and '.join(sizes)} that one side lacks."))
    gt_classes = Counter(name for check in checks for name in check.gt_classes)
    dt_classes = Counter(name for check in checks for name in check.dt_classes)
    notes += plausibility.rename_notes(gt_classes, job.gt_format.layout.rename, "--gt-rename")
    return notes + plausibility.rename_notes(dt_classes, job.dt_format.layout.rename, "--rename")


def _signature(
    job: Job, ledger: Ledger, parts: list[Scored], joined: Joined, options: Options
) -> dict[str, Any]:
    signature = job.rules.signature(ledger) | options.recorded()
    if gt_layout := changes(job.gt_format.layout):
        signature["label_layout"] = gt_layout
    return signature | {
        "layout": changes(job.dt_format.layout),
        **slice_signature(job.slices),
        # Rules under which results can add units count only the labelled ones.
        job.unit.plural: signature.get(job.unit.plural, joined.labelled or len(ledger.units)),
        "ground_truth": f"{sum(part.checked.digest for part in parts) % 2**64:016x}",
    }


def assemble(
    job: Job,
    parts: list[Scored],
    reduced: Reduced | None,
    joined: Joined,
    unscored: Sequence[Unscored],
    options: Options,
) -> Run:
    """The run of all batches. `reduced` has their ledgers if a cluster has combined them."""
    rules = job.rules
    ledgers = reduced.ledgers if reduced else combined(rules, [part.ledgers for part in parts])
    whole, metrics = ledgers[""], compute_metrics(ledgers)
    rules.metric_specs.require(metrics)
    report = rules.report(whole, {key: value for key, value in metrics.items() if "@" not in key})
    if (best := parts[0].checked.best_tracks) and best[1]:
        from detbench.analysis.best_tracks import sheet

        details = {**report.details, "best_tracks": best[1]}
        report = report._replace(sheets=[*report.sheets, sheet(*best)], details=details)
    signature = _signature(job, whole, parts, joined, options)
    rows = {}
    for index, side in enumerate(SIDES):
        left_out, units_not_read = unscored[index]
        counts = [{READ: sum(left_out.values())}, left_out, *(part.rows[index] for part in parts)]
        rows[side] = plausibility.row_counts(add_counts(counts), units_not_read)
    notes = joined.notes + _input_notes(job, parts, joined, options)
    notes += _scoring_notes(rules, whole, rows, report, options)
    notes = [note.note(joined.selection) if isinstance(note, Missing) else note for note in notes]
    sliced = slice_sheets(ledgers, metrics, list(report.headline), rules.metric_specs)
    sequences = [part.sequence for part in parts if part.sequence]
    matches = matches_of(rules, job.slices, ledgers, parts[0].paired, sequences)
    caveats = {"caveats": marked} if (marked := caveats_in(ledgers)) else {}
    return Run(
        signature,
        metrics,
        (*notes, *slice_notes(ledgers)),
        sheets=(*report.sheets, *sliced),
        headline=tuple(report.headline),
        details={"rows": rows, **report.details, **caveats},
        plain_curves=whole.curves() if "intervals" in rules.unsupported else {},
        scenes=joined.origin.scenes,
        file_names=joined.origin.file_names,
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
    notes = plausibility.row_count_notes(rows, warnings) + list(report.notes)
    has_mean = any(key.startswith("all/") for key in report.headline)
    return notes + (plausibility.silent_classes(ledger.by_class()) if has_mean else [])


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
        metrics=metrics | {key: v for key, v in run.metrics.items() if is_measurement(key)},
        details={**run.details, **rules.report(ledgers[""], metrics).details},
        matches=matches_of(rules, slices, ledgers, boxes[0], batches),
    )
