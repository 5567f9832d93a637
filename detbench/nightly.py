"""Running a suite: score each entry, gate it against its history, and record it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from detbench.base.errors import DetbenchError, cause_of
from detbench.base.files import PathLike, without_paths
from detbench.base.notes import Note
from detbench.base.parallel import using_jobs
from detbench.benchmarks.registry import find, metric_specs_of
from detbench.cluster import executor
from detbench.core.run import NotComparable, Run, caveats_of
from detbench.formats.parquet import is_parquet
from detbench.pipeline.evaluation import Evaluation
from detbench.pipeline.hints import called_from
from detbench.regression.baseline import choose_reference
from detbench.regression.comparison import COMPLETE, RunComparison, Settings, judge, mean_of
from detbench.regression.completeness import faults
from detbench.regression.gates import Check, Status, keys_under, read_gate, tightest
from detbench.regression.history import GateState, History, Record, own_lineage
from detbench.regression.night import Night, Verdict
from detbench.regression.relabel import MOST_FRAMES_GONE
from detbench.regression.suite import Entry, Suite, read_suite, reports_folder
from detbench.report.nights import UNFINISHED, write_reports
from detbench.report.summary import one_line


def _score(entry: Entry, suite: Suite, night: Night) -> list[Run]:
    """The result of each seed."""
    benchmark = find(entry.dataset.benchmark)
    gt, *paths = map(entry.path, [entry.dataset.gt, *entry.results])
    cluster = suite.scheduler if all(map(is_parquet, [gt, *paths])) else None
    given = entry.options() | {"scheduler": cluster}
    options = benchmark.options.of(benchmark.name, given)
    evaluation = Evaluation(
        benchmark, gt, options, keep_labels=len(paths) > 1, cluster=executor(options)
    )
    with called_from("suite"), evaluation:
        return [replace(evaluation.score(path), labels=night.labels) for path in paths]


def _gate(
    entry: Entry, suite: Suite, history: History, seeds: list[Run]
) -> tuple[RunComparison, Record | None]:
    """Tonight's comparison with the history, and the stored run that it was paired with."""
    rules = [] if entry.gate is None else read_gate(entry.path(entry.gate))
    groups = None if entry.dataset.groups is None else entry.path(entry.dataset.groups)
    settings = Settings(rules, groups, suite.resamples, rescore=True)
    signature = seeds[0].signature
    noisy = keys_under(
        (r for r in rules if r.spreads), metric_specs_of(signature), seeds[0].metrics
    )
    reference = choose_reference(history.records(entry.name), suite.baseline, suite.window, noisy)
    if reference is None:
        comparison = judge([], seeds, settings)
        cause = "no run has passed yet. Restore the history if it was lost, or pass --first-run"
        if suite.require_baseline:
            lacking = Check("require_baseline", "baseline", "error", cause)
            comparison = replace(comparison, checks=(*comparison.checks, lacking))
        return comparison, None
    # A few frames lost each night must add up.
    if signature.get("frames", 0) < (1 - MOST_FRAMES_GONE) * reference.frames:
        raise NotComparable(
            f"the labels have lost {reference.frames - signature['frames']:,} of the baseline's "
            f"{reference.frames:,} frames, more than {MOST_FRAMES_GONE:.0%}"
        )
    relabelled = reference.run.gt_hash != signature["ground_truth"]
    baselines = history.load(reference.run.id, with_tracks=relabelled)
    comparison = judge(baselines, seeds, settings, reference.metrics, reference.noise)
    notes = (Note("baseline", f"Measured against {reference.description}."), *comparison.notes)
    return replace(comparison, against=reference.description, notes=notes), reference.run


def _gate_state(comparison: RunComparison, paired_with: Record | None) -> GateState:
    offsets = dict(paired_with.basis.offsets) if paired_with else {}
    for key, shift in comparison.due_to_labels.items():
        offsets[key] = offsets.get(key, 0) + shift
    limits: dict[str, list[float]] = {}
    for check in comparison.checks:
        if check.limit is not None:
            limits.setdefault(check.metric, []).append(check.limit)
    bands = {}
    for key, key_limits in limits.items():
        change = comparison.changes[key]
        limit = tightest(key_limits, comparison.metric_specs[key]) or 0.0
        # The gate saw only the shared frames, and a trend shows all of them.
        shift = (comparison.values[key] or 0) - (change.candidate or 0)
        bands[key] = None if change.baseline is None else change.baseline + shift, limit + shift
    shown = {*limits, *comparison.runs[-1].headline}
    return GateState(
        paired_with.lineage if paired_with else own_lineage(comparison.runs[-1].signature),
        {key: offset for key, offset in offsets.items() if offset},
        bands,
        {key: value for key, value in comparison.deviations.items() if key in shown},
        [c.message for c in comparison.checks if c.rule == COMPLETE and c.metric != "baseline"],
        comparison.lead,
        [check.metric for check in comparison.stopped],
    )


def _run_entry(entry: Entry, suite: Suite, history: History, night: Night) -> Verdict:
    seeds: list[Run] = []
    comparison, basis = None, GateState()
    status: Status = "error"
    try:
        seeds = _score(entry, suite, night)
        basis = GateState(
            own_lineage(seeds[0].signature), faults=[f for s in seeds for f in faults(s)]
        )
        judged, paired_with = _gate(entry, suite, history, seeds)
        basis, message = _gate_state(judged, paired_with), one_line(judged)
        comparison, status = judged, judged.status
    except NotComparable as error:
        message = f"{error}. To accept this run as the baseline, pin it"
    except Exception as error:
        # Whatever breaks one entry, the others still run.
        message = cause_of(error)
    message = without_paths(message)
    first = seeds[0] if seeds else Run({}, {})
    caveats = {code: sorted(keys) for code, keys in caveats_of(*seeds).items()}
    basis = msgspec.structs.replace(basis, caveats=caveats)
    figures = first.signature, list(first.headline), mean_of(seeds or [first])
    record = Record(
        0, entry.name, night.time, status, message, night.labels, *figures, False, False, basis
    )
    try:
        return Verdict(entry.name, history.record(record, seeds), status, message, comparison)
    except DetbenchError as error:
        return Verdict(entry.name, None, "error", without_paths(f"not recorded: {error}"), None)


def run_night(
    suite: PathLike,
    history: PathLike | None,
    reports: PathLike | None,
    labels: Mapping[str, str] | None,
    first_run: bool,
    scheduler: str | None,
    jobs: int | None,
) -> Night:
    """The verdicts of a suite, recorded and reported. See `detbench.run_suite`."""
    night = Night([], Path(), Path(reports or reports_folder(suite)), dict(labels or {}))
    try:
        # Yesterday's reports must not outlive a night that is killed.
        write_reports(replace(night, error=UNFINISHED), only_stale=True)
        settings, entries = read_suite(suite)
        settings.scheduler = scheduler or settings.scheduler
        settings.require_baseline &= not first_run
        store = History(history or entries[0].path(settings.history), create=True)
        # A history that cannot be used stops the night before any work is done.
        store.records("")
        with using_jobs(jobs):
            verdicts = [_run_entry(entry, settings, store, night) for entry in entries]
        if settings.keep is not None:
            for entry in entries:
                store.prune(settings.keep, entry.name)
        night = replace(night, verdicts=verdicts, history=Path(store.path))
        write_reports(night)
    except (Exception, KeyboardInterrupt) as error:
        with suppress(DetbenchError):
            cause = without_paths(cause_of(error))
            write_reports(replace(night, error=cause), not Path(suite).is_file())
        raise
    return night
