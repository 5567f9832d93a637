"""The known ways in which a published KITTI figure differs from the devkit's of today."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from detbench.core.run import Run
from detbench.pipeline.benchmark import Variant
from detbench.pipeline.splits import lists_beside

_CONFIGS = {
    "no-neighbours": "no neighbouring classes",
    "no-dontcare": "no DontCare regions",
    "three-classes-only": "neither neighbouring classes nor DontCare regions",
}


def _read_as(parts: Mapping[str, str], run: Run) -> Run:
    """The run with each figure replaced by that of the key which has these other parts."""

    def other(key: str) -> str:
        name, *rest = key.split("/")
        return "/".join([name, *(parts.get(part, part) for part in rest)])

    return replace(run, metrics={key: run.metrics.get(other(key)) for key in run.metrics})


def variants(run: Run, gt: Any) -> Iterator[Variant]:
    for meant, made in (("R40", "R11"), ("R11", "R40")):
        reading = partial(_read_as, {f"AP_{meant}": f"AP_{made}"})
        yield Variant(f"{made} in place of {meant}", "average", {}, reading, f"read AP_{made}")
    loose = partial(_read_as, {"3d": "3d_loose", "bev": "bev_loose"})
    yield Variant("the loose IoUs", "iou", {}, loose, "read 3d_loose and bev_loose")
    for config, words in _CONFIGS.items():
        yield Variant(words, "rules", {"config": config})
    yield Variant("all the labelled frames", "split", {"split": None, "as_is": True})
    words = "only the frames that have a result file"
    yield Variant(words, "split", {"split": None, "common_frames": True})
    for folder in lists_beside(gt) if isinstance(gt, (str, os.PathLike)) else ():
        for path in sorted(Path(folder).glob("*.txt"))[:10]:
            yield Variant(f"the split {path.stem}", "split", {"split": os.path.relpath(path)})
