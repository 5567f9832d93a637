"""`DetectionRules`, the base of the rules for detections, and the curves that most share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np

from detbench.base.arrays import (
    Array,
    Columns,
    Flags,
    Floats,
    Ints,
    IntTable,
    check_index,
    check_table,
    distinct,
    divide,
    mask_of,
)
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.core.detection.ledger import STORED_NAMES, CurveSpec, DetectionLedger, View
from detbench.core.ledger import Plot, Tables
from detbench.core.metrics import escape
from detbench.core.rules import Prepared, Reasons, RowStatus, Rules
from detbench.data import drives
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.drives import Clues
from detbench.data.overlaps import Pairs
from detbench.kernels.curves import ranked_curves
from detbench.kernels.ranks import ranking

_FEW_LABELS = 5  # a class with fewer is good or bad by chance
# As Octave and the Python ports build them: just above 0.3, 0.6 and 0.7.
ELEVEN_LEVELS = np.array([level * 0.1 for level in range(11)])
# As pycocotools builds them: some are a step off the decimals.
HUNDRED_AND_ONE_LEVELS = np.linspace(0, 1, 101)


class DetectionRules(Rules[DetectionLedger, DetectionLedger], frozen=True):
    """Rules that match each class in several variants, such as levels or IoU thresholds.

    A subclass has `class_names`, as a field or a property, and names its `variants`. Its `match`
    ranks the detections and records the outcome of each. Saved runs store its fields.
    """

    is_detection: ClassVar[bool] = True
    later_wins_ties: ClassVar[bool] = False  # among equal scores, in the order of reading

    if TYPE_CHECKING:

        @property
        def class_names(self) -> list[str]: ...

    @property
    def variants(self) -> list[str]:
        raise NotImplementedError

    def pair(self, batch: Batch) -> Paired:
        """The boxes that are matched."""
        return batch.paired()

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        raise NotImplementedError

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        """Every metric, for each row of weights on the frames."""
        raise NotImplementedError

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        """All the requests that `summarise` makes of `ledger.curves_for`.

        Listing them lets a cluster reduce a ledger where it lies. A protocol lists them always or
        never, though their settings may depend on the ledger's counters.
        """
        return []

    def cells(self, ledger: DetectionLedger) -> dict[str, tuple[int, int]]:
        """The class and variant of every curve that is reported, by name."""
        return {
            f"{name}/{variant}".rstrip("/"): (index, column)
            for index, name in enumerate(map(escape, self.class_names))
            for column, variant in enumerate(self.variants)
        }

    def views(self, ledger: DetectionLedger) -> list[View]:
        """The variants for which the ledger has `matched_gt`, the usual one first."""
        raise NotImplementedError

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        """(result, label) similarities from 0 to 1, whatever the classes."""
        raise NotImplementedError

    def absent_keys(self, ledger: DetectionLedger) -> list[str]:
        return []

    def caveats(self, ledger: DetectionLedger) -> dict[Note, list[str]]:
        """The ledger's `caveats`. `metric_specs` has a footnote for each note's code."""
        return {}

    def plotted_column(self, curve: str) -> str:
        """The column of a curve that is drawn against recall."""
        return "precision"

    def plots(self, ledger: DetectionLedger) -> Iterator[Plot]:
        """Precision and recall in the usual view, from the worst class to the best."""

        def merit(name: str) -> tuple[bool, float]:
            curve = curves[name]
            area = np.nansum(np.diff(curve["recall"], prepend=0) * curve["precision"])
            return labels[name] < _FEW_LABELS, float(area)

        for view in self.views(ledger)[:1]:
            cells = dict(ledger.view_cells(view))
            labels = {
                name: ledger.label_count(index, view.variant) for index, name in cells.items()
            }
            curves = {n: ledger.points(i, view.variant) for i, n in cells.items() if labels[n]}
            lines = {n: (curves[n], "recall", "precision") for n in sorted(curves, key=merit)}
            yield Plot(f"pr {view.title}", view.title, "recall", "precision", lines)

    def prepare(self, batch: Batch) -> Prepared[DetectionLedger]:
        paired = self.pair(batch)
        return Prepared(paired, self.matcher(paired), partial(self.row_status, paired))

    def combine(self, parts: Sequence[DetectionLedger]) -> DetectionLedger:
        return DetectionLedger.merge(parts)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        """Masks of the reasons to leave out labels and results. End each with a catch-all True."""
        return {"ignored": True}, {"on an ignored label": True}

    def row_status(self, paired: Paired, ledger: DetectionLedger) -> tuple[RowStatus, RowStatus]:
        gt, dt = paired.gt, paired.results
        gt_reasons, dt_reasons = self.reasons(paired, ledger)
        gt_reasons = {
            "ego pose": gt.is_class([drives.EGO]),
            "ignored region": gt.is_class(self.requirements.regions),
            "class not scored": ~gt.is_class(self.class_names),
            **gt_reasons,
        }
        dt_reasons = {"class not scored": ~dt.is_class(self.class_names), **dt_reasons}
        return (
            RowStatus(_scored(len(gt), ledger.labels, "counted"), gt_reasons),
            RowStatus(_scored(len(dt), ledger.entries, "outcome_bits"), dt_reasons),
        )

    def matcher(self, paired: Paired) -> Callable[[Inside | None], DetectionLedger]:
        def match(inside: Inside | None) -> DetectionLedger:
            ledger = self.match(paired, inside or paired.everything())
            scenes, gt = drives.scenes(paired.gt), paired.gt if inside is None else None
            return replace(ledger, is_slice=inside is not None, unit_scenes=scenes, gt=gt)

        return match

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> DetectionLedger:
        rules = msgspec.convert(facts["protocol"], cls)
        counters = msgspec.convert(facts["tallies"], dict[str, int])
        listed, entries, labels = table("units"), table("entries"), table("labels")
        names = {stored: name for name, stored in STORED_NAMES.items()}
        entries = {names.get(name, name): column for name, column in entries.items()}
        units, scenes = listed["name"], listed.get("scene")
        check_table(listed, {} if scenes is None else {"scene": (np.int64, ())})
        variants = (len(rules.variants),)
        place = {"class": (np.int32, ()), "frame": (np.int64, ())}
        check_table(
            entries, place | {"score": (np.float64, ()), "outcome_bits": (np.uint8, variants)}
        )
        check_table(labels, place | {"counted": (np.bool_, variants)})
        for name, dtype in (("matched_gt", np.int32), ("similarity", np.float64)):
            values = entries.get(name, np.zeros((0, 0), dtype))
            if values.dtype != dtype or values.ndim != 2 or values.shape[1] > variants[0]:
                raise ValueError(f"column {name!r} does not fit the protocol")
        for columns in (entries, labels):
            check_index(columns["frame"], len(units), "frame")
            check_index(columns["class"], len(rules.class_names), "class", rising=True)
        clues = Clues.restored(listed["profile"], table("sizes")) if "profile" in listed else None
        return DetectionLedger(rules, units, entries, labels, counters, is_slice, scenes, clues)


def _scored(size: int, table: Columns, column: str) -> Flags:
    """The boxes that count in some variant. Most do in the first, so that is tried first."""
    counts = table[column][:, 0] != 0
    rest = np.flatnonzero(~counts)
    counts[rest] = table[column][rest].any(axis=1)
    return mask_of(size, table["box"][counts])


def with_mean(curves: Array) -> Array:
    return np.dstack([curves[..., :-2].mean(axis=-1), curves[..., -2:]])


@dataclass(frozen=True, eq=False)
class ClassCurves(CurveSpec):
    """Each class's mean precision at the recall `levels`, the area under its curve, and recall."""

    levels: Floats
    epsilon: float  # added to the denominator of precision, as the official evaluator does
    variants: slice

    def of(self, ledger: DetectionLedger, weights: IntTable) -> Array:
        """An array of [class, resample, variant, figure], with the three figures in that order."""
        rules = ledger.rules
        shape = len(rules.class_names), len(weights), len(rules.variants[self.variants]), 3
        figures = np.full(shape, np.nan)

        def fill(index: int) -> None:
            entries, labels = ledger.of_class(index)
            dt = entries["frame"], entries["outcome_bits"][:, self.variants]
            gt = labels["frame"], labels["counted"][:, self.variants]
            figures[index] = with_mean(ranked_curves(*dt, *gt, weights, self.levels, self.epsilon))

        in_threads(fill, distinct(ledger.labels["class"]).tolist())
        return figures


def ranking_as_read(results: Boxes, class_index: Ints, classes: int) -> Ints:
    """The `ranking` with ties in file order, which in a file for each class runs across images."""
    as_read = np.argsort(results["position"], kind="stable")
    return as_read[ranking(class_index[as_read], results["score"][as_read], classes)]


def mean_over_classes(values: Array) -> Array:
    """The mean over the first axis, of the classes that have labels."""
    return divide(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))
