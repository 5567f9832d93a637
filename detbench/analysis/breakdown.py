"""Errors by cause, with the AP that fixing each would win; and how far off the 3D matches are."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from detbench.analysis.causes import (
    CAUSES,
    LOCALISATION,
    NOT_DETECTED,
    SHORT_BOX,
    WRONG_CLASS,
    Outcomes,
)
from detbench.base.arrays import Array, Columns, Flags, Ints, IntTable, group_offsets
from detbench.core.detection.accumulators import Accumulator, Area, Chunk, Sum, accumulated
from detbench.core.detection.ledger import DetectionLedger, View
from detbench.core.detection.rules import DetectionRules
from detbench.core.statistics import separation
from detbench.kernels.matching import FOUND
from detbench.kernels.ranks import ranking

_RIGHT, _IGNORED, _MISNAMED = -1, -2, -3
# Of more classes than this, a confusion matrix has the most confused. LVIS has 1,203.
MOST_IN_MATRIX = 1_500
_IN_VARIANT = "causes in variant "
# For each cause: "false_positives", "misses" and "ap_gain".
ClassErrors: TypeAlias = dict[str, dict[str, float]]
Breakdown: TypeAlias = dict[str, ClassErrors]  # by class


def with_causes(ledger: DetectionLedger, outcomes: Outcomes | None) -> DetectionLedger:
    """The ledger with all that a breakdown needs to know of its boxes, so that they may go.

    cause: of an error, or else `_RIGHT` or `_IGNORED`. fixes: the class in which a false positive
    would be a hit if its cause were fixed, or -1. Without outcomes every label is missed.
    """
    rows, labelled, counters = ledger.entries["box"], ledger.labels["box"], ledger.counters
    cause, fixes = np.full(len(rows), _IGNORED, np.int8), np.full(len(rows), -1, np.int32)
    missed = np.full(len(labelled), NOT_DETECTED, np.int8)
    if outcomes:
        hit_of = np.full(len(outcomes.score), -1)
        for fixable in (WRONG_CLASS, LOCALISATION):
            claims = outcomes.claims(fixable, outcomes.missed)
            hit_of[claims] = outcomes.label_class[outcomes.target[claims]]
        # Under KITTI's rules a low box is also an entry, always ignored, of the other classes.
        judged = outcomes.result_class[rows] == ledger.entries["class"]
        judged &= (outcomes.true | outcomes.false)[rows]
        cause[judged], fixes[judged] = outcomes.cause[rows[judged]], hit_of[rows[judged]]
        is_short = ledger.entries["outcome_bits"][:, outcomes.view.variant] & FOUND > 0
        is_short &= np.append(outcomes.absorbed, False)[
            ledger.entries["matched_gt"][:, outcomes.view.variant]
        ]
        cause[is_short], fixes[is_short] = SHORT_BOX, ledger.entries["class"][is_short]
        missed[:] = np.where(outcomes.counted, outcomes.miss_cause, _IGNORED)[labelled]
        counters = counters | {f"{_IN_VARIANT}{outcomes.view.variant}": 1}
    entries: Columns = {**ledger.entries, "cause": cause, "fixes": fixes}
    labels = ledger.labels | {"cause": missed}
    return replace(ledger, entries=entries, labels=labels, counters=counters)


def without_causes(entries: Columns) -> Columns:
    return {name: column for name, column in entries.items() if name not in ("cause", "fixes")}


def has_causes(ledger: DetectionLedger, view: View) -> bool:
    """Whether `with_causes` has been at every part of the ledger in this view."""
    variants = [key for key in ledger.counters if key.startswith(_IN_VARIANT)]
    return variants == [f"{_IN_VARIANT}{view.variant}"]


def cause_table(entries: Columns) -> Columns:
    """The judged entries, and each misnamed one again, in the class where it would be a hit."""
    cause, fixes = entries["cause"], entries["fixes"]
    judged = np.flatnonzero(cause != _IGNORED)
    misnamed = np.flatnonzero((cause == WRONG_CLASS) & (fixes >= 0))
    rows = np.append(judged, misnamed)
    table = {name: entries[name][rows] for name in ("class", "frame", "score", "cause")}
    table["class"][len(judged) :], table["cause"][len(judged) :] = fixes[misnamed], _MISNAMED
    return table | {"fixable": fixes[rows] == table["class"]}


def label_outcomes(ledger: DetectionLedger, variants: Iterable[int]) -> Array:
    """Counts of labels as [class, variant, found and then missed by each cause]."""
    labels, shape = ledger.labels, (len(ledger.rules.class_names), 1 + len(CAUSES))
    cell = labels["class"].astype(np.int64) * shape[1] + labels["cause"] - _RIGHT
    judged = (labels["counted"][:, variant] & (labels["cause"] != _IGNORED) for variant in variants)
    counts = [np.bincount(cell[rows], minlength=shape[0] * shape[1]) for rows in judged]
    return np.stack([row.reshape(shape) for row in counts], axis=1)


class Gains(Accumulator):
    """One class's errors by cause, from its `label_outcomes` and its rows of the `cause_table`."""

    def __init__(self, labels: Ints) -> None:
        self._labels, self._misses = int(labels.sum()), labels[1:].tolist()
        self._false = np.zeros(len(CAUSES), np.int64)
        # As it is, and then with each cause fixed. Tied scores make one point.
        self._curves = [(Sum(), Sum(), Area()) for _ in range(1 + len(CAUSES))]

    def _outcomes(self, chunk: Chunk) -> list[tuple[Flags, Flags]]:
        """Each curve's rows that are true, and those that take part."""
        cause, fixable = chunk.entries["cause"], chunk.entries["fixable"]
        right, misnamed = cause == _RIGHT, cause == _MISNAMED
        native = ~misnamed & (cause != SHORT_BOX)
        curves = [(right, native)]
        for code in range(len(CAUSES)):
            fixed = (cause == code) & fixable | misnamed & (code == WRONG_CLASS)
            curves.append((right | fixed, native & (cause != code) | fixed))
        return curves

    def descend(self, chunk: Chunk) -> None:
        cause = chunk.entries["cause"]
        self._false += np.bincount(cause[(cause >= 0) & (cause != SHORT_BOX)], None, len(CAUSES))
        for (true, kept, _), rows in zip(self._curves, self._outcomes(chunk), strict=True):
            true.descend(rows[0])
            kept.descend(rows[1])

    def ascend(self, chunk: Chunk) -> None:
        for (true, kept, area), rows in zip(self._curves, self._outcomes(chunk), strict=True):
            hits = true.ascend(rows[0])[1:][chunk.tie_ends]
            area.ascend(hits / np.maximum(kept.ascend(rows[1])[1:][chunk.tie_ends], 1), hits)

    def result(self) -> ClassErrors:
        """The errors by cause, or nothing for a class without labels."""
        before, causes = self._curves[0][2].over(self._labels), {}
        for code, word in enumerate(CAUSES if self._labels else ()):
            false, misses = int(self._false[code]), self._misses[code]
            # Most rules have no such errors, so the rarer causes are listed only where they occur.
            if code > NOT_DETECTED and not false + misses:
                continue
            after = self._curves[1 + code][2].over(self._labels - misses * (code == NOT_DETECTED))
            causes[word] = {"false_positives": false, "misses": misses, "ap_gain": after - before}
        return causes


def by_name(rules: DetectionRules, gains: Sequence[ClassErrors]) -> Breakdown:
    return {name: errors for name, errors in zip(rules.class_names, gains, strict=True) if errors}


def by_cause(ledger: DetectionLedger, view: View) -> Breakdown:
    """The false positives, the misses and the gain in AP, by class and cause."""
    table, size = cause_table(ledger.entries), len(ledger.rules.class_names)
    order, ends = ranking(table["class"], table["score"], size), group_offsets(table["class"], size)
    gains = []
    for index, labels in enumerate(label_outcomes(ledger, [view.variant])[:, 0]):
        rows = order[ends[index] : ends[index + 1]]
        entries = {name: column[rows] for name, column in table.items()}
        gains.append(accumulated(Gains(labels), entries))
    return by_name(ledger.rules, gains)


def labelled_classes(outcomes: Outcomes) -> dict[int, str]:
    names = outcomes.ledger.rules.class_names
    present = np.unique(outcomes.label_class[outcomes.counted]).tolist()
    return {index: names[index] for index in present}


def match_errors(outcomes: Outcomes) -> dict[str, dict[str, float]]:
    """Each class's mean errors of the true positives, in metres and degrees."""
    table, gt, dt = {}, outcomes.paired.gt, outcomes.paired.results
    for index, name in labelled_classes(outcomes).items():
        rows = np.flatnonzero(outcomes.true & (outcomes.result_class == index))
        if not len(rows):
            continue
        error = dt["box3d"][rows] - gt["box3d"][outcomes.target[rows]]
        # From the bottom faces to the centres.
        error[:, 1] -= error[:, 3] / 2
        heading = np.degrees(np.abs((error[:, 6] + np.pi) % (2 * np.pi) - np.pi))
        table[name] = {
            "matches": len(rows),
            "position": float(np.linalg.norm(error[:, :3], axis=1).mean()),
            "size": float(np.abs(error[:, 3:6]).mean()),
            "heading": float(heading.mean()),
            "reversed": float((heading > 90).mean()),
        }
    return table


def confusion_cells(outcomes: Outcomes, cutoff: float | None) -> tuple[Ints, Ints]:
    """The cell of the confusion matrix that counts each label, and each result; or -1.

    A cell is its row times the width plus its column. The background comes after the classes.
    """
    active, missed = outcomes.at(cutoff)
    background = len(outcomes.ledger.rules.class_names)
    gt_class: Ints = np.where(outcomes.true, outcomes.result_class, background)
    mistaken = outcomes.claims(WRONG_CLASS, missed, active)
    gt_class[mistaken] = outcomes.label_class[outcomes.target[mistaken]]
    missed[outcomes.target[mistaken]] = False
    shown, width = active & (outcomes.true | outcomes.false), background + 1
    return (
        np.where(missed, outcomes.label_class * width + background, -1),
        np.where(shown, gt_class * width + outcomes.result_class, -1),
    )


def class_confusion(outcomes: Outcomes, cutoff: float | None) -> tuple[list[str], IntTable]:
    """True by predicted class at a cut-off. The last row and column are the background."""
    names = [*outcomes.ledger.rules.class_names, separation.BACKGROUND]
    cells = np.concatenate(confusion_cells(outcomes, cutoff))
    true, predicted = sides = np.array(np.divmod(cells[cells >= 0], len(names)))
    is_mixed = (true != predicted) & (sides.max(axis=0) < len(names) - 1)
    mixed, used = (
        np.bincount(s.ravel(), None, len(names))[:-1] for s in (sides[:, is_mixed], sides)
    )
    most_mixed = np.lexsort((used == 0, -mixed))[: min(np.count_nonzero(used), MOST_IN_MATRIX)]
    kept = np.append(np.sort(most_mixed), len(names) - 1)
    place = np.full(len(names), -1)
    place[kept] = np.arange(len(kept))
    true, predicted = place[sides[:, (place[sides] >= 0).all(axis=0)]]
    matrix = np.bincount(true * len(kept) + predicted, minlength=len(kept) ** 2)
    return [names[index] for index in kept], matrix.reshape(len(kept), -1)
