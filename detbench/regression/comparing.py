"""Comparing a candidate with a baseline, or with none, and applying a gate."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from detbench.base.errors import first_few
from detbench.base.notes import Note, kind_of
from detbench.benchmarks.registry import metric_specs_of
from detbench.core.ledger import Metrics
from detbench.core.metrics import AT_A_CUTOFF, MetricSpecs, escape, field, is_mean, is_measurement
from detbench.core.run import DIFF, Run
from detbench.regression import bootstrap, completeness
from detbench.regression.alignment import Aligned, align
from detbench.regression.cases import CASE, check_case
from detbench.regression.checks import (
    IN_GROUP,
    WITH_CUTOFF,
    Check,
    Evidence,
    check_defaults,
    check_rules,
    closest_groups,
)
from detbench.regression.comparison import Change, RunComparison, mean_of, over_seeds
from detbench.regression.default_gate import default_rules, export_rules, main_keys
from detbench.regression.derived import (
    GroupIndex,
    cutoff_in,
    derived_metrics,
    fragment_keys,
    own_cutoffs,
    recall_keys,
)
from detbench.regression.gates import Gate, keys_under
from detbench.regression.groups import Groups
from detbench.regression.new_cases import as_toml, new_case
from detbench.regression.regressed_items import losses

COMPLETE = "complete results"
_NEGLIGIBLE = 1e-12
_Values = Mapping[str, float | None]


class Settings(NamedTuple):
    """The settings of a comparison. With `gate` None nothing is checked, not even completeness.

    may_be_idle: whether a gate passes even if it had nothing to judge, as on a first night.
    """

    gate: Gate | None
    groups: Groups = None
    resamples: int = 1000
    seed: int = 0
    cutoff: float | None = None
    rescore: bool = False
    may_be_idle: bool = False


class Past(NamedTuple):
    """What a history adds to its baseline run.

    accepted: a key's accepted values, oldest first, as on the baseline's labels.
    recorded: the baseline's metrics in the history, with those that its gate derived.
    cutoffs: the score cut-off of each class, at which the accepted runs were judged.
    """

    accepted: Callable[[str], list[float]]
    recorded: Metrics
    cutoffs: Mapping[str, float]
    window: int


class Figures(NamedTuple):
    """Both sides' metrics, each as it was scored and as the two are compared."""

    saved: Metrics
    before: Metrics
    after: Metrics
    values: Metrics

    def offsets(self) -> dict[str, float]:
        """Each metric's whole move, less the part that the runs show when they are aligned."""
        moves = _minus(_minus(self.values, self.saved), _minus(self.after, self.before))
        return {key: move for key, move in moves.items() if abs(move) > _NEGLIGIBLE}


def _minus(first: _Values, second: _Values) -> dict[str, float]:
    pairs = ((key, value, second.get(key)) for key, value in first.items())
    return {key: one - other for key, one, other in pairs if one is not None and other is not None}


def _figures(
    baselines: Sequence[Run],
    candidates: Sequence[Run],
    aligned: Aligned,
    derive: Callable[[Run], Metrics],
    past: Past | None,
) -> Figures:
    def means(runs: Sequence[Run]) -> Metrics:
        return mean_of([replace(r, metrics=r.metrics | derive(r)) for r in runs]) if runs else {}

    values, before = means(candidates), means(aligned.baselines)
    after = values if aligned.candidates is candidates else means(aligned.candidates)
    saved = before | (mean_of(baselines) if baselines else {}) | (past.recorded if past else {})
    if past and not aligned.baselines[0].ledgers:
        # The baseline has no ledger to derive them from, but the history knows them.
        before = before | {key: saved[key] for key in values if key in saved}
    if past and not aligned.label_changes:
        # A later night with the same results may have started a metric, such as a measurement.
        lacking = (key for key in values if before.get(key) is None and values[key] is not None)
        started = {key: known[-1] for key in lacking if (known := past.accepted(key))}
        before, saved = before | started, saved | started
    if aligned.without_them:
        before, after = (
            side | {key: value for key, value in means(runs).items() if is_mean(key)}
            for side, runs in zip((before, after), aligned.without_them, strict=True)
        )
    # A group that has lost its labels has no figure left to judge.
    before = {key: v for key, v in before.items() if IN_GROUP not in key or key in after}
    return Figures(saved, before, after, values)


def _accepted(past: Past, shifts: Mapping[str, float], key: str) -> list[float]:
    """A key's accepted values, moved as the baseline's own was moved by aligning it."""
    return [value + shifts.get(key, 0) for value in past.accepted(key)]


def _changes(
    figures: Figures, checks: Sequence[Check], reaches: Mapping[str, Sequence[float]]
) -> dict[str, Change]:
    """Each metric's change, from the standard that it was judged by if it was."""
    standards = {c.metric: c.baseline for c in reversed(checks) if c.baseline is not None}
    before, after, changes = figures.before | standards, figures.values | figures.after, {}
    for key in before | after:
        old, new = before.get(key), after.get(key)
        if old is None or new is None:
            changes[key] = Change(old, new, None)
        else:
            changes[key] = Change(
                old, new, new - old, *(new - old + r for r in reaches.get(key, ()))
            )
    return changes


def _completeness(baselines: Sequence[Run], candidates: Sequence[Run]) -> list[Check]:
    faults = [("baseline", fault) for run in baselines for fault in completeness.faults(run, run)]
    baseline = baselines[0] if baselines else None
    for seed, run in enumerate(candidates, 1):
        name = "candidate" if len(candidates) == 1 else f"seed {seed}"
        faults += [(name, fault) for fault in completeness.faults(run, baseline)]
    return [Check(COMPLETE, name, "error", fault) for name, fault in faults]


def _case_checks(gate: Gate, seeds: Sequence[Run]) -> list[Check]:
    """Each case's check, in the seed that does worst."""
    by_case = ([check_case(run, case) for run in seeds] for case in gate.case)
    return [min(checks, key=lambda check: check.status == "pass") for checks in by_case]


def _unless_over_new_classes(check: Check, aligned: Aligned) -> Check:
    """The check, or an error if it judged the drop of a mean that a new class may have lifted."""
    if aligned.without_them or not aligned.new_classes or not is_mean(check.metric):
        return check
    if check.baseline is None or check.status != "pass":
        return check
    message = (
        f"takes in {first_few(aligned.new_classes)}, which the baseline does not know, and runs "
        "without their boxes cannot be scored on the other classes alone"
    )
    return Check(check.rule, check.metric, "error", message)


def _notes(baselines: Sequence[Run], candidate: Run, aligned: Aligned) -> list[Note]:
    known = {note.stored() for run in baselines for note in run.notes}
    fresh = [note.stored() for note in candidate.notes if note.stored() not in known]
    notes = [Note(n.code, f"Candidate: {n.message}") for n in fresh if kind_of(n).topic == "input"]
    if aligned.without_them:
        names = first_few(aligned.new_classes)
        message = f"Means over the classes leave out {names}, which the baseline does not know."
        notes.append(Note("new-classes", message))
    return notes


class Compared(NamedTuple):
    """A comparison, with what a history keeps of how it was made."""

    comparison: RunComparison
    figures: Figures
    cutoffs: dict[str, float]


def compare_runs(
    baselines: Sequence[Run],
    candidates: Sequence[Run],
    settings: Settings,
    past: Past | None = None,
) -> Compared:
    """Compare the means over each side's seeds. There may be no baseline."""
    candidate, gate = candidates[0], settings.gate or Gate()
    if gate.default and candidate.signature.get("protocol") == DIFF:
        # A diff has its reference to be judged by, and needs no baseline. A user's limit on a key
        # takes the place of ours.
        rules = export_rules(candidate, mean_of(candidates))
        bounded = {rule.metric for rule in gate.rule if not rule.limits_drop}
        gate = Gate([*gate.rule, *(r for r in rules if r.metric not in bounded)], gate.case)
    specs = gate.specs(metric_specs_of(candidate.signature), candidate.metrics)
    aligned = Aligned(baselines, candidates)
    if baselines:
        aligned = align(baselines, candidates, settings.rescore, not gate.is_empty)
    runs = [*aligned.baselines[:1], candidate]

    cutoffs = own_cutoffs(runs[0], past.cutoffs if past else {})
    cutoffs = own_cutoffs(candidate, cutoffs)
    by_group = keys_under((rule for rule in gate.rule if rule.per), specs, candidate.metrics)
    derived, uses_default = [], gate.default and bool(baselines)
    if uses_default:
        by_group += [key for run in runs for key in main_keys(run, specs)]
        derived = [key for key in recall_keys(candidate, cutoffs) if WITH_CUTOFF in key]
        derived += fragment_keys(candidate)
    groups = GroupIndex.of(candidate, settings.groups) if by_group else None
    figures = _figures(
        baselines,
        candidates,
        aligned,
        lambda r: derived_metrics(r, derived, by_group, groups),
        past,
    )

    intervals = _intervals(aligned, gate, specs, settings)
    deltas = _minus(figures.after, figures.before)
    reaches = {
        key: [end - deltas[key] for end in ends]
        for key, ends in intervals.bounds.items()
        if key in deltas
    }
    evidence = Evidence(
        specs,
        figures.values,
        figures.before,
        figures.after,
        partial(_accepted, past, _minus(figures.before, figures.saved)) if past else None,
        past.window if past else 1,
        bool(past) or not baselines,
        [key for run in candidates for key in completeness.absent_keys(run)],
        reaches,
        intervals.margins,
    )
    checks = check_rules(gate.rule, evidence)
    if uses_default:
        rules = default_rules(runs, specs, figures.before, figures.after, cutoffs, groups)
        checks += check_defaults(rules, evidence)
    checks = [completeness.unless_void(c, specs, figures.before, figures.after) for c in checks]
    checks = closest_groups([_unless_over_new_classes(c, aligned) for c in checks], figures.after)
    checks += _case_checks(gate, candidates)
    if not (gate.is_empty or settings.may_be_idle) and all(check.skipped for check in checks):
        message = "has nothing to judge: its rules limit drops, and there is no baseline for them"
        checks.append(Check("something judged", "the gate", "error", message))
    if settings.gate is not None:
        checks = _completeness(baselines, candidates) + checks

    deviations = over_seeds(candidates, statistics.stdev) if candidates[1:] else {}
    comparison = RunComparison(
        _changes(figures, checks, reaches),
        (*_notes(baselines, candidate, aligned), *intervals.notes),
        tuple(checks),
        resampling=dict(intervals.settings),
        runs=(*aligned.baselines[:1], aligned.candidates[0]),
        cutoff=settings.cutoff,
        values=figures.values,
        seeds=len(candidates),
        deviations={key: value for key, value in deviations.items() if value is not None},
        label_changes=aligned.label_changes,
        gate=settings.gate,
    )
    if aligned.label_changes:
        offsets = figures.offsets()
        comparison = replace(comparison, due_to_labels={k: offsets.get(k, 0.0) for k in deltas})
    if baselines:
        comparison = _located(comparison, aligned.candidates)
    return Compared(comparison, figures, cutoffs)


def _intervals(
    aligned: Aligned, gate: Gate, specs: MetricSpecs, settings: Settings
) -> bootstrap.Intervals:
    if not (aligned.baselines and settings.resamples):
        return bootstrap.Intervals()
    together = (rule for rule in gate.rule if rule.significant == "family")
    family = keys_under(together, specs, aligned.candidates[0].metrics)
    family = [key for key in family if specs[key].direction]
    sides = aligned.without_them or (aligned.baselines, aligned.candidates)
    how = settings.groups, settings.resamples, settings.seed
    return bootstrap.paired_intervals(sides, family, *how)


def _cutoff_behind(key: str, run: Run) -> float | None:
    """The score at which a metric was taken, if it is one of those at a cut-off."""
    if WITH_CUTOFF in key or "cutoff" not in run.details:
        return cutoff_in(key)
    by_class = {escape(name): score for name, score in own_cutoffs(run).items()}
    return by_class.get(key.partition("/")[0]) if field(key) in AT_A_CUTOFF else None


def _worst_headline(comparison: RunComparison) -> str:
    """The headline ratio that fell most, and beyond noise if that is known; or else ""."""
    drops = {}
    for key in comparison.runs[-1].headline:
        change, metric = comparison.changes.get(key), comparison.metric_specs[key]
        if change and change.delta is not None and metric.is_ratio:
            ends = [end for end in (change.delta, change.low, change.high) if end is not None]
            if all(end * metric.direction < 0 for end in ends):
                drops[key] = abs(change.delta)
    return max(drops, key=drops.__getitem__, default="")


def _located(comparison: RunComparison, seeds: Sequence[Run]) -> RunComparison:
    """The comparison with the losses behind its worst failure, in the seed that did worst there."""
    keys = (check.metric for check in comparison.stopped if check.rule != CASE)
    failed = next(
        (key for key in keys if key in comparison.changes and not is_measurement(key)), ""
    )
    sign = comparison.metric_specs[failed].direction if failed else 0
    worst = min(seeds, key=lambda run: sign * (run.metrics.get(failed) or 0))
    cutoff = _cutoff_behind(failed, worst) if comparison.cutoff is None else comparison.cutoff
    where = losses(comparison.runs[0], worst, cutoff, failed or _worst_headline(comparison))
    seed = next(place for place, run in enumerate(seeds, 1) if run is worst) if failed else None
    located = replace(
        comparison,
        runs=(comparison.runs[0], worst),
        notes=(*comparison.notes, *where.notes),
        where=where,
        cutoff=cutoff,
        worst_seed=seed,
    )
    return with_new_case(located)


def with_new_case(
    comparison: RunComparison, first: Sequence[Mapping[str, object]] = ()
) -> RunComparison:
    """The comparison with a case that would guard against its failure, if a metric failed."""
    if not (comparison.where and comparison.status == "fail" and comparison.worst_seed):
        return comparison
    if any(check.rule == CASE for check in comparison.stopped):
        return comparison
    case = new_case(comparison.runs[0], comparison.runs[1], comparison.where, first)
    # Without this line, a first gate file would replace the rules that have just caught something.
    head = "default = true  # once, at the top\n\n" if comparison.gate == Gate(default=True) else ""
    return replace(comparison, new_case=head + as_toml(case)) if case else comparison
