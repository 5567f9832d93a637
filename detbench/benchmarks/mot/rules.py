"""The MOTChallenge rules: what each benchmark that shares its files scores and removes."""

import math
from collections.abc import Collection
from typing import ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import Flags, mask_of
from detbench.base.errors import DetbenchError, pluralise
from detbench.base.notes import Finding, Unscorable
from detbench.benchmarks.mot import halves, variants
from detbench.benchmarks.mot.notes import (
    EVERY_LABEL,
    MULTI_CLASS,
    class_sizes,
    interpolation_counts,
    listed,
    notes_on,
)
from detbench.benchmarks.mot.variants import UNNAMED, WITHOUT_CLASSES
from detbench.core.ledger import Metrics
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.tracking.ledger import TrackingLedger
from detbench.core.tracking.rules import DETECTIONS, Preprocessed, TrackingRules, frame_count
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
from detbench.formats.mot import DISTRACTORS, NO_CLASS, UAVDT_REGION

_PREPROCESSING_IOU = 0.5
_DRONES = ("VisDrone", "UAVDT")
_MOST_CLASSES = 200  # more values in column 8 are positions
_USUAL_DISTANCE = 1.0  # metres, as in MOTChallenge's 3D MOT 2015


class _Roles(NamedTuple):
    """The parts that a benchmark gives to the labels (`gt_`) and results (`dt_`) of a sequence."""

    gt_flagged: Flags  # column 7 is not 0
    gt_of_class: Flags  # of a class that is scored
    gt_ignored: Flags  # an ignored region, or within one
    gt_distractor: Flags
    dt_of_class: Flags
    dt_in_region: Flags
    dt_ignored: Flags  # within a region, where the benchmark ignores such results

    @property
    def gt_scored(self) -> Flags:
        return self.gt_flagged & self.gt_of_class & ~self.gt_ignored

    def reasons(self) -> tuple[Reasons, Reasons]:
        gt: Reasons = {"ignored region": self.gt_ignored, "distractor": self.gt_distractor}
        gt |= {"class not scored": ~self.gt_of_class, "flagged 0": True}
        dt: Reasons = {"ignored region": self.dt_ignored, "class not scored": ~self.dt_of_class}
        return gt, dt | {"on a distractor": True}


class MotChallenge(TrackingRules, frozen=True):
    """TrackEval's MOTChallenge rules, and their variants.

    benchmark: whose rules apply. With none, each sequence's name and labels decide.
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
        if self.max_distance is not None and not 0 < self.max_distance < math.inf:
            raise DetbenchError(f"the distance must be above 0, not {self.max_distance}")

    @property
    def requirements(self) -> InputRequirements:
        return InputRequirements(
            ("bbox",), self.classes if self.with_totals else None, ranks_by_score=False
        )

    @property
    def _spellings(self) -> tuple[str, ...]:
        """The `classes`, with the number of the class that the tables call pedestrian."""
        return (*self.classes, "1") if "pedestrian" in self.classes else self.classes

    def preprocess(self, sequence: Batch) -> Preprocessed:
        halves.check_not_whole(sequence)
        frames, paired = frame_count(sequence, first=1), sequence.paired()
        rules, guess = self._rules(sequence)
        benchmark = rules.removeprefix("multi-class ")
        is_region = variants.regions(paired.gt, benchmark)
        check_ids(paired.gt.take(~is_region), sequence.gt_where, self.with_totals)
        check_ids(paired.results, sequence.results_where, self.with_totals)
        pairs, by_distance = self._similarity(sequence, paired)
        roles = self._roles(paired, benchmark, is_region)
        remove = self._each_class if self.with_totals else self._pedestrians
        by_class = remove(Tracks.of(paired, pairs), roles)
        counters = {
            **self._row_counters(sequence, paired, roles, by_class.values()),
            **self._class_counters(paired, pairs, roles, guess),
            **halves.counters(sequence, frames),
            **interpolation_counts(paired.results),
            "regions": int(is_region.sum()),
            "by_distance": by_distance,
            f"rules/{rules}": 1,
            f"guess/{guess}": 1,
        }
        return Preprocessed(paired, frames, by_class, counters, roles.reasons())

    def _rules(self, sequence: Batch) -> tuple[str, str]:
        """The name of the rules for a sequence, and the reason if they were guessed."""
        rules, guess = variants.choose_rules(sequence, self.benchmark)
        if self.with_totals:
            return (f"multi-class {rules}" if rules in _DRONES else "multi-class"), ""
        if self.classes and guess == UNNAMED and not variants.has_distractors(sequence.gt):
            return "MOT15", "the labels have classes of their own"
        return rules, guess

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

    def _pedestrians(self, tracks: Tracks, roles: _Roles) -> dict[str, Tracks]:
        """TrackEval's steps for the one class that it scores."""
        # 1. Keep every label, and the results of the class that lie in no ignored region.
        tracks = tracks.keep(np.ones(len(tracks.gt), bool), roles.dt_of_class & ~roles.dt_ignored)
        # 2. Match them, and remove the results that match a distractor.
        # 3. Remove no unmatched result: there is no least height or crowd region here.
        # 4. Remove the labels that are flagged 0 or are of another class.
        excusable = np.zeros(len(tracks.dt), bool)
        removals = roles.gt_distractor, excusable, ~roles.gt_scored
        return {"pedestrian": tracks.without_ignored(_PREPROCESSING_IOU, *removals)}

    def _each_class(self, tracks: Tracks, roles: _Roles) -> dict[str, Tracks]:
        """The tracks of each class in column 8. Only a config's neighbours are distractors."""
        gt, dt = tracks.gt.boxes, tracks.dt.boxes
        names = {name.casefold() for name in (*gt.classes, *dt.classes)}
        by_class = {}
        for name in sorted(names.intersection(self.classes or names) - {UAVDT_REGION}):
            is_neighbour = gt.is_class(self.neighbours.get(name, ()))
            gt_kept = (roles.gt_scored & gt.is_class([name])) | is_neighbour
            kept = tracks.keep(gt_kept, ~roles.dt_ignored & dt.is_class([name]))
            removals = is_neighbour[gt_kept], np.zeros(len(kept.dt), bool)
            threshold = self.threshold_of(name)
            by_class[name] = (
                kept.without_ignored(threshold, *removals) if is_neighbour.any() else kept
            )
        return by_class

    def _row_counters(
        self, sequence: Batch, paired: Paired, roles: _Roles, kept: Collection[Tracks]
    ) -> dict[str, int]:
        """Counts of the rows that were removed or look odd, for the notes."""
        gt, dt, flag = paired.gt, paired.results, paired.gt["flag"]
        past_labels = dt.frames[dt.frame] > sequence.gt.frames.max(initial=0)
        kept_in_region = roles.dt_in_region & ~roles.dt_ignored
        unscored = ~roles.gt_scored & ~roles.gt_distractor
        return {
            "labels": len(gt),
            "with_results": len(dt) > 0,
            "removed_labels": len(gt) - sum(len(tracks.gt) for tracks in kept),
            "removed_results": len(dt) - sum(len(tracks.dt) for tracks in kept),
            "odd_flags": int(((flag != 0) & (flag != 1)).sum()),
            "confidences": int(((flag > 0) & (flag < 1)).sum()),
            "past_labels": int(past_labels.sum()) if sequence.length is None else 0,
            "in_regions": 0 if self.benchmark else int(kept_in_region.sum()),
            "copied_labels": int(unscored.sum()) if _is_copy(paired) else 0,
        }

    def _class_counters(
        self, paired: Paired, pairs: Pairs, roles: _Roles, guess: str
    ) -> dict[str, int]:
        """Counts by the class in column 8, where it may mean more than the rules make of it."""
        gt, dt, scored = paired.gt, paired.results, roles.gt_scored
        others = roles.gt_flagged & ~roles.gt_of_class
        has_others = guess == UNNAMED and not self.classes and others.any()
        counters = class_sizes("own class", gt, others) if has_others else {}
        names_classes = len(dt.classes) > 1 or self.classes or has_others
        if names_classes and not self.with_totals and len(dt.classes) <= _MOST_CLASSES:
            hits = mask_of(len(dt), pairs.second[(pairs.value >= 0.5) & scored[pairs.first]])
            counters |= class_sizes("scored class", gt, scored)
            counters |= class_sizes("result class", dt, np.ones(len(dt), bool))
            counters |= class_sizes("true class", dt, hits)
        return counters

    def _roles(self, paired: Paired, benchmark: str, is_region: Flags) -> _Roles:
        gt, dt = paired.gt, paired.results
        has_classes = not self.with_totals and benchmark not in WITHOUT_CLASSES
        gt_of_class, dt_of_class = np.ones(len(gt), bool), np.ones(len(dt), bool)
        if self.classes:
            # A side that names no class speaks of those that are scored.
            names = self._spellings if self.with_totals else (*self._spellings, NO_CLASS)
            gt_of_class, dt_of_class = gt.is_class(names), dt.is_class(names)
        elif has_classes:
            gt_of_class = gt.is_class(["1"])
        distractors = {*DISTRACTORS, "6"} if benchmark == "MOT20" else {*DISTRACTORS}
        in_region = variants.in_regions(dt, gt.take(is_region), wholly=benchmark == "UAVDT")
        hiding = gt.take(is_region & (benchmark == "VisDrone"))
        return _Roles(
            gt_flagged=np.trunc(gt["flag"]) != 0,
            gt_of_class=gt_of_class,
            gt_ignored=is_region | variants.in_regions(gt, hiding, wholly=False),
            gt_distractor=gt.is_class(distractors.difference(self.classes)) & has_classes,
            dt_of_class=dt_of_class,
            dt_in_region=in_region,
            dt_ignored=in_region & (benchmark in _DRONES),
        )

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        rules = "+".join(listed(ledger, "rules"))
        settings: dict[str, object] = {"protocol": "mot", "benchmark": rules, "iou": self.threshold}
        if ledger.counters["by_distance"]:
            settings["max_distance"] = self.max_distance or _USUAL_DISTANCE
        return (
            settings | self.configured() | ({"classes": list(self.classes)} if self.classes else {})
        )

    def title(self, ledger: TrackingLedger) -> str:
        return f"{' and '.join(listed(ledger, 'rules'))} rules"

    def report(self, ledger: TrackingLedger, metrics: Metrics) -> Report:
        distance = self.max_distance or _USUAL_DISTANCE
        notes = notes_on(ledger, self.title(ledger), distance, self._spellings)
        return super().report(ledger, metrics)._replace(notes=notes)


def _is_copy(paired: Paired) -> bool:
    gt, dt, columns = paired.gt, paired.results, ("id", "box2d", "box3d")
    return len(gt) == len(dt) and all(np.array_equal(gt[name], dt[name]) for name in columns)


def check_ids(boxes: Boxes, where: str, by_class: bool) -> None:
    """Refuse the id -1, and an id that a frame has twice."""
    untracked = boxes["id"] == -1
    if untracked.any() and untracked.all() and "flag" not in boxes:
        raise DetbenchError(f"{where}: every box has the id -1. {DETECTIONS.format('voc')}")
    if untracked.any():
        raise DetbenchError(
            f"{where}, {boxes.row_word} {boxes.row[untracked].min()}: id -1 marks a box with "
            "no track, which tracking metrics cannot score "
            f"({pluralise(int(untracked.sum()), 'such box')})"
        )
    rows = np.arange(len(boxes))
    if repeats := repeated_ids(boxes, rows, by_class):
        first, second = repeats[0]
        message = repeat_message(boxes, first, second, where)
        if not repeated_ids(boxes, rows, by_class=True):
            message += ", in different classes."
            raise Unscorable(Finding("ids-by-class", message, (MULTI_CLASS,)))
        if boxes.label[first] != boxes.label[second]:
            message += "; if ids are per class, pass --multi-class"
        raise DetbenchError(message)
