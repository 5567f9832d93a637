"""The detection ledger: what changes as the score cut-off reaches each detection."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from detbench.base.arrays import (
    Array,
    Columns,
    Floats,
    Ints,
    IntTable,
    add_counts,
    divide,
    group_offsets,
)
from detbench.base.errors import DetbenchError, some
from detbench.base.parallel import in_threads
from detbench.data.boxes import locate, stable_order
from detbench.data.overlaps import Pairs
from detbench.data.paired import Inside, Paired
from detbench.kernels.curves import running_totals
from detbench.results.metrics import escape
from detbench.results.result import Counts, Metrics, Note, Result, Sheet, defined


class View(NamedTuple):
    """One way of matching that analyses can look at: a variant, and how it judges overlap."""

    variant: int
    name: str
    geometry: str
    thresholds: list[float]  # by class

    @property
    def title(self) -> str:
        measure = "OKS" if self.geometry == "keypoints" else "IoU"
        return self.name if "/" in self.name else f"{measure} {self.thresholds[0]:g}"


class DetectionProtocol(Protocol):
    """A benchmark's rules. It matches each class in several variants, such as levels or IoUs."""

    @property
    def class_names(self) -> list[str]: ...

    @property
    def variants(self) -> list[str]: ...

    def match(self, paired: Paired, inside: Inside, jobs: int | None) -> DetectionLedger: ...

    def summarise(
        self, ledger: DetectionLedger, weights: IntTable, jobs: int | None
    ) -> dict[str, Array]: ...

    def cells(self, ledger: DetectionLedger) -> dict[str, tuple[int, int]]:
        """The class and variant of every curve that is reported, by name."""

    def views(self, ledger: DetectionLedger) -> list[View]:
        """The variants whose partners the ledger holds, the usual one first."""

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        """(result, label) overlaps, whatever the classes."""

    def headline(self, ledger: DetectionLedger) -> list[str]: ...

    def sheets(self, ledger: DetectionLedger, metrics: Metrics) -> list[Sheet]: ...

    def notes(self, ledger: DetectionLedger) -> list[Note]: ...

    def details(self, ledger: DetectionLedger) -> dict[str, object]: ...


@dataclass(frozen=True, eq=False)
class DetectionLedger:
    """Two tables, each sorted by class; the entries then by falling score.

    entries: class, box (row of the results), frame, score, steps[variant], and for the first few
        variants partner (the label that the step finds, or -1) and similarity.
    labels: class, box (row of the ground truth), frame, counted[variant].
    tallies: counts that add up across shards, from which notes and reported metrics follow.
    """

    protocol: DetectionProtocol
    units: Array
    entries: Columns
    labels: Columns
    tallies: dict[str, int]
    is_slice: bool = False

    @cached_property
    def _offsets(self) -> tuple[Ints, Ints]:
        classes = len(self.protocol.class_names)
        tables = self.entries, self.labels
        first, second = (group_offsets(table["class"], classes) for table in tables)
        return first, second

    def of_class(self, index: int) -> tuple[Columns, Columns]:
        """One class's entries and labels."""
        entries, labels = (
            {name: column[offsets[index] : offsets[index + 1]] for name, column in table.items()}
            for table, offsets in zip((self.entries, self.labels), self._offsets, strict=True)
        )
        return entries, labels

    def label_count(self, index: int, variant: int) -> int:
        start, end = self._offsets[1][index : index + 2]
        return int(np.count_nonzero(self.labels["counted"][start:end, variant]))

    def labels_behind(self, key: str) -> int:
        cell = self.protocol.cells(self).get(key.rpartition("/")[0])
        return self.label_count(*cell) if cell else len(self.labels["frame"])

    def metrics(self, jobs: int | None = 1) -> Metrics:
        values = self.protocol.summarise(self, np.ones((1, len(self.units)), np.int64), jobs)
        return {key: defined(value.item()) for key, value in values.items()}

    def resample(self, weights: IntTable) -> dict[str, Array]:
        return self.protocol.summarise(self, weights, 1)

    def find(self, name: str) -> tuple[int, int]:
        """The class and variant of a curve."""
        cells = self.protocol.cells(self)
        for spelling in (name, name.replace("/medium", "/moderate")):
            if spelling in cells:
                return cells[spelling]
        raise DetbenchError(f"no curve named {name!r}; there are: {some(cells)}")

    def points(self, index: int, variant: int) -> Columns:
        """The curve of one class and variant, with a point for each score that changes it."""
        entries, _ = self.of_class(index)
        oriented = "similarity" in entries and variant < entries["similarity"].shape[1]
        similarity = entries["similarity"][:, variant] if oriented else np.zeros(0)
        totals = running_totals(entries["score"], entries["steps"][:, variant], similarity)
        score, true, false, found, agreed = totals
        labels = self.label_count(index, variant)
        curve = {"score": score, "precision": divide(true, true + false)}
        curve |= {"recall": divide(true, labels), "tp": true, "fp": false, "fn": labels - found}
        return curve | ({"orientation": divide(agreed, true + false)} if oriented else {})

    def curve(self, name: str) -> Columns:
        return self.points(*self.find(name))

    def curves(self) -> dict[str, Columns]:
        return {name: self.points(*cell) for name, cell in self.protocol.cells(self).items()}

    def counts(self, index: int, variant: int, cutoff: float | None) -> Counts:
        """The outcomes at a cut-off, or at the highest of those with the best F1."""
        if cutoff is not None and not math.isfinite(cutoff):
            raise DetbenchError(f"the cut-off must be a finite number, not {cutoff}")
        curve, labels = self.points(index, variant), self.label_count(index, variant)
        if cutoff is not None:
            point = int(np.count_nonzero(curve["score"] >= cutoff)) - 1
        elif len(curve["score"]):
            point = int(divide(curve["tp"], curve["tp"] + curve["fp"] + labels, 0).argmax())
            cutoff = float(curve["score"][point])
        else:
            point = -1
        true, false, missed = 0, 0, labels
        if point >= 0:
            true, false, missed = (int(curve[name][point]) for name in ("tp", "fp", "fn"))
        ratios = divide([true, true, 2 * true], [true + false, labels, true + false + labels])
        return Counts(cutoff, labels, true, false, missed, *map(defined, ratios.tolist()))

    def view_cells(self, view: View) -> Iterator[tuple[int, str]]:
        """The index and name of each class that the protocol reports in this view."""
        reported = set(self.protocol.cells(self).values())
        for index, name in enumerate(self.protocol.class_names):
            if (index, view.variant) in reported:
                yield index, name


def detection_ledger(result: Result, purpose: str) -> DetectionLedger:
    ledger = result.ledgers.get("")
    if not isinstance(ledger, DetectionLedger):
        raise DetbenchError(f"{purpose}: this needs the result of a detection benchmark")
    return ledger


def ranking(class_index: Ints, score: Floats, classes: int) -> Ints:
    """The rows of the scored classes, by class and falling score; ties keep their order."""
    order = np.argsort(-score, kind="stable")
    if len(order) and class_index.min() < 0:
        order = order[class_index[order] >= 0]
    return order[stable_order(class_index[order], classes)]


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


def cell_names(names: Sequence[str], variants: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Curve names for a protocol that reports every class in every variant."""
    return {
        f"{escape(name)}/{variant}".rstrip("/"): (index, column)
        for index, name in enumerate(names)
        for column, variant in enumerate(variants)
    }


def detach(ledger: DetectionLedger) -> DetectionLedger:
    """A ledger without the columns that point into its box tables."""
    entries, labels = (
        {name: column for name, column in table.items() if name not in ("box", "partner")}
        for table in (ledger.entries, ledger.labels)
    )
    return DetectionLedger(
        ledger.protocol, ledger.units, entries, labels, ledger.tallies, ledger.is_slice
    )


def merge(parts: list[DetectionLedger], jobs: int | None = 1) -> DetectionLedger:
    """The ledger of all the parts' frames, in any order. The parts are emptied, to save memory."""
    units, repeats = np.unique(np.concatenate([part.units for part in parts]), return_counts=True)
    if (repeats > 1).any():
        raise DetbenchError(f"frame {units[repeats.argmax()]} is in more than one shard")
    tallies = add_counts(part.tallies for part in parts)
    for part in parts:
        place = locate(units, part.units)
        part.entries["frame"] = place[part.entries["frame"]]
        part.labels["frame"] = place[part.labels["frame"]]

    def joined(tables: list[Columns]) -> Columns:
        table = {name: np.concatenate([each.pop(name) for each in tables]) for name in [*tables[0]]}
        order = np.argsort(table["frame"], kind="stable")
        score = table["score"][order] if "score" in table else np.zeros(len(order))
        order = order[ranking(table["class"][order], score, len(protocol.class_names))]
        return {name: table.pop(name).take(order, axis=0) for name in [*table]}

    protocol = parts[0].protocol
    sides = [[part.entries for part in parts], [part.labels for part in parts]]
    entries, labels = in_threads(joined, sides, jobs)
    return DetectionLedger(protocol, units, entries, labels, dict(tallies), parts[0].is_slice)
