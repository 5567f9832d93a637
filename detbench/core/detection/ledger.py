"""The detection ledger, which records what changes as the score cut-off reaches each detection."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detbench.base.arrays import (
    Array,
    Columns,
    Ints,
    IntTable,
    add_counts,
    check_index,
    distinct,
    divide,
    group_offsets,
)
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Note
from detbench.base.parallel import cached_property, in_threads
from detbench.core.ledger import Counts, Ledger, Metrics, Plot, Presence, defined
from detbench.core.metrics import escape
from detbench.data.batch import Paired
from detbench.data.boxes import Boxes, locate
from detbench.data.drives import Clues
from detbench.kernels.curves import running_totals
from detbench.kernels.ranks import ranking

if TYPE_CHECKING:
    from detbench.core.detection.rules import DetectionRules

# The entries' columns that saved runs hold under other names.
STORED_NAMES = {"outcome_bits": "steps", "matched_gt": "partner", "tp_weight": "worth"}


class CurveSpec:
    """A request for figures of each class that need its ranked entries. It serves as their key."""

    def of(self, ledger: DetectionLedger, weights: IntTable) -> Any:
        """The figures by class, with an axis for the rows of weights."""
        raise NotImplementedError


class View(NamedTuple):
    """One way of matching that analyses can look at: a variant, and how it judges overlap.

    reach: if centres are matched, the distance at which their similarity has fallen to 0.
    min_height: a result whose image box is lower can take a label, but is never a true positive.
    ignores_outside: whether the same goes for a result beyond some limits on its place or size.
    """

    variant: int
    name: str
    geometry: str
    thresholds: list[float]  # by class
    title: str
    reach: float | None = None
    min_height: float = 0
    ignores_outside: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class DetectionLedger(Ledger):
    """Two tables, each sorted by class; the entries then by falling score.

    entries: class, box (row of the results), frame, score, outcome_bits[variant], and for the
        first few variants matched_gt (the label's row, or -1) and similarity. Rules may add columns
        of their own; one named position breaks ties in score, as the frame otherwise does.
    labels: class, box (row of the ground truth), frame, counted[variant].
    counters: counts that add up across shards, from which notes and reported metrics follow.
    gt: the labels, of which a detached ledger keeps only the clues. They serve to find drives, so a
        slice has none.
    """

    rules: DetectionRules
    units: Array
    entries: Columns
    labels: Columns
    counters: dict[str, int]
    is_slice: bool = False
    unit_scenes: Ints | None = None
    gt: Boxes | Clues | None = None

    @classmethod
    def merge(cls, parts: Sequence[DetectionLedger]) -> DetectionLedger:
        if len(parts) == 1:
            return parts[0]
        units, rules = distinct(*(part.units for part in parts)), parts[0].rules
        scenes = np.full(len(units), -1)
        places = [locate(units, part.units) for part in parts]
        for part, place in zip(parts, places, strict=True):
            scenes[place] = -1 if part.unit_scenes is None else part.unit_scenes
            part.entries["frame"] = place[part.entries["frame"]]
            part.labels["frame"] = place[part.labels["frame"]]

        sides = [[part.entries for part in parts], [part.labels for part in parts]]
        entries, labels = in_threads(partial(merged_table, rules), sides)
        counters = dict(add_counts(part.counters for part in parts))
        known = scenes if (scenes >= 0).any() else None
        clues = list(filter(None, (part.clues() for part in parts)))
        gt = Clues.merge(clues, places, len(units)) if len(clues) == len(parts) else None
        return cls(rules, units, entries, labels, counters, parts[0].is_slice, known, gt)

    def scenes(self) -> Array | None:
        return self.unit_scenes

    def clues(self) -> Clues | None:
        if self.unit_scenes is not None:
            return None
        return Clues.of(self.gt) if isinstance(self.gt, Boxes) else self.gt

    def distinct_scenes(self) -> Ints:
        """The scenes that the labels name, if any."""
        return np.zeros(0, np.int64) if self.unit_scenes is None else distinct(self.unit_scenes)

    def __sizeof__(self) -> int:
        """The bytes of the tables, by which a scheduler decides what to move to disk."""
        columns = [self.units, *self.entries.values(), *self.labels.values()]
        columns += self.gt if isinstance(self.gt, Clues) else ()
        return sum(column.nbytes for column in columns)

    def detached(self) -> DetectionLedger:
        entries, labels = (
            {name: column for name, column in table.items() if name not in ("box", "matched_gt")}
            for table in (self.entries, self.labels)
        )
        return replace(self, entries=entries, labels=labels, gt=self.clues())

    def stored(self) -> tuple[dict[str, Any], dict[str, Columns]]:
        facts = {"kind": "detection", "protocol": self.rules, "tallies": self.counters}
        units = {"name": self.units}
        entries = {STORED_NAMES.get(name, name): column for name, column in self.entries.items()}
        tables = {"units": units, "entries": entries, "labels": self.labels}
        if self.unit_scenes is not None:
            units["scene"] = self.unit_scenes
        if isinstance(self.gt, Clues):
            units["profile"] = self.gt.profile
            tables["sizes"] = {"frame": self.gt.frame, "size": self.gt.size}
        return facts, tables

    def attached(self, paired: Paired) -> DetectionLedger:
        check_index(self.entries["box"], len(paired.results), "box")
        check_index(self.labels["box"], len(paired.gt), "box")
        check_index(self.entries["matched_gt"].ravel() + 1, len(paired.gt) + 1, "matched_gt")
        return self if self.is_slice else replace(self, gt=paired.gt)

    @cached_property
    def _offsets(self) -> tuple[Ints, Ints]:
        classes = len(self.rules.class_names)
        entries, labels = self.entries["class"], self.labels["class"]
        return group_offsets(entries, classes), group_offsets(labels, classes)

    @cached_property
    def _cells(self) -> dict[str, tuple[int, int]]:
        return self.rules.cells(self)

    def of_class(self, index: int) -> tuple[Columns, Columns]:
        """One class's entries and labels."""
        entries, labels = (
            {name: column[offsets[index] : offsets[index + 1]] for name, column in table.items()}
            for table, offsets in zip((self.entries, self.labels), self._offsets, strict=True)
        )
        return entries, labels

    def class_sizes(self) -> IntTable:
        """The entries and the labels of each class."""
        return np.diff(self._offsets)

    @property
    def all_labels(self) -> int:
        """The number of labels that count in some variant."""
        return int(self.class_sizes()[1].sum())

    def last_labels(self) -> Columns:
        """One label of each class that has any, for the columns that describe a class."""
        return last_of_each_class(self.labels)

    def weighted_labels(self, index: int, variant: int, weights: IntTable) -> Ints:
        """`label_count` for each row of weights."""
        labels = self.of_class(index)[1]
        frames = labels["frame"][labels["counted"][:, variant]]
        return weights @ np.bincount(frames, minlength=len(self.units))

    def curves_for(self, spec: CurveSpec, weights: IntTable) -> Any:
        """The figures of one of the rules' `curve_specs`, by class."""
        return spec.of(self, weights)

    def label_count(self, index: int, variant: int) -> int:
        start, end = self._offsets[1][index : index + 2]
        return int(np.count_nonzero(self.labels["counted"][start:end, variant]))

    def support(self, key: str) -> int:
        cell = self._cells.get(key.rpartition("/")[0])
        return self.label_count(*cell) if cell else self.all_labels

    def labels_by_unit(self, key: str) -> Array:
        labels, names = self.labels, [*map(escape, self.rules.class_names)]
        if (name := key.partition("/")[0]) in names:
            labels = self.of_class(names.index(name))[1]
        cell = self._cells.get(key.rpartition("/")[0])
        frames = labels["frame"][labels["counted"][:, cell[1]]] if cell else labels["frame"]
        return np.bincount(frames, minlength=len(self.units))

    def metrics(self) -> Metrics:
        values = self.rules.summarise(self, self.equal_weights())
        return {key: defined(value.item()) for key, value in values.items()}

    def resample(self, weights: IntTable) -> dict[str, Array]:
        return self.rules.summarise(self, weights)

    def cell(self, name: str) -> tuple[int, int] | None:
        """The class and variant of a curve, if it is reported."""
        return self._cells.get(name)

    def find(self, name: str) -> tuple[int, int]:
        """The class and variant of a curve."""
        cells = self._cells
        for spelling in (name, self.rules.metric_specs.canonical(name)):
            if spelling in cells:
                return cells[spelling]
        raise DetbenchError(f"no curve named {name!r}; there are: {first_few(cells)}")

    def points(self, index: int, variant: int) -> Columns:
        """The curve of one class and variant, with a point for each score that changes it."""
        entries, _ = self.of_class(index)
        oriented = "similarity" in entries and variant < entries["similarity"].shape[1]
        similarity = entries["similarity"][:, variant] if oriented else np.zeros(0)
        totals = running_totals(entries["score"], entries["outcome_bits"][:, variant], similarity)
        score, tp, fp, recalled, agreed = totals
        labels = self.label_count(index, variant)
        curve = {"score": score, "precision": divide(tp, tp + fp)}
        # Where a hit on a label of a harder level counts, that label is due as well.
        due = labels + np.maximum(tp - recalled, 0)
        curve |= {"recall": divide(tp, due), "tp": tp, "fp": fp, "fn": labels - recalled}
        return curve | ({"orientation": divide(agreed, tp + fp)} if oriented else {})

    def curve(self, name: str) -> Columns:
        return self.points(*self.find(name))

    def curves(self) -> dict[str, Columns]:
        return {name: self.points(*cell) for name, cell in self._cells.items()}

    def counts(self, index: int, variant: int, cutoff: float | None) -> Counts:
        """The outcomes at a cut-off, or at the highest of those with the best F1."""
        check_cutoff(cutoff)
        return counts_on(self.points(index, variant), self.label_count(index, variant), cutoff)

    def plots(self) -> Iterable[Plot]:
        return self.rules.plots(self)

    def by_class(self) -> dict[str, Presence]:
        results, labels = self.class_sizes().tolist()
        return dict(zip(self.rules.class_names, map(Presence, labels, results), strict=True))

    def absent_keys(self) -> list[str]:
        return self.rules.absent_keys(self)

    def caveats(self) -> dict[Note, list[str]]:
        return self.rules.caveats(self)

    def view_cells(self, view: View) -> Iterator[tuple[int, str]]:
        """The index and name of each class that the protocol reports in this view."""
        reported = set(self._cells.values())
        for index, name in enumerate(self.rules.class_names):
            if (index, view.variant) in reported:
                yield index, name


def is_finite_number(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, ValueError, OverflowError):
        return False


def check_cutoff(cutoff: object) -> None:
    if cutoff is not None and not is_finite_number(cutoff):
        raise DetbenchError(f"the cut-off must be a finite number or None, not {cutoff!r}")


def tie_order(rules: DetectionRules, table: Columns) -> Array:
    """The key that orders rows of equal score, the least first."""
    position = table.get("position", table["frame"])
    return -position if rules.later_wins_ties and "score" in table else position


def merged_table(rules: DetectionRules, tables: list[Columns]) -> Columns:
    """The entries or labels of several shards, in a ledger's order. The tables are emptied."""
    table = {name: np.concatenate([t.pop(name) for t in tables]) for name in [*tables[0]]}
    order = np.argsort(tie_order(rules, table), kind="stable")
    score = table["score"][order] if "score" in table else np.zeros(len(order))
    order = order[ranking(table["class"][order], score, len(rules.class_names))]
    return {name: table.pop(name).take(order, axis=0) for name in [*table]}


def last_of_each_class(table: Columns) -> Columns:
    last = np.full(table["class"].max(initial=-1) + 1, -1)
    last[table["class"]] = np.arange(len(table["class"]))
    return {name: column[last[last >= 0]] for name, column in table.items()}


def entry_table(paired: Paired, class_index: Array, order: Ints, **columns: Array) -> Columns:
    """The entries for the results in `order`."""
    table = {"class": class_index[order].astype(np.int32), "box": order.astype(np.int32)}
    table |= {"frame": paired.results.frame[order], "score": paired.results["score"][order]}
    return table | columns


def label_table(paired: Paired, class_index: Ints, counted: Array) -> Columns:
    """The labels that count in at least one variant."""
    rows = np.flatnonzero((class_index >= 0) & counted.any(axis=1))
    rows = rows[np.argsort(class_index[rows], kind="stable")]
    table = {"class": class_index[rows].astype(np.int32), "box": rows.astype(np.int32)}
    return table | {"frame": paired.gt.frame[rows], "counted": counted[rows]}


def best_point(curve: Columns, labels: int) -> int:
    """The first point of a curve with the best F1."""
    due = np.maximum(labels, curve["tp"] + curve["fn"])
    return int(divide(curve["tp"], curve["tp"] + curve["fp"] + due, 0).argmax())


def counts_on(curve: Columns, labels: int, cutoff: float | None) -> Counts:
    """The outcomes at a cut-off, or at the highest of those with the best F1."""
    if cutoff is not None:
        point = int(np.count_nonzero(curve["score"] >= cutoff)) - 1
    elif len(curve["score"]):
        point = best_point(curve, labels)
        cutoff = float(curve["score"][point])
    else:
        point = -1
    tp, fp, fn = 0, 0, labels
    if point >= 0:
        tp, fp, fn = (int(curve[name][point]) for name in ("tp", "fp", "fn"))
        labels = max(labels, tp + fn)
    ratios = divide([tp, tp, 2 * tp], [tp + fp, labels, tp + fp + labels])
    return Counts(cutoff, labels, tp, fp, fn, *map(defined, ratios.tolist()))
