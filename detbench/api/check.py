"""`check_submission`, which finds the benchmark of a submission and applies its check."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pkgutil import resolve_name

from detbench.base.errors import DetbenchError, expect
from detbench.base.files import PathLike
from detbench.benchmarks.checks import Findings, Submission
from detbench.benchmarks.registry import MODULES, find
from detbench.formats.folders import open_folder
from detbench.pipeline.join import Split


def submissions() -> dict[str, Submission]:
    """The check of each benchmark that has one."""
    places = {name: find(name).extras.submission for name in MODULES}
    return {name: resolve_name(place) for name, place in places.items() if place}


def check_submission(
    results: PathLike,
    *,
    benchmark: str | None = None,
    split: Split | None = None,
    gt: PathLike | None = None,
) -> Findings:
    """Every problem in a set of result files, by the strict rules of the official parsers.

    benchmark: the name of its command; by default the files show which.
    split: the frames or sequences that must each have a file. KITTI's seqmap also limits frames.
        For nuScenes, the name of a split. Without one, a note tells if they are not the test set's.
    gt: for nuScenes, the tables that list the split's samples. They need hold no labels.
    """
    checks = submissions()
    if benchmark not in (None, *checks):
        raise DetbenchError(f"the benchmark must be one of {', '.join(checks)}")
    expect("split", split or (), (Iterable, os.PathLike), "a path or a list of names")
    with open_folder(results) as folder:
        name = benchmark or next((n for n in checks if checks[n].recognise(folder)), None)
        if not name:
            raise DetbenchError(
                f"{folder.where} is in none of the formats that are checked, which are those of "
                f"{', '.join(checks)}. If it is meant to be, pass --benchmark"
            )
        return checks[name].check(folder, split, gt)
