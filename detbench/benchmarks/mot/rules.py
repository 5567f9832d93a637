"""The MOTChallenge rules: what each benchmark that shares its files scores and removes."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Flags, mask_of
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Finding, Unscorable
from detbench.benchmarks.mot import halves
from detbench.benchmarks.mot.notes import EVERY_LABEL, MULTI_CLASS, class_sizes, listed, notes_on
from detbench.benchmarks.mot.variants import (
    DISTRACTORS,
    UNNAMED,
    WITHOUT_CLASSES,
    choose_rules,
    has_distractors,
    in_regions,
    regions,
)
from detbench.core.ledger import Metrics
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import Preprocessed, TrackingRules, frame_count
from detbench.core.tracking.sequence import (
    EPSILON,
    Tracks,
    image_similarity,
    repeat_message,
    repeated_ids,
)
from detbench.data import overlaps
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.formats.mot import NO_CLASS, UAVDT_REGION

_PREPROCESSING_IOU = 0.5
_DRONES = ("VisDrone", "UAVDT")
_MOST_CLASSES = 200  # more values in column 8 are positions
_USUAL_DISTANCE = 1.0  # metres, as in MOTChallenge's 3D MOT 2015


class MotChallenge(TrackingRules, frozen=True):
    """With no `benchmark`, each sequence's name and ground truth decide it.

    classes: those to score. The others keep the part that the benchmark gives them.
    max_distance: for rows that hold world positions and no boxes.
    with_totals: take column 8 as the class, and score each class apart.
    """

    benchmark: str | None = None
    classes: tuple[str, ...] = ()
    max_distance: float | None = None

    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "flagged 0"): ExclusionWarning(
            0.25, "Column 7 of a label must be 1 for it to be scored.", (EVERY_LABEL,)
        ),
        ("results", "on a distractor"): ExclusionWarning(
            0.25, "--benchmark MOT15 has no distractors."
        ),
    }

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise DetbenchError(
                f"the IoU threshold must be above 0 and at most 1: {self.threshold}"
            )
        if self.max_distance is not None and not 0 < self.max_distance < math.inf:
            raise DetbenchError(f"the distance must be above 0, not {self.max_distance}")

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(
            ("bbox",), self.classes if self.with_totals else None, ranks_by_score=False
        )

    def _similarity(self, sequence: Batch, paired: Paired) -> tuple[Pairs, bool]:
        """The pairs, and whether they go by distance."""
        kinds = {"box2d" in side for side in (paired.gt, paired.results) if len(side)}
        if len(kinds) > 1:
            raise DetbenchError(
                f"{sequence.name}: one side has image boxes, and the other only world positions. "
                "If both hold positions, to match by columns 8 to 10, pass --max-distance 1"
            )
        if kinds != {False}:
            return image_similarity(paired), False
        # The similarity falls to the threshold at just the greatest distance.
        reach = (self.max_distance or _USUAL_DISTANCE) / max(1 - self.threshold, EPSILON)
        return overlaps.nearness(paired.gt, paired.results, reach), True

    def _rules(self, sequence: Batch) -> tuple[str, str]:
        rules, guess = choose_rules(sequence, self.benchmark)
        if self.with_totals:
            return (f"multi-class {rules}" if rules in _DRONES else "multi-class"), ""
        if self.classes and guess == UNNAMED and not has_distractors(sequence.gt):
            return "MOT15", "the labels have classes of their own"
        return rules, guess

    def preprocess(self, sequence: Batch) -> Preprocessed:
        halves.check_not_whole(sequence)
        frames, paired = frame_count(sequence, first=1), sequence.paired()
        gt, results = paired.gt, paired.results
        rules, guess = self._rules(sequence)
        drones = next((name for name in _DRONES if rules.endswith(name)), None)
        is_region = regions(gt, drones)
        for boxes, where in (
            (gt.take(~is_region), sequence.gt_where),
            (results, sequence.results_where),
        ):
            _check_ids(boxes, where, self.with_totals)
        pairs, by_distance = self._similarity(sequence, paired)
        inside = in_regions(results, gt.take(is_region), wholly=drones == "UAVDT")
        excused = inside & bool(drones)
        masked = is_region | in_regions(gt, gt.take(is_region & (drones == "VisDrone")), False)
        flagged = np.trunc(gt["flag"]) != 0
        wanted, answered = self._of_scored_classes(paired, rules)
        scored, distractors = flagged & wanted & ~masked, np.zeros(len(gt), bool)
        tracks = Tracks.of(paired, pairs)
        if self.with_totals:
            names = {name.casefold() for name in (*gt.classes, *results.classes)}
            by_class = {
                name: tracks.keep(scored & gt.is_class([name]), results.is_class([name]) & ~excused)
                for name in sorted(names.intersection(self.classes or names) - {UAVDT_REGION})
            }
        else:
            if rules.split()[-1] not in WITHOUT_CLASSES:
                names = {*DISTRACTORS, "6"} if rules == "MOT20" else {*DISTRACTORS}
                distractors = gt.is_class(names.difference(self.classes))
            tracks = tracks.keep(np.ones(len(gt), bool), answered & ~excused)
            none = np.zeros(len(tracks.dt), bool)
            by_class = {
                "pedestrian": tracks.without_ignored(_PREPROCESSING_IOU, distractors, none, ~scored)
            }
        past_labels = results.frames[results.frame] > sequence.gt.frames.max(initial=0)
        counters = {
            "removed_labels": len(gt) - sum(len(each.gt) for each in by_class.values()),
            "removed_results": len(results) - sum(len(each.dt) for each in by_class.values()),
            "odd_flags": int(((gt["flag"] != 0) & (gt["flag"] != 1)).sum()),
            "past_labels": int(past_labels.sum()) if sequence.length is None else 0,
            **halves.counters(sequence, frames),
            "labels": len(gt),
            "with_results": len(results) > 0,
            "in_regions": 0 if self.benchmark else int((inside & ~excused).sum()),
            "confidences": int(((gt["flag"] > 0) & (gt["flag"] < 1)).sum()),
            "copied_labels": int((~scored & ~distractors).sum()) if _is_copy(paired) else 0,
            "regions": int(is_region.sum()),
            "by_distance": by_distance,
            f"rules/{rules}": 1,
            f"guess/{guess}": 1,
        }
        has_own_classes = guess == UNNAMED and not self.classes and (flagged & ~wanted).any()
        if has_own_classes:
            counters |= class_sizes("own class", gt, flagged & ~wanted)
        names_classes = len(results.classes) > 1 or self.classes or has_own_classes
        if names_classes and not self.with_totals and len(results.classes) <= _MOST_CLASSES:
            hits = mask_of(len(results), pairs.second[(pairs.value >= 0.5) & scored[pairs.first]])
            counters |= class_sizes("scored class", gt, scored)
            counters |= class_sizes("result class", results, np.ones(len(results), bool))
            counters |= class_sizes("true class", results, hits)
        reasons: tuple[Reasons, Reasons] = (
            {
                "ignored region": masked,
                "distractor": distractors,
                "class not scored": ~wanted,
                "flagged 0": True,
            },
            {"ignored region": excused, "class not scored": ~answered, "on a distractor": True},
        )
        return Preprocessed(paired, frames, by_class, counters, reasons)

    @property
    def _spellings(self) -> tuple[str, ...]:
        """`classes`, with the number of the class that the tables call pedestrian."""
        return (*self.classes, "1") if "pedestrian" in self.classes else self.classes

    def _of_scored_classes(self, paired: Paired, rules: str) -> tuple[Flags, Flags]:
        gt, results = paired.gt, paired.results
        if self.classes:
            # A side that names no class speaks of those that are scored.
            unnamed = [] if self.with_totals else [NO_CLASS]
            names = [*self._spellings, *unnamed]
            return gt.is_class(names), results.is_class(names)
        every = self.with_totals or rules in WITHOUT_CLASSES
        return np.ones(len(gt), bool) if every else gt.is_class(["1"]), np.ones(len(results), bool)

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        rules = "+".join(listed(ledger, "rules"))
        settings: dict[str, object] = {"protocol": "mot", "benchmark": rules, "iou": self.threshold}
        if ledger.counters["by_distance"]:
            settings["max_distance"] = self.max_distance or _USUAL_DISTANCE
        return settings | ({"classes": list(self.classes)} if self.classes else {})

    def title(self, ledger: TrackingLedger) -> str:
        return f"{' and '.join(listed(ledger, 'rules'))} rules"

    def report(self, ledger: TrackingLedger, metrics: Metrics) -> Report:
        distance = self.max_distance or _USUAL_DISTANCE
        notes = notes_on(ledger, self.title(ledger), distance, self._spellings)
        return super().report(ledger, metrics)._replace(notes=notes)


def _is_copy(paired: Paired) -> bool:
    gt, results = paired.gt, paired.results
    return len(gt) == len(results) and all(
        np.array_equal(gt[c], results[c]) for c in ("id", "box2d", "box3d")
    )


def _check_ids(boxes: Boxes, where: str, by_class: bool) -> None:
    for problem in id_problems(boxes, where, by_class):
        if not id_problems(boxes, where, True):
            message = problem.partition("; if ids")[0] + ", in different classes."
            raise Unscorable(Finding("ids-by-class", message, (MULTI_CLASS,)))
        raise DetbenchError(problem)


def id_problems(boxes: Boxes, where: str, by_class: bool) -> list[str]:
    untracked = boxes["id"] == -1
    problems = []
    if untracked.any():
        problems.append(
            f"{where}, {boxes.row_word} {boxes.row[untracked].min()}: id -1 marks a box with "
            "no track, which tracking metrics cannot score "
            f"({pluralise(int(untracked.sum()), 'such box')})"
        )
    for first, second in repeated_ids(boxes, np.flatnonzero(~untracked), by_class)[:1000]:
        differ = boxes.label[first] != boxes.label[second]
        advice = "; if ids are per class, pass --multi-class" if differ else ""
        problems.append(repeat_message(boxes, first, second, where) + advice)
    return problems
