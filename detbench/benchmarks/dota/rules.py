"""The rules of DOTA's task 1. docs/dota.md states them."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from detbench.base.arrays import Array, Ints, IntTable
from detbench.base.errors import DetbenchError, first_few
from detbench.base.notes import Cure, Finding, Note
from detbench.base.parallel import run_pair
from detbench.core.detection.ledger import (
    CurveSpec,
    DetectionLedger,
    View,
    entry_table,
    label_table,
)
from detbench.core.detection.ranked import (
    ELEVEN_LEVELS,
    HUNDRED_AND_ONE_LEVELS,
    ClassCurves,
    mean_over_classes,
    ranking_as_read,
)
from detbench.core.detection.rules import DetectionRules
from detbench.core.ledger import Metrics
from detbench.core.metrics import SCORE, MetricSpecs, escape
from detbench.core.rules import (
    ExclusionWarning,
    ExclusionWarnings,
    InputRequirements,
    Reasons,
    Report,
)
from detbench.core.sheets import Cell, Sheet
from detbench.data.batch import Inside, Paired
from detbench.data.overlaps import Pairs, quad_ious, shared_rectangles
from detbench.kernels.matching import match_coco, match_voc

VERSIONS = ("1.0", "1.5")
_FIELDS = ("AP_11point", "AP_all", "AP50_95")
_ABOVE_HALF = float(np.nextafter(0.5, 1))
_THRESHOLDS = np.arange(50, 100, 5) / 100
_OFFICIAL = ClassCurves(ELEVEN_LEVELS, 0.0, slice(1))
_GRADED = ClassCurves(HUNDRED_AND_ONE_LEVELS, 0.0, slice(1, None))
_ADDED_IN_1_5 = "container-crane"
_KIT_CLASSES = (
    "plane baseball-diamond bridge ground-track-field small-vehicle large-vehicle ship "
    "tennis-court basketball-court storage-tank soccer-ball-field roundabout harbor swimming-pool "
    "helicopter"
)


class Dota(DetectionRules, frozen=True, tag="dota", tag_field="protocol"):
    """The first variant is the kit's matching. The others are COCO's, at each threshold."""

    class_names: list[str]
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
        if not self.class_names:
            raise DetbenchError("the ground truth has no objects")

    @property
    def requirements(self) -> InputRequirements:
        # Tiling tools write 2 on the objects that they cut.
        columns = {"difficult": "Under version 1.0, any value but 0 marks a difficult object."}
        return InputRequirements(
            ("bbox",), self.class_names, columns=columns, ranges={"difficult": (0, 2)}
        )

    def reasons(self, paired: Paired, ledger: DetectionLedger) -> tuple[Reasons, Reasons]:
        return {"difficult": True}, {"on a difficult label": True}

    def signature(self, ledger: DetectionLedger) -> dict[str, object]:
        return {"protocol": "dota", "version": self.version}

    @property
    def variants(self) -> list[str]:
        return ["", *(f"{iou:g}" for iou in _THRESHOLDS)]

    def overlaps(
        self, paired: Paired, geometry: str, groups: tuple[Ints, Ints] | None = None
    ) -> Pairs:
        near = shared_rectangles(paired.results, paired.gt, groups=groups)
        found = quad_ious(near, paired.results["quad"], paired.gt["quad"])
        # Whole-pixel corners often give exactly a threshold, where rounding must not decide.
        return found._replace(value=found.value.round(12))

    def match(self, paired: Paired, inside: Inside) -> DetectionLedger:
        gt, results = paired.gt, paired.results
        label_class, result_class = (side.class_index(self.class_names) for side in (gt, results))
        order, found = run_pair(
            lambda: ranking_as_read(results, result_class, len(self.class_names)),
            lambda: self.overlaps(paired, "quad", (result_class, label_class)),
        )
        pairs = found.where(found.value >= 0.5).by_first(len(results))
        counted = inside.labels & ((gt["difficult"] == 0) | (self.version != "1.0"))
        official, matched_gt = match_voc(order, *pairs, _ABOVE_HALF, counted, inside.results)
        # As in the kit, a label that does not count excuses any number of detections.
        roles = ~counted, counted[:, None], inside.results[:, None]
        outcome_bits = np.hstack([official, match_coco(order, *pairs, _THRESHOLDS, *roles, 0)[0]])
        entries = entry_table(
            paired, result_class, order, outcome_bits=outcome_bits, matched_gt=matched_gt
        )
        if "position" in results:
            entries["position"] = results["position"][order]
        labels = label_table(
            paired, label_class, np.repeat(counted[:, None], outcome_bits.shape[1], 1)
        )
        return DetectionLedger(self, paired.frames, entries, labels, {})

    def curve_specs(self, ledger: DetectionLedger) -> list[CurveSpec]:
        return [_OFFICIAL, _GRADED]

    def summarise(self, ledger: DetectionLedger, weights: IntTable) -> dict[str, Array]:
        official = np.asarray(ledger.curves_for(_OFFICIAL, weights))[:, :, 0]
        graded = np.asarray(ledger.curves_for(_GRADED, weights))
        by_field = official[..., 0], official[..., 1], graded[..., 0].mean(axis=-1)
        fields = dict(zip(_FIELDS, by_field, strict=True))
        metrics = {f"all/{field}": mean_over_classes(values) for field, values in fields.items()}
        for index, name in enumerate(self.class_names):
            metrics |= {f"{escape(name)}/{field}": v[index] for field, v in fields.items()}
        return metrics

    def views(self, ledger: DetectionLedger) -> list[View]:
        return [View(0, "", "quad", [_ABOVE_HALF] * len(self.class_names), "IoU above 0.5")]

    def report(self, ledger: DetectionLedger, metrics: Metrics) -> Report:
        rows: list[list[Cell]] = [
            [name, ledger.label_count(index, 0), *(metrics[f"{escape(name)}/{f}"] for f in _FIELDS)]
            for index, name in enumerate(self.class_names)
        ]
        rows.append(["mean", ledger.all_labels, *(metrics[f"all/{f}"] for f in _FIELDS)])
        title = f"DOTA v{self.version} task 1, AP in per cent, images: {len(ledger.units):,}"
        caption = (
            "The official figure is 11-point; it and all-point need an IoU above 0.5.\n"
            "AP50_95 is COCO's mean over IoU 0.5 to 0.95, on the same outlines."
        )
        sheet = Sheet(title, ["class", "labels", "11-point", "all-point", "AP50_95"], rows, caption)
        return Report([f"all/{field}" for field in _FIELDS], [sheet], self._notes(ledger))

    def _notes(self, ledger: DetectionLedger) -> list[Note]:
        labelled = {name: each for name, each in ledger.by_class().items() if each.labels}
        own, messages = {name.casefold() for name in labelled}, {}
        listed = _KIT_CLASSES.split() + [_ADDED_IN_1_5] * (self.version == "1.5")
        if own and own < set(listed):
            messages["kit-differs"] = (
                f"The mean is over the {len(own)} of DOTA's {len(listed)} classes that have a "
                f"label that counts. The kit would add an AP of 0 for each of the others "
                f"({first_few(name for name in listed if name not in own)})."
            )
        notes = [Note(code, message) for code, message in messages.items()]
        if _ADDED_IN_1_5 in own and self.version == "1.0":
            cure = Cure(
                "count difficult objects, as version 1.5 does",
                {"version": "1.5"},
                "as the labels show",
            )
            message = f"The labels have {_ADDED_IN_1_5}, which version 1.0 lacks."
            notes.append(Finding("version", message, (cure,)))
        return notes
