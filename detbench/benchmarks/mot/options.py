"""The options of MOTChallenge tracking."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.base.parallel import cached_property
from detbench.benchmarks.mot.variants import BENCHMARKS, WITHOUT_CLASSES
from detbench.benchmarks.text_sources import seqmap_selection
from detbench.benchmarks.track_config import TrackOptions
from detbench.formats import mot
from detbench.pipeline.join import Selection
from detbench.pipeline.options import Needs, option


@dataclass(frozen=True, kw_only=True)
class MotOptions(TrackOptions):
    protocol: str | None = option(
        None, ("trackeval", "motmetrics"), "Whose evaluator to equal. [default: trackeval]"
    )
    benchmark: str | None = option(
        None, BENCHMARKS, "Whose rules apply. [default: from names and GT]"
    )
    seqmap: PathLike | Iterable[str] | None = option(
        None, Path, "The sequences to score, one a line. [default: those of GT]"
    )
    val_half: bool = option(
        False, bool, "Score the second half of each sequence. [default: if the results are for it]"
    )
    shift: int = option(
        0,
        int,
        "Score each result on the labels this many frames later, as a faulty script did.",
        "N",
    )
    multi_class: bool = option(
        False, bool, "Take column 8 as the class, and score each class apart."
    )
    iou: float = option(0.5, float, "Threshold of CLEAR and Identity. [default: 0.5]")
    gt_confidence: bool = option(
        False, bool, "Column 7 of the labels is a confidence, not a flag: score every label."
    )
    max_distance: float | None = option(
        None, float, "Match by the world positions of columns 8 to 10, this far apart.", "METRES"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.iou <= 1:
            raise DetbenchError(f"the IoU threshold must be above 0 and at most 1: {self.iou}")
        of_trackeval = {
            "--benchmark": bool(self.benchmark),
            "--max-distance": self.max_distance is not None,
            "--classes": bool(self.classes),
            "--multi-class or classes from a config": bool(self.by_class),
        }
        if self.protocol == "motmetrics" and any(of_trackeval.values()):
            stated = next(name for name, value in of_trackeval.items() if value)
            raise DetbenchError(
                f"py-motmetrics reads no class or position, so it takes no {stated}"
            )
        if self.by_class and self.benchmark not in (None, *WITHOUT_CLASSES):
            way = "--multi-class" if self.multi_class else "a config's classes"
            raise DetbenchError(
                f"{self.benchmark}'s rules score one class, so they cannot go with {way}"
            )
        if self.iou != MotOptions.iou and self.thresholds("bbox"):
            raise DetbenchError("--iou and a config's thresholds contradict each other")
        if any(rule.max_distance for rule in self.own_classes.values()) and not self.thresholds(
            "bbox"
        ):
            raise DetbenchError("these rules match image boxes, so a config's class needs an iou")

    @property
    def by_class(self) -> bool:
        return self.multi_class or bool(self.own_classes)

    @property
    def names_classes(self) -> bool:
        """Whether the classes go by the names in a labels.txt, if there is one."""
        return self.multi_class or not all(map(str.isdigit, self.own_classes or self.classes or ()))

    @property
    def needs(self) -> Needs:
        shapes = ("box2d",) if self.max_distance is None else ("box3d",)
        columns = ("flag", "score") if self.protocol == "motmetrics" else ("flag",)
        return Needs(shapes, columns, any_class=mot.NO_CLASS)

    def recorded(self) -> dict[str, object]:
        return super().recorded() | ({"shift": self.shift} if self.shift else {})

    @cached_property
    def selection(self) -> Selection:
        return seqmap_selection(self.seqmap)
