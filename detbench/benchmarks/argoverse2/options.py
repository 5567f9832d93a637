"""The options of Argoverse 2."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from detbench.base.errors import DetbenchError
from detbench.data.drives import drive_of
from detbench.pipeline.join import Selection, Split, split_names
from detbench.pipeline.options import BOXES_3D, Options, option

USUAL_RANGE = 150.0
WITHOUT_REGION = (
    "Pass --no-roi to score without the region of interest; the figure then differs from the "
    "official default"
)


@dataclass(frozen=True, kw_only=True)
class ArgoverseOptions(Options):
    layout_fields: ClassVar[tuple[str, ...]] = BOXES_3D

    no_roi: bool = option(False, bool, "Score without the maps' region of interest.")
    max_range: float = option(
        USUAL_RANGE, float, "Leave out boxes from this distance on. [default: 150]", "METRES"
    )
    subset: Split | None = option(None, Path, "Score only these logs or frames, one a line.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.max_range < math.inf:
            raise DetbenchError("--max-range must be a positive number of metres")

    def recorded(self) -> dict[str, object]:
        return self.chosen_classes()

    @cached_property
    def selection(self) -> Selection:
        return Selection(split_names(self.subset), "--subset", True, group_of=drive_of)
