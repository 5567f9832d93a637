"""How well scores separate two groups. scikit-learn does the arithmetic."""

from __future__ import annotations

import numpy as np

from detbench.base.arrays import Columns, Flags, Floats
from detbench.results.ledger import Metrics


def are_probabilities(scores: Floats) -> bool:
    return bool(len(scores) and scores.min() >= 0 and scores.max() <= 1)


def separation(positive: Flags, score: Floats) -> tuple[Metrics, dict[str, Columns]]:
    """ROC AUC, average precision, KS and log loss, with the ROC, PR and KS curves."""
    from sklearn import metrics

    values: Metrics = dict.fromkeys(("roc_auc", "average_precision", "ks", "log_loss"))
    curves: dict[str, Columns] = {}
    if are_probabilities(score):
        values["log_loss"] = float(metrics.log_loss(positive, score, labels=[False, True]))
    if positive.any():
        values["average_precision"] = float(metrics.average_precision_score(positive, score))
        precision, recall, cutoff = metrics.precision_recall_curve(positive, score)
        curves["pr"] = {
            "score": cutoff[::-1],
            "precision": precision[-2::-1],
            "recall": recall[-2::-1],
        }
    if positive.any() and not positive.all():
        fpr, tpr, cutoff = metrics.roc_curve(positive, score, drop_intermediate=False)
        values |= {"roc_auc": float(metrics.auc(fpr, tpr)), "ks": float(np.abs(tpr - fpr).max())}
        curves["roc"] = {"score": cutoff, "fpr": fpr, "tpr": tpr}
        curves["ks"] = {"score": cutoff[1:], "fpr": fpr[1:], "tpr": tpr[1:], "gap": (tpr - fpr)[1:]}
    return values, curves
