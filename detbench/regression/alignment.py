"""Bringing two runs to the same labels, frames, slices and classes, to be compared."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from detbench.analysis.deployed import with_cutoff
from detbench.core.ledger import Presence
from detbench.core.metrics import is_mean
from detbench.core.run import (
    DetectionMatches,
    OtherLabels,
    Run,
    TrackingMatches,
    check_comparable,
)
from detbench.data.batch import Batch
from detbench.pipeline.assemble import batches_of, replayed
from detbench.regression.completeness import common_classes
from detbench.regression.relabel import LabelChanges, relabel


class Aligned(NamedTuple):
    """Each side's seeds on the same labels and frames.

    new_classes: those that the baseline has no labels or no results for, and that a mean takes in.
    without_them: both sides scored without these classes, if there are any and boxes were kept.
    """

    baselines: Sequence[Run]
    candidates: Sequence[Run]
    label_changes: LabelChanges | None = None
    new_classes: Sequence[str] = ()
    without_them: tuple[list[Run], list[Run]] | None = None


def _at_own_cutoff(run: Run) -> Run:
    """A run that has been scored again, with the metrics at its cut-off once more."""
    return with_cutoff(run, run.details["cutoff"]) if "cutoff" in run.details else run


def _again(run: Run, like: Run, batches: list[Batch]) -> Run:
    """A run scored on these batches, with the rules and slices of another."""
    matches = like.matches
    assert isinstance(matches, DetectionMatches | TrackingMatches) and matches.rules
    return _at_own_cutoff(replayed(run, matches.rules, matches.slices, batches))


def _with_slices(baseline: Run, candidate: Run) -> Run:
    """The baseline with the slices that the candidate has added, if it has kept its boxes."""
    if candidate.ledgers.keys() <= baseline.ledgers.keys() or not batches_of(baseline):
        return baseline
    sliced = _again(baseline, candidate, batches_of(baseline))
    return replace(sliced, metrics=baseline.metrics | sliced.metrics)


def _new_classes(baseline: Run, candidate: Run) -> list[str]:
    if not (baseline.totals and candidate.totals and any(map(is_mean, candidate.metrics))):
        return []
    before, now = baseline.totals.by_class(), candidate.totals.by_class()
    # Results for a rare class come and go by chance, and that is part of the model's noise.
    common = set(common_classes({name: sizes.results for name, sizes in now.items()}))
    new = []
    for name, sizes in now.items():
        old = before.get(name, Presence(0, 0))
        if sizes.labels and (not old.labels or (not old.results and name in common)):
            new.append(name)
    return new


def _without(batch: Batch, classes: Sequence[str]) -> Batch:
    gt, dt = ~batch.gt.is_class(classes), ~batch.results.is_class(classes)
    overlaps = {name: pairs.among(dt, gt) for name, pairs in batch.overlaps.items()}
    return replace(batch, gt=batch.gt.take(gt), results=batch.results.take(dt), overlaps=overlaps)


def align(
    baselines: Sequence[Run], candidates: Sequence[Run], rescore: bool, is_gated: bool
) -> Aligned:
    """Both sides as they are compared. Slices and classes are aligned only for a gate."""
    baseline, candidate, changes = baselines[0], candidates[0], None
    old, new = baseline.signature, candidate.signature
    # Converting from another layout rounds the labels, which the hash takes for a change.
    is_rewritten = old.get("label_layout") != new.get("label_layout")
    check_comparable(old, new, other_labels=rescore or is_rewritten)
    classes = _new_classes(baseline, candidate) if is_gated else []
    if "cutoff" in candidate.details and "cutoff" not in baseline.details and baseline.ledgers:
        baselines = [with_cutoff(run, candidate.details["cutoff"]) for run in baselines]
    if old.get("ground_truth") != new.get("ground_truth"):
        *sides, changes = relabel(baselines, candidates)
        baselines, candidates = ([*map(_at_own_cutoff, side)] for side in sides)
        if changes.listed and not rescore:
            raise OtherLabels(f"the runs differ in their ground truth: {changes}")
    elif is_gated:
        baselines = [_with_slices(run, candidate) for run in baselines]
    if not classes or not all(map(batches_of, [*baselines, *candidates])):
        return Aligned(baselines, candidates, changes, classes)
    before, after = (
        [_again(run, candidate, [_without(b, classes) for b in batches_of(run)]) for run in side]
        for side in (baselines, candidates)
    )
    return Aligned(baselines, candidates, changes, classes, (before, after))
