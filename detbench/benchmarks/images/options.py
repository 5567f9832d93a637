"""The unit, columns and options that the benchmarks of image boxes share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from detbench.base.errors import DetbenchError
from detbench.data.columns import column
from detbench.formats.yolo import SCORE_COLUMNS, Yolo
from detbench.pipeline.options import Flag, Needs, Options, option
from detbench.pipeline.units import Frames

Images = TypeVar("Images", bound="ImageOptions")

IMAGES = Frames("image", strict=True)
COLUMNS = tuple(map(column, ("area", "crowd", "difficult", "box_area", "unlabelled", "position")))
YOLO_FLAGS = {
    "yolo": Flag(SCORE_COLUMNS, "The results are YOLO files, with the score in this place."),
    "names": Flag(Path, "Class list (.names or YAML) for results with numbered classes."),
    "gt_names": Flag(Path, "Class list for numbered labels, if it differs."),
    "images": Flag(Path, "The pictures of YOLO labels, for their names and sizes.", "DIR"),
}


@dataclass(frozen=True, kw_only=True)
class ImageOptions(Options):
    # Whether JSON is taken from a folder that also holds XML or text.
    prefers_json: ClassVar[bool] = False
    result_options: ClassVar[tuple[str, ...]] = ("yolo", "score_last", "by_file_name")

    yolo: Yolo | None = None
    score_last: bool = option(False, bool, "In text results in pixels, the score follows the box.")
    by_file_name: bool = option(False, bool, "In JSON results, image_id is the picture's name.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.yolo is not None and not isinstance(self.yolo, Yolo):
            raise DetbenchError(f"yolo must be a detbench.Yolo, not {type(self.yolo).__name__}")
        if self.score_last and self.of_yolo.results == "score-second":
            raise DetbenchError("--score-last and --yolo score-second contradict each other")

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return cls.own_flags() | YOLO_FLAGS | super().flags()

    @classmethod
    def gathered(cls, flat: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(flat)
        size = given.pop("image_size", None) if "yolo" in given else None
        results, names, gt_names, images = (given.pop(name, None) for name in YOLO_FLAGS)
        return super().gathered(given) | {"yolo": Yolo(results, names, gt_names, images, size)}

    @classmethod
    def home_of(cls, flag: str) -> tuple[str, str, str]:
        if flag in YOLO_FLAGS:
            return "yolo", "Yolo", "results" if flag == "yolo" else flag
        return super().home_of(flag)

    def changed(self: Images, flat: Mapping[str, Any]) -> Images:
        if "yolo" not in flat:
            return Options.changed(self, flat)
        # As in `gathered`, the size of the images goes with the YOLO files.
        size = self.of_yolo.image_size or self.layouts()[1].image_size
        yolo = replace(self.of_yolo, results=flat["yolo"], image_size=size)
        return Options.changed(self, {**flat, "yolo": yolo, "image_size": None})

    @property
    def shape(self) -> str:
        """The shape that is matched: "bbox", "segm" or "keypoints"."""
        return "bbox"

    @property
    def matches_masks(self) -> bool:
        return self.shape == "segm"

    @property
    def needs(self) -> Needs:
        # A table's 3D boxes and occlusion serve only slices.
        sliced = {request.partition("=")[0] for request in self.slices}
        columns = ("score", "flag", *sliced & {"occlusion"})
        solids = ["box3d"] if sliced & {"distance", "region"} else []
        return Needs(("box2d", "mask") if self.matches_masks else ("box2d", *solids), columns)

    @property
    def of_yolo(self) -> Yolo:
        return self.yolo or Yolo()

    @property
    def image_size(self) -> tuple[float, float] | None:
        """The one size of all images, wherever it was given."""
        labels, results = self.layouts()
        return self.of_yolo.image_size or labels.image_size or results.image_size

    def recorded(self) -> dict[str, object]:
        written = {"yolo": self.of_yolo.results} if self.of_yolo.results else {}
        return {**written, **self.chosen_classes()}
