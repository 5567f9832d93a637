"""The MOTChallenge rules: MOT15, MOT16, MOT17, MOT20, DanceTrack and SportsMOT."""

from __future__ import annotations

import re

import numpy as np

from detbench.base.errors import DetbenchError, count, some
from detbench.data.batch import Batch
from detbench.data.boxes import Boxes
from detbench.results.result import Note
from detbench.scoring.rules import Uses
from detbench.scoring.tracking.ledger import TrackingLedger
from detbench.scoring.tracking.rules import NO_LABELS, Preprocessed, TrackingRules, frame_count
from detbench.scoring.tracking.sequence import (
    Tracks,
    image_similarity,
    repeat_message,
    repeated_ids,
)

BENCHMARKS = ("MOT15", "MOT16", "MOT17", "MOT20", "DanceTrack", "SportsMOT")
_NAME_PATTERNS = {
    "MOT15": r"^(ADL-Rundle|ETH-|KITTI-\d|PETS09-|TUD-|Venice-|AVG-Town)",
    "MOT16": r"MOT16-",
    "MOT17": r"MOT17-",
    "MOT20": r"MOT20-",
    "DanceTrack": r"dancetrack\d",
    "SportsMOT": r"^v_.+_c\d+$",
}
_CLASSES = frozenset(str(number) for number in range(1, 14))
# Person on a vehicle, static person, distractor, reflection; MOT20 adds unpowered vehicles.
_DISTRACTORS = ["2", "7", "8", "12"]
_PREPROCESSING_IOU = 0.5


class MotChallenge(TrackingRules, frozen=True):
    """With no `benchmark`, each sequence's name and ground truth decide it.

    `with_totals` takes column 8 as the class, and scores each class apart.
    """

    benchmark: str | None = None

    def __post_init__(self) -> None:
        if self.benchmark not in (None, *BENCHMARKS):
            raise DetbenchError(f"the benchmark must be one of {', '.join(BENCHMARKS)}")
        if not 0 < self.threshold <= 1:
            raise DetbenchError(
                f"the IoU threshold must be above 0 and at most 1: {self.threshold}"
            )

    @property
    def uses(self) -> Uses:
        return Uses(("bbox",), None, ranks_by_score=False)

    def _rules(self, sequence: Batch) -> str:
        has_classes = set(sequence.gt.classes) <= _CLASSES
        if self.benchmark is None:
            names = (sequence.name, sequence.results_where.rpartition("/")[2])
            named = (
                benchmark
                for benchmark, pattern in _NAME_PATTERNS.items()
                if any(re.search(pattern, name, re.IGNORECASE) for name in names)
            )
            return next(named, "MOT17") if has_classes else "MOT15"
        if self.benchmark != "MOT15" and not has_classes:
            strange = some(sorted(set(sequence.gt.classes) - _CLASSES))
            raise DetbenchError(
                f"{sequence.gt_where}: {self.benchmark} needs classes 1 to 13 in column 8, not "
                f"{strange}. Pass --benchmark MOT15 to ignore classes, or --multi-class"
            )
        return self.benchmark

    def preprocess(self, sequence: Batch) -> Preprocessed:
        frames, paired = frame_count(sequence, first=1), sequence.paired()
        gt, results = paired.gt, paired.results
        for boxes, where in ((gt, sequence.gt_where), (results, sequence.results_where)):
            for problem in id_problems(boxes, where, self.with_totals):
                raise DetbenchError(problem)
        flag = gt["flag"]
        scored = np.trunc(flag) != 0
        tracks = Tracks.of(paired, image_similarity(paired))
        if self.with_totals:
            rules = "multi-class"
            by_class = {
                name: tracks.keep(scored & gt.is_class([name]), results.is_class([name]))
                for name in sorted({name.casefold() for name in (*gt.classes, *results.classes)})
            }
        else:
            rules = self._rules(sequence)
            distractors = np.zeros(len(gt), bool)
            if rules != "MOT15":
                distractors = gt.is_class(_DISTRACTORS + ["6"] * (rules == "MOT20"))
                scored &= gt.is_class(["1"])
            none = np.zeros(len(results), bool)
            kept = tracks.without_ignored(_PREPROCESSING_IOU, distractors, none, ~scored)
            by_class = {"pedestrian": kept}
        past_labels = results.frames[results.frame] > sequence.gt.frames.max(initial=0)
        tallies = {
            "removed_labels": len(gt) - sum(len(each.gt) for each in by_class.values()),
            "removed_results": len(results) - sum(len(each.found) for each in by_class.values()),
            "odd_flags": int(((flag != 0) & (flag != 1)).sum()),
            "past_labels": int(past_labels.sum()) if sequence.length is None else 0,
            "first_half_only": _covers_first_half(sequence, frames),
            "several_classes": len(results.classes) > 1 and not self.with_totals,
            "with_results": len(results) > 0,
            f"rules/{rules}": 1,
        }
        return Preprocessed(paired, frames, by_class, tallies)

    def signature(self, ledger: TrackingLedger) -> dict[str, object]:
        return {"protocol": "mot", "benchmark": "+".join(_applied(ledger)), "iou": self.threshold}

    def title(self, ledger: TrackingLedger) -> str:
        return f"{' and '.join(_applied(ledger))} rules"

    def notes(self, ledger: TrackingLedger) -> list[Note]:
        tallies = ledger.tallies
        chosen = not self.benchmark and not self.with_totals
        source = " (from the names and the ground truth; --benchmark overrides)" if chosen else ""
        messages = {
            "rules": f"{self.title(ledger)}{source}. Preprocessing removed "
            f"{count(tallies['removed_results'], 'tracker box')} on distractors and "
            f"{count(tallies['removed_labels'], 'label')} flagged 0 or of other classes."
        }
        if tallies["odd_flags"]:
            messages["odd-flags"] = (
                f"Column 7 is neither 0 nor 1 in {count(tallies['odd_flags'], 'label')}. It is cut "
                "to a whole number, as TrackEval does, and rows that give 0 are not scored."
            )
        if tallies["past_labels"]:
            messages["past-last-label"] = (
                f"{count(tallies['past_labels'], 'tracker box')} after the last labelled frame "
                "counted as false positives. Add a seqinfo.ini to state the length."
            )
        if 0 < tallies["first_half_only"] == tallies["with_results"]:
            messages["val-half"] = (
                "Every result ends half-way through its sequence. For the val_half split, "
                "pass --val-half."
            )
        if tallies["several_classes"]:
            messages["classes-ignored"] = (
                "Column 8 of the results varies. If it holds classes, pass --multi-class."
            )
        labels, found = (ledger.counts[name].sum(axis=1) for name in ("GT_Dets", "Dets"))
        strange = [name for at, name in enumerate(ledger.classes) if found[at] and not labels[at]]
        if not labels.any():
            messages["no-labels"] = (
                f"{NO_LABELS} For data with classes of its own, pass --multi-class or "
                "--benchmark MOT15."
            )
        elif strange and self.with_totals:
            messages["unknown-class"] = (
                f"No label is of the results' class {some(strange)}, which still enters the "
                "averages. Column 8 must hold the class (-1 is none); --rename OLD=NEW maps it."
            )
        return [Note(code, message) for code, message in messages.items()]


def _applied(ledger: TrackingLedger) -> list[str]:
    """The rules that the sequences got."""
    return sorted(name.removeprefix("rules/") for name in ledger.tallies if "/" in name)


def half_way(frames: int) -> int:
    """The last frame that the val_half split leaves out."""
    return frames // 2 + 1


def _covers_first_half(sequence: Batch, frames: int) -> bool:
    last = int(sequence.results.frames.max(initial=0))
    return frames >= 20 and 0.4 * frames <= last <= frames - half_way(frames)


def id_problems(boxes: Boxes, where: str, by_class: bool) -> list[str]:
    untracked = boxes["id"] == -1
    problems = []
    if untracked.any():
        problems.append(
            f"{where}, line {boxes.row[untracked].min()}: id -1 marks a box with no track, which "
            f"tracking metrics cannot score ({count(int(untracked.sum()), 'such box')})"
        )
    for first, second in repeated_ids(boxes, np.flatnonzero(~untracked), by_class)[:1000]:
        differ = boxes.label[first] != boxes.label[second]
        advice = "; if ids are per class, pass --multi-class" if differ else ""
        problems.append(repeat_message(boxes, first, second, where) + advice)
    return problems
