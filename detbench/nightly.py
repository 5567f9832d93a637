"""Running a suite: score each entry, gate it against its history, and record it."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from detbench.analysis.deployed import with_cutoff
from detbench.base.errors import DetbenchError, cause_of
from detbench.base.files import UNFINISHED, PathLike, without_paths
from detbench.base.notes import Note
from detbench.base.parallel import using_jobs
from detbench.benchmarks.diff.options import DiffOptions
from detbench.benchmarks.diff.run import diff_run
from detbench.benchmarks.registry import find
from detbench.cluster import executor
from detbench.core.metrics import is_measurement
from detbench.core.run import DIFF, NotComparable, Run, caveats_of
from detbench.formats.parquet import is_parquet
from detbench.pipeline.assemble import batches_of
from detbench.pipeline.evaluation import Evaluation
from detbench.pipeline.hints import called_from
from detbench.regression.baseline import Baseline
from detbench.regression.checks import IN_GROUP, Check, Status, is_derived, tightest
from detbench.regression.comparing import (
    COMPLETE,
    Compared,
    Past,
    Settings,
    compare_runs,
    with_new_case,
)
from detbench.regression.comparison import mean_of
from detbench.regression.completeness import faults
from detbench.regression.gates import DEFAULT
from detbench.regression.history import History
from detbench.regression.night import Night, Streak, Verdict
from detbench.regression.object_history import LOST, Found, found_by, object_history
from detbench.regression.records import GateState, Record, accepted_runs, own_lineage
from detbench.regression.relabel import MOST_FRAMES_GONE
from detbench.regression.suite import Entry, Suite, read_suite, reports_folder
from detbench.report.nights import write_reports
from detbench.report.summary import one_line

_USUAL_RESAMPLES = 1000


class _Job(NamedTuple):
    """What all the entries of a night share. `history` is None if there is none to read."""

    suite: Suite
    night: Night
    history: History | None
    first_run: bool


def _diffs(entry: Entry, paths: list[Path]) -> list[Run]:
    reference = entry.path(entry.dataset.reference or "")
    options = DiffOptions.of(DIFF, entry.options())
    return [diff_run(reference, path, entry.cutoff(), options) for path in paths]


def _evaluations(entry: Entry, paths: list[Path], scheduler: str | None) -> list[Run]:
    benchmark, cutoff = find(entry.dataset.benchmark), entry.cutoff()
    gt = entry.path(entry.dataset.gt or "")
    cluster = scheduler if all(map(is_parquet, [gt, *paths])) else None
    given = entry.options() | {"scheduler": cluster, "keep_ledger": cutoff is not None or None}
    options = benchmark.options.of(benchmark.name, given)
    evaluation = Evaluation(
        benchmark, gt, options, keep_labels=len(paths) > 1, cluster=executor(options)
    )
    with called_from("suite"), evaluation:
        return [with_cutoff(evaluation.score(path), cutoff) for path in paths]


def _score(entry: Entry, job: _Job) -> list[Run]:
    """The result of each seed."""
    paths, measured = list(map(entry.path, entry.results)), entry.measured()
    is_diff = entry.dataset.benchmark == DIFF
    seeds = _diffs(entry, paths) if is_diff else _evaluations(entry, paths, job.suite.scheduler)
    return [replace(r, metrics=r.metrics | measured, labels=job.night.labels) for r in seeds]


def _digest(seeds: Sequence[Run]) -> str:
    """A hash of the results: of their boxes, or if a run keeps none, of its metrics."""
    parts: list[object] = []
    for run in seeds:
        batches = batches_of(run)
        for batch in batches:
            columns = [n for n in ("box2d", "box3d", "score", "id") if n in batch.results]
            parts.append(batch.results.digest(columns, batch.name))
        parts.append([run.metrics.get(key) for key in run.headline])
        if not batches:
            parts += [value for key, value in run.metrics.items() if not is_measurement(key)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _compare(entry: Entry, job: _Job, baseline: Baseline | None, seeds: list[Run]) -> Compared:
    """Tonight's comparison with the entry's baseline."""
    groups = None if entry.dataset.groups is None else entry.path(entry.dataset.groups)
    gate, resamples = entry.read_gate(), job.suite.resamples
    if resamples is None:
        # The default gate uses no interval, and the bootstrap would take a third of the night.
        resamples = 0 if entry.gate == DEFAULT else _USUAL_RESAMPLES
    settings = Settings(gate, groups, resamples, rescore=True)
    # A diff is judged against its reference, so only its history must exist.
    stands_alone = entry.dataset.benchmark == DIFF and job.history is not None
    settings = settings._replace(may_be_idle=job.first_run or not (baseline or stands_alone))
    if not (baseline and job.history):
        compared = compare_runs([], seeds, settings)
        if job.first_run or stands_alone:
            return compared
        lack = "no run of this entry has passed" if job.history else "the history is missing"
        cause = f"{lack}. Restore the history if it was lost, or start one with --first-run"
        checks = Check("a baseline", "no baseline", "error", cause), *compared.comparison.checks
        return compared._replace(comparison=replace(compared.comparison, checks=checks))

    # A few frames lost each night must add up.
    most = max(r.signature.get("frames", 0) for r in baseline.accepted[-job.suite.window :])
    if (frames := seeds[0].signature.get("frames", 0)) < (1 - MOST_FRAMES_GONE) * most:
        raise NotComparable(
            f"the labels have lost {most - frames:,} of the baseline's {most:,} frames, more than "
            f"{MOST_FRAMES_GONE:.0%}"
        )
    record = baseline.run
    if record.pruned:
        metrics = {key: value for key, value in record.metrics.items() if not is_derived(key)}
        runs = [Run(record.signature, metrics, headline=tuple(record.headline))]
    else:
        runs = job.history.load(record.id)
    # A pin accepts a run with the scores that it has, so its own cut-offs apply from then on.
    cutoffs = {} if record.pinned else record.basis.cutoffs
    past = Past(baseline.values, record.metrics, cutoffs, job.suite.window)
    compared = compare_runs(runs, seeds, settings, past)
    notes = Note("baseline", f"Measured against {baseline}."), *compared.comparison.notes
    comparison = replace(compared.comparison, against=str(baseline), notes=notes)
    return compared._replace(comparison=comparison)


def _gate_state(compared: Compared, baseline: Baseline | None) -> GateState:
    comparison, figures, cutoffs = compared
    offsets = dict(baseline.run.basis.offsets) if baseline else {}
    for key, shift in figures.offsets().items():
        offsets[key] = offsets.get(key, 0) + shift
    limits: dict[str, list[float]] = {}
    for check in comparison.checks:
        if check.limit is not None and (check.status != "pass" or IN_GROUP not in check.metric):
            limits.setdefault(check.metric, []).append(check.limit)
    bands = {}
    for key, key_limits in limits.items():
        change = comparison.changes[key]
        limit = tightest(key_limits, comparison.metric_specs[key]) or 0.0
        # The gate saw only the shared frames, and a trend shows all of them.
        shift = (comparison.values[key] or 0) - (change.candidate or 0)
        bands[key] = None if change.baseline is None else change.baseline + shift, limit + shift
    new = [key for key in figures.values if baseline and key not in baseline.run.metrics]
    shown = {*limits, *comparison.runs[-1].headline}
    return GateState(
        baseline.run.lineage if baseline else own_lineage(comparison.runs[-1].signature),
        {key: offset for key, offset in offsets.items() if offset},
        bands,
        {key: value for key, value in comparison.deviations.items() if key in shown},
        [c.message for c in comparison.checks if c.rule == COMPLETE and c.metric != "baseline"],
        comparison.lead,
        [check.metric for check in comparison.stopped],
        cutoffs=cutoffs,
        inherited={key: value for key in new if (value := figures.saved.get(key)) is not None},
        inherited_from=baseline.run.id if baseline and new else 0,
    )


def _with_past(
    verdict: Verdict, earlier: list[Record], tonight: Record, found: Found | None, job: _Job
) -> Verdict:
    """The verdict with what the earlier nights add to it."""
    alike = [
        r for r in earlier if r.basis.digest == tonight.basis.digest != "" and r.status != "error"
    ]
    # A retry of one commit is expected to repeat it.
    if alike and alike[0].commit != tonight.commit:
        verdict = verdict._replace(same_as=alike[0])
    if verdict.status != "pass":
        verdict = verdict._replace(streak=Streak.of(earlier, tonight))
    comparison = verdict.comparison
    if not (verdict.status == "fail" and found and job.history and comparison and comparison.where):
        return verdict
    nights = job.history.found(tonight.entry) | {tonight.id: found}
    missed = [r for r in object_history([*earlier, tonight], nights) if not r["found_now"]]
    objects = [record for record in missed if comparison.where.focus in (None, record["class"])]
    # What an accepted run had already lost is not the cause of this failure.
    passed = {record.id for record in accepted_runs(earlier)}
    lost = [r for r in objects if r["kind"] == LOST and r["since_run"] not in passed]
    return verdict._replace(objects=objects, comparison=with_new_case(comparison, lost))


def _run_entry(entry: Entry, job: _Job) -> Verdict:
    earlier = job.history.records(entry.name) if job.history else []
    seeds: list[Run] = []
    comparison, basis, found, data = None, GateState(), None, None
    status: Status = "error"
    try:
        data = entry.path(entry.dataset.data) if entry.dataset.data else None
        seeds = _score(entry, job)
        basis = GateState(
            own_lineage(seeds[0].signature), faults=[f for s in seeds for f in faults(s)]
        )
        baseline = Baseline.of(earlier, job.suite.baseline)
        compared = _compare(entry, job, baseline, seeds)
        basis, message = _gate_state(compared, baseline), one_line(compared.comparison)
        found = found_by(seeds, compared.cutoffs)
        comparison, status = compared.comparison, compared.comparison.status
    except NotComparable as error:
        message = f"{error}. To accept this run as the baseline, pin it"
    except Exception as error:
        # Whatever breaks one entry, the others still run.
        message = cause_of(error)
    message, night = without_paths(message), job.night
    first = seeds[0] if seeds else Run({}, {})
    caveats = {code: sorted(keys) for code, keys in caveats_of(*seeds).items()}
    basis = msgspec.structs.replace(basis, caveats=caveats, digest=_digest(seeds) if seeds else "")
    metrics = comparison.values if comparison else mean_of(seeds or [first])
    figures = first.signature, list(first.headline), metrics
    record = Record(
        0, entry.name, night.time, status, message, night.labels, *figures, False, False, basis
    )
    if night.recorded and job.history:
        try:
            record = msgspec.structs.replace(record, id=job.history.record(record, seeds, found))
        except DetbenchError as error:
            return Verdict(entry.name, None, "error", without_paths(f"not recorded: {error}"), None)
    verdict = Verdict(entry.name, record.id or None, status, message, comparison, data=data)
    return _with_past(verdict, earlier, record, found, job)


def run_night(
    suite: PathLike,
    history: PathLike | None,
    reports: PathLike | None,
    labels: Mapping[str, str] | None,
    first_run: bool,
    record: bool,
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
        if reports is None:
            night = replace(night, reports=entries[0].path(settings.reports))
        path = Path(history or entries[0].path(settings.history))
        # A history that cannot be used stops the night before any work is done. A lost one is not
        # started anew, since the CI job would then save the new file over the real one.
        is_usable = History(path).has_runs() or (first_run and record)
        store = History(path, create=record) if is_usable else None
        night = replace(night, history=path, recorded=record and is_usable)
        job = _Job(settings, night, store, first_run)
        with using_jobs(jobs):
            night = replace(night, verdicts=[_run_entry(entry, job) for entry in entries])
        if store and record and settings.keep is not None:
            for entry in entries:
                store.prune(settings.keep, entry.name)
        write_reports(night)
    except (Exception, KeyboardInterrupt) as error:
        with suppress(DetbenchError):
            cause = without_paths(cause_of(error))
            write_reports(replace(night, error=cause), not Path(suite).is_file())
        raise
    return night
