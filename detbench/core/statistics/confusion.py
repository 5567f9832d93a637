"""A confusion matrix as a sheet and as a section of the JSON."""

import numpy as np

from detbench.base.arrays import IntTable
from detbench.core.sheets import Cell, Sheet

BACKGROUND = "(background)"
_WIDEST, _LISTED = 8, 8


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
