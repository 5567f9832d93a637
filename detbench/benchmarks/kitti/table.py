"""The table of KITTI object scores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from detbench.benchmarks.kitti.config import OFFICIAL_CLASSES, OFFICIAL_LEVELS
from detbench.core.detection.ledger import DetectionLedger
from detbench.core.ledger import Metrics, caveats_in
from detbench.core.metrics import escape
from detbench.core.sheets import Cell, Sheet

if TYPE_CHECKING:
    from detbench.benchmarks.kitti.rules import Kitti

REPORTED = ("bbox", "bev", "3d", "aos", "bev_loose", "3d_loose")
AP_KINDS = ("AP_R40", "AP_R11", "AP_all")


def _is_official(rules: Kitti) -> bool:
    official = {name: (c.thresholds(), c.neighbours) for name, c in OFFICIAL_CLASSES.items()}
    same = all(official.get(own.name) == (own.iou, own.neighbours) for own in rules.classes)
    return same and rules.levels == OFFICIAL_LEVELS and rules.regions == ["DontCare"]


def table(rules: Kitti, ledger: DetectionLedger, metrics: Metrics) -> Sheet:
    def figures(prefix: str) -> list[Cell]:
        keys = [f"{prefix}/{level}/{kind}" for kind in AP_KINDS for level in rules.level_keys]
        return [
            rules.metric_specs.cell(key, metrics[key], caveats) for key in keys if key in metrics
        ]

    caveats = caveats_in({"": ledger})
    places, official = range(len(rules.levels)), _is_official(rules)
    names = [f"{name}*" if official and name == "moderate" else name for name in rules.levels]
    header = ["class", "metric", "IoU >", *(f"R40 {name}" for name in names)]
    header += [f"{kind} {name}" for kind in ("R11", "area") for name in rules.levels]
    rows: list[list[Cell]] = []
    for index, rule in enumerate(rules.classes):
        counts = [ledger.label_count(index, level) for level in places]
        rows.append([rule.name, "labels", "", *counts, *[""] * (2 * len(places))])
        for metric in rules.reported(ledger, index):
            values = figures(f"{escape(rule.name)}/{metric}")
            rows.append(
                [rule.name, metric, f"{rule.iou[metric.replace('aos', 'bbox')]:g}", *values]
            )
    for metric in REPORTED:
        if values := figures(f"all/{metric}"):
            rows.append(["mean", metric, "", *values])
    caption = (
        "R40 and R11: AP over 40 and 11 recall points. area: AP_all, the whole curve. "
        "aos: AP weighted by orientation."
    )
    if official:
        caption = f"* The leaderboard ranks by R40 moderate, not by the loose rows.\n{caption}"
    kind = "official rules" if official else "custom rules"
    return Sheet(
        f"KITTI object AP in per cent, {kind}, frames: {len(ledger.units):,}", header, rows, caption
    )
