"""The tracking ledger: counts for each class and sequence, which add up."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from detbench.base.arrays import Array, Columns, IntTable
from detbench.base.errors import DetbenchError, some
from detbench.results.metrics import escape
from detbench.results.result import Cell, Metrics, Sheet, cell
from detbench.scoring.tracking import clear, hota, identity
from detbench.scoring.tracking.outcomes import outcomes
from detbench.scoring.tracking.sequence import Tracks

TOTALS = ("class_averaged", "detection_averaged")
_SIZES = ("Dets", "GT_Dets", "IDs", "GT_IDs")
_HOTA_COUNTS = ("HOTA_TP", "HOTA_FN", "HOTA_FP")
_SHOWN = "HOTA DetA AssA LocA MOTA MOTP IDF1 CLR_FP CLR_FN IDSW Frag MT PT ML GT_Dets"


def count_sequence(tracks: Tracks, threshold: float, frames: int) -> tuple[Columns, Columns]:
    """The additive counts of all three families, and the outcome of every box under CLEAR."""
    matches, replaced, runs = clear.match(tracks, threshold)
    sizes = len(tracks.found), len(tracks.gt), len(tracks.found.names), len(tracks.gt.names)
    counts = {name: np.asarray(size) for name, size in zip(_SIZES, sizes, strict=True)}
    counts |= clear.count(tracks, matches, replaced, runs, frames)
    counts |= identity.count(tracks, threshold) | hota.count(tracks)
    return counts, outcomes(tracks, matches, replaced)


def _figures(counts: Columns) -> dict[str, Array]:
    sizes = {name: counts[name] for name in _SIZES}
    return hota.figures(counts) | clear.figures(counts) | identity.figures(counts) | sizes


@dataclass(frozen=True, eq=False)
class TrackingLedger:
    """Every count has the axes [class, sequence], and HOTA's then alpha."""

    classes: list[str]
    units: Array
    frames: Array
    counts: Columns
    with_totals: bool = False
    is_slice: bool = False

    @classmethod
    def merge(
        cls,
        sequences: Mapping[str, Mapping[str, Columns]],
        frames: Mapping[str, int],
        with_totals: bool,
        is_slice: bool,
    ) -> TrackingLedger:
        """From each sequence's counts by class. A class that a sequence lacks counts as empty."""
        names = sorted(sequences)
        classes = list(dict.fromkeys(name for each in names for name in sequences[each]))
        if not classes:
            raise DetbenchError("there is no box of any class to score")
        classes = sorted(classes) if with_totals else classes
        example = next(counts for each in names for counts in sequences[each].values())
        empty = {field: np.zeros_like(value) for field, value in example.items()}
        counts = {
            field: np.array([[sequences[s].get(c, empty)[field] for s in names] for c in classes])
            for field in example
        }
        lengths = np.array([frames[name] for name in names])
        return cls(classes, np.array(names), lengths, counts, with_totals, is_slice)

    def _pooled(self, weights: IntTable) -> Columns:
        """Counts with the axes [class, resample]."""
        return {name: np.einsum("rs,cs...->cr...", weights, v) for name, v in self.counts.items()}

    def _blank_without_labels(self, values: dict[str, Array]) -> dict[str, Array]:
        """TrackEval gives 0 with no labels; in a slice that would read as a failure."""
        if not self.is_slice:
            return values
        blank = np.where(values["GT_Dets"] == 0, np.nan, 0)
        return {name: v + blank if v.dtype.kind == "f" else v for name, v in values.items()}

    def resample(self, weights: IntTable) -> dict[str, Array]:
        pooled = self._pooled(weights)
        by_class = self._blank_without_labels(_figures(pooled))
        rows = {
            escape(name): {field: values[index] for field, values in by_class.items()}
            for index, name in enumerate(self.classes)
        }
        if self.with_totals:
            rows[TOTALS[0]] = {
                field: v.sum(axis=0)
                if v.dtype.kind == "i" or field in _HOTA_COUNTS
                else v.mean(axis=0)
                for field, v in by_class.items()
            }
            summed = {field: values.sum(axis=0) for field, values in pooled.items()}
            rows[TOTALS[1]] = self._blank_without_labels(_figures(summed))
        return {
            f"{name}/COMBINED/{field}": values
            for name, fields in rows.items()
            for field, values in fields.items()
        }

    def metrics(self, jobs: int | None = 1) -> Metrics:
        combined = self.resample(np.ones((1, len(self.units)), np.int64))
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

    def labels_behind(self, key: str) -> int:
        labels = self.counts["GT_Dets"].sum(axis=1).tolist()
        by_name = dict(zip(map(escape, self.classes), labels, strict=True))
        return int(by_name.get(key.partition("/")[0], sum(labels)))

    def curves(self) -> dict[str, Columns]:
        """HOTA and its parts by alpha, for each sequence and combined."""
        pooled = self._pooled(np.ones((1, len(self.units)), np.int64))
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

    def curve(self, name: str) -> Columns:
        curves = self.curves()
        if name not in curves:
            raise DetbenchError(f"no curve named {name!r}; there are: {some(curves)}")
        return curves[name]

    def headline(self) -> list[str]:
        names = list(TOTALS) if self.with_totals else [escape(name) for name in self.classes]
        fields = ("HOTA", "MOTA", "IDF1", "IDSW")
        return [f"{name}/COMBINED/{field}" for name in names for field in fields]

    def sheets(self, metrics: Metrics, rules: str) -> list[Sheet]:
        fields = _SHOWN.split()
        header = [field.removeprefix("CLR_").replace("GT_Dets", "labels") for field in fields]

        def row(name: str, prefix: str) -> list[Cell]:
            keys = [f"{prefix}/{field}" for field in fields]
            return [name, *(cell(key, metrics[key]) for key in keys)]

        sheets = []
        for name in self.classes:
            rows = [row(each, f"{escape(name)}/{escape(each)}") for each in self.units.tolist()]
            rows.append(row("COMBINED", f"{escape(name)}/COMBINED"))
            title = f"{name}: {rules}, ratios in per cent"
            sheets.append(Sheet(title, ["sequence", *header], rows))
        if self.with_totals:
            rows = [row(name.replace("_", "-"), f"{name}/COMBINED") for name in TOTALS]
            sheets.append(Sheet("All classes", ["total", *header], rows))
        return sheets
