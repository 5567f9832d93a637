"""The tracking ledger: counts for each class and sequence, which add up."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detbench.base.arrays import Array, Columns, IntTable, add_counts
from detbench.base.errors import DetbenchError
from detbench.core.ledger import CountsLedger, Metrics, Plot
from detbench.core.metrics import escape
from detbench.core.tracking import clear, hota, identity
from detbench.core.tracking.outcomes import ids_of, outcomes
from detbench.core.tracking.outcomes import table as outcome_table
from detbench.core.tracking.sequence import Tracks

TOTALS = ("class_averaged", "detection_averaged")
MAIN_FIELDS = ("HOTA", "MOTA", "IDF1", "IDSW")
_SIZES = ("Dets", "GT_Dets", "IDs", "GT_IDs")
_HOTA_COUNTS = ("HOTA_TP", "HOTA_FN", "HOTA_FP")


def count_sequence(
    tracks: Tracks, threshold: float, frames: int
) -> tuple[Columns, Callable[[], Columns]]:
    """The additive counts of all three families, and what gives each box's outcome under CLEAR."""
    matches, replaced, runs = clear.match(tracks, threshold)
    sizes = len(tracks.dt), len(tracks.gt), len(tracks.dt.names), len(tracks.gt.names)
    counts = {name: np.asarray(size) for name, size in zip(_SIZES, sizes, strict=True)}
    counts |= clear.count(tracks, matches, replaced, runs, frames)
    identified, covering = identity.match(tracks, threshold)
    counts |= identified | hota.count(tracks)
    return counts, lambda: outcomes(tracks, matches, replaced, identities=ids_of(tracks, covering))


def _figures(counts: Columns) -> dict[str, Array]:
    sizes = {name: counts[name] for name in _SIZES}
    return hota.figures(counts) | clear.figures(counts) | identity.figures(counts) | sizes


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

    def _blank_without_labels(self, values: dict[str, Array]) -> dict[str, Array]:
        """NaN for a slice without labels, where TrackEval's 0 would read as a failure."""
        if not self.is_slice:
            return values
        blank = np.where(values["GT_Dets"] == 0, np.nan, 0)
        return {name: v + blank if v.dtype.kind == "f" else v for name, v in values.items()}

    def resample(self, weights: IntTable) -> dict[str, Array]:
        pooled = self.pooled(weights)
        by_class = self._blank_without_labels(_figures(pooled))
        rows = {
            escape(name): {field: values[index] for field, values in by_class.items()}
            for index, name in enumerate(self.classes)
        }
        if self.with_totals:
            # A class with nothing to score would enter the mean as a zero.
            used = [any(presence) for presence in self.by_class().values()]
            rows[TOTALS[0]] = {
                field: v.sum(axis=0)
                if v.dtype.kind == "i" or field in _HOTA_COUNTS
                else v[used if any(used) else ...].mean(axis=0)
                for field, v in by_class.items()
            }
            summed = {field: values.sum(axis=0) for field, values in pooled.items()}
            rows[TOTALS[1]] = self._blank_without_labels(_figures(summed))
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
        fields = clear.blank_empty(_figures(self.counts), self.counts)
        fields["Frames"] = np.broadcast_to(self.frames, fields["Dets"].shape)
        listed = {field: values.tolist() for field, values in fields.items()}
        for index, name in enumerate(self.classes):
            for place, sequence in enumerate(self.units.tolist()):
                prefix = f"{escape(name)}/{escape(sequence)}"
                metrics |= {f"{prefix}/{field}": v[index][place] for field, v in listed.items()}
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
        fields = clear.blank_empty(_figures(self.counts), self.counts)
        return {
            (sequence, name): {field: fields[field][index, place].item() for field in MAIN_FIELDS}
            for index, name in enumerate(self.classes)
            for place, sequence in enumerate(self.units.tolist())
        }
