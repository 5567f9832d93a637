"""`Comparison`, and the two functions that give one: `compare` and `run_suite`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import TYPE_CHECKING

from detbench.analysis.deployed import with_cutoff
from detbench.base.errors import DetbenchError, expect
from detbench.base.files import PathLike
from detbench.base.parallel import cached_property, in_threads, using_jobs
from detbench.core import text
from detbench.core.detection.ledger import check_cutoff
from detbench.core.run import DetectionMatches, OtherLabels, Run
from detbench.regression import bootstrap
from detbench.regression.comparing import Settings, compare_runs
from detbench.regression.comparison import RunComparison
from detbench.regression.gates import Gate, read_gate
from detbench.regression.groups import Groups
from detbench.regression.runs import read_run
from detbench.report.changes import comparison_sheets, comparison_text
from detbench.report.summary import VERDICTS, findings

if TYPE_CHECKING:
    import pyarrow as pa

    from detbench.api.result import Result
    from detbench.regression.night import Night

PULL_REQUEST_VARIABLES = ("CI_MERGE_REQUEST_IID", "CHANGE_ID", "SYSTEM_PULLREQUEST_PULLREQUESTID")


class Comparison(RunComparison):
    """Two runs side by side.

    changes: the change in every metric of either run.
    checks: the gate's findings, if there is a gate.
    """

    def table(self, kind: str = "changes") -> pa.Table:
        """An Arrow table with a row for each of the "changes", "checks" or changed "objects"."""
        from detbench.report import tables

        return tables.table_of(self, tables.OF_COMPARISONS, kind, {})

    @classmethod
    def of(cls, comparison: RunComparison) -> Comparison:
        return cls(**{field.name: getattr(comparison, field.name) for field in fields(cls)})

    @cached_property
    def _judged(self) -> RunComparison:
        """This comparison, or without a gate the default gate's, so that no assertion is empty."""
        if self.gate is not None:
            return self
        settings = Settings(Gate(default=True), resamples=0, rescore=True)
        return compare_runs(self.runs[:1], self.runs[1:], settings).comparison

    def raise_for_status(self) -> None:
        """Raise a `DetbenchError` with the verdict unless it passes its gate, or the default."""
        if not self:
            raise DetbenchError(repr(self))

    def __bool__(self) -> bool:
        return self._judged.status == "pass"

    def __repr__(self) -> str:
        # This is what pytest shows of a failed `assert`.
        judged = vars(self).get("_judged", self)
        verdict = VERDICTS[judged.status] if judged.checks else "not gated"
        return " ".join([f"<Comparison: {verdict}>", *findings(judged)])

    def __str__(self) -> str:
        return text.with_notes(comparison_text(self), self.notes)

    def _repr_html_(self) -> str:
        return text.notebook(comparison_sheets(self), self.notes)


def compare(
    baseline: Result | PathLike,
    candidate: Result | PathLike,
    *,
    gate: PathLike | None = None,
    groups: Groups = None,
    resamples: int = 1000,
    seed: int = 0,
    cutoff: float | None = None,
    rescore: bool = False,
    jobs: int | None = None,
) -> Comparison:
    """Compare two results, saved runs or JSON results of the same ground truth and settings.

    gate: a TOML file of rules and cases, or "default"; see `Comparison.status`.
    groups: each frame's or sequence's group, as a mapping or a CSV file, to resample together.
    resamples: of the paired bootstrap; 0 for no intervals.
    cutoff: the deployed score. It adds the metrics at that cut-off, and lost objects are listed at
        it and not at each run's best for F1.
    rescore: if the labels differ, score both on the candidate's, over the frames that both have.
    """
    bootstrap.check_settings(resamples, seed)
    for name, run in (("baseline", baseline), ("candidate", candidate)):
        expect(name, run, (Run, str, os.PathLike), "a detbench.Result or a path")
        if not isinstance(run, Run) and os.path.isdir(run):
            raise DetbenchError(
                f"the {name} {run} is a folder. Score it with --save first, and give that file; "
                "without labels, use `detbench diff`"
            )
    check_cutoff(cutoff)
    expect("rescore", rescore, bool, "True or False")
    expect("gate", gate, (str, os.PathLike, type(None)), "a path")
    settings = Settings(
        None if gate is None else read_gate(gate), groups, resamples, seed, cutoff, rescore
    )
    try:
        with using_jobs(jobs):
            runs = in_threads(
                lambda run: run if isinstance(run, Run) else read_run(run), (baseline, candidate)
            )
            if all(isinstance(run.matches, DetectionMatches) for run in runs):
                runs = [with_cutoff(run, cutoff) for run in runs]
            comparison = compare_runs(runs[:1], runs[1:], settings).comparison
    except OtherLabels as error:
        advice = "--rescore scores the baseline on the candidate's labels"
        raise DetbenchError(f"{error}; {advice}") from error
    labels = runs[0].labels
    named = [f"{name} {labels[name]}" for name in ("name", "commit") if name in labels]
    source = [] if isinstance(baseline, Run) else [str(baseline)]
    against = ", ".join(source + named) or "the baseline"
    return Comparison.of(replace(comparison, against=against))


def _is_pull_request() -> bool:
    """Whether GitHub Actions, GitLab, Jenkins or Azure Pipelines is testing unmerged code."""
    event = os.environ.get("GITHUB_EVENT_NAME", "")
    return event.startswith(("pull_request", "merge_group")) or any(
        map(os.environ.get, PULL_REQUEST_VARIABLES)
    )


def run_suite(
    suite: PathLike,
    *,
    history: PathLike | None = None,
    reports: PathLike | None = None,
    labels: Mapping[str, str] | None = None,
    first_run: bool = False,
    record: bool | None = None,
    scheduler: str | None = None,
    jobs: int | None = None,
) -> Night:
    """Score, gate and record every entry of a suite, and write JSON, Markdown and JUnit.

    history, reports, scheduler: in place of what the suite says.
    labels: the name, commit and tags to keep with each run.
    first_run: start the history, and a baseline for each entry that has none.
    record: whether to add the runs to the history; by default unless this is a pull request in CI.
    """
    from detbench.nightly import run_night

    expect("first_run", first_run, bool, "True or False")
    expect("record", record, (bool, type(None)), "True, False or None")
    record = not _is_pull_request() if record is None else record
    night = run_night(suite, history, reports, labels, first_run, record, scheduler, jobs)
    verdicts = [
        verdict._replace(comparison=verdict.comparison and Comparison.of(verdict.comparison))
        for verdict in night.verdicts
    ]
    return replace(night, verdicts=verdicts)
