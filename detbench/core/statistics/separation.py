"""ROC AUC and other measures of how well scores separate two groups.

scikit-learn has them too, and takes longer to import than a whole run.
"""

from __future__ import annotations

import math

import numpy as np

from detbench.base.arrays import Columns, Flags, Floats
from detbench.core.ledger import Metrics

_EPSILON = np.finfo(float).eps


def are_probabilities(scores: Floats) -> bool:
    return bool(len(scores) and scores.min() >= 0 and scores.max() <= 1)


def log_loss(probability: Floats) -> float:
    """The log loss, from the probability that each row gives its true class."""
    # NumPy's own logarithm varies in the last bit with its version and the processor.
    logarithms = map(math.log, probability.clip(_EPSILON, 1 - _EPSILON).tolist())
    return float(-np.fromiter(logarithms, float).mean())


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
