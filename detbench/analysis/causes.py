"""The outcome of every detection and label in one view, and the cause of each error."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Flags, Floats, Ints, mask_of
from detbench.base.errors import DetbenchError, first_few
from detbench.base.parallel import cached_property
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.run import Run, detection_ledger
from detbench.data.batch import Paired
from detbench.data.overlaps import Pairs, ious, nearness
from detbench.kernels.matching import FALSE, FOUND, TRUE

# Runs scored in shards store these codes, so a new cause goes at the end.
CAUSES: tuple[str, ...] = ("wrong_class", "localisation", "duplicate", "background", "not_detected")
CAUSES += ("short_box", "removed_label")
WRONG_CLASS, LOCALISATION, DUPLICATE, BACKGROUND, NOT_DETECTED, SHORT_BOX, REMOVED_LABEL = range(7)
CAUSE_MEANINGS = {
    "wrong_class": "a detection on a label of another class",
    "localisation": "a detection on a label of its class, but not close enough to match",
    "duplicate": "an extra detection on a label that is already matched",
    "background": "a detection where there is no label",
    "not_detected": "a label that no detection matches or nearly matches",
    "short_box": "a label matched only by a detection that is too short for the level, or outside",
    "removed_label": "a detection on a label that the rules remove, such as one without points",
    "low_score": "a label that is matched only by a detection below the score cut-off",
}
# Below this IoU a detection is not an attempt at the label.
NEAR = 0.1
GEOMETRIES_3D = ("3d", "bev")
_POOR_F1 = 0.1


def choose_view(ledger: DetectionLedger, name: str | None) -> View:
    views = ledger.rules.views(ledger)
    if not views:
        raise DetbenchError("no metric was scored, so there is nothing to explain")
    wanted = ledger.rules.metric_specs.canonical(str(name or views[0].name))
    for view in views:
        if wanted in (view.name, view.name.partition("/")[0]):
            return view
    known = first_few((view.name for view in views), 9)
    raise DetbenchError(f"no view named {name!r}; there are: {known}")


def cutoffs(ledger: DetectionLedger, view: View, cutoff: float | None) -> Floats:
    """The score cut-off of each class: the one given, or else its best for F1."""
    classes = range(len(ledger.rules.class_names))
    chosen = [ledger.counts(index, view.variant, cutoff).cutoff for index in classes]
    return np.array([np.inf if score is None else score for score in chosen])


def telling_cutoffs(ledger: DetectionLedger, view: View, cutoff: float | None) -> Floats:
    """The `cutoffs`, but a class that matches almost nothing keeps as many boxes as its labels.

    Its best F1 would hide the very boxes that show what is wrong.
    """
    least = cutoffs(ledger, view, cutoff)
    for index in range(len(least)) if cutoff is None else ():
        counts = ledger.counts(index, view.variant, None)
        scores = ledger.of_class(index)[0]["score"]
        if counts.labels and len(scores) and (counts.f1 or 0) < _POOR_F1:
            least[index] = min(least[index], scores[min(counts.labels, len(scores)) - 1])
    return least


def cutoff_words(cutoff: float | None) -> str:
    return "each class's best-F1 cut-off" if cutoff is None else f"score {cutoff:g}"


def cause_lines(causes: Iterable[object]) -> list[str]:
    """A line on the meaning of each of these causes."""
    present = set(causes)
    return [f"{cause}: {meaning}." for cause, meaning in CAUSE_MEANINGS.items() if cause in present]


def nearest(pairs: Pairs, rows: int) -> tuple[Ints, Floats]:
    """Each first row's partner with the most overlap (or -1), and their IoU."""
    matched_gt, overlap = np.full(rows, -1), np.zeros(rows)
    np.maximum.at(overlap, pairs.first, pairs.value)
    # Backwards, so that the first of equals is written last.
    best = np.flatnonzero(pairs.value == overlap[pairs.first])[::-1]
    matched_gt[pairs.first[best]] = pairs.second[best]
    return matched_gt, overlap


def _on_removed_labels(
    paired: Paired, view: View, results: Ints, labels: Ints, classes: tuple[Ints, Ints]
) -> tuple[Ints, Ints]:
    """Those of these results that would match one of these labels, and the label of each."""
    dt, gt = paired.results.take(results), paired.gt.take(labels)
    pairs = nearness(dt, gt, view.reach) if view.reach else ious(dt, gt, view.geometry)
    dt_class, gt_class = classes[0][results[pairs.first]], classes[1][labels[pairs.second]]
    matches = (dt_class == gt_class) & (pairs.value > np.array(view.thresholds)[dt_class])
    return results[pairs.first[matches]], labels[pairs.second[matches]]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Arrays over the rows of the results and of the labels, with every detection taking part."""

    paired: Paired
    ledger: DetectionLedger
    view: View
    result_class: Ints
    true: Flags
    false: Flags
    cause: Ints  # of a false positive, else -1
    target: Ints  # the label that a detection found or aimed at, or -1
    overlap: Floats  # with the nearest label of its own class
    label_class: Ints
    counted: Flags
    matched_dt: Ints  # the result that found the label, or -1

    @classmethod
    def of(cls, result: Run, view_name: str | None = None) -> Outcomes:
        ledger = detection_ledger(result, "explaining errors", may_be_reduced=True)
        if (paired := result.boxes) is None:
            raise DetbenchError("this needs the boxes, which a run scored in shards does not keep")
        return cls.in_view(ledger, paired, choose_view(ledger, view_name))

    @classmethod
    def in_view(cls, ledger: DetectionLedger, paired: Paired, view: View) -> Outcomes:
        names, entries = ledger.rules.class_names, ledger.entries
        results, gt = paired.results, paired.gt
        result_class, label_class = results.class_index(names), gt.class_index(names)
        reported = np.isin(np.arange(len(names)), [index for index, _ in ledger.view_cells(view)])
        bits = entries["outcome_bits"][:, view.variant] * reported[entries["class"]]
        matched_gt = entries["matched_gt"][:, view.variant]
        true = mask_of(len(results), entries["box"][bits & TRUE > 0])
        false = mask_of(len(results), entries["box"][bits & FALSE > 0])
        counted, matched_dt = np.zeros(len(gt), bool), np.full(len(gt), -1)
        labels = ledger.labels
        # A class without results has no metric, but its labels are missed all the same.
        judged = reported | (np.bincount(result_class + 1, minlength=len(names) + 1)[1:] == 0)
        counted[labels["box"]] = labels["counted"][:, view.variant] & judged[labels["class"]]
        for bit in (FOUND, TRUE):
            matched_dt[matched_gt[bits & bit > 0]] = entries["box"][bits & bit > 0]

        pairs = ledger.rules.overlaps(paired, view.geometry)
        pairs = pairs.where(~gt.is_class(ledger.rules.requirements.regions)[pairs.second])
        same = result_class[pairs.first] == label_class[pairs.second]
        near, overlap = nearest(pairs.where(same), len(results))
        other, other_overlap = nearest(pairs.where(~same), len(results))
        threshold = np.array(view.thresholds)[result_class]
        tests = [overlap > threshold, other_overlap > threshold, overlap >= NEAR]
        cause = np.select(tests, [DUPLICATE, WRONG_CLASS, LOCALISATION], BACKGROUND)
        # Exactly at the threshold the protocols differ; a label that was found tells which it was.
        taken = np.append(matched_dt, -1)[near] >= 0
        cause = np.where(false, np.where(taken & (overlap == threshold), DUPLICATE, cause), -1)
        target = np.select([cause == WRONG_CLASS, false & (cause != BACKGROUND)], [other, near], -1)
        if view.geometry in GEOMETRIES_3D and (cause == BACKGROUND).any():
            sides = (
                np.flatnonzero(cause == BACKGROUND),
                np.flatnonzero(~counted & (label_class >= 0)),
            )
            rows, removed = _on_removed_labels(paired, view, *sides, (result_class, label_class))
            cause[rows], target[rows] = REMOVED_LABEL, removed
        target[entries["box"][bits & TRUE > 0]] = matched_gt[bits & TRUE > 0]
        arrays = result_class, true, false, cause, target, overlap, label_class, counted, matched_dt
        return cls(paired, ledger, view, *arrays)

    @property
    def score(self) -> Floats:
        return self.paired.results["score"]

    @property
    def flat_geometry(self) -> str:
        """The overlap that tells roughly whether two boxes stand for one object."""
        return "bev" if self.view.geometry in GEOMETRIES_3D else "bbox"

    @cached_property
    def distance(self) -> Floats:
        """The distance to the nearest label of its class if the view matches centres; else NaN."""
        return np.where(self.overlap > 0, (1 - self.overlap) * (self.view.reach or np.nan), np.nan)

    def claims(self, cause: int, missed: Flags, among: Flags | bool = True) -> Ints:
        """The best-scored false positive of this cause that aimed at each missed label."""
        rows = np.flatnonzero((self.cause == cause) & among)
        rows = rows[missed[self.target[rows]]]
        rows = rows[np.argsort(-self.score[rows], kind="stable")]
        return rows[np.unique(self.target[rows], return_index=True)[1]]

    @cached_property
    def missed(self) -> Flags:
        return self.counted & (self.matched_dt < 0)

    @cached_property
    def absorbed(self) -> Flags:
        """The labels that a short box takes. They are neither found nor missed, yet cost recall."""
        is_tp = mask_of(len(self.counted), self.target[self.true & (self.target >= 0)])
        can_be = bool(self.view.min_height) or self.view.ignores_outside
        return self.counted & ~self.missed & ~is_tp & can_be

    @cached_property
    def miss_cause(self) -> Ints:
        """The cause of each label that is no true positive, and -1 for the others."""
        cause = np.select([self.missed, self.absorbed], [NOT_DETECTED, SHORT_BOX], -1)
        for claimed in (WRONG_CLASS, LOCALISATION):
            cause[self.target[self.claims(claimed, self.missed)]] = claimed
        return cause

    def at(self, cutoff: float | None) -> tuple[Flags, Flags]:
        """The detections that reach their class's cut-off, and the labels missed there."""
        return self.above(cutoffs(self.ledger, self.view, cutoff))

    def above(self, least: Floats) -> tuple[Flags, Flags]:
        active = self.score >= least[self.result_class]
        return active, self.counted & ~np.append(active, False)[self.matched_dt]
