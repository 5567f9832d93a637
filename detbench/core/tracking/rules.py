"""`TrackingRules`, the base of the rules that turn a sequence into tracks and count them."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from detbench.base import limits
from detbench.base.arrays import check_table, distinct, mask_of
from detbench.base.notes import COMMON_FRAMES, Cure, Finding, Note, Unscorable
from detbench.core.ledger import Metrics, Tables
from detbench.core.metrics import SCORE, Metric, MetricSpecs, escape
from detbench.core.rules import Prepared, Reasons, Report, RowStatus, Rules
from detbench.core.text import Cell, Sheet
from detbench.core.tracking.ledger import TOTALS, Counted, TrackingLedger
from detbench.core.tracking.sequence import Tracks
from detbench.data.batch import Batch, Inside, Paired

METRIC_SPECS = MetricSpecs(
    SCORE.of("HOTA DetA AssA DetRe DetPr AssRe AssPr LocA OWTA HOTA(0) LocA(0) HOTALocA(0)")
    | SCORE.of("MOTA MOTP MODA MOTAL sMOTA CLR_Re CLR_Pr CLR_F1 MTR IDF1 IDR IDP")
    | Metric("lower", "ratio").of("MLR")
    | Metric("neither", "ratio").of("PTR")
    | Metric("higher", "count").of("CLR_TP IDTP HOTA_TP MT")
    | Metric("lower", "count").of("CLR_FN CLR_FP IDSW Frag ML IDFN IDFP HOTA_FN HOTA_FP")
    | Metric("neither", "count").of("PT Dets GT_Dets IDs GT_IDs Frames CLR_Frames")
    | Metric("higher", "number").of("MOTP_sum")
    | Metric("lower", "number").of("FP_per_frame"),
    default_keys=["*/COMBINED/*"],
    main="HOTA",
    switches=["IDSW", "Frag"],
    between=["sequence"],
    headings={"CLR_TP": "TP", "CLR_FP": "FP", "CLR_FN": "FN", "IDSW": "IDs", "Frag": "FM"}
    | {"CLR_Re": "Rcll", "CLR_Pr": "Prcn", "IDs": "Tracks", "GT_IDs": "GT"},
)
NO_LABELS = "No label counts: the ground truth is empty, or the rules removed all of it."
DETECTIONS = (
    "These are detections: `detbench {}` gives their AP, and the best HOTA and MOTA that they "
    "allow."
)
_SHOWN = "HOTA DetA AssA LocA MOTA MOTP IDF1 CLR_FP CLR_FN IDSW Frag MT PT ML GT_Dets"


class Preprocessed(NamedTuple):
    """A sequence after the rules have removed what they ignore. `counters` add up.

    reasons: why labels, and why results, may have been removed. The last of each holds for all.
    """

    paired: Paired
    frames: int
    by_class: dict[str, Tracks]
    counters: dict[str, int]
    reasons: tuple[Reasons, Reasons]


class TrackingRules(Rules[TrackingLedger, TrackingLedger], frozen=True, kw_only=True):
    """HOTA, CLEAR and Identity on whatever tracks `preprocess` leaves.

    threshold: the least similarity that CLEAR and Identity take for a match.
    with_totals: whether the classes are also averaged.
    thresholds, neighbours: by class, those that a config gives it.
    """

    metric_specs: ClassVar[MetricSpecs] = METRIC_SPECS
    ledger_type: ClassVar[type[TrackingLedger]] = TrackingLedger
    shown: ClassVar[str] = _SHOWN  # the columns of the table
    threshold: float = 0.5
    with_totals: bool = False
    thresholds: dict[str, float] = msgspec.field(default_factory=dict)
    neighbours: dict[str, list[str]] = msgspec.field(default_factory=dict)

    def threshold_of(self, name: str) -> float:
        return self.thresholds.get(name, self.threshold)

    def configured(self) -> dict[str, object]:
        """The entries of the signature for what a config has set."""
        settings = {"thresholds": self.thresholds, "neighbours": self.neighbours}
        return {name: values for name, values in settings.items() if values}

    def preprocess(self, sequence: Batch) -> Preprocessed:
        raise NotImplementedError

    def title(self, ledger: TrackingLedger) -> str:
        """The name of these rules above a table."""
        raise NotImplementedError

    def prepare(self, batch: Batch) -> Prepared[TrackingLedger]:
        paired, frames, by_class, counters, reasons = self.preprocess(batch)

        def count(name: str, inside: Inside | None) -> Counted:
            tracks, threshold = by_class[name], self.threshold_of(name)
            if inside:
                outside = ~inside.labels[tracks.gt.rows], ~inside.results[tracks.dt.rows]
                tracks = tracks.without_ignored(threshold, *outside)
            return self.ledger_type.count(tracks, threshold, frames)

        def match(inside: Inside | None) -> TrackingLedger:
            counted = {name: count(name, inside) for name in by_class}
            rows = [counts for counts, _ in counted.values()]
            outcomes = None
            if batch.keeps_details and not inside:
                outcomes = [(batch.name, name, table()) for name, (_, table) in counted.items()]
            return self.ledger_type(
                list(by_class),
                np.array([batch.name]),
                np.array([frames]),
                {name: np.array([[row[name]] for row in rows]) for name in (rows or [{}])[0]},
                self.with_totals,
                inside is not None,
                counters,
                outcomes,
            )

        def row_status(ledger: TrackingLedger) -> tuple[RowStatus, RowStatus]:
            gt = mask_of(len(paired.gt), *(tracks.gt.rows for tracks in by_class.values()))
            dt = mask_of(len(paired.results), *(tracks.dt.rows for tracks in by_class.values()))
            return RowStatus(gt, reasons[0]), RowStatus(dt, reasons[1])

        return Prepared(paired, match, row_status)

    def tracks(self, batch: Batch, ledger: TrackingLedger) -> dict[str, tuple[Tracks, float]]:
        by_class = self.preprocess(batch).by_class
        return {name: (tracks, self.threshold_of(name)) for name, tracks in by_class.items()}

    def combine(self, parts: Sequence[TrackingLedger]) -> TrackingLedger:
        return self.ledger_type.merge(parts)

    def report(self, ledger: TrackingLedger, metrics: Metrics) -> Report:
        names = TOTALS if self.with_totals else [escape(name) for name in ledger.classes]
        headline = [f"{name}/COMBINED/{field}" for name in names for field in ledger.main_fields]
        notes = [] if ledger.support("") else [Note("no-labels", NO_LABELS)]
        return Report(headline, self.sheets(ledger, metrics, self.title(ledger)), notes)

    def sheets(self, ledger: TrackingLedger, metrics: Metrics, rules: str) -> list[Sheet]:
        """A table for each class, under the name of the `rules`."""
        fields = self.shown.split()
        header = [field.removeprefix("CLR_").replace("GT_Dets", "labels") for field in fields]

        def row(name: str, prefix: str) -> list[Cell]:
            keys = [f"{prefix}/{field}" for field in fields]
            return [name, *(self.metric_specs.cell(key, metrics[key]) for key in keys)]

        sheets = []
        for name in ledger.classes:
            rows = [row(unit, f"{escape(name)}/{escape(unit)}") for unit in ledger.units.tolist()]
            rows.append(row("COMBINED", f"{escape(name)}/COMBINED"))
            own = f" at IoU {self.thresholds[name]:g}" if name in self.thresholds else ""
            title = f"{name}: {rules}{own}, ratios in per cent"
            sheets.append(Sheet(title, ["sequence", *header], rows))
        if self.with_totals:
            rows = [row(name.replace("_", "-"), f"{name}/COMBINED") for name in TOTALS]
            sheets.append(Sheet("All classes", ["total", *header], rows))
        return sheets

    @classmethod
    def restore(cls, facts: dict[str, Any], table: Tables, is_slice: bool) -> TrackingLedger:
        classes = msgspec.convert(facts["classes"], list[str])
        units, counts = table("units"), table("counts")
        check_table(units, {"frames": (np.integer, ())})
        example = cls.ledger_type.count(Tracks.empty(), 1.0, 0)[0]
        check_table(counts, {k: (v.dtype, (len(classes), *v.shape)) for k, v in example.items()})
        if len(counts["Dets"]) != len(units["name"]):
            raise ValueError("the counts are not those of the sequences")
        by_class = {name: values.swapaxes(0, 1).copy() for name, values in counts.items()}
        with_totals = bool(facts["with_totals"])
        return cls.ledger_type(
            classes, units["name"], units["frames"], by_class, with_totals, is_slice
        )


def frame_count(sequence: Batch, first: int, spare: int = 0) -> int:
    """The number of frames scored. Every box must lie within the sequence, or `spare` beyond."""
    if sequence.free_frames:
        numbers = distinct(*(side.frames[side.frame] for side in (sequence.gt, sequence.results)))
        if len(numbers) > 1 and (np.diff(numbers).min() > 1 or numbers[0] > limits.FRAME_NUMBER):
            # These are times, or every n-th frame.
            return len(numbers)
        first = min(first, int(numbers.min(initial=first)))
    last = first - 1
    end = None if sequence.length is None else first + sequence.length - 1
    for boxes, where, side in (
        (sequence.gt, sequence.gt_where, "gt_"),
        (sequence.results, sequence.results_where, ""),
    ):
        if not len(boxes):
            continue
        low, high = boxes.frames[boxes.frame[[0, -1]]].tolist()
        renumber = Cure("renumber them", {f"{side}frame_offset": first - low})
        if low < first:
            place = f"{where}, {boxes.row_word} {boxes.row[0]}"
            message = f"{place}: frame {low}, but frames count from {first}."
            raise Unscorable(Finding("frame-range", message, (renumber,)))
        if end is not None and high > end + spare:
            message = (
                f"{where}, {boxes.row_word} {boxes.row[-1]}: frames run from {low} to {high}, but "
                f"{sequence.name} has frames {first} to {end}."
            )
            cure = renumber if high - end <= low - first else COMMON_FRAMES
            raise Unscorable(Finding("frame-range", message, (cure,)))
        last = max(last, high)
    length = last - first + 1 if sequence.length is None else sequence.length
    return length - sequence.frames_left_out
