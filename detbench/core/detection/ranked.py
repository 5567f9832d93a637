"""Curves for protocols in which each detection is matched once, and is a point of the curve."""

from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Array, Floats, Ints, IntTable, distinct, divide
from detbench.base.parallel import in_threads
from detbench.core.detection.ledger import CurveSpec, DetectionLedger
from detbench.data.boxes import Boxes
from detbench.kernels.curves import ranked_curves
from detbench.kernels.ranks import ranking

# As Octave and the Python ports build them: just above 0.3, 0.6 and 0.7.
ELEVEN_LEVELS = np.array([level * 0.1 for level in range(11)])
# As pycocotools builds them: some are a step off the decimals.
HUNDRED_AND_ONE_LEVELS = np.linspace(0, 1, 101)


def with_mean(curves: Array) -> Array:
    return np.dstack([curves[..., :-2].mean(axis=-1), curves[..., -2:]])


@dataclass(frozen=True, eq=False)
class ClassCurves(CurveSpec):
    """Each class's mean precision at the recall `levels`, the area under its curve, and recall."""

    levels: Floats
    epsilon: float
    variants: slice

    def of(self, ledger: DetectionLedger, weights: IntTable) -> Array:
        """The figures with the axes [class, resample, variant, figure]."""

        def of_class(index: int) -> Array:
            entries, labels = ledger.of_class(index)
            dt = entries["frame"], entries["outcome_bits"][:, self.variants]
            gt = labels["frame"], labels["counted"][:, self.variants]
            return with_mean(ranked_curves(*dt, *gt, weights, self.levels, self.epsilon))

        rules, labelled = ledger.rules, distinct(ledger.labels["class"]).tolist()
        shape = len(rules.class_names), len(weights), len(rules.variants[self.variants]), 3
        figures = np.full(shape, np.nan)
        for index, curves in zip(labelled, in_threads(of_class, labelled), strict=True):
            figures[index] = curves
        return figures


def ranking_as_read(results: Boxes, class_index: Ints, classes: int) -> Ints:
    """The `ranking` with ties in file order, which in a file for each class runs across images."""
    as_read = np.argsort(results["position"], kind="stable")
    return as_read[ranking(class_index[as_read], results["score"][as_read], classes)]


def mean_over_classes(values: Array) -> Array:
    """The mean over the first axis, of the classes that have labels."""
    return divide(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))
