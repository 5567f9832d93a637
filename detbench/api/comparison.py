"""`Comparison`, and the two functions that give one: `compare` and `run_suite`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from detbench.base.errors import DetbenchError, expect
from detbench.base.files import PathLike
from detbench.base.parallel import using_jobs
from detbench.core import text
from detbench.core.run import OtherLabels, Run
from detbench.regression import bootstrap
from detbench.regression.comparison import RunComparison, Settings, judge
from detbench.regression.gates import read_gate
from detbench.regression.groups import Groups
from detbench.regression.runs import read_run
from detbench.report.changes import comparison_sheets, comparison_text

if TYPE_CHECKING:
    import pyarrow as pa

    from detbench.api.result import Result
    from detbench.regression.night import Night


class Comparison(RunComparison):
    """Two runs side by side.

    changes: the change in every metric of either run.
    checks: the gate's findings, if there is a gate.
    """

    def table(self, kind: str = "changes") -> pa.Table:
        """An Arrow table with a row for each of the "changes", or each of the "checks"."""
        from detbench.report import tables

        return tables.table_of(self, tables.OF_COMPARISONS, kind, {})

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

    gate: a TOML file of rules; see `Comparison.status`.
    groups: each frame's or sequence's group, as a mapping or a CSV file, to resample together.
    resamples: of the paired bootstrap; 0 for no intervals.
    cutoff: the score at which lost objects are listed; by default each run's best for F1.
    rescore: if the labels differ, score both on the candidate's, over the frames that both have.
    """
    bootstrap.check_settings(resamples, seed)
    for name, run in (("baseline", baseline), ("candidate", candidate)):
        expect(name, run, (Run, str, os.PathLike), "a detbench.Result or a path")
    expect("rescore", rescore, bool, "True or False")
    expect("gate", gate, (str, os.PathLike, type(None)), "a path")
    rules = None if gate is None else read_gate(gate)
    settings = Settings(rules, groups, resamples, seed, cutoff, rescore)
    try:
        with using_jobs(jobs):
            runs = [run if isinstance(run, Run) else read_run(run) for run in (baseline, candidate)]
            comparison = judge(runs[:1], runs[1:], settings)
    except OtherLabels as error:
        advice = "--rescore scores the baseline on the candidate's labels"
        raise DetbenchError(f"{error}; {advice}") from error
    labels = runs[0].labels
    named = [f"{name} {labels[name]}" for name in ("name", "commit") if name in labels]
    source = [] if isinstance(baseline, Run) else [str(baseline)]
    against = ", ".join(source + named) or "the baseline"
    return Comparison(**vars(replace(comparison, against=against)))


def run_suite(
    suite: PathLike,
    *,
    history: PathLike | None = None,
    reports: PathLike | None = None,
    labels: Mapping[str, str] | None = None,
    first_run: bool = False,
    scheduler: str | None = None,
    jobs: int | None = None,
) -> Night:
    """Score, gate and record every entry of a suite, and write JSON, Markdown and JUnit.

    history, reports, scheduler: in place of what the suite says.
    labels: the name, commit and tags to keep with each run.
    first_run: let an entry start its baseline, though the suite sets `require_baseline`.
    """
    from detbench.nightly import run_night

    night = run_night(suite, history, reports, labels, first_run, scheduler, jobs)
    verdicts = [
        verdict._replace(comparison=verdict.comparison and Comparison(**vars(verdict.comparison)))
        for verdict in night.verdicts
    ]
    return replace(night, verdicts=verdicts)
