"""A confusion matrix as a sheet and as a section of the JSON."""

import numpy as np

from detbench.base.arrays import IntTable
from detbench.results.sheets import Cell, Sheet

_WIDEST = 12
_LISTED = 15


def confusion_section(classes: list[str], matrix: IntTable) -> dict[str, object]:
    """Rows are the true classes and columns the predicted ones."""
    return {"classes": classes, "matrix": matrix.tolist()}


def confusion_sheet(classes: list[str], matrix: IntTable, caption: str = "") -> Sheet:
    """The whole matrix or, where that is too wide to read, its largest errors."""
    if len(classes) <= _WIDEST:
        rows: list[list[Cell]] = [
            [n, *row] for n, row in zip(classes, matrix.tolist(), strict=True)
        ]
        return Sheet("Confusion matrix", ["true \\ predicted", *classes], rows, caption)
    errors = matrix * ~np.eye(len(classes), dtype=bool)
    worst = [divmod(int(at), len(classes)) for at in np.argsort(-errors, None, "stable")[:_LISTED]]
    rows = [[classes[i], classes[j], int(errors[i, j])] for i, j in worst if errors[i, j]]
    return Sheet("Commonest confusions", ["true", "predicted", "count"], rows, caption)
