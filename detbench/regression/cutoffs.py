"""Operating points: each class's score cut-off, with intervals on what it achieves."""

from typing import NamedTuple

import numpy as np

from detbench.analysis.causes import choose_view
from detbench.analysis.object_tables import frame_counts
from detbench.base.arrays import Array, Columns, divide
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.core.detection.ledger import View, is_finite_number
from detbench.core.run import Run, detection_ledger
from detbench.regression import bootstrap
from detbench.regression.bootstrap import Z_95, Grouping
from detbench.regression.groups import Groups

RATIOS = ("precision", "recall", "f1")


class OperatingPoints(NamedTuple):
    """The table of cut-offs, with the view that it was matched in."""

    view: View
    table: Columns
    notes: list[Note]


def _ratios(tp: Array, fp: Array, labels: Array | int) -> Array:
    """Precision, recall and F1, along a new first axis."""
    bottoms = np.broadcast_arrays(tp + fp, labels, (tp + fp + labels) / 2)
    return divide(tp, np.array(bottoms))


def _cutoff(curve: Columns, labels: int, precision: float | None, recall: float | None) -> float:
    """The best point among those that meet what is wanted; of equals, the highest. Else NaN."""
    ratios = np.nan_to_num(_ratios(curve["tp"], curve["fp"], labels))
    meets = (ratios[0] >= (precision or 0)) & (ratios[1] >= (recall or 0)) & (curve["tp"] > 0)
    merit = ratios[2 if (precision is None) == (recall is None) else 1 if recall is None else 0]
    return float(curve["score"][np.where(meets, merit, -1).argmax()]) if meets.any() else np.nan


def _wilson(tp: Array, fp: Array, labels: Array) -> Array:
    """Wilson's intervals as [end, ratio, class], as if the boxes were independent."""
    trials = np.array([tp + fp, labels, fp + labels])
    reach = Z_95 * np.sqrt(divide(tp * (trials - tp), trials) + Z_95**2 / 4)
    ends = np.array([tp + Z_95**2 / 2 + sign * reach for sign in (-1, 1)]) / (trials + Z_95**2)
    # F1 rises with the share of hits among hits, misses and false positives.
    ends[:, 2] = 2 * ends[:, 2] / (1 + ends[:, 2])
    return np.asarray(ends.clip(0, 1))


def _resampled(
    cells: Columns, grouping: Grouping, classes: int, resamples: int, seed: int
) -> Array:
    """Intervals as [end, ratio, class], from resamples of the groups of frames."""
    from scipy.sparse import csr_array

    groups, place = grouping.size, (cells["class"], grouping.group[cells["frame"]])
    tables = [csr_array((cells[n], place), (classes, groups)) for n in ("tp", "fp", "labels")]
    draws = (bootstrap.draw(seed, resample, groups) for resample in range(resamples))
    ratios = np.array([_ratios(*(table @ weights for table in tables)) for weights in draws])
    ratios[:, np.isnan(ratios).all(axis=0)] = 0
    return np.asarray(np.nanquantile(ratios, grouping.quantiles, axis=0))


def operating_points(
    result: Run,
    *,
    precision: float | None = None,
    recall: float | None = None,
    view: str | None = None,
    groups: Groups = None,
    resamples: int = 1000,
    seed: int = 0,
) -> OperatingPoints:
    """A row for each class that has labels or results. docs/tables.md states the rules."""
    for name, target in (("precision", precision), ("recall", recall)):
        if target is not None and not (is_finite_number(target) and 0 < target <= 1):
            raise DetbenchError(f"{name} must be above 0 and at most 1, not {target!r}")
    bootstrap.check_settings(resamples, seed)
    ledger = detection_ledger(result, "cut-offs")
    chosen, names = choose_view(ledger, view), np.array(ledger.rules.class_names, object)
    least = np.full(len(names), np.nan)
    for index, _ in ledger.view_cells(chosen):
        curve = ledger.points(index, chosen.variant)
        least[index] = _cutoff(curve, ledger.label_count(index, chosen.variant), precision, recall)
    cells = frame_counts(ledger, chosen, least)
    totals = {
        name: np.bincount(cells["class"], cells[name], len(names)).astype(np.int64)
        for name in ("labels", "tp", "fp", "fn")
    }
    counts = totals["tp"], totals["fp"], totals["labels"]
    ratios, ends = _ratios(*counts), np.full((2, len(RATIOS), len(names)), np.nan)
    grouping = bootstrap.grouping([result], groups)
    notes = []
    if grouping and resamples and (refusal := grouping.refusal()):
        notes.append(refusal)
    elif grouping and resamples:
        # Resamples of a class with no error all agree, however few its boxes; Wilson's ends do not.
        drawn, wilson = _resampled(cells, grouping, len(names), resamples, seed), _wilson(*counts)
        ends = np.array([np.minimum(drawn[0], wilson[0]), np.maximum(drawn[1], wilson[1])])
        message = (
            f"95% intervals from {resamples:,} resamples of {grouping.what}, "
            "with each cut-off held fixed. It was chosen on the same frames, so new data will tend "
            "to score a little lower."
        )
        notes.append(Note("interval", message))
    table = {"class": names, "cutoff": least, **totals}
    for place, name in enumerate(RATIOS):
        low, high = np.where(np.isnan(least + ratios[place]), np.nan, ends[:, place])
        table |= {name: ratios[place], f"{name}_low": low, f"{name}_high": high}
    shown = (totals["labels"] > 0) | [sizes.results > 0 for sizes in ledger.by_class().values()]
    if len(lacking := names[(totals["labels"] > 0) & np.isnan(least)]):
        unserved = first_few(lacking, 9)
        message = f"No cut-off serves for {unserved}, so the counts are of keeping no box."
        notes.append(Note("no-cutoff", message))
    return OperatingPoints(chosen, {name: v[shown] for name, v in table.items()}, notes)
