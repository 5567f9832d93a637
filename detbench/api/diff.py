"""`diff`, which compares two models' outputs without labels."""

from collections.abc import Mapping
from typing import Any

from detbench.api.result import Result
from detbench.base.errors import expect_path
from detbench.base.files import PathLike
from detbench.benchmarks.diff.options import DiffOptions
from detbench.benchmarks.diff.run import diff_run
from detbench.core.run import DIFF


def diff(
    reference: Any,
    candidate: Any,
    *,
    cutoff: float | Mapping[str, float] | None = None,
    gate: PathLike | None = None,
    **options: Any,
) -> Result:
    """Pair two sets of results one to one, count what changed, and name the cause.

    reference, candidate: a path to results in any format, a data frame, or `Boxes`.
    cutoff: the deployed score, or one for each class. Boxes that cross it are counted apart.
    gate: a TOML file of floors and ceilings, or "default"; see `Result.status`.
    options: geometry, iou, classes, common_frames, slices, names, yolo, score_last, gt and jobs;
        and layout and columns, for one side with the prefix reference_ or candidate_.
    """
    run = diff_run(reference, candidate, cutoff, DiffOptions.of(DIFF, options))
    if gate is not None:
        from detbench.regression.gates import read_gate
        from detbench.regression.requirements import with_gate

        expect_path("gate", gate)
        run = with_gate(run, read_gate(gate))
    return Result.of(run)
