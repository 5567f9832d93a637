"""Errors by cause, with the AP that fixing each would win; and how far off the 3D matches are."""

from __future__ import annotations

import numpy as np

from detbench.analysis.causes import CAUSES, LOCALISATION, NOT_DETECTED, WRONG_CLASS, Outcomes
from detbench.base.arrays import Flags, Floats, Ints, IntTable, group_offsets
from detbench.scoring.statistics import confusion


def _area(score: Floats, true: Flags, labels: int) -> float:
    """The area under the interpolated precision-recall curve; tied scores make one point."""
    if not labels or not len(score):
        return 0.0
    order = np.argsort(-score, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(score[order]) != 0, True))
    hits = np.cumsum(true[order])[ends]
    precision = np.maximum.accumulate((hits / (ends + 1))[::-1])[::-1]
    return float(precision @ np.diff(hits, prepend=0) / labels)


def _areas(outcomes: Outcomes, fixed: int | None, classes: list[int]) -> list[float]:
    """Each class's AP once the errors of one cause are put right."""
    true, result_class = outcomes.true.copy(), outcomes.result_class.copy()
    if fixed in (WRONG_CLASS, LOCALISATION):
        repaired = outcomes.claims(fixed, outcomes.missed)
        true[repaired], result_class[repaired] = (
            True,
            outcomes.label_class[outcomes.target[repaired]],
        )
    kept = np.flatnonzero(true | (outcomes.false & (outcomes.cause != fixed)))
    counted = outcomes.counted & ((outcomes.miss_cause != fixed) | (fixed != NOT_DETECTED))
    labels = np.bincount(outcomes.label_class[counted], minlength=max(classes, default=0) + 1)
    kept = kept[np.argsort(result_class[kept], kind="stable")]
    offsets = group_offsets(result_class[kept], len(outcomes.ledger.rules.class_names))
    areas = []
    for index in classes:
        own = kept[offsets[index] : offsets[index + 1]]
        areas.append(_area(outcomes.score[own], true[own], int(labels[index])))
    return areas


def labelled_classes(outcomes: Outcomes) -> dict[int, str]:
    names = outcomes.ledger.rules.class_names
    present = np.unique(outcomes.label_class[outcomes.counted]).tolist()
    return {index: names[index] for index in present}


def breakdown(outcomes: Outcomes) -> dict[str, dict[str, dict[str, float]]]:
    """By class and cause: the false positives, the misses and the gain in AP."""
    names = labelled_classes(outcomes)
    classes, table = list(names), {name: dict[str, dict[str, float]]() for name in names.values()}
    before = _areas(outcomes, None, classes)
    for code, cause in enumerate(CAUSES):
        false = outcomes.result_class[outcomes.cause == code]
        missed = outcomes.label_class[outcomes.miss_cause == code]
        for index, old, new in zip(classes, before, _areas(outcomes, code, classes), strict=True):
            table[names[index]][cause] = {
                "false_positives": int(np.count_nonzero(false == index)),
                "misses": int(np.count_nonzero(missed == index)),
                "ap_gain": new - old,
            }
    return table


def match_errors(outcomes: Outcomes) -> dict[str, dict[str, float]]:
    """By class, mean errors of the true positives: metres for position and size, else degrees."""
    table = {}
    for index, name in labelled_classes(outcomes).items():
        rows = np.flatnonzero(outcomes.true & (outcomes.result_class == index))
        if not len(rows):
            continue
        error = (
            outcomes.paired.results["box3d"][rows]
            - outcomes.paired.gt["box3d"][outcomes.target[rows]]
        )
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


def class_confusion(outcomes: Outcomes, cutoff: float | None) -> tuple[list[str], IntTable]:
    """True by predicted class at a cut-off. The last row and column are the background."""
    active, missed = outcomes.at(cutoff)
    names = outcomes.ledger.rules.class_names
    background = len(names)
    truth: Ints = np.where(outcomes.true, outcomes.result_class, background)
    mistaken = outcomes.claims(WRONG_CLASS, missed, active)
    truth[mistaken] = outcomes.label_class[outcomes.target[mistaken]]
    missed[outcomes.target[mistaken]] = False
    shown = active & (outcomes.true | outcomes.false)
    matrix = np.zeros((background + 1, background + 1), np.int64)
    np.add.at(matrix, (truth[shown], outcomes.result_class[shown]), 1)
    matrix[:, background] += np.bincount(outcomes.label_class[missed], minlength=background + 1)
    used = np.append((matrix.sum(axis=0) + matrix.sum(axis=1))[:-1] > 0, True)
    classes = [
        name for name, keep in zip([*names, confusion.BACKGROUND], used, strict=True) if keep
    ]
    return classes, matrix[np.ix_(used, used)]
