"""Running a suite: score each entry, gate it against its history, and record it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.benchmarks.registry import evaluate
from detbench.formats.parquet import is_parquet
from detbench.regression.baseline import choose_reference
from detbench.regression.comparison import Comparison, changes_between, compare
from detbench.regression.gates import WIDENED, Status, apply_gate, read_gate
from detbench.regression.history import History
from detbench.regression.night import Night, Verdict
from detbench.regression.suite import Entry, Suite, read_suite
from detbench.results.result import Note, Result
from detbench.results.signature import NotComparable


def _gate(
    entry: Entry, suite: Suite, history: History, result: Result, jobs: int | None
) -> tuple[Comparison, str]:
    rules = read_gate(entry.path(entry.gate)) if entry.gate else []
    reference = choose_reference(history.records(entry.name), suite.baseline, suite.window)
    if reference is None:
        changes = changes_between({}, result.metrics)
        checks = apply_gate(rules, changes, None, result)
        return Comparison(
            changes, result.notes, tuple(checks), (result,)
        ), "first run, no baseline yet"
    baseline = history.load(reference.run.id)
    groups = entry.path(entry.dataset.groups) if entry.dataset.groups else None
    paired = compare(baseline, result, groups=groups, resamples=suite.resamples, jobs=jobs)
    changes = changes_between(reference.metrics, result.metrics)
    for key, change in changes.items():
        own = paired.changes.get(key)
        if own and own.low is not None and own.high is not None and change.delta is not None:
            # The paired run gives the interval its width; the reference gives it its place.
            shift = change.delta - (own.delta or 0)
            changes[key] = msgspec.structs.replace(
                change, low=own.low + shift, high=own.high + shift
            )
    checks = apply_gate(rules, changes, baseline, result, reference.spreads)
    remarks = (Note("baseline", f"Measured against {reference.description}."), *paired.notes)
    against = f"against {reference.description}" + ("" if rules else "; no gate")
    if any(check.widened for check in checks):
        against += f"; within the limit only{WIDENED}"
    return replace(paired, changes=changes, checks=tuple(checks), notes=remarks), against


def _run_entry(
    entry: Entry,
    suite: Suite,
    history: History,
    labels: dict[str, str],
    scheduler: str | None,
    jobs: int | None,
) -> Verdict:
    result, comparison, run = None, None, None
    status: Status = "error"
    try:
        paths = entry.path(entry.dataset.gt), entry.path(entry.results)
        cluster = scheduler if all(map(is_parquet, paths)) else None
        result = evaluate(
            entry.dataset.benchmark, *paths, **entry.options(), jobs=jobs, scheduler=cluster
        )
        result = replace(result, labels=labels)
        comparison, message = _gate(entry, suite, history, result, jobs)
        status = comparison.status
        if findings := [check for check in comparison.checks if check.status == status != "pass"]:
            more = f" (and {len(findings) - 1} more)" if findings[1:] else ""
            message = f"{findings[0].metric}: {findings[0].message}{more}"
    except Exception as error:
        # Whatever breaks one entry, the others still run.
        message = str(error) if isinstance(error, DetbenchError) else repr(error)
        if isinstance(error, NotComparable):
            message += ". To accept this run as the baseline, pin it"
    try:
        run = history.record(entry.name, status, message, labels, result)
    except DetbenchError as error:
        status, message, comparison = "error", f"not recorded: {error}", None
    return Verdict(entry.name, run, status, message, comparison)


def run_suite(
    suite: PathLike,
    *,
    history: PathLike | None = None,
    reports: PathLike | None = None,
    labels: Mapping[str, str] | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
) -> Night:
    """Score, gate and record every entry of a suite, and write JSON, Markdown and JUnit.

    history, reports, scheduler: in place of what the suite says.
    labels: the name, commit and tags to keep with each run.
    """
    from detbench.report.nights import write_reports

    settings, entries = read_suite(suite)
    store = History(history or entries[0].path(settings.history), create=True)
    # A history that cannot be used stops the night before any work is done.
    store.records("")
    cluster = scheduler or settings.scheduler
    verdicts = [_run_entry(e, settings, store, dict(labels or {}), cluster, jobs) for e in entries]
    night = Night(verdicts, Path(store.path), Path(reports or entries[0].path(settings.reports)))
    write_reports(night)
    return night
