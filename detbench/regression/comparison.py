"""Two runs side by side: what changed, whether that is beyond noise, and where."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from detbench.base.notes import Note, kind_of
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs
from detbench.core.run import FORMAT, OtherLabels, Run, as_json, check_comparable
from detbench.regression import bootstrap, completeness, gates
from detbench.regression.gates import Change, Check, Rule, Status
from detbench.regression.groups import Groups
from detbench.regression.noise import Noise
from detbench.regression.regressed_items import Losses, losses
from detbench.regression.relabel import LabelChanges, relabel

COMPLETE = "complete results"
_Values = Mapping[str, float | None]


@dataclass(frozen=True, eq=False, repr=False)
class RunComparison:
    """The changes between two runs, and the gate's checks. Users get a `detbench.Comparison`."""

    changes: dict[str, Change]
    notes: tuple[Note, ...]
    checks: tuple[Check, ...] = ()
    runs: tuple[Run, ...] = ()  # the baseline, if there is one, and the candidate
    where: Losses | None = None
    resampling: dict[str, Any] = field(default_factory=dict)
    cutoff: float | None = None
    against: str = ""  # the baseline, in words
    values: Metrics = field(default_factory=dict)  # the candidate's, on all its frames
    seeds: int = 1
    worst_seed: int | None = None  # counted from 1, if a metric failed
    deviations: dict[str, float] = field(default_factory=dict)  # over the seeds
    label_changes: LabelChanges | None = None
    due_to_labels: dict[str, float] = field(default_factory=dict)

    @property
    def status(self) -> Status:
        """The verdict: "pass", "fail" (regressed) or "error" (the gate could not be evaluated)."""
        return gates.overall(check.status for check in self.checks)

    @property
    def metric_specs(self) -> MetricSpecs:
        return metric_specs_of(self.runs[-1].signature)

    @property
    def stopped(self) -> list[Check]:
        """The checks that did not pass: errors, and then failures by how far they went."""

        def urgency(check: Check) -> tuple[bool, float]:
            value = self.changes[check.metric].candidate if check.status == "fail" else None
            if value is None or check.limit is None:
                return True, 0.0
            return False, abs(value - check.limit) / (max(abs(value), abs(check.limit)) or 1)

        return sorted((c for c in self.checks if c.status != "pass"), key=urgency, reverse=True)

    @property
    def lead(self) -> str:
        """The key that a summary shows: the worst that was gated, or else the headline."""

        def gain(check: Check) -> float:
            change = self.changes.get(check.metric)
            if not change or change.delta is None:
                return 0.0
            sign = self.metric_specs[check.metric].direction
            return change.delta * sign / abs(change.baseline or 1)

        checks = [*self.stopped, *sorted(self.checks, key=gain)]
        keys = [*(check.metric for check in checks), *self.runs[-1].headline]
        return next((key for key in keys if key in self.changes), "")

    def sections(self) -> dict[str, object]:
        """The sections that the JSON of `compare` and of a night's entry have in common."""
        sections: dict[str, object] = {"changes": self.changes, "notes": self.notes}
        sections |= {"status": self.status, "checks": self.checks}
        sections |= {"where": self.where and self.where.listed()}
        if self.label_changes:
            changes = msgspec.structs.asdict(self.label_changes)
            sections["label_changes"] = changes | {"due_to_labels": self.due_to_labels}
        if self.seeds > 1:
            sections |= {"seeds": self.seeds, "deviations": self.deviations}
        return sections

    def to_json(self) -> str:
        candidate = self.runs[-1]
        head = {"format": FORMAT, "signature": candidate.signature, "labels": candidate.labels}
        return as_json(head | self.sections() | {"bootstrap": self.resampling or None})


class Settings(NamedTuple):
    """The settings of a comparison. With `rules` None there is no gate, so nothing is checked."""

    rules: Sequence[Rule] | None
    groups: Groups = None
    resamples: int = 1000
    seed: int = 0
    cutoff: float | None = None
    rescore: bool = False


def over_seeds(runs: Sequence[Run], statistic: Callable[[list[float]], float]) -> Metrics:
    """A statistic of each metric. It is undefined unless every seed has the metric."""
    keys = dict.fromkeys(key for run in runs for key in run.metrics)
    by_key: dict[str, list[Any]] = {key: [run.metrics.get(key) for run in runs] for key in keys}
    return {key: None if None in values else statistic(values) for key, values in by_key.items()}


def mean_of(runs: Sequence[Run]) -> Metrics:
    return runs[0].metrics if len(runs) == 1 else over_seeds(runs, statistics.fmean)


def _minus(first: _Values, second: _Values) -> dict[str, float]:
    pairs = ((key, value, second.get(key)) for key, value in first.items())
    return {key: one - other for key, one, other in pairs if one is not None and other is not None}


def _changes(
    before: Metrics, after: Metrics, shifts: Mapping[str, float], intervals: bootstrap.Intervals
) -> dict[str, Change]:
    """Each metric's change. `shifts` moves the baseline, and with it the paired interval."""
    changes = {}
    for key in before | after:
        old, new, shift = before.get(key), after.get(key), shifts.get(key, 0)
        old = None if old is None else old + shift
        if old is None or new is None:
            changes[key] = Change(old, new, None)
        else:
            bounds = [end - shift for end in intervals.bounds.get(key, ())]
            changes[key] = Change(old, new, new - old, *bounds)
    return changes


def _completeness(baselines: Sequence[Run], candidates: Sequence[Run]) -> list[Check]:
    faults = [("baseline", fault) for run in baselines for fault in completeness.faults(run, run)]
    baseline = baselines[0] if baselines else None
    for seed, run in enumerate(candidates, 1):
        name = "candidate" if len(candidates) == 1 else f"seed {seed}"
        faults += [(name, fault) for fault in completeness.faults(run, baseline)]
    return [Check(COMPLETE, name, "error", fault) for name, fault in faults]


def judge(
    baselines: Sequence[Run],
    candidates: Sequence[Run],
    settings: Settings,
    level: Mapping[str, float | None] = {},
    noise: Mapping[str, Noise] = {},
) -> RunComparison:
    """Compare the means over each side's seeds. There may be no baseline.

    level: where the baseline's metrics really lie, if that is known from more runs than these.
    """
    candidate, rules = candidates[0], settings.rules or ()
    specs, values, as_saved = metric_specs_of(candidate.signature), mean_of(candidates), {}
    known = {note.stored() for run in baselines for note in run.notes}
    fresh = [note.stored() for note in candidate.notes if note.stored() not in known]
    notes = [Note(n.code, f"Candidate: {n.message}") for n in fresh if kind_of(n).topic == "input"]
    checks = [] if settings.rules is None else _completeness(baselines, candidates)
    deviations = over_seeds(candidates, statistics.stdev) if candidates[1:] else {}
    absent = [key for run in candidates for key in completeness.absent_keys(run)]
    label_changes, intervals = None, bootstrap.Intervals()
    if baselines:
        as_saved, signature = mean_of(baselines), baselines[0].signature
        # Converting from another layout rounds the labels, which the hash takes for a change.
        rewritten = signature.get("label_layout") != candidate.signature.get("label_layout")
        check_comparable(signature, candidate.signature, other_labels=settings.rescore or rewritten)
        if signature.get("ground_truth") != candidate.signature.get("ground_truth"):
            baselines, candidates, label_changes = relabel(baselines, candidates)
        if label_changes and label_changes.listed and not settings.rescore:
            raise OtherLabels(f"the runs differ in their ground truth: {label_changes}")
    before, after = mean_of(baselines) if baselines else {}, mean_of(candidates)
    if baselines and settings.resamples:
        family = gates.keys_under((r for r in rules if r.significant == "family"), specs, after)
        how = settings.groups, settings.resamples, settings.seed
        intervals = bootstrap.paired_intervals([baselines, candidates], family, *how)
    if not label_changes:
        # A metric that the stored run lacks may still have a level.
        before = before | {key: value for key, value in level.items() if before.get(key) is None}
    changes = _changes(before, values | after, _minus(level, as_saved), intervals)
    evidence = gates.Evidence(
        specs, changes, values, bool(baselines), absent, noise, intervals.margins
    )
    # The whole move, less the part that the two runs show on the same labels.
    moved, due_to_results = _minus(values, as_saved), _minus(after, before)
    for check in gates.apply_gate(rules, evidence):
        checks.append(completeness.unless_void(check, specs, before, after))
    comparison = RunComparison(
        changes,
        (*notes, *intervals.notes),
        tuple(checks),
        resampling=dict(intervals.settings),
        runs=(*baselines[:1], candidates[0]),
        cutoff=settings.cutoff,
        values=values,
        seeds=len(candidates),
        deviations={key: value for key, value in deviations.items() if value is not None},
        label_changes=label_changes,
        due_to_labels=_minus(moved, due_to_results) if label_changes else {},
    )
    return _located(comparison, candidates, settings) if baselines else comparison


def _located(comparison: RunComparison, seeds: Sequence[Run], settings: Settings) -> RunComparison:
    """The comparison with the losses behind its worst failure, in the seed that did worst there."""
    failed = next((c.metric for c in comparison.stopped if c.metric in comparison.changes), "")
    sign = comparison.metric_specs[failed].direction if failed else 0
    worst = min(seeds, key=lambda run: sign * (run.metrics.get(failed) or 0))
    where = losses(comparison.runs[0], worst, settings.cutoff, failed)
    seed = next(place for place, run in enumerate(seeds, 1) if run is worst) if failed else None
    return replace(comparison, runs=(comparison.runs[0], worst), where=where, worst_seed=seed)
