"""AB3DMOT's protocol for 3D tracking: sAMOTA, AMOTA and AMOTP, with the reference's quirks.

Passes share the drifting track means and the marks on matched boxes, so they run in order.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Columns, Flags, Floats, Ints, group_offsets, mask_of
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.kitti_tracking.rules import (
    EXCLUSION_WARNINGS,
    MIN_HEIGHT,
    hard_to_see,
    in_dont_care,
    negative_id_notes,
    requirements,
    why_left_out,
)
from detbench.core.ledger import Ledger, Metrics, Part, Plot, defined
from detbench.core.metrics import SCORE, Metric, MetricSpecs, escape
from detbench.core.rules import (
    ExclusionWarnings,
    InputRequirements,
    Prepared,
    Report,
    RowStatus,
    Rules,
)
from detbench.core.text import Cell, Sheet
from detbench.core.tracking import outcomes
from detbench.core.tracking.rules import NO_LABELS, frame_count
from detbench.core.tracking.sequence import Tracks, check_ids
from detbench.data import overlaps
from detbench.data.batch import Batch, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.kernels.tracking import follow_labels

_NEIGHBOURS = {"car": ["van"], "pedestrian": ["person_sitting"], "cyclist": []}
_RECALL_POINTS = 40
_NO_THRESHOLD = -10000.0
# Added to each IoU, so that the assignment takes as many pairs as it can before it weighs them.
_PAIR_BONUS = 1000.0
_SHOWN = ("sAMOTA", "AMOTA", "AMOTP", "MOTA", "MOTP", "IDS", "FRAG", "FP", "FN", "MT", "ML")
_SHARED_STATE = "AB3DMOT's passes share state across sequences"


class ClassTracks(NamedTuple):
    """One class in one sequence. `ignored` is by label, and `excusable` by result."""

    tracks: Tracks
    ignored: Flags
    excusable: Flags
    has_results: bool


def _mentions(boxes: Boxes, words: list[str]) -> Flags:
    return boxes.is_class([name for name in boxes.classes if any(w in name.lower() for w in words)])


def prepare(sequence: Batch, classes: tuple[str, ...], iou: float) -> dict[str, ClassTracks]:
    """The tracks of each class in one sequence."""
    paired = sequence.paired()
    gt, dt = paired.gt, paired.results
    if "score" not in dt:
        # The reference gives results without a score the score -1.
        dt = dt.with_columns(score=np.full(len(dt), -1.0))
        paired = Paired(gt, dt)
    overlap = overlaps.ious(gt, dt, "3d")
    everything = Tracks.of(paired, overlap.where(1 - overlap.value <= 1 - iou))
    height = np.abs(dt["box2d"][:, 3] - dt["box2d"][:, 1])
    excusable = (height <= MIN_HEIGHT) | in_dont_care(paired, 0.5)
    parts = {}
    for name in classes:
        neighbours = _NEIGHBOURS.get(name, [])
        gt_kept = _mentions(gt, [name, *neighbours]) & (gt["id"] != -1)
        of_class = _mentions(dt, [name, *neighbours]) & (dt["id"] != -1)
        dt_kept = of_class | dt.is_class(["DontCare"])
        tracks = everything.keep(gt_kept, dt_kept)
        check_ids(dt, tracks.dt.rows, sequence.results_where)
        ignored = (gt.is_class(neighbours) | hard_to_see(gt))[gt_kept]
        excused = (dt.is_class(neighbours) | excusable)[dt_kept]
        parts[name] = ClassTracks(tracks, ignored, excused, bool(of_class.any()))
    return parts


def _pool(parts: list[ClassTracks]) -> Tracks:
    """The sequences end to end, with frames and ids numbered afresh."""
    frame_starts = np.cumsum([0] + [len(part.tracks.gt.boxes.frames) for part in parts])
    tables, row_starts = [], []
    for sides in ([part.tracks.gt for part in parts], [part.tracks.dt for part in parts]):
        id_starts = np.cumsum([0] + [len(side.names) for side in sides])
        frame = np.concatenate([side.frame + frame_starts[i] for i, side in enumerate(sides)])
        columns = {
            "id": np.concatenate([side.ids + id_starts[i] for i, side in enumerate(sides)]),
            "score": np.concatenate([side.boxes["score"][side.rows] for side in sides]),
        }
        tables.append(Boxes(np.arange(frame_starts[-1]), frame, (), frame, frame, columns))
        row_starts.append(np.cumsum([0] + [len(side) for side in sides]))
    shifted = [
        Pairs(first + row_starts[0][index], second + row_starts[1][index], value)
        for index, (first, second, value) in enumerate(part.tracks.pairs for part in parts)
    ]
    return Tracks.of(Paired(tables[0], tables[1]), overlaps.chained(shifted))


class Pass(NamedTuple):
    """The outcome of matching at one score threshold."""

    figures: dict[str, float]
    matches: Pairs
    replaced: Ints  # by label, the track that an identity switch took it from, or -1
    fp: Flags


class Sweep:
    """The passes of one class over all sequences."""

    def __init__(self, parts: list[ClassTracks], frames: int, drift: bool) -> None:
        self.parts, self.frames, self.drift = parts, frames, drift
        self.tracks = tracks = _pool(parts)
        self.ignored = np.concatenate([part.ignored for part in parts])
        self.excusable = np.concatenate([part.excusable for part in parts])
        self.scores: Floats = tracks.dt.boxes["score"]
        self.averaged = False
        self.marked = np.zeros(len(tracks.dt), bool)
        self.by_object = np.argsort(tracks.gt.ids, kind="stable")
        self.object_offsets = group_offsets(tracks.gt.ids, len(tracks.gt.names))
        first, second, _ = tracks.pairs
        # Only these need the solver; any other pair is a match whenever its box takes part.
        self.contested = (np.bincount(first)[first] > 1) | (np.bincount(second)[second] > 1)

    def _match(self, active: Flags) -> Pairs:
        candidates = self.tracks.pairs
        chosen = active[candidates.second]
        undecided = chosen & self.contested
        if undecided.any():
            contested = candidates.where(undecided)
            weights = contested.value + _PAIR_BONUS
            chosen[undecided] = self.tracks.assign(contested._replace(value=weights))
        return candidates.where(chosen)

    def run(self, threshold: float) -> Pass:
        gt, dt = self.tracks.gt, self.tracks.dt
        if self.drift or not self.averaged:
            # bincount adds one by one in row order, which gives the reference's exact bits.
            self.scores = (np.bincount(dt.ids, self.scores) / dt.lengths)[dt.ids]
            self.averaged = True
        active = self.scores >= threshold
        matches = self._match(active)
        self.marked[matches.second] = True
        excused = active & self.excusable & ~self.marked
        fp = active & ~excused
        fp[matches.second] = False
        track = np.full(len(gt), -1)
        track[matches.first] = dt.ids[matches.second]
        order, replaced = self.by_object, np.empty(len(gt), np.int64)
        replaced[order], fragments, share = follow_labels(
            self.object_offsets, track[order], self.ignored[order]
        )
        share = share[~np.isnan(share)]
        flags = {
            "FP": fp,
            "FN": (track < 0) & ~self.ignored,
            "IDS": replaced >= 0,
            "ignored_TP": (track >= 0) & self.ignored,
            "ignored_FN": (track < 0) & self.ignored,
            "ignored_GT_objects": self.ignored,
            "tracker_objects": active,
            "ignored_tracker_objects": excused,
        }
        counts = {name: int(np.count_nonzero(flag)) for name, flag in flags.items()}
        counts |= {"TP": len(matches.value), "FRAG": fragments, "GT_objects": len(gt)}
        counts |= {"GT_trajectories": len(gt.names), "tracker_trajectories": len(dt.names)}
        groups = {"MT": share > 0.8, "PT": (share >= 0.2) & (share <= 0.8), "ML": share < 0.2}
        figures = _ratios(counts, float(matches.value.sum()), self.frames)
        figures |= {name: int(flag.sum()) / max(len(share), 1) for name, flag in groups.items()}
        return Pass(figures | counts, matches, replaced, fp)

    def evaluate(self) -> tuple[dict[str, float], Columns, Pass]:
        """The reported figures, the sweep's curve and the last pass."""
        first = self.run(_NO_THRESHOLD)
        total = int(first.figures["TP"] + first.figures["FN"])
        points = _recall_points(np.sort(self.scores[first.matches.second])[::-1], total)
        rows = [self.run(threshold).figures for threshold, _ in points]
        curve = {name: np.array([row[name] for row in rows]) for name in ("MOTA", "MOTP")}
        curve["sMOTA"] = np.array(list(map(_scaled_mota, rows, (recall for _, recall in points))))
        curve["score"], curve["recall"] = np.array(points).reshape(-1, 2).T
        best = _NO_THRESHOLD
        if points and curve["MOTA"].max() > 0:
            best = points[curve["MOTA"].argmax()][0]
        last = self.run(best)
        averages = {"sAMOTA": "sMOTA", "AMOTA": "MOTA", "AMOTP": "MOTP"}
        figures = {name: math.fsum(curve[part]) / _RECALL_POINTS for name, part in averages.items()}
        extra = {"MODP": self._frame_precision(last.matches), "best_threshold": best}
        return figures | last.figures | extra, curve, last

    def _frame_precision(self, matches: Pairs) -> float:
        counted = matches.where(~self.ignored[matches.first])
        frame = self.tracks.gt.frame[counted.first]
        sizes = np.bincount(frame)
        means = np.bincount(frame, counted.value)[sizes > 0] / sizes[sizes > 0]
        return float(means.sum() + self.frames - len(means)) / self.frames

    def outcomes(self, last: Pass) -> list[Columns]:
        """The outcomes of a pass, for each sequence."""
        tables, label_start, result_start, id_start = [], 0, 0, 0
        for part in self.parts:
            label_end = label_start + len(part.tracks.gt)
            result_end = result_start + len(part.tracks.dt)
            within = (label_start <= last.matches.first) & (last.matches.first < label_end)
            first, second, value = last.matches.where(within)
            matches = Pairs(first - label_start, second - result_start, value)
            replaced = np.maximum(last.replaced[first] - id_start, -1)
            fp = last.fp[result_start:result_end]
            tables.append(outcomes.outcomes(part.tracks, matches, replaced, ~part.ignored, fp))
            label_start, result_start = label_end, result_end
            id_start += len(part.tracks.dt.names)
        return tables


def _ratios(counts: dict[str, int], overlap: float, frames: int) -> dict[str, float]:
    tp, fp, fn, switches = (counts[name] for name in ("TP", "FP", "FN", "IDS"))
    labels = counts["GT_objects"] - counts["ignored_GT_objects"]
    penalties = {"MOTA": switches, "MODA": 0, "MOTAL": math.log10(max(switches, 1))}
    ratios = {
        name: 1 - (fn + fp + penalty) / labels if labels else -math.inf
        for name, penalty in penalties.items()
    }
    recall, precision = (tp / (tp + fn), tp / (tp + fp)) if tp else (0.0, 0.0)
    return ratios | {
        "MOTP": overlap / tp if tp else 0.0,
        "Recall": recall,
        "Precision": precision,
        "F1": 2 * precision * recall / (precision + recall) if tp else 0.0,
        "FAR": fp / frames,
    }


def _scaled_mota(figures: dict[str, float], recall: float) -> float:
    """sMOTA at a recall target."""
    labels = figures["GT_objects"] - figures["ignored_GT_objects"]
    if not labels:
        return -math.inf
    errors = figures["FN"] + figures["FP"] + figures["IDS"]
    return min(1.0, max(0.0, 1 - (errors - (1 - recall) * labels) / (recall * labels)))


def _recall_points(scores: Floats, total: int) -> list[tuple[float, float]]:
    """(score threshold, recall target) for each pass. The target grows by repeated addition."""
    points, target = [], 0.0
    for rank, score in enumerate(scores.tolist(), 1):
        if rank == len(scores) or not (rank + 1) / total - target < target - rank / total:
            points.append((score, target))
            target += 1 / _RECALL_POINTS
    return points[1:]


@dataclass(frozen=True, eq=False, repr=False)
class _Sequence(Part):
    """One sequence that waits for the others. `untracked` counts its results with the id -1."""

    name: str
    by_class: dict[str, ClassTracks]
    frames: int
    untracked: int


@dataclass(frozen=True, eq=False, repr=False)
class Ab3dmotLedger(Ledger):
    """The figures and curves of each class that has results. They cannot be resampled."""

    units: Array
    sequences: Sequence[_Sequence]
    figures: dict[str, dict[str, float]]
    swept: dict[str, Columns]
    table: Columns

    def metrics(self) -> Metrics:
        return {
            f"{escape(name)}/{field}": defined(value)
            for name, figures in self.figures.items()
            for field, value in figures.items()
        }

    def curves(self) -> dict[str, Columns]:
        return self.swept

    def objects(self) -> Columns:
        return self.table


class Ab3dmot(Rules[_Sequence, Ab3dmotLedger], frozen=True):
    """AB3DMOT's rules. With `drift_free`, each track's scores are averaged only once."""

    classes: tuple[str, ...]
    iou: float
    drift_free: bool

    unsupported: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("slices", "shards", "intervals"), _SHARED_STATE
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = EXCLUSION_WARNINGS
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("sAMOTA AMOTA AMOTP MOTA MOTP MODA MODP MOTAL Recall Precision F1 MT")
        | Metric("neither", "ratio").of("PT")
        | Metric("lower", "ratio").of("ML")
        | Metric("higher", "count").of("TP")
        | Metric("lower", "count").of("FP FN IDS FRAG")
        | Metric("lower", "number").of("FAR")
        | Metric("neither", "number").of("best_threshold")
        | Metric("neither", "count").of("ignored_* GT_* tracker_*"),
        switches=["IDS", "FRAG"],
    )

    @property
    def requirements(self) -> InputRequirements:
        return requirements("3d", self.classes)._replace(ranks_by_score=True, min_height=MIN_HEIGHT)

    def prepare(self, batch: Batch) -> Prepared[_Sequence]:
        # The reference gives every sequence one frame more than its seqmap says.
        frames = frame_count(batch, first=0, spare=1) + 1
        untracked = (batch.results["id"] == -1) & batch.results.is_class(self.classes)
        parts = prepare(batch, self.classes, self.iou)
        sequence = _Sequence(batch.name, parts, frames, int(np.count_nonzero(untracked)))
        paired, every = batch.paired(), parts.values()
        reasons = why_left_out(paired, self.classes)
        gt_scored = mask_of(len(paired.gt), *(part.tracks.gt.rows[~part.ignored] for part in every))
        dt_scored = mask_of(len(paired.results), *(part.tracks.dt.rows for part in every))
        row_status = RowStatus(gt_scored, reasons[0]), RowStatus(dt_scored, reasons[1])
        return Prepared(paired, lambda inside: sequence, lambda sequence: row_status)

    def combine(self, parts: Sequence[_Sequence]) -> Ab3dmotLedger:
        units, frames = [part.name for part in parts], sum(part.frames for part in parts)
        by_class = {name: [part.by_class[name] for part in parts] for name in self.classes}
        sweeps = {
            name: Sweep(sequences, frames, not self.drift_free)
            for name, sequences in by_class.items()
            if any(sequence.has_results for sequence in sequences)
        }
        evaluated = in_threads(Sweep.evaluate, list(sweeps.values()))
        figures, curves, tables = {}, {}, []
        for (name, sweep), (values, curve, last) in zip(sweeps.items(), evaluated, strict=True):
            figures[name], curves[escape(name)] = values, curve
            by_sequence = zip(units, sweep.outcomes(last), strict=True)
            tables += [(sequence, name, table) for sequence, table in by_sequence]
        return Ab3dmotLedger(np.array(units), parts, figures, curves, outcomes.table(tables))

    def signature(self, ledger: Ab3dmotLedger) -> dict[str, object]:
        protocol = "kitti-tracking/ab3dmot"
        return {"protocol": protocol, "iou": self.iou, "drift_free": self.drift_free}

    def report(self, ledger: Ab3dmotLedger, metrics: Metrics) -> Report:
        headline = [f"{escape(name)}/{field}" for name in ledger.figures for field in _SHOWN[:4]]
        notes = negative_id_notes(sum(sequence.untracked for sequence in ledger.sequences))
        parts = [part for sequence in ledger.sequences for part in sequence.by_class.values()]
        if not any(len(part.tracks.gt) for part in parts):
            notes.append(Note("no-labels", NO_LABELS))
        if absent := [name for name in self.classes if name not in ledger.figures]:
            message = f"No result for {', '.join(absent)}; left out, as AB3DMOT's evaluator does."
            notes.append(Note("class-left-out", message))
        details = {"left_out": [escape(name) for name in absent]}
        return Report(headline, self._sheets(ledger, metrics), notes, details)

    def _sheets(self, ledger: Ab3dmotLedger, metrics: Metrics) -> list[Sheet]:
        rows: list[list[Cell]] = []
        for name in ledger.figures:
            cells = [self.metric_specs.cell(f, metrics[f"{escape(name)}/{f}"]) for f in _SHOWN]
            labels = sum(int((~part.by_class[name].ignored).sum()) for part in ledger.sequences)
            rows.append([name, *cells, labels])
        means = "drift-free means" if self.drift_free else "as published"
        title = f"AB3DMOT protocol ({means}) at 3D IoU {self.iou:g}, ratios in per cent"
        caption = (
            "The three averages are over 40 recall points; the rest is at the best score threshold."
        )
        return [Sheet(title, ["class", *_SHOWN, "labels"], rows, caption)]

    @classmethod
    def plots_without_ledger(cls, curves: Mapping[str, Columns]) -> list[Plot]:
        lines = {name: (curve, "recall", "sMOTA") for name, curve in curves.items()}
        return [Plot("smota", "sMOTA by recall", "recall", "sMOTA", lines)]
