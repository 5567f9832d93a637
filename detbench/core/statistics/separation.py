"""Measures of how well classes are told apart: ROC AUC and its kin, and the confusion matrix."""

import numpy as np

from detbench.base.arrays import Columns, Flags, Floats, IntTable
from detbench.core.ledger import Metrics
from detbench.core.text import Cell, Sheet
from detbench.kernels.ranks import logarithms

_EPSILON = np.finfo(float).eps
BACKGROUND = "(background)"
_WIDEST, _LISTED = 8, 8


def are_probabilities(scores: Floats) -> bool:
    return bool(len(scores) and scores.min() >= 0 and scores.max() <= 1)


def log_loss(probability: Floats) -> float:
    """The log loss, from the probability that each row gives its true class."""
    return float(-logarithms(probability.clip(_EPSILON, 1 - _EPSILON)).mean())


def separation(positive: Flags, score: Floats) -> tuple[Metrics, dict[str, Columns]]:
    """ROC AUC, average precision, KS and log loss, with the ROC, PR and KS curves."""
    values: Metrics = dict.fromkeys(("roc_auc", "average_precision", "ks", "log_loss"))
    curves: dict[str, Columns] = {}
    if are_probabilities(score):
        values["log_loss"] = log_loss(np.where(positive, score, 1 - score))
    if not positive.any():
        return values, curves
    order = np.argsort(-score)
    ends = np.flatnonzero(np.append(np.diff(score[order]) != 0, True))
    cutoff, tp = score[order[ends]], np.cumsum(positive[order])[ends]
    precision, recall = tp / (ends + 1), tp / tp[-1]
    # Summed from the lowest score, as scikit-learn does, so that the last bit is the same.
    values["average_precision"] = float((np.diff(recall, prepend=0) * precision)[::-1].sum())
    curves["pr"] = {"score": cutoff, "precision": precision, "recall": recall}
    if not positive.all():
        fp = ends + 1 - tp
        fpr, tpr = np.append(0, fp / fp[-1]), np.append(0, recall)
        values["roc_auc"] = float((np.diff(fpr) * (tpr[1:] + tpr[:-1])).sum() / 2)
        values["ks"] = float(np.abs(tpr - fpr).max())
        curves["roc"] = {"score": np.append(np.inf, cutoff), "fpr": fpr, "tpr": tpr}
        curves["ks"] = {"score": cutoff, "fpr": fpr[1:], "tpr": tpr[1:], "gap": (tpr - fpr)[1:]}
    return values, curves


def confusion_section(classes: list[str], matrix: IntTable) -> dict[str, object]:
    """The matrix for the JSON. Rows are the true classes and columns the predicted ones."""
    return {"classes": classes, "matrix": matrix.tolist()}


def confusions(classes: list[str], matrix: IntTable) -> list[tuple[str, str, int]]:
    """The true class, the other class that it was taken for, and how often; the commonest first."""
    size = len(classes) - (classes[-1:] == [BACKGROUND])
    errors = matrix[:size, :size] * ~np.eye(size, dtype=bool)
    cells = [(classes[i], classes[j], int(errors[i, j])) for i, j in np.argwhere(errors).tolist()]
    return sorted(cells, key=lambda cell: -cell[2])


def confusion_sheet(classes: list[str], matrix: IntTable, caption: str = "") -> Sheet:
    """The whole matrix or, where that is too wide to read, the classes that were mixed up."""
    if len(classes) <= _WIDEST:
        rows: list[list[Cell]] = [
            [n, *row] for n, row in zip(classes, matrix.tolist(), strict=True)
        ]
        return Sheet("Confusion matrix", ["true \\ predicted", *classes], rows, caption)
    rows = [list(cell) for cell in confusions(classes, matrix)]
    header = ["true", "taken for", "count"]
    return Sheet("Classes taken for one another", header, rows, caption, shown=_LISTED)
