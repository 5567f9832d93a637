"""What COCO and VOC share: each detection is matched once, and is a point of the curve."""

import numpy as np

from detbench.base.arrays import Array, Floats, IntTable, divide
from detbench.base.parallel import in_threads
from detbench.kernels.curves import ranked_curves
from detbench.scoring.detection.ledger import DetectionLedger


def class_curves(
    ledger: DetectionLedger, weights: IntTable, levels: Floats, epsilon: float, jobs: int | None
) -> Array:
    """[class, resample, variant, (mean precision at the recall levels, area, recall)]."""

    def of_class(index: int) -> Array:
        entries, labels = ledger.of_class(index)
        tables = entries["frame"], entries["steps"], labels["frame"], labels["counted"]
        curves = ranked_curves(*tables, weights, levels, epsilon)
        return np.dstack([curves[..., :-2].mean(axis=-1), curves[..., -2:]])

    return np.array(in_threads(of_class, range(len(ledger.rules.class_names)), jobs))


def mean_over_classes(values: Array) -> Array:
    """The mean over the first axis, of the classes that have labels."""
    return divide(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))
