"""Ground truth and results joined on the same frames."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from detbench.base.arrays import Array, Flags
from detbench.data import ego
from detbench.data.boxes import Boxes, locate
from detbench.data.overlaps import Pairs


class Inside(NamedTuple):
    """Which labels and results belong to a slice. The others are ignored, not penalised."""

    labels: Flags
    results: Flags


@dataclass(frozen=True, eq=False, repr=False)
class Paired:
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
        if not self.gt.is_class([ego.EGO]).any():
            return self
        pose = ego.poses(self.gt)
        return Paired(ego.seen_from(pose, self.gt), ego.seen_from(pose, self.results))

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
