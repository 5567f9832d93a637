"""The nuScenes tracking protocol: CLEAR figures by centre distance, averaged over recall."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Columns, Floats, Ints, IntTable, add_counts, divide
from detbench.base.errors import first_few, pluralise
from detbench.base.notes import Note
from detbench.base.parallel import in_threads
from detbench.benchmarks.nuscenes import config
from detbench.benchmarks.nuscenes.config import RACK, TRACKED, ClassRule, Config, changed_settings
from detbench.benchmarks.nuscenes.tracks import (
    SIMILAR,
    ThresholdSweep,
    frame_times,
    with_gaps_filled,
    with_mean_scores,
)
from detbench.benchmarks.summaries import absent_classes, class_metrics
from detbench.core.detection.rules import mean_over_classes
from detbench.core.ledger import Metrics, Plot
from detbench.core.metrics import SCORE, Metric, MetricSpecs, escape
from detbench.core.rules import ExclusionWarnings, InputRequirements, Prepared, Report, RowStatus
from detbench.core.text import Cell, Sheet
from detbench.core.tracking import hota, identity, outcomes
from detbench.core.tracking.rules import NO_LABELS
from detbench.core.tracking.sequence import Tracks, repeated_ids
from detbench.core.tracking.sweep import PreparedSequence, SweepLedger, SweepRules
from detbench.data import overlaps
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.drives import EGO
from detbench.kernels.nuscenes_tracking import COUNTS

_SUMMED = ("MT", "ML", "TP", "FP", "FN", "IDS", "FRAG")
# What the devkit takes a sample to last, whatever the timestamps say.
_SECONDS = 0.5
_SHOWN = "AMOTA AMOTP RECALL MOTAR MOTA MOTP MT ML FAF TP FP FN IDS FRAG TID LGD"
_UNOFFICIAL = ("HOTA", "DetA", "AssA", "IDF1")
# A scene's tracks, by class.
_Scene = PreparedSequence[list[ThresholdSweep]]


def score_thresholds(scores: Floats, labels: int, targets: Floats) -> Floats:
    """The score at each target recall, or NaN if it is not reached, and then the lowest score."""
    if not len(scores):
        return np.append(np.full(len(targets), np.nan), -np.inf)
    falling, recall = np.sort(scores)[::-1], np.arange(1, len(scores) + 1) / labels
    return np.append(np.interp(targets, recall, falling, right=np.nan), falling[-1])


def by_threshold(counts: Columns) -> dict[str, Array]:
    """The CLEAR figures at every threshold."""
    labels, tp = counts["labels"][..., None], counts["TP"]
    wrong, share = counts["FN"] + counts["IDS"] + counts["FP"], divide(tp, labels)
    return {
        "RECALL": divide(tp + counts["IDS"], labels),
        "MOTAR": np.maximum(0, 1 - divide(wrong - (1 - share) * labels, share * labels)),
        "GT": labels + 0 * tp,
        "MOTA": np.maximum(0, 1 - divide(wrong, labels)),
        "MOTP": divide(counts["distance"], tp + counts["IDS"]),
        "FAF": divide(counts["FP"], counts["frames"]) * 100,
        **{name: counts[name] for name in _SUMMED},
        "TID": divide(_SECONDS * counts["first"], counts["found"]),
        "LGD": divide(_SECONDS * counts["longest"], counts["found"]),
    }


def reported(mota: Array, thresholds: Array) -> Ints:
    """The threshold of the best MOTA, on a tie the lowest; the last if no target is reached."""
    usable = ~np.isnan(thresholds)
    usable[:, -1] = ~usable[:, :-1].any(axis=1)
    ranked = np.where(usable[:, None], np.nan_to_num(mota), -1)
    best: Ints = thresholds.shape[1] - 1 - ranked[..., ::-1].argmax(axis=-1)
    return best


def over_targets(
    values: Array, worst: float, recall: Array, usual: Array, thresholds: Array, targets: Floats
) -> Array:
    """The mean over the target recalls.

    `recall` is that of the first pass at each threshold, and `usual` the same without resampling.
    In a resample a threshold stands for another recall, so the targets are interpolated.
    """
    values, levels = np.where(np.isnan(values), worst, values), recall.copy()
    levels[..., :-1] = targets + (recall - usual)[..., :-1]
    means = np.empty(values.shape[:2])
    for index, row in np.ndindex(*means.shape):
        known = ~np.isnan(thresholds[index])
        rising = np.maximum.accumulate(levels[index, row, known])
        at_targets = np.interp(targets, rising, values[index, row, known])
        means[index, row] = np.where(targets <= recall[index, row, -1], at_targets, worst).mean()
    return means


def when_unreached(counts: Columns, distance: float) -> dict[str, Array | float]:
    """The devkit's figures for a class that has labels but reaches no target."""
    return {
        **dict.fromkeys(("RECALL", "MOTAR", "MOTA", "MT", "TP"), 0.0),
        **dict.fromkeys(("FP", "IDS", "FRAG"), np.nan),
        **dict.fromkeys(("GT", "FN"), counts["labels"]),
        "MOTP": distance,
        "FAF": 500.0,
        "TID": 20.0,
        "LGD": 20.0,
        "ML": counts["objects"],
    }


def over_classes(field: str, values: Array) -> Array:
    """The overall figure: a sum for counts, and otherwise a mean."""
    if field not in _SUMMED:
        return mean_over_classes(values)
    return np.where(np.isnan(values).all(axis=0), np.nan, np.nansum(values, axis=0))


class Tracking(SweepRules[list[ThresholdSweep]], frozen=True):
    """The devkit's tracking rules, as of `devkit` "1.1" or "1.2", at so many `thresholds`."""

    classes: dict[str, ClassRule]
    distance: float
    min_recall: float
    thresholds: int
    devkit: str
    split: str

    exclusion_warnings: ClassVar[ExclusionWarnings] = config.EXCLUSION_WARNINGS
    slice_edges: ClassVar[Mapping[str, str]] = config.SLICE_EDGES
    interval_caveat: ClassVar[str] = (
        "A resample's figures are interpolated between the score thresholds of the whole set."
    )
    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("AMOTA RECALL MOTAR MOTA HOTA DetA AssA IDF1")
        | Metric("lower", "metres").of("AMOTP MOTP")
        | Metric("higher", "count").of("MT TP")
        | Metric("lower", "count").of("ML FP FN IDS FRAG")
        | Metric("neither", "count").of("GT")
        | Metric("lower", "number").of("FAF TID LGD"),
        default_keys=["all/*"],
        between=["standing"],
        switches=["IDS", "FRAG"],
    )

    @classmethod
    def of(cls, config: Config, devkit: str = "1.2", split: str = "") -> Tracking:
        classes = {
            name: ClassRule(rule.range) for name, rule in (config.classes or TRACKED).items()
        }
        return cls(classes, config.distance, config.min_recall, config.thresholds, devkit, split)

    @property
    def class_names(self) -> list[str]:
        return list(self.classes)

    @property
    def requirements(self) -> InputRequirements:
        return config.requirements(self.classes, TRACKED)

    @property
    def targets(self) -> Floats:
        return np.linspace(self.min_recall, 1, self.thresholds).round(12)

    def prepare(self, batch: Batch) -> Prepared[_Scene]:
        given = batch.paired()
        gt_side, dt_side = config.filtered(given, self.classes)
        is_pose, times = given.gt.is_class([EGO]), frame_times(given.gt)
        gt = given.gt.take((gt_side.class_index >= 0) | is_pose)
        dt = with_mean_scores(given.results.take(dt_side.class_index >= 0))
        counters = dt_side.counters | {"repeated": len(repeated_ids(dt, np.arange(len(dt))))}
        gt = with_gaps_filled(gt, ~gt.is_class([EGO]), times)
        dt = with_gaps_filled(dt, np.ones(len(dt), bool), times)
        paired = Paired(gt, dt)
        gt_class, dt_class = gt.class_index(self.class_names), dt.class_index(self.class_names)
        near = overlaps.centre_distances(gt, dt, 2 * self.distance, (gt_class, dt_class))
        whole = Tracks.of(paired, near)
        by_class = [whole.keep(gt_class == i, dt_class == i) for i in range(len(self.classes))]

        def match(inside: Inside | None) -> _Scene:
            labels_in, results_in = inside or paired.everything()
            settings, units = (self.distance, self.devkit != "1.1"), np.array([batch.name])
            sweeps = [
                ThresholdSweep(t, *settings, labels_in[t.gt.rows], results_in[t.dt.rows])
                for t in by_class
            ]
            return PreparedSequence(units, sweeps, counters, bool(inside), not inside)

        def row_status(ledger: _Scene) -> tuple[RowStatus, RowStatus]:
            marks = {"ego pose": is_pose, "ignored region": given.gt.is_class([RACK])}
            others = [
                {"class not scored": ~s.is_class(self.classes)} for s in (given.gt, given.results)
            ]
            return (
                RowStatus(gt_side.class_index >= 0, {**marks, **others[0], **gt_side.reasons}),
                RowStatus(dt_side.class_index >= 0, {**others[1], **dt_side.reasons}),
            )

        return Prepared(paired, match, row_status)

    def count_shapes(self) -> dict[str, tuple[int, ...]]:
        by_alpha = ("HOTA_TP", "AssA_sum", "AssRe_sum", "AssPr_sum", "LocA_sum")
        return {
            **dict.fromkeys(("labels", "results", "objects", "GT_Dets", "Dets", "IDTP"), ()),
            **dict.fromkeys((*COUNTS, "distance", "first_matches"), (self.thresholds + 1,)),
            **dict.fromkeys(by_alpha, (len(hota.ALPHAS),)),
        }

    def _sweep_class(self, scenes: list[ThresholdSweep]) -> tuple[Floats, list[Columns]]:
        scores = [scene.match_scores() for scene in scenes]
        labels = sum(int(scene.counted.sum()) for scene in scenes)
        thresholds = score_thresholds(np.concatenate(scores), labels, self.targets)
        return thresholds, [
            scene.counts(thresholds)
            | {"first_matches": (matched[:, None] >= thresholds).sum(axis=0)}
            for scene, matched in zip(scenes, scores, strict=True)
        ]

    def combine(self, parts: Sequence[_Scene]) -> SweepLedger:
        def stacked(rows: Sequence[list[Columns]]) -> Columns:
            return {key: np.array([[s[key] for s in row] for row in rows]) for key in rows[0][0]}

        by_class = [list(scenes) for scenes in zip(*(part.tracks for part in parts), strict=True)]
        swept, counts = zip(*in_threads(self._sweep_class, by_class), strict=True)
        units, thresholds = np.concatenate([part.units for part in parts]), np.array(swept)
        counters = add_counts(part.counters for part in parts)
        ledger = SweepLedger(self, units, stacked(counts), thresholds, counters, parts[0].is_slice)
        chosen = self._reported_scores(ledger)
        unofficial = [
            [scene.unofficial_counts(threshold) for scene in scenes]
            for scenes, threshold in zip(by_class, chosen, strict=True)
        ]
        ledger = replace(ledger, counts=ledger.counts | stacked(unofficial))
        if not parts[0].wants_objects:
            return ledger
        tables = [
            (scene, name, sweep.outcomes(threshold))
            for scene, part in zip(units.tolist(), parts, strict=True)
            for name, sweep, threshold in zip(self.classes, part.tracks, chosen, strict=True)
        ]
        return replace(ledger, table=outcomes.table(tables))

    def _reported_scores(self, ledger: SweepLedger) -> Floats:
        return np.asarray(ledger.thresholds[np.arange(len(self.classes)), self._reported(ledger)])

    def _reported(self, ledger: SweepLedger) -> Array:
        mota = by_threshold(ledger.pooled())["MOTA"]
        return reported(mota, ledger.thresholds)[:, 0]

    def tracks(self, batch: Batch, ledger: SweepLedger) -> dict[str, tuple[Tracks, float]]:
        scene = self.prepare(batch).match(None)
        kept = map(ThresholdSweep.at, scene.tracks, self._reported_scores(ledger))
        return {name: (tracks, SIMILAR) for name, tracks in zip(self.classes, kept, strict=True)}

    def summarise(self, ledger: SweepLedger, weights: IntTable) -> dict[str, Array]:
        counts = ledger.pooled(weights)
        swept = by_threshold(counts)
        recalls = [
            divide(c["first_matches"], c["labels"][..., None], 0) for c in (counts, ledger.pooled())
        ]
        curve = recalls[0], recalls[1], ledger.thresholds, self.targets
        fields = {
            "AMOTA": over_targets(swept["MOTAR"], 0, *curve),
            "AMOTP": over_targets(swept["MOTP"], self.distance, *curve),
        }
        best = reported(swept["MOTA"], ledger.thresholds)
        worst = when_unreached(counts, self.distance)
        for field, values in swept.items():
            at_best = np.take_along_axis(values, best[..., None], axis=-1)[..., 0]
            fields[field] = np.where(best == self.thresholds, worst[field], at_best)
        ours = hota.figures(counts) | identity.figures(counts)
        fields |= {f"unofficial/{field}": ours[field] for field in _UNOFFICIAL}
        fields = {field: np.where(counts["labels"], v, np.nan) for field, v in fields.items()}
        overall = {field: over_classes(field, values) for field, values in fields.items()}
        return class_metrics(overall, self.classes, fields)

    def by_sequence(self, ledger: SweepLedger) -> dict[str, Array]:
        classes, best = np.arange(len(self.classes)), self._reported(ledger)
        errors = {name: ledger.counts[name][classes, :, best] for name in ("IDS", "FP", "FN")}
        return {"MOTA": 1 - divide(sum(errors.values()), ledger.counts["labels"]), **errors}

    def curves(self, ledger: SweepLedger) -> dict[str, Columns]:
        """Each class's figures at the target recalls that it reaches."""
        swept, curves = by_threshold(ledger.pooled()), {}
        for index, name in enumerate(self.classes):
            reached = np.flatnonzero(~np.isnan(ledger.thresholds[index, :-1]))
            curve = {"target": self.targets[reached], "score": ledger.thresholds[index, reached]}
            curves[escape(name)] = curve | {f: v[index, 0, reached] for f, v in swept.items()}
        return curves

    def plots(self, ledger: SweepLedger) -> Iterator[Plot]:
        curves = zip(self.classes, self.curves(ledger).values(), strict=True)
        lines = {name: (curve, "target", "MOTAR") for name, curve in curves if len(curve["target"])}
        yield Plot("motar", "MOTAR by recall", "target recall", "MOTAR", lines)

    def signature(self, ledger: SweepLedger) -> dict[str, object]:
        changed = changed_settings(self, Tracking.of(Config()))
        return {"protocol": "nuscenes-tracking", "devkit": self.devkit, **changed}

    def report(self, ledger: SweepLedger, metrics: Metrics) -> Report:
        headline = [f"all/{field}" for field in ("AMOTA", "AMOTP", "MOTA", "RECALL", "IDS")]
        return Report(headline, self._sheets(ledger, metrics), self._notes(ledger))

    def _sheets(self, ledger: SweepLedger, metrics: Metrics) -> list[Sheet]:
        def rows(fields: list[str]) -> list[list[Cell]]:
            prefixes = [*((name, escape(name)) for name in self.classes), ("overall", "all")]
            return [
                [name, *(self.metric_specs.cell(f, metrics[f"{prefix}/{f}"]) for f in fields)]
                for name, prefix in prefixes
            ]

        official, labels = rows(_SHOWN.split()), [c.labels for c in ledger.by_class().values()]
        for row, size in zip(official, [*labels, sum(labels)], strict=True):
            row.append(size)
        scenes = pluralise(len(ledger.units), "scene")
        extent = f"split {self.split}, {scenes}" if self.split else scenes
        caption = (
            "AMOTP and MOTP are in metres, TID and LGD in seconds. AMOTA and AMOTP average over "
            "recall;\nthe rest is at each class's best score threshold."
        )
        ours = (
            "detbench's own figures, not the benchmark's. They are at the same thresholds, with a "
            f"similarity\nthat falls from 1 to 0 over {2 * self.distance:g} m between the centres."
        )
        title = f"nuScenes tracking as in devkit {self.devkit}: {extent}, ratios in per cent"
        unofficial = rows([f"unofficial/{field}" for field in _UNOFFICIAL])
        return [
            Sheet(title, ["class", *_SHOWN.split(), "labels"], official, caption),
            Sheet("Unofficial, by centre distance", ["class", *_UNOFFICIAL], unofficial, ours),
        ]

    def _notes(self, ledger: SweepLedger) -> list[Note]:
        notes, classes = config.frame_notes(ledger.counters), self.classes
        if not ledger.support(""):
            return [*notes, Note("no-labels", NO_LABELS)]
        if absent := absent_classes(ledger):
            message = (
                f"No label of {first_few(absent, 10)} counts, so the overall figures leave that "
                "out."
            )
            notes.append(Note("absent-classes", message))
        none = np.isnan(ledger.thresholds[:, 0])
        if low := [n for n, lacks in zip(classes, none, strict=True) if lacks and n not in absent]:
            message = (
                f"Recall stays below {self.min_recall:g} for {first_few(low, 10)}. As in the "
                "devkit, such a class gets fixed worst values."
            )
            notes.append(Note("recall-unreached", message))
        if repeats := ledger.counters["repeated"]:
            message = (
                f"{pluralise(repeats, 'result')} with an id that their sample already has. They "
                "are scored by the devkit's rules, but the devkit and the server may stop at them."
            )
            notes.append(Note("repeated-ids", message))
        return notes
