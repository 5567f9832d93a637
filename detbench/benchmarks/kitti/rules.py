"""The KITTI object protocol: its metrics, table, charts and notes. docs/kitti.md has the rules."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import ClassVar

import msgspec
import numpy as np

from detbench.analysis.plausibility import has_3d_box
from detbench.base.arrays import Array, IntTable
from detbench.base.errors import DetbenchError
from detbench.base.notes import Finding, Note, Unscorable
from detbench.benchmarks.kitti.config import GEOMETRIES, OFFICIAL_CLASSES, OFFICIAL_LEVELS, Dialect
from detbench.benchmarks.kitti.levels import Level
from detbench.benchmarks.kitti.matching import (
    MATCHINGS,
    NO_LEVELS,
    KittiClass,
    Samples,
    constant_alphas,
    counters_of,
    facing_alike,
    filtered_out_notes,
    geometry_of,
    match_classes,
    matchings_of,
    with_footprints,
)
from detbench.benchmarks.summaries import blank_in_slice
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, View
from detbench.core.detection.rules import DetectionRules, mean_over_classes
from detbench.core.ledger import Metrics, Plot, caveats_in
from detbench.core.metrics import SCORE, MetricSpecs, escape, split
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    Geometry,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.text import Cell, Footnote, Sheet
from detbench.data import overlaps
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs

_FOOTNOTES = {
    "few-labels": Footnote(
        "‡", "R40 and R11 cannot reach 100 on fewer than 41 labels, as here. AP_all can."
    ),
    "constant-alpha": Footnote("§", "Every alpha is the same, so this AOS means nothing."),
}
_NOT_IN_SIGNATURE = ("name", "headline", "ranges")
_NEEDED = {"box3d": "3D boxes", "box2d": "image boxes", "points": "a column `points`"}


class Kitti(DetectionRules, frozen=True, omit_defaults=True, tag="kitti", tag_field="protocol"):
    """The rules of KITTI object detection. The variants are each matching at each level."""

    classes: list[KittiClass]
    levels: dict[str, Level]
    metrics: list[str]
    regions: list[str]
    dialect: Dialect = Dialect()

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("AP_R11 AP_all") | SCORE._replace(on_few_labels="AP_all").of("AP_R40 AP_R[1-9]*"),
        aliases={"medium": "moderate"},
        default_keys=[f"*/{metric}/moderate/AP_R40" for metric in ("3d", "bev", "bbox", "aos")],
        main="AP_all",
        between=["geometry", "level"],
        headings={"easy": "Easy", "moderate": "Mod.", "hard": "Hard"}
        | {"bbox": "2D", "bev": "BEV", "3d": "3D", "aos": "AOS"}
        | {f"AP_R{points}": f"AP{points}" for points in (11, 40, 41, 50)},
        footnotes=_FOOTNOTES,
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "level filter"): ExclusionWarning(
            0.5, "They are too small, hidden or cut off for any level; --no-levels counts them."
        ),
        ("gt", "class not scored"): ExclusionWarning(
            0.5, "Name their classes in --classes to score them."
        ),
        ("results", "level filter"): ExclusionWarning(
            0.6, "Their image boxes are too low for any level; --no-levels counts them."
        ),
    }

    @property
    def class_names(self) -> list[str]:
        return [rule.name for rule in self.classes]

    @property
    def level_keys(self) -> list[str]:
        return [name if name == "all" else escape(name) for name in self.levels]

    @property
    def variants(self) -> list[str]:
        matchings = matchings_of(self.classes)
        return [f"{matching}/{level}" for matching in matchings for level in self.level_keys]

    def _variant(self, metric: str, level: int) -> int:
        place = matchings_of(self.classes).index(metric.replace("aos", "bbox"))
        return place * len(self.levels) + level

    @property
    def _all_metrics(self) -> list[str]:
        """The matchings and AOS, in the order of the table."""
        matchings = matchings_of(self.classes)
        return [*matchings[:3], "aos", *matchings[3:]]

    @property
    def _ap_kinds(self) -> list[str]:
        return [f"AP_{name}" for name in (*self.dialect.averages, "all")]

    @property
    def _headline_matchings(self) -> list[str]:
        listed = matchings_of(self.classes)[len(MATCHINGS) :]
        by_geometry = [m for name in GEOMETRIES[::-1] for m in listed if geometry_of(m) == name]
        return list(self.dialect.headline) or [*GEOMETRIES[::-1], *by_geometry]

    @property
    def usual_level(self) -> int:
        return list(self.levels).index("moderate") if "moderate" in self.levels else 0

    @property
    def _has_means(self) -> bool:
        if self.dialect.mean:
            return self.dialect.mean != "none"
        return len(self.classes) > 1 and not OFFICIAL_CLASSES.keys() >= set(self.class_names)

    @property
    def _is_official(self) -> bool:
        official = {name: (c.thresholds(), c.neighbours) for name, c in OFFICIAL_CLASSES.items()}
        same = all(official.get(rule.name) == (rule.iou, rule.neighbours) for rule in self.classes)
        same &= self.dialect == Dialect() and not any(c.merges or c.levels for c in self.classes)
        return same and self.levels == OFFICIAL_LEVELS and self.regions == ["DontCare"]

    @property
    def requirements(self) -> InputRequirements:
        heights = [level.min_height for level in self.levels.values()]
        lowest = None if None in heights else min(height or 0 for height in heights)
        needs: dict[Geometry, bool] = {
            "bbox": lowest is not None or not {"bbox", "aos"}.isdisjoint(self.metrics),
            "3d": not {"bev", "3d"}.isdisjoint(self.metrics),
        }
        levels, cure = self.levels.values(), "--no-levels counts every label."
        columns = {
            "truncation": any(level.max_truncation is not None for level in levels)
            and f"The levels take it for a share, so a label above 1 counts at none; {cure}",
            "occlusion": any(level.max_occlusion is not None for level in levels)
            and f"A label above 2 counts at no official level; {cure}",
            "alpha": "aos" in self.metrics and "AOS takes it for an angle in radians.",
        }
        return InputRequirements(
            tuple(geometry for geometry, is_needed in needs.items() if is_needed),
            self.class_names,
            min_height=lowest,
            regions=self.regions,
            cures_for_3d=(NO_LEVELS,),
            official_classes=list(OFFICIAL_CLASSES),
            columns={name: effect for name, effect in columns.items() if effect},
            ranges={str(name): ends for name, ends in self.dialect.ranges.items()},
        )

    def pair(self, batch: Batch) -> Paired:
        for side, boxes in (("labels", batch.gt), ("results", batch.results)):
            if len(boxes) and "box2d" not in boxes and self.requirements.min_height is not None:
                message = f"The levels go by the height of image boxes, and the {side} have none."
                code = "no-levels" if side == "labels" else "no-2d-boxes"
                raise Unscorable(Finding(code, message, (NO_LEVELS,)))
        levels = [*self.levels.values(), *(v for c in self.classes for v in c.levels.values())]
        for name in sorted(_NEEDED.keys() & {name for level in levels for name in level.columns}):
            if len(batch.gt) and (name not in batch.gt or _is_void(batch.gt, name)):
                raise DetbenchError(f"the levels need {_NEEDED[name]}, and the labels have none")
        return batch.paired()

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        if geometry == "bbox":
            return overlaps.ious(paired.results, paired.gt, geometry)
        dt, gt = (with_footprints(s, self.dialect.footprint) for s in (paired.results, paired.gt))
        return facing_alike(overlaps.ious(dt, gt, geometry), paired, self.dialect.max_heading_error)

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        region, rules = paired.gt.is_class(self.regions), (self.classes, self.levels, self.dialect)
        entries, labels = match_classes(*rules, region, paired, inside)
        counters = counters_of(paired.gt, paired.results, self.class_names, region)
        return DetectionLedger(self, paired.frames, entries, labels, counters)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        outside_too = self.dialect.outside_results == "ignored"
        small = np.all(
            [level.ignores(paired.results, outside_too) for level in self.levels.values()], 0
        )
        dt: Reasons = {"level filter": small, "on an ignored label or region": True}
        return {"flagged 0": paired.gt["flag"] == 0, "level filter": True}, dt

    def _labels_lack(self, ledger: DetectionLedger) -> list[str]:
        """The metrics that this ground truth cannot judge."""
        counters, lacking = ledger.counters, []
        if not counters["labels/3d"]:
            lacking += ["bev", "3d"]
        if not counters["labels/alpha"]:
            lacking.append("aos")
        no_heights = all(level.min_height is None for level in self.levels.values())
        if not counters["labels/bbox"] and no_heights:
            lacking += ["bbox", "aos"]
        return list(dict.fromkeys(lacking)) if counters["labels"] else []

    def _reported(self, ledger: DetectionLedger, index: int) -> list[str]:
        """The metrics of one class that its results and the labels allow."""
        counters, lacking = ledger.counters, self._labels_lack(ledger)
        if counters["results/no_alpha"] or counters["results/blank"] == counters["results"]:
            lacking.append("aos")
        allowed = []
        for metric in self._all_metrics:
            kind, matching = geometry_of(metric), metric.replace("aos", "bbox")
            usable = counters[f"usable/{index}/{geometry_of(matching)}"]
            wanted = kind in self.metrics and matching in self.classes[index].iou
            if usable and wanted and kind not in lacking:
                allowed.append(metric)
        return allowed

    def _left_out(self, ledger: DetectionLedger) -> list[str]:
        """The classes that have labels and no metric."""
        return [
            name
            for index, name in enumerate(self.class_names)
            if not self._reported(ledger, index) and ledger.class_sizes()[1, index]
        ]

    def absent_keys(self, ledger: DetectionLedger) -> list[str]:
        judged = set(self.metrics) - set(self._labels_lack(ledger))
        return [
            f"{escape(rule.name)}/{metric}/{level}/{kind}"
            for index, rule in enumerate(self.classes)
            if ledger.class_sizes()[1, index]
            for metric in sorted(set(self._all_metrics) - set(self._reported(ledger, index)))
            if geometry_of(metric) in judged and metric.replace("aos", "bbox") in rule.iou
            for level in self.level_keys
            for kind in self._ap_kinds
        ]

    def cells(self, ledger: DetectionLedger) -> dict[str, tuple[int, int]]:
        return {
            f"{escape(name)}/{metric}/{level}": (index, self._variant(metric, place))
            for index, name in enumerate(self.class_names)
            for metric in self._reported(ledger, index)
            for place, level in enumerate(self.level_keys)
        }

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        has_aos = any("aos" in self._reported(ledger, index) for index in range(len(self.classes)))
        sampling = self.dialect.recall_steps, self.dialect.repeat_scores
        return [Samples(len(self.levels) * has_aos, *sampling)]

    def _samples(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        """The values of each curve, as [resample, slots + area + labels]."""
        curves = ledger.curves_for(self.curve_specs(ledger)[0], weights)
        orientation = len(self.variants)
        return {
            name: curves[index][:, variant + orientation * (name.split("/")[1] == "aos")]
            for name, (index, variant) in self.cells(ledger).items()
        }

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        metrics, kinds = {}, self._ap_kinds
        slots = [list(self.dialect.slots(average)) for average in self.dialect.averages]
        for name, curve in self._samples(ledger, weights).items():
            # In the devkit's order of adding.
            aps = [curve[:, own].cumsum(axis=1)[:, -1] / len(own) for own in slots]
            for kind, ap in zip(kinds, [*aps, curve[:, -2]], strict=True):
                metrics[f"{name}/{kind}"] = blank_in_slice(ap, curve[:, -1], ledger.is_slice)
        if self._has_means:
            metrics |= self._means(ledger, weights, metrics)
        return metrics

    def _means(
        self, ledger: DetectionLedger, weights: IntTable, metrics: dict[str, Array]
    ) -> dict[str, Array]:
        """The means over the classes. One without results is 0, or silence would pay."""
        parts: dict[str, list[Array]] = {}
        takes_all = self.dialect.mean == "all" and not ledger.is_slice
        endings = {key.partition("/")[2] for key in metrics}
        for index, rule in enumerate(self.classes):
            for place, level in enumerate(self.level_keys):
                is_labelled = ledger.weighted_labels(index, place, weights) > 0
                blank = np.where(is_labelled | takes_all, 0, np.nan)
                for metric, kind in product(self._all_metrics, self._ap_kinds):
                    ending = f"{metric}/{level}/{kind}"
                    if ending in endings and metric.replace("aos", "bbox") in rule.iou:
                        ap = metrics.get(f"{escape(rule.name)}/{ending}", 0)
                        parts.setdefault(f"all/{ending}", []).append(ap + blank)
        return {key: mean_over_classes(np.array(values)) for key, values in parts.items()}

    def views(self, ledger: DetectionLedger) -> list[View]:
        reported = {variant for _, variant in self.cells(ledger).values()}
        others = [level for level in range(len(self.levels)) if level != self.usual_level]
        levels, ignores_outside = [*self.levels.values()], self.dialect.outside_results == "ignored"
        usual, matchings = ("3d", "bev", "bbox", "3d_loose"), matchings_of(self.classes)
        views = [
            View(
                self._variant(matching, level),
                f"{matching}/{self.level_keys[level]}",
                geometry_of(matching),
                [rule.iou.get(matching, 1.0) for rule in self.classes],
                f"{matching}/{self.level_keys[level]}",
                min_height=levels[level].min_height or 0,
                ignores_outside=ignores_outside and bool(levels[level].bounds),
            )
            for level in (self.usual_level, *others)
            for matching in dict.fromkeys([*self._headline_matchings, *usual, *matchings])
        ]
        return [view for view in views if view.variant in reported]

    def plotted_column(self, curve: str) -> str:
        return "orientation" if curve.split("/")[1] == "aos" else "precision"

    def plots(self, ledger: DetectionLedger) -> Iterator[Plot]:
        """A chart for each class and metric, with a line for each level."""
        drawn, usual = {*self.metrics, *self._headline_matchings}, self.level_keys[self.usual_level]
        for index, name in enumerate(self.class_names):
            for metric in (kind for kind in self._reported(ledger, index) if kind in drawn):
                y = "orientation" if metric == "aos" else "precision"
                lines = {
                    level: (ledger.points(index, self._variant(metric, place)), "recall", y)
                    for place, level in enumerate(self.level_keys)
                    if ledger.label_count(index, self._variant(metric, place))
                }
                file = f"aos {name}" if metric == "aos" else f"pr {name} {metric}"
                y_label = y.replace("orientation", "orientation similarity")
                is_void = metric == "aos" and constant_alphas(ledger.counters)
                caption = _FOOTNOTES["constant-alpha"].text if is_void else ""
                yield Plot(file, f"{name} {metric}", "recall", y_label, lines, usual, caption)

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        # The fields with the tag "protocol". Saved runs have the empty "label_layout" too.
        fields = msgspec.json.decode(msgspec.json.encode(self))
        dialect = {k: v for k, v in fields.pop("dialect", {}).items() if k not in _NOT_IN_SIGNATURE}
        levels = {
            name: self.levels[name].usual | limits for name, limits in fields["levels"].items()
        }
        return {**fields, "levels": levels, **dialect, "label_layout": {}}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        ending = f"{self.level_keys[self.usual_level]}/{self._ap_kinds[0]}"
        names = ["all"] if self.dialect.mean in ("all", "labelled") else []
        names += map(escape, self.class_names)
        keys = (
            f"{name}/{metric}/{ending}" for metric in self._headline_matchings for name in names
        )
        headline = [key for key in keys if key in metrics]
        curves = self._samples(ledger, np.ones((1, len(ledger.units)), np.int64))
        details = {
            "samples": {name: curve[0, :-2].tolist() for name, curve in curves.items()},
            "left_out": [escape(name) for name in self._left_out(ledger)],
        }
        return Report(headline, [self._sheet(ledger, metrics)], self._notes(ledger), details)

    def _sheet(self, ledger: DetectionLedger, metrics: Metrics) -> Sheet:
        def figures(prefix: str) -> list[Cell]:
            keys = [
                f"{prefix}/{level}/{kind}" for kind in self._ap_kinds for level in self.level_keys
            ]
            return [self.metric_specs.cell(k, metrics[k], caveats) for k in keys if k in metrics]

        caveats, official = caveats_in({"": ledger}), self._is_official
        names = [f"{name}*" if official and name == "moderate" else name for name in self.levels]
        first, *others = averages = self.dialect.averages
        header = ["class", "metric", "IoU >", *(f"{first} {name}" for name in names)]
        header += [f"{kind} {name}" for kind in (*others, "area") for name in self.levels]
        rows: list[list[Cell]] = []
        for index, rule in enumerate(self.classes):
            counts = [ledger.label_count(index, level) for level in range(len(self.levels))]
            rows.append([rule.name, "labels", "", *counts, *[""] * (len(averages) * len(counts))])
            for metric in self._reported(ledger, index):
                threshold = f"{rule.iou[metric.replace('aos', 'bbox')]:g}"
                values = figures(f"{escape(rule.name)}/{metric}")
                rows.append([rule.name, metric, threshold, *values])
        for metric in self._all_metrics:
            if values := figures(f"all/{metric}"):
                rows.append(["mean", metric, "", *values])
        points = " and ".join(name[1:] for name in averages)
        caption = (
            f"{' and '.join(averages)}: AP over {points} recall points. area: AP_all, the whole "
            "curve."
        )
        caption += " aos: AP weighted by orientation." if "aos" in self.metrics else ""
        if official:
            caption = f"* The leaderboard ranks by R40 moderate, not by the loose rows.\n{caption}"
        kind = "official rules" if official else f"{self.dialect.name or 'custom'} rules"
        title = f"KITTI object AP in per cent, {kind}, frames: {len(ledger.units):,}"
        return Sheet(title, header, rows, caption)

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        counters, notes = ledger.counters, []
        if not counters["labels"]:
            notes.append(Note("no-labels", "The ground truth holds no objects."))
        if lacking := [name for name in self._labels_lack(ledger) if name in self.metrics]:
            message = f"The labels hold nothing to judge {', '.join(lacking)} by; left out."
            notes.append(Note("metric-left-out", message))
        if silent := self._left_out(ledger):
            message = f"No usable result for {', '.join(silent)}; left out, as the devkit does."
            if self._has_means:
                message += " Such a class counts as 0 in the mean."
            notes.append(Note("class-left-out", message))
        if "aos" in self.metrics and 0 < counters["results/no_alpha"] < counters["results"]:
            message = "Some results have alpha -10, which turns AOS off for the whole run."
            notes.append(Note("aos-left-out", message))
        filtered_out = filtered_out_notes(ledger, self.levels == OFFICIAL_LEVELS)
        return [*notes, *filtered_out, *self.caveats(ledger)]

    def caveats(self, ledger: DetectionLedger) -> dict[Note, list[str]]:
        cells, caveats = self.cells(ledger), {}
        labels = {name: ledger.label_count(*cell) for name, cell in cells.items()}

        def keys(names: list[str], kinds: Sequence[str]) -> list[str]:
            # A mean takes in every class that has labels.
            means = [f"all/{n.partition('/')[2]}" for n in names if self._has_means and labels[n]]
            return [f"{name}/{kind}" for name in dict.fromkeys(names + means) for kind in kinds]

        # Each found label fills at most one of the slots, and R40 skips the first.
        # In a slice, a figure without labels is undefined.
        least, slots = 1 if ledger.is_slice else 0, self.dialect.recall_steps + 1
        capped = [name for name in cells if least <= labels[name] < slots]
        if capped and not self.dialect.repeat_scores:
            average, caps = self.dialect.averages[0], []
            own = self.dialect.slots(average)
            for name, size in {" ".join(split(n)[0][::2]): labels[n] for n in capped}.items():
                most = 100 * sum(slot < size for slot in own) / len(own)
                caps.append(f"{name} has {size}, so at most {most:.3g}")
            message = (
                f"{average} needs {slots} labels to reach 100: {'; '.join(caps)}. AP_all has no "
                "such cap."
            )
            caveats[Note("few-labels", message)] = keys(capped, self._ap_kinds[:-1])
        oriented = [name for name in cells if name.split("/")[1] == "aos"]
        if oriented and (alphas := constant_alphas(ledger.counters)):
            sides = " and ".join(f"{alpha} in all the {side}" for side, alpha in alphas.items())
            message = (
                f"Alpha is {sides}, so AOS says nothing about orientation. Write rotation_y - "
                "atan2(x, z) as alpha, or -10 to leave AOS out."
            )
            caveats[Note("constant-alpha", message)] = keys(oriented, self._ap_kinds)
        return caveats


def _is_void(gt: Boxes, column: str) -> bool:
    return column == "box3d" and not has_3d_box(gt).any()
