"""The tracking ledger: counts for each class and sequence, which add up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, IntTable, add_counts
from detbench.base.errors import DetbenchError
from detbench.core.ledger import CountsLedger, Metrics, Plot, defined
from detbench.core.metrics import escape
from detbench.core.tracking import clear, hota, identity
from detbench.core.tracking.outcomes import ids_of, outcomes
from detbench.core.tracking.outcomes import table as outcome_table
from detbench.core.tracking.sequence import Tracks

TOTALS = ("class_averaged", "detection_averaged")
SIZES = ("Dets", "GT_Dets", "IDs", "GT_IDs")
HOTA_COUNTS = ("HOTA_TP", "HOTA_FN", "HOTA_FP")
# A sequence's additive counts, and what gives the outcome of each of its boxes.
Counted = tuple[Columns, Callable[[], Columns]]


def sizes_of(tracks: Tracks) -> Columns:
    """The numbers of boxes and of ids on each side."""
    sizes = len(tracks.dt), len(tracks.gt), len(tracks.dt.names), len(tracks.gt.names)
    return {name: np.asarray(size) for name, size in zip(SIZES, sizes, strict=True)}


@dataclass(frozen=True, eq=False, repr=False)
class TrackingLedger(CountsLedger):
    """The counts of HOTA, CLEAR and Identity. HOTA's have alpha as a third axis."""

    classes: list[str]
    units: Array
    frames: Array
    counts: Columns
    with_totals: bool = False
    is_slice: bool = False
    counters: Mapping[str, int] = dataclasses.field(default_factory=dict)
    # The outcome of every box, as (sequence, class, table). Merging makes one table of them.
    outcomes: Sequence[tuple[str, str, Columns]] | None = None
    table: Columns | None = None
    size_fields = "GT_Dets", "Dets"
    main_fields: ClassVar[tuple[str, ...]] = ("HOTA", "MOTA", "IDF1", "IDSW")

    @staticmethod
    def count(tracks: Tracks, threshold: float, frames: int) -> Counted:
        """The counts of all three families. The outcomes are CLEAR's."""
        matches, replaced, runs = clear.match(tracks, threshold)
        counts = sizes_of(tracks) | clear.count(tracks, matches, replaced, runs, frames)
        identified, covering = identity.match(tracks, threshold)
        counts |= identified | hota.count(tracks)
        return counts, lambda: outcomes(
            tracks, matches, replaced, identities=ids_of(tracks, covering)
        )

    def figures(self, counts: Columns) -> dict[str, Array]:
        """Every field, from counts of any shape."""
        sizes = {name: counts[name] for name in SIZES}
        return hota.figures(counts) | clear.figures(counts) | identity.figures(counts) | sizes

    def figures_by_sequence(self) -> dict[str, Array]:
        return clear.blank_empty(self.figures(self.counts), self.counts)

    @classmethod
    def merge(cls, parts: Sequence[TrackingLedger]) -> TrackingLedger:
        """The ledger of all the sequences. A class that a sequence lacks counts as empty there."""
        first = parts[0]
        classes = list(dict.fromkeys(name for part in parts for name in part.classes))
        if not classes:
            raise DetbenchError("there is no box of any class to score")
        classes = sorted(classes) if first.with_totals else classes
        example = next(part.counts for part in parts if part.classes)
        counts = {
            field: np.zeros((len(classes), len(parts), *values.shape[2:]), values.dtype)
            for field, values in example.items()
        }
        for place, part in enumerate(parts):
            rows = [classes.index(name) for name in part.classes]
            for field, values in part.counts.items():
                counts[field][rows, place] = values[:, 0]
        tables = [table for part in parts for table in part.outcomes or ()]
        return cls(
            classes,
            np.concatenate([part.units for part in parts]),
            np.concatenate([part.frames for part in parts]),
            counts,
            first.with_totals,
            first.is_slice,
            add_counts(part.counters for part in parts),
            table=None if first.outcomes is None else outcome_table(tables),
        )

    def detached(self) -> TrackingLedger:
        return dataclasses.replace(self, outcomes=None, table=None)

    def stored(self) -> tuple[dict[str, Any], dict[str, Columns]]:
        facts = {"kind": "tracking", "classes": self.classes, "with_totals": self.with_totals}
        counts = {name: values.swapaxes(0, 1) for name, values in self.counts.items()}
        return facts, {"units": {"name": self.units, "frames": self.frames}, "counts": counts}

    def pooled_figures(self, counts: Columns) -> dict[str, Array]:
        """The `figures`, with NaN for a slice without labels, where 0 would read as a failure."""
        values = self.figures(counts)
        if not self.is_slice:
            return values
        blank = np.where(values["GT_Dets"] == 0, np.nan, 0)
        return {name: v + blank if v.dtype.kind == "f" else v for name, v in values.items()}

    def totals(self, pooled: Columns, by_class: Columns) -> dict[str, Columns]:
        """The rows over all classes, from counts and figures with the axes [class, resample]."""
        # A class with nothing to score would enter the mean as a zero.
        used = [any(presence) for presence in self.by_class().values()]
        averaged = {
            field: v.sum(axis=0)
            if v.dtype.kind == "i" or field in HOTA_COUNTS
            else v[used if any(used) else ...].mean(axis=0)
            for field, v in by_class.items()
        }
        summed = {field: values.sum(axis=0) for field, values in pooled.items()}
        return dict(zip(TOTALS, (averaged, self.pooled_figures(summed)), strict=True))

    def resample(self, weights: IntTable) -> dict[str, Array]:
        pooled = self.pooled(weights)
        by_class = self.pooled_figures(pooled)
        rows = {
            escape(name): {field: values[index] for field, values in by_class.items()}
            for index, name in enumerate(self.classes)
        }
        rows |= self.totals(pooled, by_class) if self.with_totals else {}
        return {
            f"{name}/COMBINED/{field}": values
            for name, fields in rows.items()
            for field, values in fields.items()
        }

    def metrics(self) -> Metrics:
        combined = self.resample(self.equal_weights())
        metrics: Metrics = {
            key: None if np.isnan(values[0]) else values.item() for key, values in combined.items()
        }
        if self.is_slice:
            return metrics
        fields = self.figures_by_sequence()
        fields["Frames"] = np.broadcast_to(self.frames, fields["Dets"].shape)
        listed = {field: values.tolist() for field, values in fields.items()}
        for index, name in enumerate(self.classes):
            for place, sequence in enumerate(self.units.tolist()):
                prefix = f"{escape(name)}/{escape(sequence)}"
                metrics |= {f"{prefix}/{f}": defined(v[index][place]) for f, v in listed.items()}
        return metrics

    def curves(self) -> dict[str, Columns]:
        """HOTA and its parts by alpha, for each sequence and combined."""
        pooled = self.pooled()
        sequences = [escape(name) for name in self.units.tolist()]
        return {
            f"{escape(name)}/{sequence}": {"alpha": hota.ALPHAS}
            | {field: values[index, place] for field, values in fields.items()}
            for fields, names in (
                (hota.by_alpha(pooled), ["COMBINED"]),
                (hota.by_alpha(self.counts), sequences),
            )
            for index, name in enumerate(self.classes)
            for place, sequence in enumerate(names)
        }

    def plots(self) -> Iterator[Plot]:
        curves = self.curves()
        merit = {name: curves[f"{escape(name)}/COMBINED"]["HOTA"].mean() for name in self.classes}
        for name in sorted(merit, key=merit.__getitem__):
            curve = curves[f"{escape(name)}/COMBINED"]
            lines = {part: (curve, "alpha", part) for part in ("HOTA", "DetA", "AssA", "LocA")}
            title = f"HOTA by threshold: {name}"
            yield Plot(f"hota {name}", title, "similarity threshold", "value", lines, "HOTA")

    def sequence_figures(self) -> dict[tuple[str, str], Metrics]:
        fields = self.figures_by_sequence()
        return {
            (sequence, name): {f: defined(fields[f][index, place].item()) for f in self.main_fields}
            for index, name in enumerate(self.classes)
            for place, sequence in enumerate(self.units.tolist())
        }
