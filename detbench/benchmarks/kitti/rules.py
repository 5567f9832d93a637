"""The KITTI object protocol: its metrics, table, charts and notes. docs/kitti.md has the rules."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import ClassVar

import msgspec
import numpy as np

from detbench.base.arrays import Array, IntTable
from detbench.base.notes import Finding, Note, Unscorable
from detbench.benchmarks.kitti.config import GEOMETRIES, OFFICIAL_CLASSES, OFFICIAL_LEVELS, Level
from detbench.benchmarks.kitti.matching import (
    MATCHINGS,
    NO_LEVELS,
    KittiClass,
    Samples,
    constant_alphas,
    counters_of,
    filtered_out_notes,
    match_classes,
)
from detbench.benchmarks.summaries import blank_in_slice
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, View
from detbench.core.detection.rules import DetectionRules, mean_over_classes
from detbench.core.ledger import Metrics, Plot, caveats_in
from detbench.core.metrics import SCORE, MetricSpecs, escape, split
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.text import Cell, Footnote, Sheet
from detbench.data import overlaps
from detbench.data.batch import Batch, Inside, Paired
from detbench.data.overlaps import Pairs
from detbench.kernels.curves import KITTI_SLOTS

_FOOTNOTES = {
    "few-labels": Footnote(
        "‡", "R40 and R11 cannot reach 100 on fewer than 41 labels, as here. AP_all can."
    ),
    "constant-alpha": Footnote("§", "Every alpha is the same, so this AOS means nothing."),
}
_REPORTED = ("bbox", "bev", "3d", "aos", "bev_loose", "3d_loose")
_AP_KINDS = ("AP_R40", "AP_R11", "AP_all")


class Kitti(DetectionRules, frozen=True, tag="kitti", tag_field="protocol"):
    """The rules of KITTI object detection. The variants are each matching at each level."""

    classes: list[KittiClass]
    levels: dict[str, Level]
    metrics: list[str]
    regions: list[str]

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        SCORE.of("AP_R11 AP_all") | {"AP_R40": SCORE._replace(on_few_labels="AP_all")},
        aliases={"medium": "moderate"},
        default_keys=[f"*/{metric}/moderate/AP_R40" for metric in ("3d", "bev", "bbox", "aos")],
        main="AP_all",
        between=["geometry", "level"],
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
        return [f"{matching}/{level}" for matching in MATCHINGS for level in self.level_keys]

    def _variant(self, metric: str, level: int) -> int:
        return MATCHINGS.index(metric.replace("aos", "bbox")) * len(self.levels) + level

    @property
    def usual_level(self) -> int:
        return list(self.levels).index("moderate") if "moderate" in self.levels else 0

    @property
    def _has_means(self) -> bool:
        return len(self.classes) > 1 and not OFFICIAL_CLASSES.keys() >= set(self.class_names)

    @property
    def _is_official(self) -> bool:
        official = {name: (c.thresholds(), c.neighbours) for name, c in OFFICIAL_CLASSES.items()}
        same = all(official.get(rule.name) == (rule.iou, rule.neighbours) for rule in self.classes)
        return same and self.levels == OFFICIAL_LEVELS and self.regions == ["DontCare"]

    @property
    def requirements(self) -> InputRequirements:
        heights = [level.min_height for level in self.levels.values()]
        lowest = None if None in heights else min(height or 0 for height in heights)
        needs = {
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
        )

    def pair(self, batch: Batch) -> Paired:
        for side, boxes in (("labels", batch.gt), ("results", batch.results)):
            if len(boxes) and "box2d" not in boxes and self.requirements.min_height is not None:
                message = f"The levels go by the height of image boxes, and the {side} have none."
                code = "no-levels" if side == "labels" else "no-2d-boxes"
                raise Unscorable(Finding(code, message, (NO_LEVELS,)))
        return batch.paired()

    def overlaps(self, paired: Paired, geometry: str) -> Pairs:
        return overlaps.ious(paired.results, paired.gt, geometry)

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        region, levels = paired.gt.is_class(self.regions), list(self.levels.values())
        entries, labels = match_classes(self.classes, levels, region, paired, inside)
        counters = counters_of(paired.gt, paired.results, self.class_names, region)
        return DetectionLedger(self, paired.frames, entries, labels, counters)

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        box, lowest = paired.results["box2d"], self.requirements.min_height
        small = lowest is not None and np.abs(box[:, 3] - box[:, 1]) < lowest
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
        for metric in _REPORTED:
            kind, matching = metric.removesuffix("_loose"), metric.replace("aos", "bbox")
            usable = counters[f"usable/{index}/{matching.removesuffix('_loose')}"]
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
            for metric in sorted(set(_REPORTED) - set(self._reported(ledger, index)))
            if metric.removesuffix("_loose") in judged and metric.replace("aos", "bbox") in rule.iou
            for level in self.level_keys
            for kind in _AP_KINDS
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
        return [Samples(len(self.levels) * has_aos)]

    def _samples(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        """The values of each curve, as [resample, 41 slots + area + labels]."""
        curves = ledger.curves_for(self.curve_specs(ledger)[0], weights)
        orientation = len(self.variants)
        return {
            name: curves[index][:, variant + orientation * (name.split("/")[1] == "aos")]
            for name, (index, variant) in self.cells(ledger).items()
        }

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        metrics = {}
        for name, curve in self._samples(ledger, weights).items():
            r40 = curve[:, 1:KITTI_SLOTS].cumsum(axis=1)[:, -1] / 40
            r11 = curve[:, :KITTI_SLOTS:4].cumsum(axis=1)[:, -1] / 11
            for kind, ap in zip(_AP_KINDS, (r40, r11, curve[:, KITTI_SLOTS]), strict=True):
                metrics[f"{name}/{kind}"] = blank_in_slice(ap, curve[:, -1], ledger.is_slice)
        if self._has_means:
            metrics |= self._means(ledger, weights, metrics)
        return metrics

    def _means(
        self, ledger: DetectionLedger, weights: IntTable, metrics: dict[str, Array]
    ) -> dict[str, Array]:
        """The means over the labelled classes. One without results is 0, or silence would pay."""
        parts: dict[str, list[Array]] = {}
        endings = {key.partition("/")[2] for key in metrics}
        for index, rule in enumerate(self.classes):
            for place, level in enumerate(self.level_keys):
                blank = np.where(ledger.weighted_labels(index, place, weights) > 0, 0, np.nan)
                for metric, kind in product(_REPORTED, _AP_KINDS):
                    ending = f"{metric}/{level}/{kind}"
                    if ending in endings and metric.replace("aos", "bbox") in rule.iou:
                        ap = metrics.get(f"{escape(rule.name)}/{ending}", 0)
                        parts.setdefault(f"all/{ending}", []).append(ap + blank)
        return {key: mean_over_classes(np.array(values)) for key, values in parts.items()}

    def views(self, ledger: DetectionLedger) -> list[View]:
        reported = {variant for _, variant in self.cells(ledger).values()}
        others = [level for level in range(len(self.levels)) if level != self.usual_level]
        views = [
            View(
                self._variant(matching, level),
                f"{matching}/{self.level_keys[level]}",
                matching.removesuffix("_loose"),
                [rule.iou.get(matching, 1.0) for rule in self.classes],
                f"{matching}/{self.level_keys[level]}",
                min_height=list(self.levels.values())[level].min_height or 0,
            )
            for level in (self.usual_level, *others)
            for matching in ("3d", "bev", "bbox", "3d_loose", "bev_loose")
        ]
        return [view for view in views if view.variant in reported]

    def plotted_column(self, curve: str) -> str:
        return "orientation" if curve.split("/")[1] == "aos" else "precision"

    def plots(self, ledger: DetectionLedger) -> Iterator[Plot]:
        """A chart for each class and metric, with a line for each level."""
        for index, name in enumerate(self.class_names):
            for metric in (kind for kind in self._reported(ledger, index) if kind in self.metrics):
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
                yield Plot(file, f"{name} {metric}", "recall", y_label, lines, "moderate", caption)

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        # The fields with the tag "protocol". Saved runs have the empty "label_layout" too.
        return {**msgspec.to_builtins(self), "label_layout": {}}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        headline = [
            f"{escape(name)}/{metric}/{self.level_keys[self.usual_level]}/AP_R40"
            for metric in reversed(GEOMETRIES)
            for index, name in enumerate(self.class_names)
            if metric in self._reported(ledger, index)
        ]
        curves = self._samples(ledger, np.ones((1, len(ledger.units)), np.int64))
        details = {
            "samples": {name: curve[0, :KITTI_SLOTS].tolist() for name, curve in curves.items()},
            "left_out": [escape(name) for name in self._left_out(ledger)],
        }
        return Report(headline, [self._sheet(ledger, metrics)], self._notes(ledger), details)

    def _sheet(self, ledger: DetectionLedger, metrics: Metrics) -> Sheet:
        def figures(prefix: str) -> list[Cell]:
            keys = [f"{prefix}/{level}/{kind}" for kind in _AP_KINDS for level in self.level_keys]
            return [self.metric_specs.cell(k, metrics[k], caveats) for k in keys if k in metrics]

        caveats, official = caveats_in({"": ledger}), self._is_official
        names = [f"{name}*" if official and name == "moderate" else name for name in self.levels]
        header = ["class", "metric", "IoU >", *(f"R40 {name}" for name in names)]
        header += [f"{kind} {name}" for kind in ("R11", "area") for name in self.levels]
        rows: list[list[Cell]] = []
        for index, rule in enumerate(self.classes):
            counts = [ledger.label_count(index, level) for level in range(len(self.levels))]
            rows.append([rule.name, "labels", "", *counts, *[""] * (2 * len(counts))])
            for metric in self._reported(ledger, index):
                threshold = f"{rule.iou[metric.replace('aos', 'bbox')]:g}"
                values = figures(f"{escape(rule.name)}/{metric}")
                rows.append([rule.name, metric, threshold, *values])
        for metric in _REPORTED:
            if values := figures(f"all/{metric}"):
                rows.append(["mean", metric, "", *values])
        caption = (
            "R40 and R11: AP over 40 and 11 recall points. area: AP_all, the whole curve. "
            "aos: AP weighted by orientation."
        )
        if official:
            caption = f"* The leaderboard ranks by R40 moderate, not by the loose rows.\n{caption}"
        kind = "official rules" if official else "custom rules"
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

        # Each found label fills at most one of the 41 slots, and R40 skips the first.
        # In a slice, a figure without labels is undefined.
        least = 1 if ledger.is_slice else 0
        if capped := [name for name in cells if least <= labels[name] < KITTI_SLOTS]:
            sizes = {" ".join(split(name)[0][::2]): labels[name] for name in capped}
            caps = "; ".join(
                f"{name} has {size}, so at most {2.5 * max(size - 1, 0):g}"
                for name, size in sizes.items()
            )
            message = f"R40 needs 41 labels to reach 100: {caps}. AP_all has no such cap."
            caveats[Note("few-labels", message)] = keys(capped, ("AP_R40", "AP_R11"))
        oriented = [name for name in cells if name.split("/")[1] == "aos"]
        if oriented and (alphas := constant_alphas(ledger.counters)):
            sides = " and ".join(f"{alpha} in all the {side}" for side, alpha in alphas.items())
            message = (
                f"Alpha is {sides}, so AOS says nothing about orientation. Write rotation_y - "
                "atan2(x, z) as alpha, or -10 to leave AOS out."
            )
            caveats[Note("constant-alpha", message)] = keys(oriented, _AP_KINDS)
        return caveats
