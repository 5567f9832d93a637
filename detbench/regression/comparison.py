"""`RunComparison`, the record of two runs side by side: what changed, where, and the verdict."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from detbench.base.notes import Note
from detbench.base.parallel import cached_property
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.core.metrics import MetricSpecs, is_measurement
from detbench.core.run import FORMAT, Run, as_json
from detbench.regression.checks import Check, Status, is_derived, overall
from detbench.regression.gates import Gate
from detbench.regression.regressed_items import Losses
from detbench.regression.relabel import LabelChanges


class Change(msgspec.Struct, frozen=True):
    """A metric before and after. `low` and `high` bound `delta`, where there is an interval."""

    baseline: float | None
    candidate: float | None
    delta: float | None
    low: float | None = None
    high: float | None = None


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
    gate: Gate | None = None
    new_case: str = ""  # in TOML, a case that would guard against the failure

    @property
    def status(self) -> Status:
        """The verdict: "pass", "fail" (regressed) or "error" (the gate could not be evaluated)."""
        return overall(check.status for check in self.checks)

    @cached_property
    def metric_specs(self) -> MetricSpecs:
        specs = metric_specs_of(self.runs[-1].signature)
        return self.gate.specs(specs, self.changes) if self.gate else specs

    @property
    def stopped(self) -> list[Check]:
        """The checks that did not pass: errors, cases, and then metrics by how far they went.

        A metric of the whole comes before the groups and cut-offs that fail along with it.
        """

        def urgency(check: Check) -> tuple[int, float]:
            change = self.changes.get(check.metric)
            value = change.candidate if change and check.status == "fail" else None
            if value is None or check.limit is None:
                return 2 + (check.status == "error"), 0.0
            excess = abs(value - check.limit) / (max(abs(value), abs(check.limit)) or 1)
            return not is_derived(check.metric), excess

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

        plain = (c for c in self.checks if not (is_derived(c.metric) or is_measurement(c.metric)))
        checks = [*self.stopped, *sorted(plain, key=gain)]
        keys = [*(check.metric for check in checks), *self.runs[-1].headline]
        return next((key for key in keys if key in self.changes), "")

    def sections(self) -> dict[str, object]:
        """The sections that the JSON of `compare` and of a night's entry have in common."""
        sections: dict[str, object] = {"changes": self.changes, "notes": self.notes}
        sections |= {"status": self.status, "checks": self.checks}
        sections |= {"where": self.where and self.where.listed()}
        if self.new_case:
            sections["new_case"] = self.new_case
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


def over_seeds(runs: Sequence[Run], statistic: Callable[[list[float]], float]) -> Metrics:
    """A statistic of each metric. It is undefined unless every seed has the metric."""
    keys = dict.fromkeys(key for run in runs for key in run.metrics)
    by_key: dict[str, list[Any]] = {key: [run.metrics.get(key) for run in runs] for key in keys}
    return {key: None if None in values else statistic(values) for key, values in by_key.items()}


def mean_of(runs: Sequence[Run]) -> Metrics:
    return runs[0].metrics if len(runs) == 1 else over_seeds(runs, statistics.fmean)
