"""The boxes that are scored in one go, and both sides joined on the same frames."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from detbench.base.arrays import Array, Flags, distinct
from detbench.base.parallel import cached_property
from detbench.data import drives
from detbench.data.boxes import Boxes, locate
from detbench.data.overlaps import Pairs


class Inside(NamedTuple):
    """The labels and results that belong to a slice. The others are ignored, not penalised."""

    labels: Flags
    results: Flags


@dataclass(frozen=True, eq=False, repr=False)
class Paired:
    """Labels and results on the same frames."""

    gt: Boxes
    results: Boxes
    # (result, label) overlaps that the boxes alone do not give: masks and keypoints.
    overlaps: Mapping[str, Pairs] = field(default_factory=dict)

    @property
    def frames(self) -> Array:
        return self.gt.frames

    @cached_property
    def seen(self) -> Paired:
        """The same rows with their 3D boxes in the axes of the ego vehicle."""
        if not self.gt.is_class([drives.EGO]).any():
            return self
        pose = drives.poses(self.gt)
        return Paired(drives.seen_from(pose, self.gt), drives.seen_from(pose, self.results))

    def everything(self) -> Inside:
        return Inside(np.ones(len(self.gt), bool), np.ones(len(self.results), bool))

    def on_frames(self, frames: Array) -> Paired:
        overlaps = {}
        for name, pairs in self.overlaps.items():
            results, labels = (
                locate(frames, side.frames)[side.frame] >= 0 for side in (self.results, self.gt)
            )
            overlaps[name] = pairs.among(results, labels)
        return Paired(self.gt.on_frames(frames), self.results.on_frames(frames), overlaps)

    def sample(self, most: int) -> Paired:
        """At most this many frames, evenly spread."""
        return self.on_frames(self.frames[:: max(1, -(-len(self.frames) // most))])


@dataclass(frozen=True, eq=False, repr=False)
class Batch:
    """Labels and results in the internal convention.

    name, length: a sequence's name, and its number of frames where the source states it.
    gt_extra, results_extra: what the readers pass on to the rules besides boxes.
    overlaps: as in `Paired`, if they were measured before.
    keeps_details: whether to work out what only an explanation or a table of boxes uses.
    frames_left_out: how many of a sequence's frames are not scored, since one side lacks them.
    free_frames: whether the frames are numbered as the user likes, as in two tables.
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
    free_frames: bool = False

    def paired(self) -> Paired:
        paired = Paired(self.gt, self.results, self.overlaps)
        if self.gt.frames is self.results.frames:
            return paired
        return paired.on_frames(distinct(self.gt.frames, self.results.frames))

    def on_frames(self, frames: Array) -> Batch:
        cut = Paired(self.gt, self.results, self.overlaps).on_frames(frames)
        return replace(self, gt=cut.gt, results=cut.results, overlaps=cut.overlaps)
