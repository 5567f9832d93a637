"""Two runs side by side: what changed, whether that is beyond noise, and where."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError, count
from detbench.base.files import PathLike
from detbench.benchmarks.registry import behind
from detbench.data.boxes import locate
from detbench.regression import bootstrap
from detbench.regression.gates import Change, Check, Status, apply_gate, overall, read_gate
from detbench.regression.losses import Losses, losses
from detbench.regression.runs import load_run
from detbench.results.ledger import Metrics
from detbench.results.result import FORMAT, Note, Result, as_json
from detbench.results.signature import check_comparable

Groups = PathLike | Mapping[str, str] | None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`changes` has every metric of either run; `checks` has the gate's findings, if any."""

    changes: dict[str, Change]
    notes: tuple[Note, ...]
    checks: tuple[Check, ...] = ()
    # The fields below are internal.
    runs: tuple[Result, ...] = ()
    where: Losses | None = None
    resampling: dict[str, Any] = field(default_factory=dict)
    cutoff: float | None = None

    @property
    def status(self) -> Status:
        """ "pass", "fail" (regressed) or "error" (the gate could not be evaluated)."""
        return overall([check.status for check in self.checks])

    def to_json(self) -> str:
        document = {"format": FORMAT, "signature": self.runs[-1].signature, "changes": self.changes}
        sections = {"notes": self.notes, "status": self.status, "checks": self.checks}
        where = self.where and self.where._asdict()
        return as_json(document | sections | {"bootstrap": self.resampling or None, "where": where})

    def __str__(self) -> str:
        from detbench.report.changes import comparison_text

        return comparison_text(self)

    def _repr_html_(self) -> str:
        from detbench.report.changes import comparison_sheets
        from detbench.results.text import notebook

        return notebook(comparison_sheets(self), self.notes)


def changes_between(before: Metrics, after: Metrics) -> dict[str, Change]:
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {
        key: Change(old, new, None if old is None or new is None else new - old)
        for key, (old, new) in pairs.items()
    }


def _with_intervals(
    comparison: Comparison, groups: Groups, resamples: int, seed: int, jobs: int | None
) -> Comparison:
    def noted(code: str, message: str) -> Comparison:
        return replace(comparison, notes=(*comparison.notes, Note(code, message)))

    baseline, candidate = (run.ledgers for run in comparison.runs)
    benchmark = behind(comparison.runs[1].signature)
    if not baseline or not candidate or not benchmark:
        return noted(
            "no-interval",
            "No intervals: they need both runs' ledgers, which plain JSON results, classifiers and "
            "the ab3dmot protocol do not have.",
        )
    known, others = baseline[""].units, candidate[""].units
    extra = others[locate(known, others) < 0]
    units = np.union1d(known, extra) if len(extra) else known
    group = bootstrap.group_index(units, groups, benchmark.group_of)
    size = int(group.max()) + 1
    unit = "sequence" if benchmark.unit.is_sequence else "frame"
    what = count(size, unit) if size == len(units) else f"{count(size, 'group')} of {unit}s"
    if size < bootstrap.LEAST_GROUPS:
        return noted(
            "too-few-units", f"No intervals from {what}; it takes {bootstrap.LEAST_GROUPS}."
        )
    sizes = np.bincount(group)
    if sizes.max() > sizes.sum() / 2:
        return noted("too-few-units", f"No intervals: one of the {what} holds most of the data.")
    resampled = bootstrap.resampled_changes(
        baseline, candidate, units, group, resamples, seed, jobs
    )
    changes = dict(comparison.changes)
    for key, values in resampled.items():
        if changes[key].delta is not None and (bounds := bootstrap.interval(values)):
            changes[key] = Change(
                changes[key].baseline, changes[key].candidate, changes[key].delta, *bounds
            )
    message = (
        f"95% intervals from {resamples:,} paired resamples of {what}. They cover the choice of "
        "test data, not training seeds."
    )
    if groups is None and unit == "frame":
        message += " If frames come from the same drives, --groups gives honest, wider intervals."
    comparison = noted("interval", message)
    if size < bootstrap.ENOUGH_GROUPS:
        comparison = noted("few-units", f"With only {what}, the intervals tend to be too narrow.")
    resampling = {"resamples": resamples, "seed": seed, "unit": unit, "groups": size}
    return replace(comparison, changes=changes, resampling=resampling)


def compare(
    baseline: Result | PathLike,
    candidate: Result | PathLike,
    *,
    gate: PathLike | None = None,
    groups: Groups = None,
    resamples: int = 1000,
    seed: int = 0,
    cutoff: float | None = None,
    jobs: int | None = None,
) -> Comparison:
    """Compare two results, saved runs or JSON results of the same ground truth and settings.

    gate: a TOML file of rules; see `Comparison.status`.
    groups: each frame's or sequence's group, as a mapping or a CSV file, to resample together.
    resamples: of the paired bootstrap; 0 for no intervals.
    cutoff: the score at which lost objects are listed; by default each run's best for F1.
    """
    if seed < 0 or not (resamples == 0 or 100 <= resamples <= 100_000):
        raise DetbenchError("resamples must be 0 or from 100 to 100,000, and the seed at least 0")
    rules = read_gate(gate) if gate else None
    before, after = (
        run if isinstance(run, Result) else load_run(run) for run in (baseline, candidate)
    )
    check_comparable(before.signature, after.signature)
    fresh = tuple(note for note in after.notes if note not in before.notes and note.code != "rules")
    comparison = Comparison(
        changes_between(before.metrics, after.metrics),
        tuple(Note(note.code, f"Candidate: {note.message}") for note in fresh),
        runs=(before, after),
        where=losses(before, after, cutoff),
        cutoff=cutoff,
    )
    if resamples:
        comparison = _with_intervals(comparison, groups, resamples, seed, jobs)
    if rules is None:
        return comparison
    return replace(comparison, checks=tuple(apply_gate(rules, comparison.changes, before, after)))
