"""The rules of DOTA's task 1. docs/dota.md states them."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Flags, Ints, IntTable
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Cure, Finding, Note
from detbench.benchmarks.images.voc_style import VocStyleRules
from detbench.benchmarks.summaries import class_metrics, class_rows
from detbench.core.detection.ledger import CurveSpec, DetectionLedger, View
from detbench.core.detection.ranked import (
    ELEVEN_LEVELS,
    HUNDRED_AND_ONE_LEVELS,
    ClassCurves,
    mean_over_classes,
)
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs
from detbench.core.rules import ExclusionWarning, ExclusionWarnings, InputRequirements, Report
from detbench.core.sheets import Sheet
from detbench.data.batch import Inside, Paired
from detbench.data.overlaps import Pairs, quad_ious, shared_rectangles
from detbench.kernels.matching import match_coco, match_voc

VERSIONS = ("1.0", "1.5")
_FIELDS = ("AP_11point", "AP_all", "AP50_95")
_ABOVE_HALF = float(np.nextafter(0.5, 1))
_THRESHOLDS = np.arange(50, 100, 5) / 100
_OFFICIAL = ClassCurves(ELEVEN_LEVELS, 0.0, slice(1))
_AS_IN_COCO = ClassCurves(HUNDRED_AND_ONE_LEVELS, 0.0, slice(1, None))
_ADDED_IN_1_5 = "container-crane"
_KIT_CLASSES = (
    "plane baseball-diamond bridge ground-track-field small-vehicle large-vehicle ship "
    "tennis-court basketball-court storage-tank soccer-ball-field roundabout harbor swimming-pool "
    "helicopter"
)


class Dota(VocStyleRules, frozen=True, tag="dota", tag_field="protocol"):
    """The rules of DOTA's kit, which are the first variant. The others are COCO's matching."""

    version: str

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        dict.fromkeys(_FIELDS, SCORE), default_keys=["all/*"]
    )
    exclusion_warnings: ClassVar[ExclusionWarnings] = {
        ("gt", "difficult"): ExclusionWarning(0.5, "--version 1.5 counts difficult objects too."),
    }

    def __post_init__(self) -> None:
        if self.version not in VERSIONS:
            raise DetbenchError(f"version must be {' or '.join(VERSIONS)}, not {self.version!r}")
        super().__post_init__()

    @property
    def requirements(self) -> InputRequirements:
        # Tiling tools write 2 on the objects that they cut.
        columns = {"difficult": "Under version 1.0, any value but 0 marks a difficult object."}
        return InputRequirements(
            ("bbox",), self.class_names, columns=columns, ranges={"difficult": (0, 2)}
        )

    @property
    def variants(self) -> list[str]:
        return ["", *(f"{iou:g}" for iou in _THRESHOLDS)]

    def overlaps(
        self, paired: Paired, geometry: str, groups: tuple[Ints, Ints] | None = None
    ) -> Pairs:
        near = shared_rectangles(paired.results, paired.gt, groups=groups)
        pairs = quad_ious(near, paired.results["quad"], paired.gt["quad"])
        # Whole-pixel corners often give exactly a threshold, where rounding must not decide.
        return pairs._replace(value=pairs.value.round(12))

    def counts(self, paired: Paired) -> Flags:
        return super().counts(paired) | (self.version != "1.0")

    def candidates(self, paired: Paired, dt_class: Ints, gt_class: Ints) -> Pairs:
        pairs = self.overlaps(paired, "quad", (dt_class, gt_class))
        return pairs.where(pairs.value >= 0.5)

    def outcomes(self, order: Ints, pairs: Pairs, inside: Inside) -> tuple[Array, Array]:
        candidates = pairs.by_first(len(inside.results))
        official, matched_gt = match_voc(order, *candidates, _ABOVE_HALF, *inside)
        # As in the kit, a label that does not count excuses any number of detections.
        roles = ~inside.labels, inside.labels[:, None], inside.results[:, None]
        as_in_coco, _ = match_coco(order, *candidates, _THRESHOLDS, *roles, 0)
        return np.hstack([official, as_in_coco]), matched_gt

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [_OFFICIAL, _AS_IN_COCO]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        official = np.asarray(ledger.curves_for(_OFFICIAL, weights))[:, :, 0]
        as_in_coco = np.asarray(ledger.curves_for(_AS_IN_COCO, weights))
        by_field = official[..., 0], official[..., 1], as_in_coco[..., 0].mean(axis=-1)
        fields = dict(zip(_FIELDS, by_field, strict=True))
        means = {field: mean_over_classes(values) for field, values in fields.items()}
        return class_metrics(means, self.class_names, fields)

    def views(self, ledger: DetectionLedger) -> list[View]:
        return [View(0, "", "quad", [_ABOVE_HALF] * len(self.class_names), "IoU above 0.5")]

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "dota", "version": self.version}

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        rows = class_rows(ledger, metrics, _FIELDS, with_mean=True)
        title = f"DOTA v{self.version} task 1, AP in per cent, images: {len(ledger.units):,}"
        caption = (
            "The official figure is 11-point; it and all-point need an IoU above 0.5.\n"
            "AP50_95 is COCO's mean over IoU 0.5 to 0.95, on the same outlines."
        )
        sheet = Sheet(title, ["class", "labels", "11-point", "all-point", "AP50_95"], rows, caption)
        return Report([f"all/{field}" for field in _FIELDS], [sheet], self._notes(ledger))

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        labelled = {name.casefold() for name, sizes in ledger.by_class().items() if sizes.labels}
        listed = _KIT_CLASSES.split() + ([_ADDED_IN_1_5] if self.version == "1.5" else [])
        notes = []
        if labelled and labelled < set(listed):
            message = (
                f"The mean is over the {len(labelled)} of DOTA's {len(listed)} classes that have a "
                f"label that counts. The kit would add an AP of 0 for each of the others "
                f"({first_few(name for name in listed if name not in labelled)})."
            )
            notes.append(Note("kit-differs", message))
        if _ADDED_IN_1_5 in labelled and self.version == "1.0":
            effect = "count difficult objects, as version 1.5 does"
            cure = Cure(effect, {"version": "1.5"}, "as the labels show")
            message = f"The labels have {_ADDED_IN_1_5}, which version 1.0 lacks."
            notes.append(Finding("version", message, (cure,)))
        return notes
