"""A benchmark that detbench knows nothing of, to show that one registration is all it takes.

A folder holds a text file for each frame, with rows of `class x y z length width height yaw vx vy
[score]` in LiDAR axes. A result finds a label of its class whose centre is near enough.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from detbench.base.arrays import divide
from detbench.benchmarks.readers import open_other
from detbench.core.detection.ledger import DetectionLedger, View, entry_table, label_table
from detbench.core.detection.rules import ClassCurves, DetectionRules, mean_over_classes
from detbench.core.metrics import SCORE, Metric, MetricSpecs
from detbench.core.rules import InputRequirements, Report
from detbench.core.text import Sheet
from detbench.data import overlaps
from detbench.data.boxes import Boxes
from detbench.data.columns import VELOCITY
from detbench.data.layout import LIDAR
from detbench.formats.recognise import text_files
from detbench.formats.source import LoadedBoxes, of_frames
from detbench.kernels.matching import TRUE, match_voc
from detbench.kernels.ranks import ranking
from detbench.pipeline.benchmark import Benchmark, labels_first
from detbench.pipeline.options import BOXES_3D, Options, option
from detbench.pipeline.units import Frames

ERRORS = ("ATE", "AVE")


@dataclass(frozen=True, kw_only=True)
class ToyOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = BOXES_3D

    reach: float = option(2.0, float, "How far a result may lie from its label.", "METRES")


class Toy(DetectionRules, frozen=True):
    class_names: list[str]
    reach: float

    metric_specs: ClassVar[MetricSpecs] = MetricSpecs(
        {"AP": SCORE, "ATE": Metric("lower", "metres"), "AVE": Metric("lower", "number")}
    )

    @property
    def variants(self):
        return [""]

    @property
    def requirements(self):
        return InputRequirements(("3d",), self.class_names)

    def overlaps(self, paired, geometry):
        # Nearness falls from 1 to 0 at twice the reach, so the reach is a threshold of 0.5.
        return overlaps.nearness(paired.results, paired.gt, 2 * self.reach)

    def match(self, paired, inside):
        gt, results = paired.gt, paired.results
        label_class, result_class = (side.class_index(self.class_names) for side in (gt, results))
        near = self.overlaps(paired, "bev")
        near = near.where(result_class[near.first] == label_class[near.second])
        order = ranking(result_class, results["score"], len(self.class_names))
        outcome_bits, matched_gt = match_voc(
            order, *near.by_first(len(results)), 0.5, inside.labels, inside.results
        )
        hit = outcome_bits[:, 0] & TRUE > 0
        errors = {name: np.zeros(len(order)) for name in ERRORS}
        for name, column, ahead in (("ATE", "box3d", 2), ("AVE", "velocity", 1)):
            apart = results[column][order[hit]] - gt[column][matched_gt[hit, 0]]
            errors[name][hit] = np.hypot(apart[:, 0], apart[:, ahead])
        entries = entry_table(
            paired, result_class, order, outcome_bits=outcome_bits, matched_gt=matched_gt, **errors
        )
        labels = label_table(paired, label_class, inside.labels[:, None])
        return DetectionLedger(self, paired.frames, entries, labels, {})

    def summarise(self, ledger, weights):
        curves = ClassCurves(levels=np.zeros(1), epsilon=0.0, variants=slice(None))
        # Every class and resample, the only variant, and the second figure: the area.
        areas = curves.of(ledger, weights)[:, :, 0, 1]
        hits = weights[:, ledger.entries["frame"]] * (
            ledger.entries["outcome_bits"][:, 0] & TRUE > 0
        )
        errors = {name: (hits * ledger.entries[name]).sum(axis=1) for name in ERRORS}
        means = {f"all/{name}": divide(total, hits.sum(axis=1)) for name, total in errors.items()}
        return {"all/AP": mean_over_classes(areas)} | means

    def views(self, ledger):
        return [
            View(
                0,
                "",
                "bev",
                [0.5] * len(self.class_names),
                f"within {self.reach:g} m",
                2 * self.reach,
            )
        ]

    def signature(self, ledger):
        return {"protocol": "toy", "reach": self.reach}

    def report(self, ledger, metrics):
        row = [self.metric_specs.cell(key, value) for key, value in metrics.items()]
        return Report(["all/AP", "all/ATE"], [Sheet("Toy", list(metrics), [row])])


def open_side(side, options, labels=None):
    if general := open_other(side, options, (), labels, is_stated=True):
        return general
    files = text_files(side.folder())
    rows = [[name, *line.split()] for name in files for line in files[name].text().splitlines()]
    numbers = np.array([row[2:] for row in rows], float)
    boxes = Boxes.from_arrays(
        [row[0] for row in rows],
        [row[1] for row in rows],
        frames=list(files),
        box3d=numbers[:, :7],
        velocity=numbers[:, 7:9],
        score=numbers[:, 9] if numbers.shape[1] > 9 else None,
    )
    return of_frames(LoadedBoxes(boxes, str(side.given)), implied=LIDAR)


BENCHMARK = Benchmark(
    name="toy",
    help="Score by centre distance.\n\n\b\nExamples:\n  detbench toy labels/ results/",
    unit=Frames(),
    options=ToyOptions,
    open=labels_first(open_side, open_side),
    # `among` applies --classes.
    rules=lambda options, labels: Toy(options.among(["car", "walker"]), options.reach),
    protocols={"toy": Toy},
    columns=(VELOCITY,),
)
