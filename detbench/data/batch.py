"""What is scored in one go: some frames, or one sequence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from detbench.base.arrays import Array, distinct
from detbench.data.boxes import Boxes
from detbench.data.overlaps import Pairs
from detbench.data.paired import Paired


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Labels and results in the internal convention.

    name, length: a sequence's name, and its number of frames where the source states it.
    gt_extra, results_extra: what the readers pass on to the rules besides boxes.
    overlaps: as in `Paired`, if they were measured before.
    keeps_details: whether to work out what only an explanation or a table of boxes uses.
    frames_left_out: how many of a sequence's frames are not scored, since one side lacks them.
    """

    gt: Boxes
    results: Boxes
    name: str = ""
    length: int | None = None
    gt_where: str = "the ground truth"
    results_where: str = "the results"
    gt_extra: Any = None
    results_extra: Any = None
    overlaps: Mapping[str, Pairs] = field(default_factory=dict)
    keeps_details: bool = True
    frames_left_out: int = 0

    def paired(self) -> Paired:
        paired = Paired(self.gt, self.results, self.overlaps)
        if self.gt.frames is self.results.frames:
            return paired
        return paired.on_frames(distinct(self.gt.frames, self.results.frames))

    def on_frames(self, frames: Array) -> Batch:
        cut = Paired(self.gt, self.results, self.overlaps).on_frames(frames)
        return replace(self, gt=cut.gt, results=cut.results, overlaps=cut.overlaps)
