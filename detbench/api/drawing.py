"""`draw` and `view`, which show a run's boxes by their outcomes."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from detbench.base.errors import DetbenchError, expect, pluralise
from detbench.base.files import PathLike
from detbench.core.detection.ledger import check_cutoff
from detbench.core.run import Run, check_comparable
from detbench.regression.comparison import RunComparison
from detbench.regression.runs import read_run
from detbench.report.judged import Judged
from detbench.report.judging import judged, judged_pair

Given = Run | PathLike


def _sides(
    result: Given | RunComparison, other: Given | None, view: str | None, cutoff: Any
) -> Sequence[Judged]:
    given: list[Any] = [result] if other is None else [result, other]
    if isinstance(result, RunComparison) and other is None:
        given, view = list(result.runs), view or (result.where and result.where.view) or None
        cutoff = result.cutoff if cutoff is None else cutoff
    for run in given:
        expect("a run", run, (Run, str, os.PathLike), "a detbench.Result or a path")
    runs = [run if isinstance(run, Run) else read_run(run) for run in given]
    if len(runs) == 1:
        return [judged(runs[0], view, runs[0].details.get("cutoff") if cutoff is None else cutoff)]
    check_comparable(runs[0].signature, runs[1].signature)
    check_cutoff(None if cutoff == "best" else cutoff)
    return judged_pair(runs[0], runs[1], view, None if cutoff == "best" else cutoff)


def _errors(sides: Sequence[Judged]) -> Any:
    """Each frame's errors. With two runs these are the new ones, if there are any."""
    last = sides[-1]
    return last.by_frame(last.is_worse) if last.is_worse.any() else last.errors


def _sequence(run: Judged, sequence: object) -> str:
    names = dict.fromkeys(run.sequences[run.within(sequence)].tolist())
    if len(names) > 1:
        raise DetbenchError(f"the run has {len(names):,} sequences; name one with --sequence")
    return str(next(iter(names)))


def draw(
    result: Given | RunComparison,
    other: Given | None = None,
    *,
    frame: str | int | None = None,
    sequence: str | int | None = None,
    id: int | None = None,
    data: PathLike | None = None,
    view: str | None = None,
    cutoff: Any = None,
) -> Any:
    """A Matplotlib figure of one frame, or of a strip of frames around an identity switch.

    result, other: a result or a saved run; or a baseline, and a candidate on the same labels.
        A comparison stands for both.
    frame, sequence: the frame to draw; by default the one with most errors, or most new ones.
    id: a labelled object, for a strip around its first switch, or the one nearest to `frame`.
    data: a data root with the images, the scans and the calibration.
    view, cutoff: for detection, the matching and the least score, as in `Result.table`.
    """
    from detbench.report import frame_figures

    expect("id", id, (int, np.integer, type(None)), "a whole number")
    sides = _sides(result, other, view, cutoff)
    last = sides[-1]
    with last.data_root(data) as root:
        if id is not None:
            if not last.is_tracking:
                raise DetbenchError("--id names a tracked object, and this run is of detection")
            name = _sequence(last, sequence)
            near = None if frame is None else int(last.frames[last.find(frame, name)])
            return frame_figures.strip_figure(sides, name, int(id), near, root)
        if frame is None:
            frames = last.within(sequence)
            frames = [
                f for f in frames if not root or root.has(last.sequences[f], last.frames[f])
            ] or frames
            place = frames[int(_errors(sides)[frames].argmax())]
        else:
            place = last.find(frame, sequence)
        if root and not root.has(last.sequences[place], last.frames[place]):
            raise DetbenchError(
                f"{data} has no picture or scan of {last.title(place).replace('Frame', 'frame')}; "
                "without --data the boxes are drawn alone"
            )
        return frame_figures.frame_figure(sides, (last.sequences[place], last.frames[place]), root)


def view(
    result: Given | RunComparison,
    other: Given | None = None,
    *,
    out: PathLike | None = None,
    data: PathLike | None = None,
    sequence: str | int | None = None,
    most: int = 300,
    view: str | None = None,
    cutoff: Any = None,
) -> str:
    """Write a Rerun recording to `out`, or else open it in the viewer. Returns what it holds.

    sequence: in tracking, the one to play; by default that with most errors.
    most: in detection, the number of frames, which are those with most errors.

    The other arguments are as in `draw`.
    """
    expect("most", most, int, "a whole number")
    if most < 1 or not (out is None or str(out).endswith(".rrd")):
        raise DetbenchError("--most must be at least 1" if most < 1 else "--out must end in .rrd")
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if out is None and not has_display:
        raise DetbenchError("there is no display; write a recording with --out FILE.rrd")
    from detbench.report.recording import record

    sides = _sides(result, other, view, cutoff)
    last, errors = sides[-1], _errors(sides)
    frames = last.within(sequence)
    with last.data_root(data) as root:
        # Where the root has only some of the frames, those are the ones to look at.
        seen = [f for f in frames if root and root.has(last.sequences[f], last.frames[f])] or frames
        if last.is_tracking:
            names, index = np.unique(last.sequences[seen], return_inverse=True)
            name = names[np.bincount(index, errors[seen]).argmax()]
            chosen = last.within(name)
            words = f"the {pluralise(len(chosen), 'frame')} of {name}"
            words += "" if len(chosen) == len(frames) else "; --sequence chooses another"
        else:
            chosen = sorted(seen, key=lambda frame: -errors[frame])[:most]
            words = f"{len(chosen):,} of {pluralise(len(frames), 'frame')}"
            words += f". The data root has {len(seen):,}" * (len(seen) < len(frames))
            words += ". These have most errors, and --most takes more" * (len(chosen) < len(seen))
        record(sides, chosen, root, out)
    return words
