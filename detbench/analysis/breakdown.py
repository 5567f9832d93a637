"""Errors by cause, with the AP that fixing each would win; and how far off the 3D matches are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from detbench.analysis.causes import CAUSES, LOCALISATION, NOT_DETECTED, WRONG_CLASS, Outcomes
from detbench.base.arrays import Columns, Flags, Floats, Ints, IntTable
from detbench.scoring.detection.ledger import DetectionLedger, View
from detbench.scoring.statistics import confusion

_RIGHT, _IGNORED = -1, -2
_IN_VARIANT = "causes in variant "


def _area(score: Floats, true: Flags, labels: int) -> float:
    """The area under the interpolated precision-recall curve; tied scores make one point."""
    if not labels or not len(score):
        return 0.0
    order = np.argsort(-score, kind="stable")
    ends = np.flatnonzero(np.append(np.diff(score[order]) != 0, True))
    hits = np.cumsum(true[order])[ends]
    precision = np.maximum.accumulate((hits / (ends + 1))[::-1])[::-1]
    return float(precision @ np.diff(hits, prepend=0) / labels)


def with_causes(ledger: DetectionLedger, outcomes: Outcomes | None) -> DetectionLedger:
    """The ledger with all that a breakdown needs to know of its boxes, so that they may go.

    cause: of an error, or else `_RIGHT` or `_IGNORED`. mends: the class in which a false positive
    would be a hit if its cause were mended, or -1. Without outcomes every label is missed.
    """
    rows, labelled, tallies = ledger.entries["box"], ledger.labels["box"], ledger.tallies
    cause, mends = np.full(len(rows), _IGNORED, np.int8), np.full(len(rows), -1, np.int32)
    missed = np.full(len(labelled), NOT_DETECTED, np.int8)
    if outcomes:
        hit_of = np.full(len(outcomes.score), -1)
        for each in (WRONG_CLASS, LOCALISATION):
            claims = outcomes.claims(each, outcomes.missed)
            hit_of[claims] = outcomes.label_class[outcomes.target[claims]]
        # Under KITTI's rules a low box is also an entry, always ignored, of the other classes.
        own = outcomes.result_class[rows] == ledger.entries["class"]
        own &= (outcomes.true | outcomes.false)[rows]
        cause[own], mends[own] = outcomes.cause[rows[own]], hit_of[rows[own]]
        missed[:] = np.where(outcomes.counted, outcomes.miss_cause, _IGNORED)[labelled]
        tallies = tallies | {f"{_IN_VARIANT}{outcomes.view.variant}": 1}
    entries: Columns = {**ledger.entries, "cause": cause, "mends": mends}
    labels = ledger.labels | {"cause": missed}
    return replace(ledger, entries=entries, labels=labels, tallies=tallies)


def has_causes(ledger: DetectionLedger, view: View) -> bool:
    """Whether `with_causes` has been at every part of the ledger in this view."""
    variants = [key for key in ledger.tallies if key.startswith(_IN_VARIANT)]
    return variants == [f"{_IN_VARIANT}{view.variant}"]


def breakdown(ledger: DetectionLedger, view: View) -> dict[str, dict[str, dict[str, float]]]:
    """By class and cause: the false positives, the misses and the gain in AP."""
    every, table = ledger.entries, dict[str, dict[str, dict[str, float]]]()
    misnamed = np.flatnonzero((every["cause"] == WRONG_CLASS) & (every["mends"] >= 0))
    for index, name in enumerate(ledger.rules.class_names):
        entries, labels = ledger.of_class(index)
        missed = labels["cause"][labels["counted"][:, view.variant] & (labels["cause"] != _IGNORED)]
        if not len(missed):
            continue
        score, cause, mends = (
            entries[n][entries["cause"] != _IGNORED] for n in ("score", "cause", "mends")
        )
        before, causes = _area(score, cause == _RIGHT, len(missed)), {}
        for code, word in enumerate(CAUSES):
            mended = (cause == code) & (mends == index)
            kept, misses = (cause != code) | mended, int(np.count_nonzero(missed == code))
            won = every["score"][
                misnamed[every["mends"][misnamed] == index] if code == WRONG_CLASS else []
            ]
            true = np.append(((cause == _RIGHT) | mended)[kept], np.ones(len(won), bool))
            after = _area(
                np.append(score[kept], won), true, len(missed) - misses * (code == NOT_DETECTED)
            )
            false = int(np.count_nonzero(cause == code))
            causes[word] = {"false_positives": false, "misses": misses, "ap_gain": after - before}
        table[name] = causes
    return table


def labelled_classes(outcomes: Outcomes) -> dict[int, str]:
    names = outcomes.ledger.rules.class_names
    present = np.unique(outcomes.label_class[outcomes.counted]).tolist()
    return {index: names[index] for index in present}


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
