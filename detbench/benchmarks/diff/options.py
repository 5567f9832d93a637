"""The options of a diff. Those on how boxes are written describe both sides, or one by a prefix."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from detbench.base.errors import DetbenchError
from detbench.base.files import PathLike
from detbench.core.diff.pairing import GEOMETRIES
from detbench.data.layout import Layout, as_layout, overlay
from detbench.formats.yolo import SCORE_COLUMNS
from detbench.pipeline.options import BOXES_2D, BOXES_3D, LAYOUT_FLAGS, Flag, Options, option

SIDES = ("reference", "candidate")
# What the benchmarks take, and two sets of results have no use for.
_OF_SCORING = ("gt_layout", "gt_columns", "as_is", "diagnose", "scheduler", "keep_ledger")


def _columns() -> Any:
    return option(None, dict[str, str], "", "NAME=COLUMN,...", commas=True, hidden=True)


@dataclass(frozen=True, kw_only=True)
class DiffOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = (*BOXES_3D, *BOXES_2D)

    geometry: str | None = option(
        None, tuple(GEOMETRIES), "The overlap that pairs boxes. [default: the reference's richest]"
    )
    iou: float | None = option(
        None, float, "The least IoU of a pair. [default: 0.5, and 0.25 for 3d and bev]"
    )
    names: PathLike | None = option(None, Path, "Class list (.names or YAML) for numbered classes.")
    yolo: str | None = option(
        None, SCORE_COLUMNS, "Where YOLO files have the score. [default: where it fits]"
    )
    score_last: bool = option(False, bool, "In text results in pixels, the score follows the box.")
    gt: PathLike | None = option(
        None, Path, "For nuScenes' tracks, the data root that tells their scenes.", "ROOT"
    )
    reference_columns: Mapping[str, str] | None = _columns()
    candidate_columns: Mapping[str, str] | None = _columns()
    reference_layout: Layout | None = None
    candidate_layout: Layout | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.iou is not None and not 0 < self.iou <= 1:
            raise DetbenchError(f"iou must be above 0 and at most 1, not {self.iou}")
        for name in _OF_SCORING:
            if getattr(self, name) != getattr(Options, name):
                raise DetbenchError(f"diff has no option {name}")

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        flags = {
            name: flag
            for name, flag in super().flags().items()
            if not (name.startswith("gt_") or name in _OF_SCORING)
        }
        hidden = {name: flag._replace(hidden=True) for name, flag in LAYOUT_FLAGS.items()}
        return flags | {f"{side}_{name}": hidden[name] for side in SIDES for name in hidden}

    @classmethod
    def gathered(cls, flat: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(flat)
        for prefix in ("", *(f"{side}_" for side in SIDES)):
            own = {name: given.pop(prefix + name) for name in LAYOUT_FLAGS if prefix + name in flat}
            given[f"{prefix}layout"] = Layout(**own)
        return given

    def layout_of(self, side: str) -> Layout:
        both, own = (as_layout(getattr(self, name), name) for name in ("layout", f"{side}_layout"))
        return msgspec.structs.replace(overlay(both, own), rename=both.rename | own.rename)

    def columns_of(self, side: str) -> dict[str, str]:
        return {**(self.columns or {}), **(getattr(self, f"{side}_columns") or {})}
